"""One synthetic recording, and a builder that stores it in the layouts that laboratories use."""

import warnings
from datetime import UTC, datetime

import numpy as np
import pynwb
from hdmf.common import VectorData, VectorIndex
from pynwb import behavior, ophys
from pynwb.misc import Units

DURATION_S, UNIT_COUNT = 120, 6
TIME = np.arange(DURATION_S * 50 + 1) / 50
FRAME_TIME = 0.013 + np.arange(DURATION_S * 15) / 15


def compute_position(time):
    """Return the true (N, 2) position in metres, in a 1 m box."""
    return 0.55 + 0.5 * np.column_stack([np.sin(0.41 * time), np.sin(0.29 * time + 1)])


def compute_heading(time):
    """Return the true (N,) heading in degrees."""
    return (50 * time + 60 * np.sin(0.7 * time) + 0.3) % 360


POSITION, HEADING = compute_position(TIME), compute_heading(TIME)
_rng = np.random.default_rng(0)
SPIKE_TIMES = [np.sort(_rng.uniform(0, DURATION_S, 300 + 50 * k)) for k in range(UNIT_COUNT)]
TRACES = _rng.normal(size=(len(FRAME_TIME), UNIT_COUNT)).astype(np.float32)


class FileBuilder:
    """Each `add_` method returns the builder, so that calls can be chained."""

    def __init__(self):
        self.file = pynwb.NWBFile("synthetic", "0", datetime(2021, 3, 4, tzinfo=UTC))
        self.module = self.file.create_processing_module("behavior", "")

    def add_series(self, name, data, unit, time=TIME, kind="SpatialSeries", group=None, **fields):
        fields |= {"name": name, "data": data, "unit": unit}
        if "rate" not in fields:
            fields["timestamps"] = time
        with warnings.catch_warnings(action="ignore"):  # published files have 4 and 8 columns
            if kind == "SpatialSeries":
                series = behavior.SpatialSeries(**fields, reference_frame="corner")
            else:
                series = pynwb.TimeSeries(**fields)
        if group == "stimulus":
            self.file.add_stimulus(series)
        elif group is None:
            self.module.add(series)
        elif group in self.module.data_interfaces:
            self.module[group].add_spatial_series(series)
        else:
            self.module.add(getattr(behavior, group)(spatial_series=series))
        return self

    def add_position(self, data=POSITION, unit="meters", **fields):
        return self.add_series("position", data, unit, **fields)

    def add_heading(self, data=HEADING, unit="degrees", **fields):
        return self.add_series("head", data, unit, group="CompassDirection", **fields)

    def add_poses(self):
        return self.add_position().add_heading()

    def add_units(self, spike_times=SPIKE_TIMES, ids=None, obs_intervals=None, **labels):
        columns = [VectorData(name=k, description="", data=list(v)) for k, v in labels.items()]
        for name, rows in {"spike_times": spike_times, "obs_intervals": obs_intervals}.items():
            if rows is not None:
                values = VectorData(name=name, description="", data=np.concatenate(rows))
                ends = np.cumsum([len(row) for row in rows])
                columns += [values, VectorIndex(name=f"{name}_index", data=ends, target=values)]
        ids = list(range(len(spike_times)) if ids is None else ids)
        with warnings.catch_warnings(action="ignore"):
            self.file.units = Units(name="units", id=ids, columns=columns)
        return self

    def add_epochs(self, *rows):
        for start, stop, *tags in rows:
            self.file.add_epoch(float(start), float(stop), tags=tags or None)
        return self

    def add_intervals(self, name, rows, **labels):
        table = pynwb.epoch.TimeIntervals(name=name, description="")
        for start, stop in rows:
            table.add_interval(float(start), float(stop))
        for column, values in labels.items():
            table.add_column(column, "", data=list(values))
        if name in ("trials", "invalid_times", "epochs"):
            setattr(self.file, name, table)
        else:
            self.file.add_time_intervals(table)
        return self

    def add_rois(self, roi_count=UNIT_COUNT, **labels):
        plane = self.file.create_imaging_plane(
            name="plane",
            optical_channel=ophys.OpticalChannel(name="green", description="", emission_lambda=5e2),
            description="",
            device=self.file.create_device(name="microscope"),
            excitation_lambda=920.0,
            indicator="GCaMP",
            location="CA1",
        )
        self.imaging = self.file.create_processing_module("ophys", "")
        segmentation = self.imaging.add(ophys.ImageSegmentation())
        self.rois = segmentation.create_plane_segmentation(
            name="rois", description="", imaging_plane=plane
        )
        for index in range(roi_count):
            self.rois.add_roi(pixel_mask=[(index, 0, 1.0)])
        for column, values in labels.items():
            self.rois.add_column(column, "", data=values)
        return self

    def add_traces(self, data=TRACES, group="Fluorescence", name="plane0", rows=None, **fields):
        if group not in self.imaging.data_interfaces:
            self.imaging.add(ophys.Fluorescence(name=group))
        rows = list(range(len(self.rois)) if rows is None else rows)
        region = self.rois.create_roi_table_region(description="", region=rows)
        if "rate" not in fields:
            fields.setdefault("timestamps", FRAME_TIME)
        with warnings.catch_warnings(action="ignore"):
            self.imaging[group].create_roi_response_series(
                name=name, data=data, rois=region, unit="a.u.", **fields
            )
        return self

    def write(self, path="session.nwb"):
        with pynwb.NWBHDF5IO(path, "w") as io, warnings.catch_warnings(action="ignore"):
            io.write(self.file, cache_spec=False)
        return path

"""One recording in many NWB layouts: each gives the true samples, or an error that says why."""

import h5py
import numpy as np
import pynapple as nap
import pytest
from support import refusal
from support.nwb_files import (
    FRAME_TIME,
    HEADING,
    POSITION,
    SPIKE_TIMES,
    TIME,
    TRACES,
    FileBuilder,
    compute_heading,
    compute_position,
)

from navprobe.cli.parsing import parse
from navprobe.cli.probe import ProbeCommand
from navprobe.common.errors import InputError
from navprobe.envs.poses import heading_vectors
from navprobe.probes import read_nwb, read_recording

RNG = np.random.default_rng(1)
X, Y = POSITION.T
SPEED = 100 * np.linalg.norm(np.gradient(POSITION, TIME, axis=0), axis=1)
LEDS = [POSITION + sign * 0.03 * heading_vectors(HEADING) for sign in (1, -1)]
SHUFFLED, ROLLED = RNG.permutation(len(TIME)), np.roll(np.arange(len(TIME)), 1234)
REPEATED = np.sort(np.r_[: len(TIME), 100:900])
TIME_10_HZ, TIME_500_HZ = TIME[::5], np.arange(60_001) / 500
JITTERED_TIME = TIME + np.r_[0, RNG.uniform(-0.008, 0.008, len(TIME) - 2), 0]
IS_FIRST_HALF = TIME < 60
NOISE_UNITS = [*SPIKE_TIMES, TIME[::7], TIME[::9]]
TWO_ARENAS = [(0, 60, "wake", "square"), (60, 120, "wake", "circle")]


def assert_true_poses(representation, has_heading=True):
    time = representation.time
    assert representation.position == pytest.approx(compute_position(time), abs=1e-3)
    if has_heading:
        error = (representation.heading - compute_heading(time) + 180) % 360 - 180
        assert np.abs(error).max() < 0.1


def assert_true_samples(representation, intervals=((0, 120),), units=range(6)):
    """Compare with a histogram of the planted spikes and with the analytic trajectory."""
    edges = [np.linspace(a, b, round(10 * (b - a)) + 1) for a, b in intervals]
    counts = [np.hstack([np.histogram(SPIKE_TIMES[k], e)[0] for e in edges]) for k in units]
    assert representation.time == pytest.approx(np.hstack([e[:-1] + 0.05 for e in edges]))
    assert np.array_equal(representation.features, np.transpose(counts))
    assert (representation.time_unit, representation.spike_counts) == ("s", True)
    assert_true_poses(representation)


def get_provenance(representation):
    return " ".join(representation.provenance)


def add_sampled_poses(builder, time):
    builder.add_position(compute_position(time), time=time)
    return builder.add_heading(compute_heading(time), time=time)


def add_halves(builder):
    for name, mask in {"series_0": IS_FIRST_HALF, "series_1": ~IS_FIRST_HALF}.items():
        builder.add_series(name, POSITION[mask], "m", TIME[mask], group="Position")
    return builder.add_heading()


def add_rigid_body(builder, unit):
    """Store one series for each axis and rotation, with y as the height."""
    height = 0.05 + 0.3 * (TIME % 30 < 0.5)
    for axis, values, angle in zip("xyz", (X, height, Y), (0, 1, 0.1), strict=True):
        builder.add_series(axis, values, unit, group="Position")
        angles = angle * np.radians(HEADING)
        builder.add_series(f"r{axis}", angles, "radian", group="CompassDirection")
    return builder


POSE_LAYOUTS = {
    "plain": FileBuilder.add_poses,
    "10 Hz": lambda b: add_sampled_poses(b, TIME_10_HZ),
    "500 Hz": lambda b: add_sampled_poses(b, TIME_500_HZ),
    "jitter": lambda b: add_sampled_poses(b, JITTERED_TIME),
    "mixed rates": lambda b: add_sampled_poses(b, np.r_[TIME_500_HZ[:30_000], TIME_10_HZ[600:]]),
    "dropped frames": lambda b: add_sampled_poses(b, TIME[np.arange(len(TIME)) % 7 != 3]),
    "shuffled": lambda b: add_sampled_poses(b, TIME[SHUFFLED]),
    "rolled": lambda b: add_sampled_poses(b, TIME[ROLLED]),
    "reversed": lambda b: add_sampled_poses(b, TIME[::-1]),
    "repeated samples": lambda b: add_sampled_poses(b, TIME[REPEATED]),
    "conflicting sample": lambda b: b.add_heading().add_position(
        np.vstack([POSITION, [9, 9]]), time=np.r_[TIME, TIME[52]]
    ),
    "NaN timestamps": lambda b: b.add_heading().add_position(
        time=np.where(np.arange(len(TIME)) % 50 == 7, np.nan, TIME)
    ),
    "rate": lambda b: b.add_heading(rate=50.0).add_position(
        compute_position(np.arange(-100, len(TIME)) / 50), rate=50.0, starting_time=-2.0
    ),
    "conversion and offset": lambda b: b.add_position(
        1000 * POSITION - 500, "Centimeters", conversion=0.1, offset=50.0
    ).add_heading(100 * HEADING, conversion=0.01),
    "NaN conversion": lambda b: b.add_heading().add_position(
        100 * POSITION, "cm", conversion=np.nan
    ),
    "signed radians": lambda b: b.add_position().add_heading(
        np.radians((HEADING + 180) % 360 - 180)[:, None], "radians"
    ),
    "plain time series": lambda b: (
        b.add_position(kind="TimeSeries")
        .add_series("head_direction", HEADING, "degrees", kind="TimeSeries")
        .add_series("azimuthal_head_velocity", SPEED, "degrees", kind="TimeSeries")
        .add_series("orientation", SPEED, "degrees", kind="TimeSeries")
    ),
    "separate axes": lambda b: (
        b.add_heading().add_series("y_pos", 100 * Y, "cm").add_series("PositionX", X, "m")
    ),
    "rigid body": lambda b: add_rigid_body(b, "m"),
    "height column": lambda b: b.add_heading().add_position(np.c_[X, 0 * X, Y]),
    "unlabelled speed column": lambda b: b.add_heading().add_position(np.c_[POSITION, SPEED]),
    "labelled columns": lambda b: b.add_heading().add_position(
        np.c_[TIME, Y, X], description="Tracking (time, y, x) of the head"
    ),
    "two LEDs in columns": lambda b: b.add_position(np.hstack(LEDS)),
    "two LEDs after counters": lambda b: b.add_position(
        np.c_[TIME, TIME, *LEDS], description="HWframeCount, HWTimestamp, xloc, yloc, xloc2, yloc2"
    ),
    "unused second LED": lambda b: b.add_heading().add_position(np.c_[POSITION, 0 * POSITION]),
    "two LED series": lambda b: (b.add_series("SpatialSeriesLED1", LEDS[0], "m")).add_series(
        "SpatialSeriesLED2", LEDS[1], "m"
    ),
    "series per epoch": lambda b: add_halves(b).add_epochs((0, 60, "box"), (60, 120, "box")),
    "other spatial series": lambda b: (
        b.add_poses()
        .add_series("pupil_location", POSITION, "meters")
        .add_series("center", POSITION, "degrees", group="EyeTracking")
        .add_series("dot", POSITION, "meters", group="stimulus")
        .add_series("running_speed", SPEED, "meters")
    ),
    "sleep epochs": lambda b: b.add_poses().add_epochs((0, 120, "wake"), (120, 900, "sleep")),
    "untagged epochs": lambda b: b.add_poses().add_epochs((0, 50), (50, 120)),
}
UNIT_LAYOUTS = {
    "unsorted spikes": {"spike_times": [RNG.permutation(times) for times in SPIKE_TIMES]},
    "NaN padding": {"spike_times": [np.r_[times, np.nan] for times in SPIKE_TIMES]},
    "spikes outside the tracking": {"spike_times": [np.r_[t, t + 500] for t in SPIKE_TIMES]},
    "reversed rows": {"spike_times": SPIKE_TIMES[::-1], "ids": range(5, -1, -1)},
    "repeated ids": {"ids": [0, 0, 1, 1, 2, 3]},
    "rate column": {"rate": np.arange(6.0), "quality": [1, 2, 3, 1, 2, 3]},
    "observed throughout": {"obs_intervals": [[[0, 40.0], [40, 120]]] * 6},
    "quality": {"spike_times": NOISE_UNITS, "quality": [b"good"] * 6 + [b"noise", b"MUA"]},
    "KSLabel": {"spike_times": NOISE_UNITS, "KSLabel": ["good"] * 6 + ["mua"] * 2},
    "manual curation first": {
        "spike_times": NOISE_UNITS,
        "KSLabel": ["mua"] + ["good"] * 6 + ["mua"],
        "group": ["good"] + ["unsorted"] * 5 + ["noise", "unsorted"],
    },
    "noise unit observed briefly": {
        "spike_times": NOISE_UNITS,
        "is_good": [True] * 6 + [False] * 2,
        "obs_intervals": [[[0, 120.0]]] * 6 + [[[0, 5.0]]] * 2,
    },
}


@pytest.mark.parametrize("layout", POSE_LAYOUTS)
def test_pose_layout_gives_the_true_samples(layout):
    assert_true_samples(read_nwb(POSE_LAYOUTS[layout](FileBuilder().add_units()).write()))


@pytest.mark.parametrize("layout", UNIT_LAYOUTS)
def test_units_layout_gives_the_true_samples(layout):
    representation = read_nwb(FileBuilder().add_poses().add_units(**UNIT_LAYOUTS[layout]).write())
    assert_true_samples(representation)
    assert len(set(representation.unit_names)) == 6


# Each entry: the layout, a part of its error, and the arguments that the error asks for.
AMBIGUOUS_LAYOUTS = {
    "two positions": (
        lambda b: b.add_poses().add_series("tail", POSITION + 0.1, "m"),
        "position, tail; name one",
        {"position": "position"},
    ),
    "axes with other names": (
        lambda b: b.add_heading().add_series("width", X, "m").add_series("depth", Y, "m"),
        "depth, width; name one",
        {"position": ["width", "depth"]},
    ),
    "two headings": (
        lambda b: b.add_poses().add_series("body", HEADING + 9, "deg"),
        "name one of them as the heading",
        {"heading": "CompassDirection"},
    ),
    "no unit": (lambda b: add_rigid_body(b, ""), "give position_unit", {"position_unit": "m"}),
    "centimetres stated as metres": (
        lambda b: b.add_heading().add_position(100 * POSITION),
        "spans 100 m at speeds",
        {"position_unit": "cm"},
    ),
    "conversion applied twice": (
        lambda b: b.add_heading().add_position(100 * POSITION, "cm", conversion=0.01),
        "spans 0.0.* m",
        {"position_unit": "cm"},
    ),
    "pixels": (
        lambda b: b.add_heading().add_position(300 * POSITION, "pixels"),
        "give pixels_per_metre",
        {"pixels_per_metre": 300},
    ),
    "degrees stated as radians": (
        lambda b: b.add_position().add_heading(unit="radians"),
        "looks like degrees",
        {"heading_unit": "degrees"},
    ),
    "radians stated as degrees": (
        lambda b: b.add_position().add_heading(np.radians(HEADING)),
        "like radians",
        {"heading_unit": "radians"},
    ),
    "third column varies": (
        lambda b: b.add_heading().add_position(np.c_[POSITION, HEADING]),
        "all vary",
        {"floor_axes": "xy"},
    ),
    "four unrelated columns": (
        lambda b: b.add_heading().add_position(np.c_[SPEED, HEADING, POSITION]),
        "position_columns",
        {"position_columns": (2, 3)},
    ),
    "unrecognised name": (
        lambda b: b.add_series("camera", POSITION, "m", kind="TimeSeries").add_series(
            "theta", HEADING, "deg", kind="TimeSeries"
        ),
        "name one of camera, theta",
        {"position": "camera", "heading": "theta"},
    ),
    "series per epoch without labels": (add_halves, "series_0, series_1", {"epochs": "all"}),
    "different tags": (
        lambda b: b.add_poses().add_epochs(*TWO_ARENAS),
        r"row 0 'square\+wake' \(0 to 60 s\), row 1 'circle\+wake'",
        {"epochs": "wake"},
    ),
    "different labels": (
        lambda b: b.add_poses().add_intervals("epochs", [(0, 60), (60, 120)], label="ab"),
        "marks as different",
        {"epochs": "epochs"},
    ),
    "different environments": (
        lambda b: b.add_poses().add_intervals("blocks", [(0, 60), (60, 120)], environment=[1, 2]),
        'epochs="blocks:environment=1"',
        {"epochs": ["blocks:environment=1", "blocks:environment=2"]},
    ),
    "short epoch": (
        lambda b: b.add_poses().add_epochs((10, 30, "laser")),
        "lies outside epochs row 0",
        {"epochs": "all"},
    ),
    "epochs without stop times": (
        lambda b: b.add_poses().add_epochs((0, np.nan, "a"), (60, np.nan, "b")),
        "is in no row of epochs",
        {"epochs": "0..120"},
    ),
    "epochs in milliseconds": (
        lambda b: b.add_poses().add_epochs((0, 60e3, "a"), (60e3, 120e3, "b")),
        "times of epochs .* do not look like seconds",
        {"epochs": ["all", "0..120"]},
    ),
}


@pytest.mark.parametrize("layout", AMBIGUOUS_LAYOUTS)
def test_ambiguous_layout_is_refused_and_its_remedy_works(layout):
    add_layout, message, remedy = AMBIGUOUS_LAYOUTS[layout]
    path = add_layout(FileBuilder().add_units()).write()
    with pytest.raises(InputError, match=message):
        read_nwb(path)
    assert_true_samples(read_nwb(path, **remedy))


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (1000 * TIME, "timestamps of position do not look like seconds"),
        (np.arange(len(TIME), dtype=float), "look like frame numbers"),
        (TIME + 1.6e9, "in units, and from 1,600,000,000 to"),
        (TIME + 70, "covers only part of the tracked time"),
        (np.r_[TIME[:3000], TIME[:3001] + 0.007], "restart at sample 3,000"),
        (TIME % 60, "share a timestamp|restart"),
        (TIME.round(1), "share a timestamp"),
    ],
)
def test_inconsistent_tracking_clock_is_refused(time, message):
    with pytest.raises(InputError, match=message):
        read_nwb(FileBuilder().add_units().add_position(time=time).file)


def test_timestamp_count_may_differ_by_one():
    path = FileBuilder().add_units().add_poses().write()

    def append_timestamps(count):
        with h5py.File(path, "r+") as file:
            group = file["processing/behavior/position"]
            attributes = dict(group.pop("timestamps").attrs)
            group["timestamps"] = np.arange(len(TIME) + count) / 50
            group["timestamps"].attrs.update(attributes)
        return path

    representation = read_nwb(append_timestamps(1))
    assert_true_samples(representation)
    assert "Excluded the last timestamp" in get_provenance(representation)
    with pytest.raises(InputError, match="6,041 timestamps for 6,001 samples"):
        read_nwb(append_timestamps(40))


@pytest.fixture(scope="module")
def session_path(tmp_path_factory):
    builder = FileBuilder().add_poses().add_epochs(*TWO_ARENAS)
    builder.add_units(NOISE_UNITS, quality=["good"] * 6 + ["mua", "noise"], region="abababab")
    builder.add_intervals("trials", [(10, 20), (30, 40), (70, 80)], correct=[True, False, True])
    builder.add_intervals("invalid_times", [(100, 110)])
    builder.add_series("licks", SPEED, "V", kind="TimeSeries")
    return builder.write(tmp_path_factory.mktemp("nwb") / "session.nwb")


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [
        ("square", [(0, 60)]),
        (0, [(0, 60)]),
        ("1", [(60, 100), (110, 120)]),
        (["square", np.int64(1)], [(0, 100), (110, 120)]),
        ("all", [(0, 100), (110, 120)]),
        (["trials", "square"], [(10, 20), (30, 40)]),
        (["trials:correct=True", "all"], [(10, 20), (70, 80)]),
        ("trials:1", [(30, 40)]),
        ([(5, 25.5)], [(5, 25.5)]),
        (["50..70", "circle"], [(60, 70)]),
        (nap.IntervalSet([1, 8], [5, 9]), [(1, 5), (8, 9)]),
    ],
)
def test_epoch_selector_gives_the_true_samples(session_path, epochs, expected):
    assert_true_samples(read_nwb(session_path, epochs=epochs), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": "trials"}, "marks as different"),
        ({"epochs": "triangle"}, "no interval matches .* row 0 'square"),
        ({"epochs": 2}, "no interval matches"),
        ({"epochs": (0.0, 5.0)}, "give time ranges as"),
        ({"epochs": [(5, 1)]}, "start <= stop"),
        ({"epochs": []}, "epochs is empty"),
        ({"epochs": ["circle", "0..10"]}, "holds no time"),
        ({"epochs": "101..109"}, "listed in invalid_times"),
        ({"epochs": 0, "units": "region=c"}, "unknown unit region"),
        ({"epochs": 0, "units": "area=a"}, "unknown column"),
        ({"epochs": 0, "position": "units"}, "not a time series"),
        ({"epochs": 0, "activity": "trials"}, "not a time series"),
        ({"epochs": 0, "heading": "position"}, "a heading is one angle"),
        ({"epochs": 0, "position_columns": [0, 2]}, "from 0 to 1"),
        ({"epochs": 0, "time_unit": "ms"}, "time_unit cannot be"),
    ],
)
def test_invalid_selection_is_refused(session_path, options, message):
    with pytest.raises(InputError, match=message):
        read_nwb(session_path, **options)


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        ("all", [0, 1, 2, 3, 4, 5, 6, 7]),
        ("region=a", [0, 2, 4]),
        (["region=a", "quality=good", "quality=mua"], [0, 2, 4, 6]),
        ([7, 1], [1, 7]),
    ],
)
def test_unit_selector(session_path, units, expected):
    assert read_nwb(session_path, epochs=0, units=units).unit_names.tolist() == expected


def test_provenance_lists_series_units_and_time(session_path):
    provenance = get_provenance(read_nwb(session_path, epochs="circle"))
    spike_count = sum(((t > 60) & ((t < 100) | (t > 110))).sum() for t in SPIKE_TIMES)
    for expected in (
        "Excluded 1 of 8 units (7): quality is noise.",
        "Read the position from position, in m",
        "Read the heading from head, in degrees",
        "Excluded from epochs: row 0",
        "Not read from the file: licks.",
        "Excluded 10 s (100 to 110 s): listed in invalid_times.",
        f"Used 50 s (60 to 100 s, 110 to 120 s), and counted {spike_count:,} of 2,550 spikes",
    ):
        assert expected in provenance


def test_trials_become_episodes(session_path):
    representation = read_nwb(session_path, epochs="square")
    assert np.unique(representation.episode, return_counts=True)[1].tolist() == [100, 200, 300]


def test_open_pynapple_file_is_read(session_path):
    file = nap.NWBFile(session_path)
    assert_true_samples(read_nwb(file, epochs=0), [(0, 60)])
    file.close()


def test_selected_epoch_determines_the_position_series():
    builder = add_halves(FileBuilder().add_units()).add_epochs(*TWO_ARENAS)
    representation = read_nwb(builder.write(), epochs="circle")
    assert_true_samples(representation, [(60, 120)])
    assert "Not read from the file: series_0." in representation.provenance


def test_only_time_in_which_all_selected_units_were_observed_is_used():
    observed = [[[0, 30.0], [50, 120]]] * 4 + [[[10, 90.0]], [[100, 120.0]]]
    path = FileBuilder().add_poses().add_units(obs_intervals=observed).write()
    with pytest.raises(InputError, match=r"obs_intervals .* share no time"):
        read_nwb(path)
    assert_true_samples(read_nwb(path, units=range(5)), [(10, 30), (50, 90)], range(5))


def test_pupil_is_not_a_position():
    builder = FileBuilder().add_units().add_heading().add_series("pupil_center", POSITION, "px")
    representation = read_nwb(builder.file)
    assert representation.position is None
    assert "Not read from the file: pupil_center." in representation.provenance


@pytest.mark.parametrize(("unit", "scale"), [("degrees", 1), ("radians", np.pi / 180)])
@pytest.mark.parametrize("placeholder", [-1, 0, -999, np.nan])
def test_lost_samples_are_gaps(unit, scale, placeholder):
    is_lost = TIME % 10 > 8.01
    position = np.where(is_lost[:, None], max(placeholder, -1), POSITION)
    heading = np.where(is_lost, placeholder, scale * HEADING)
    builder = FileBuilder().add_units().add_position(position).add_heading(heading, unit)
    representation = read_nwb(builder.file)
    is_gap = representation.time % 10 > 8
    assert np.array_equal(np.isnan(representation.heading), is_gap)
    assert np.array_equal(np.isnan(representation.position[:, 0]), is_gap)
    assert_true_poses(representation.take(~is_gap))


WITH_NON_CELLS = np.c_[TRACES, TRACES[:, :2] + 5]
IS_CELL = np.r_[np.ones(6), 0, 0]
TRACE_LAYOUTS = {
    "plain": lambda b: b.add_rois().add_traces(),
    "rate": lambda b: b.add_rois().add_traces(rate=15.0, starting_time=0.013),
    "transposed": lambda b: b.add_rois().add_traces(TRACES.T, rate=15.0, starting_time=0.013),
    "reversed": lambda b: b.add_rois().add_traces(TRACES[::-1], timestamps=FRAME_TIME[::-1]),
    "conversion": lambda b: b.add_rois().add_traces(2 - 4 * TRACES, conversion=-0.25, offset=0.5),
    "iscell and neuropil": lambda b: (
        b.add_rois(8, iscell=np.c_[IS_CELL, np.full(8, 0.7)])
        .add_traces(WITH_NON_CELLS)
        .add_traces(-WITH_NON_CELLS, "Neuropil")
    ),
    "Accepted": lambda b: b.add_rois(8, Accepted=IS_CELL.astype(int)).add_traces(WITH_NON_CELLS),
    "two planes": lambda b: (
        b.add_rois()
        .add_traces(TRACES[:, :4], rows=range(4))
        .add_traces(TRACES[:, 4:], name="plane1", rows=[4, 5], timestamps=FRAME_TIME + 0.03)
    ),
}


def assert_true_traces(representation):
    assert representation.time == pytest.approx(FRAME_TIME)
    np.testing.assert_allclose(representation.features, TRACES, atol=1e-6)
    assert representation.unit_names.tolist() == list(range(6))
    assert representation.spike_counts is False
    assert_true_poses(representation)


@pytest.mark.parametrize("layout", TRACE_LAYOUTS)
def test_trace_layout_gives_the_true_samples(layout):
    assert_true_traces(read_nwb(TRACE_LAYOUTS[layout](FileBuilder().add_poses()).write()))


def test_two_versions_of_the_traces_need_a_name():
    builder = FileBuilder().add_poses().add_rois().add_traces(2 * TRACES)
    path = builder.add_traces(TRACES, "Deconvolved").write()
    with pytest.raises(InputError, match="Deconvolved/plane0, Fluorescence/plane0; name one"):
        read_nwb(path)
    assert_true_traces(read_nwb(path, activity="Deconvolved"))


def test_nan_unit_is_kept_and_nan_frame_is_a_gap():
    traces = TRACES.copy()
    traces[:, 2], traces[7] = np.nan, np.nan
    representation = read_nwb(FileBuilder().add_poses().add_rois().add_traces(traces).file)
    assert representation.unit_names[np.isnan(representation.features).all(axis=0)].tolist() == [2]
    assert np.flatnonzero(np.isnan(representation.heading)).tolist() == [7]


def test_command_line_flags_select_epochs_and_units(session_path, capsys):
    assert "marks as different" in refusal(capsys, "probe", session_path)
    flags = ["--epochs", "wake", "--epochs", "0..90", "--units", "region=a", "--heading", "head"]
    command = parse(ProbeCommand, "probe", [*flags, str(session_path), "--time-unit", "s"])
    representation = read_recording(command.source, **command.file.given).rows
    assert_true_samples(representation, [(0, 90)], [0, 2, 4])


@pytest.mark.parametrize("name", ["table.csv", "session.mat", "array.npy"])
def test_unsupported_format_is_not_called_damaged(name, tmp_path, capsys):
    (tmp_path / name).write_text("time,x,y\n0,1,2\n")
    assert "not an .npz or .nwb file" in refusal(capsys, "probe", name)


def test_hdf5_file_that_is_not_nwb_is_refused():
    h5py.File("plain.nwb", "w").close()
    with pytest.raises(InputError, match="not an NWB file"):
        read_nwb("plain.nwb")

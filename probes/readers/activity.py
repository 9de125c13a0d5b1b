"""Neural activity as the readers pass it on, and the binning of spike times."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError
from navprobe.probes.readers.intervals import TOLERANCE_S, compute_span, intersect_intervals
from navprobe.probes.readers.series import Series

# A silence shared by this many units is a break in the recording, if it is long enough. Fewer
# units may all be silent because the animal is outside their fields.
_MIN_POPULATION_SIZE = 5
_MIN_MISSING_SPIKES = 200
_MIN_EDGE_SILENCE_S, _MIN_INNER_SILENCE_S = 2, 30


@dataclass(frozen=True)
class Traces(Series):
    """A series with one column for each of the (D,) `unit_names`."""

    unit_names: np.ndarray | None


@dataclass(frozen=True)
class SpikeTrains:
    """Spike times of D units.

    :ivar name: How messages refer to them.
    :ivar spike_times: For each unit, finite times in seconds, in any order.
    :ivar unit_names: (D,).
    :ivar stated_support: The (K, 2) intervals in which the source says that all were observed.
    """

    name: str
    spike_times: list[np.ndarray]
    unit_names: np.ndarray
    stated_support: np.ndarray | None = None

    @cached_property
    def time(self) -> np.ndarray:
        """The sorted spike times of all units."""
        return np.sort(np.concatenate(self.spike_times))

    @property
    def span(self) -> np.ndarray:
        return compute_span(self.time)

    @property
    def is_population(self) -> bool:
        """Whether there are enough active units for a shared silence to mean a break."""
        return sum(len(times) > 1 for times in self.spike_times) >= _MIN_POPULATION_SIZE

    def find_silences(self, tracked: np.ndarray) -> np.ndarray:
        """Return the (K, 2) long periods of the (K, 2) `tracked` time in which no unit fires."""
        first, last = self.span[0]
        min_silence = _MIN_MISSING_SPIKES * (last - first) / len(self.time)
        inner = np.flatnonzero(np.diff(self.time) > max(_MIN_INNER_SILENCE_S, min_silence))
        edges = np.array([[tracked.min(), first], [last, tracked.max()]])
        is_long = np.diff(edges)[:, 0] > max(_MIN_EDGE_SILENCE_S, min_silence)
        silences = np.vstack([np.c_[self.time[inner], self.time[inner + 1]], edges[is_long]])
        silences = intersect_intervals(silences, tracked)
        return silences[np.diff(silences)[:, 0] > _MIN_EDGE_SILENCE_S]

    def count_spikes(
        self, intervals: np.ndarray, bin_seconds: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) centres and (N, D) counts of the complete bins in (K, 2) `intervals`.

        Each interval starts a bin. An incomplete bin would read as a drop in the firing rate.
        """
        bin_counts = np.floor(np.diff(intervals)[:, 0] / bin_seconds + 0.01).astype(int)
        bin_count, remedy = int(bin_counts.sum()), "give a larger bin_seconds, or select epochs"
        if not bin_count:
            raise InputError("every epoch is shorter than a bin; give smaller bin_seconds")
        limits.require_within(bin_count, limits.MAX_PROBE_ROWS, "time bins", remedy)
        value_count = bin_count * len(self.spike_times)
        limits.require_within(value_count, limits.MAX_PROBE_VALUES, "spike counts", remedy)
        origins, interval_stops = np.repeat(intervals, bin_counts, axis=0).T
        index = np.arange(bin_count) - np.repeat(np.cumsum(bin_counts) - bin_counts, bin_counts)
        starts = origins + index * bin_seconds
        stops = np.minimum(origins + (index + 1) * bin_seconds, interval_stops)
        counts = np.empty((bin_count, len(self.spike_times)), np.float32)
        for unit_index, times in enumerate(self.spike_times):
            times = times + TOLERANCE_S  # a spike on an edge belongs to the later bin
            bin_index = np.searchsorted(starts, times, "right") - 1
            is_counted = (bin_index >= 0) & (times < stops[bin_index])
            counts[:, unit_index] = np.bincount(bin_index[is_counted], minlength=bin_count)
        return starts + bin_seconds / 2, counts


def drop_nan_spikes(spike_times: list[np.ndarray], provenance: list[str]) -> list[np.ndarray]:
    """Return each unit's finite spike times. MATLAB arrays are often padded with NaN."""
    finite_times = [times[np.isfinite(times)] for times in spike_times]
    if nan_count := sum(map(len, spike_times)) - sum(map(len, finite_times)):
        provenance.append(f"Excluded {nan_count:,} spike times that are NaN.")
    return finite_times

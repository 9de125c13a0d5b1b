"""`from_pynapple`: clocks, recorded time, binning and resampling."""

import numpy as np
import pynapple as nap
import pytest
from support.nwb_files import FRAME_TIME, HEADING, POSITION, SPIKE_TIMES, TIME, TRACES

from navprobe.common.errors import InputError
from navprobe.probes import Representation, from_pynapple
from navprobe.probes.readers.intervals import complement_intervals, intersect_intervals, is_within

TRACKING = nap.TsdFrame(TIME, POSITION)
SPIKES = dict(enumerate(SPIKE_TIMES))


def make_group(spikes, **options):
    return nap.TsGroup({name: nap.Ts(times) for name, times in spikes.items()}, **options)


@pytest.mark.parametrize("seed", range(5))
def test_interval_operations_match_boolean_masks(seed):
    rng, points = np.random.default_rng(seed), np.arange(-1, 41) + 0.5
    starts = rng.integers(36, size=(2, 8, 1))
    first, second = np.concatenate([starts, starts + rng.integers(5, size=(2, 8, 1))], 2) * 1.0
    masks = [((s[:, :1] < points) & (points < s[:, 1:])).any(axis=0) for s in (first, second)]
    assert np.array_equal(is_within(points, complement_intervals(first)), ~masks[0])
    assert np.array_equal(is_within(points, intersect_intervals(first, second)), np.all(masks, 0))


@pytest.mark.parametrize("bin_seconds", [0.002, 0.02, 0.25])
@pytest.mark.parametrize("origin", [0, -50.123, 1.7e9])
def test_counts_do_not_depend_on_the_clock_origin(bin_seconds, origin):
    spikes = {name: times.round(4) + origin for name, times in SPIKES.items()}
    tracking = nap.TsdFrame(TIME + origin, POSITION)
    representation = from_pynapple(spikes, tracking, bin_seconds=bin_seconds)
    width = round(bin_seconds * 10_000)
    bins = [np.rint(times * 10_000).astype(int) // width for times in SPIKE_TIMES]
    expected = [np.bincount(each, minlength=1_200_000 // width) for each in bins]
    assert np.array_equal(representation.features, np.transpose(expected))


@pytest.mark.parametrize("unit_count", [1, 6])
@pytest.mark.parametrize("scale", [1 / 60, 1 / 1000, 50, 1000, 30_000])
@pytest.mark.parametrize("epochs", [None, (0, 100)])
def test_spike_times_in_another_unit_are_refused(unit_count, scale, epochs):
    spikes = {index: scale * SPIKE_TIMES[index] for index in range(unit_count)}
    with pytest.raises(InputError, match="in the spike trains, and from 0 to 120 s in the pos"):
        from_pynapple(spikes, TRACKING, epochs=epochs)


def test_single_unit_in_milliseconds_is_named():
    with pytest.raises(InputError, match="units 4 look like milliseconds"):
        from_pynapple(SPIKES | {4: 1000 * SPIKES[4]}, TRACKING)


@pytest.mark.parametrize(
    "time", [1000 * FRAME_TIME, np.arange(len(FRAME_TIME)), FRAME_TIME / 60, FRAME_TIME + 80]
)
def test_traces_or_heading_on_another_clock_are_refused(time):
    with pytest.raises(InputError, match="on one clock"):
        from_pynapple(nap.TsdFrame(time, TRACES), TRACKING)
    with pytest.raises(InputError, match="on one clock"):
        from_pynapple(SPIKES, TRACKING, nap.Tsd(time, HEADING[: len(time)]))


def test_stated_seconds_allow_slow_sampling():
    traces = nap.TsdFrame(FRAME_TIME[::30], TRACES[::30])
    with pytest.raises(InputError, match='time_unit="s"'):
        from_pynapple(traces, TRACKING)
    assert from_pynapple(traces, TRACKING, time_unit="s").interval == pytest.approx(2)


def test_short_tracking_within_a_long_recording_is_accepted():
    spikes = {name: np.r_[times, np.arange(200, 20_000, 0.9)] for name, times in SPIKES.items()}
    assert from_pynapple(spikes, TRACKING).features.sum() == sum(map(len, SPIKE_TIMES))


@pytest.mark.parametrize("container", [dict, make_group])
def test_rate_of_a_lone_unit_is_over_all_tracked_time(container):
    representation = from_pynapple(container({0: np.linspace(40, 75, 108)}), TRACKING)
    assert representation.features.mean() / representation.interval == pytest.approx(0.9)


@pytest.mark.parametrize("container", [dict, make_group])
@pytest.mark.parametrize("silence", [(0, 40), (40, 80), (80, 120)])
def test_time_in_which_a_population_was_not_recorded_is_excluded(container, silence):
    spikes = {name: t[(t < silence[0]) | (t > silence[1])] for name, t in SPIKES.items()}
    representation = from_pynapple(container(spikes), TRACKING)
    assert len(representation) == pytest.approx(800, abs=5)
    assert not ((silence[0] < representation.time) & (representation.time < silence[1])).any()
    assert "every unit is silent" in " ".join(representation.provenance)


def test_stated_time_support_is_used_even_if_it_is_short():
    support = nap.IntervalSet(30, 40)
    assert len(from_pynapple(make_group(SPIKES, time_support=support), TRACKING)) == 100
    assert len(from_pynapple(nap.TsdFrame(FRAME_TIME, TRACES).restrict(support), TRACKING)) == 150


@pytest.mark.parametrize("container", [dict, nap.TsGroup])
@pytest.mark.parametrize("unit_count", [1, 6])
def test_group_of_traces_keeps_its_values(container, unit_count):
    group = container({k: nap.Tsd(FRAME_TIME, TRACES[:, k]) for k in range(unit_count)})
    assert np.array_equal(from_pynapple(group, TRACKING).features, TRACES[:, :unit_count])


def test_spikes_with_amplitudes_are_counted():
    group = nap.TsGroup({name: nap.Tsd(times, times**2) for name, times in SPIKES.items()})
    expected = from_pynapple(SPIKES, TRACKING).features
    assert np.array_equal(from_pynapple(group, TRACKING).features, expected)


def test_group_metadata_selects_units():
    group = make_group(SPIKES, metadata={"quality": ["good", "noise"] * 3})
    assert from_pynapple(group, TRACKING).unit_names.tolist() == [0, 2, 4]
    assert from_pynapple(group, TRACKING, units="all").features.shape[1] == 6


def test_teleport_is_not_interpolated_or_masked():
    position = np.arange(1201) % 100 / 50
    representation = from_pynapple(SPIKES, nap.Tsd(TIME[::5], position))
    expected = np.where(np.diff(position) > 0, position[:-1] + 0.01, position[:-1])
    assert representation.position == pytest.approx(expected)


@pytest.mark.parametrize(
    ("heading", "unit", "is_placeholder"),
    [
        (HEADING, None, True),
        (np.radians(HEADING - 180), "radians", True),
        (np.rint(HEADING - 180), None, False),
    ],
)
def test_representation_masks_minus_one_only_as_a_placeholder(heading, unit, is_placeholder):
    is_lost = TIME % 10 > 9
    heading = np.where(is_lost, -1, heading)
    representation = Representation(POSITION, None, heading, heading_unit=unit)
    assert np.array_equal(np.isnan(representation.heading), is_lost & is_placeholder)
    assert len(representation.take(slice(None)).provenance) == is_placeholder

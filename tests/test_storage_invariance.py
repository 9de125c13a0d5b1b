"""A result must not depend on the sample rate, duration, row order or offset of a recording."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import planted_cells as planted
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import outside_data

from navprobe.envs.poses import direction_degrees, heading_vectors
from navprobe.probes import Representation, analyse
from navprobe.probes.analysis import PROBES
from navprobe.probes.cells import units
from navprobe.probes.layout import Layout
from navprobe.probes.places import find_places
from navprobe.probes.statements import description
from navprobe.probes.tracking import usable_rows

UNIT_COUNT = 8
PROBE_NAMES = ("position", "position/bayes", "heading", "variance/location", "tuning")
SEEDS = st.integers(0, 2**16)


def make_recording(seed, minutes, interval, is_track=False):
    """Counts of place cells along a smooth path. For one seed, the spikes are always the same."""
    rng = np.random.default_rng(seed)
    frequencies, phases = rng.uniform(0.25, 0.5, 2) * [1, 1.7], rng.uniform(0, 7, 2)
    centres = rng.uniform(0.15, 0.85, (UNIT_COUNT, 2))[:, : 2 - is_track]

    def locate(time):
        warped = time + 1.5 * np.sin(0.37 * time)
        return (0.5 + 0.5 * np.sin(warped[:, None] * frequencies + phases))[:, : 2 - is_track]

    edges = np.arange(round(60 * minutes / interval) + 1) * interval
    counts = []
    for centre in centres:
        candidates = rng.uniform(0, 60 * minutes, 25 * 60 * minutes)
        rates = 0.02 + np.exp(-np.square(locate(candidates) - centre).sum(axis=1) / 0.04)
        counts.append(np.histogram(candidates[rng.random(len(rates)) < rates], edges)[0])
    time = edges[1:] - interval / 2
    heading = None if is_track else direction_degrees(locate(time + 0.01) - locate(time)) % 360
    return Representation(np.column_stack(counts), locate(time).squeeze(), heading, time=time)


def analyse_quickly(rows, **options):
    probes = {name: PROBES[name] for name in PROBE_NAMES}
    with patch.dict(PROBES, probes, clear=True), patch.object(units._Units, "shapes"):
        return analyse(rows, **{"resamples": 0, "draws": 39, "shuffled": False} | options)


def assert_same_results(actual, expected, tolerance):
    assert actual.method["arena_m"] == pytest.approx(expected.method["arena_m"], abs=0.005)
    for key in ("holdout", "structure", "counts", "bin_m"):
        assert actual.method[key] == pytest.approx(expected.method[key], abs=1e-3)
    assert actual.scalars.keys() == expected.scalars.keys()
    for tag, value in expected.scalars.items():
        assert actual.scalars[tag] == pytest.approx(value, rel=tolerance, abs=tolerance / 2), tag
    information = [each.units.spatial_information.tolist() for each in (actual, expected)]
    assert information[0] == pytest.approx(information[1], rel=tolerance)


@settings(max_examples=2)
@given(seed=SEEDS)
@pytest.mark.parametrize("is_track", [False, True])
def test_the_sample_rate_changes_no_score(is_track, seed):
    fine, medium, coarse = (
        analyse_quickly(make_recording(seed, 2, interval, is_track))
        for interval in (0.002, 0.02, 0.2)
    )
    assert_same_results(fine, medium, 0.04)
    assert_same_results(coarse, medium, 0.08)
    assert fine.units.mean_rate.tolist() == pytest.approx(coarse.units.mean_rate.tolist(), rel=1e-3)
    assert "600 time bins of 0.2 s" in " ".join(description(fine))


@settings(max_examples=2)
@given(seed=SEEDS)
@pytest.mark.parametrize("is_track", [False, True])
def test_the_duration_changes_scores_only_by_sampling_error(is_track, seed):
    short, long = (
        analyse_quickly(make_recording(seed, minutes, 0.05, is_track), draws=0, resamples=resamples)
        for minutes, resamples in ((2, 200), (60, 0))
    )
    assert short.method["arena_m"] == pytest.approx(long.method["arena_m"], abs=0.005)
    assert short.method["bin_m"] == pytest.approx(long.method["bin_m"], rel=0.01)
    for tag in ("position/error", "position/bayes_error"):
        low, high = short.intervals[tag]
        assert low <= long.scalars[tag] <= high
    tag = "tuning/spatial_information"
    assert short.scalars[tag] == pytest.approx(long.scalars[tag], rel=0.1)


@settings(max_examples=4)
@given(seed=SEEDS, offset=st.sampled_from([-3, 0.5, 100]), scale=st.sampled_from([1, 0.3, 50]))
def test_row_order_offset_and_scale_change_no_score(seed, offset, scale):
    rng, rows = np.random.default_rng(seed), make_recording(seed, 2, 0.05)
    offsets = offset * rng.uniform(0.5, 2, UNIT_COUNT)
    stored = replace(rows, features=scale * rows.features + offsets, time=rows.time + 1000)
    actual, expected = map(analyse_quickly, (stored.take(rng.permutation(len(rows))), rows))
    assert_same_results(actual, expected, 0.002)
    assert actual.p_values == expected.p_values


@pytest.mark.parametrize("time_step", [1, 0.1])
def test_the_activity_plays_no_part_in_the_structure_of_a_path(time_step):
    rng = np.random.default_rng(0)
    position = np.rint(6 * planted.forage(rng, 2000, 0.1)[1])
    counts = rng.poisson(2 * planted.place_cells(rng, position / 6, 5))
    plain, shifted = (
        Layout.of(Representation(features, position, time=time_step * np.arange(2000)))
        for features in (counts, counts + 0.5)
    )
    assert plain.separate == shifted.separate == (time_step == 1)


@pytest.mark.parametrize("sample_count", [300, 3000, 30_000])
def test_densely_sampled_positions_are_not_merged(sample_count):
    along = np.random.default_rng(0).uniform(0, 1, sample_count)
    for position in (np.column_stack([along, 0 * along]), 0.2 * heading_vectors(360 * along)):
        layout = Layout.of(Representation(along, position, time=np.arange(sample_count)))
        assert np.abs(layout.place - position).max() < 0.005
        assert find_places(position).max() > 200


def test_the_real_track_has_the_information_of_a_plain_histogram():
    with np.load(outside_data("rat_track_50hz") / "session.npz") as file:
        table = analyse_quickly(Representation(**file), draws=199).units
    assert table.spatial_information.tolist() == pytest.approx([1.02, 0.95, 0.62], abs=0.05)
    assert table.is_spatial.all()


def test_missing_units_and_frames_are_dropped_and_named():
    rows = make_recording(0, 2, 0.2)
    features = np.column_stack([rows.features, np.full(len(rows), np.nan), np.ones(len(rows))])
    features[100:110], features[300, -1] = np.nan, np.inf
    stored = replace(rows, features=features, unit_names=np.array(list("abcdefghij")))
    actual = analyse_quickly(stored)
    expected = analyse_quickly(rows.take(np.isfinite(features[:, 0])))
    assert actual.scalars == expected.scalars
    assert actual.units.index.tolist() == list("abcdefgh")
    assert actual.method["dropped_units"] == ["i", "j"]
    assert actual.method["missing_activity_rows"] == 10
    assert "NaN or infinite values: i, j" in " ".join(description(actual))


def test_a_users_probe_gets_the_stored_rows():
    def count_spikes(rows):
        return {"rows": len(rows), "spikes": rows.features.sum()}

    rows = make_recording(0, 2, 0.05)
    scalars = analyse_quickly(rows, probes=[count_spikes], draws=0, shuffled=True).scalars
    assert scalars["count_spikes/rows"] == scalars["count_spikes/rows/shuffled"] == 2400
    assert scalars["count_spikes/spikes"] == rows.features.sum()


def test_excluded_slow_rows_change_no_score():
    rows = make_recording(0, 2, 0.02)
    is_slow = ~usable_rows(rows, min_speed=0.2).kept
    bursts = np.where(is_slow[:, None], 9 * rows.features[::-1], rows.features)
    control = {"gaps": np.where(is_slow[:, None], np.nan, rows.features)}
    expected = analyse_quickly(rows, min_speed=0.2)
    actual = analyse_quickly(replace(rows, features=bursts), min_speed=0.2, controls=control)
    assert expected.scalars.items() <= actual.scalars.items()
    assert actual.scalars["position/error/gaps"] == expected.scalars["position/error"]


def test_a_noisy_trace_has_the_same_information_at_any_sample_rate():
    fine = make_recording(0, 2, 0.01)
    traces = fine.features + np.random.default_rng(0).normal(0, 0.5, fine.features.shape)
    coarse = fine.take(slice(10, None, 20)).with_features(traces.reshape(600, 20, -1).mean(axis=1))
    actual, expected = (analyse_quickly(r, draws=0) for r in (fine.with_features(traces), coarse))
    assert_same_results(actual, expected, 0.08)


def test_sessions_at_different_sample_rates_are_all_used():
    rows = make_recording(0, 2, 0.02)
    mixed = rows.take((rows.time < 60) | (np.arange(len(rows)) % 5 == 0))
    assert analyse_quickly(mixed, draws=0).method["time_bins"] == 600


def test_episodes_as_short_as_a_time_bin_are_not_independent_samples():
    rows = make_recording(0, 2, 0.02)
    noise = planted.noise_in_time(np.random.default_rng(0), len(rows), 20, 150)
    analysis = analyse_quickly(replace(rows, features=noise, episode=np.arange(len(rows)) // 10))
    assert analysis.method["structure"] == "paths"
    assert analysis.scalars["tuning/spatial_fraction"] <= 0.2


def test_the_type_of_the_episode_labels_changes_no_score():
    rows = make_recording(0, 2, 0.2)
    episode, step = np.divmod(np.arange(len(rows)), 50)
    by_number, by_text = (
        analyse_quickly(replace(rows, time=0.2 * step, episode=labels), draws=0)
        for labels in (episode, episode.astype(str))
    )
    assert by_text.scalars == pytest.approx(by_number.scalars, rel=1e-4)

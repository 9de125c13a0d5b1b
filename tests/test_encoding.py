"""The encoding model: slow references, planted shares, noise, and variables that are confounded."""

from dataclasses import replace
from unittest.mock import patch

import confound_calibration
import confounded_cells
import numpy as np
import planted_cells as planted
import pytest
from scipy.signal import lfilter
from support import outside_data
from support.planted import POSITION as TABLE_POSITION
from support.planted import place_units, rows

from navprobe.envs.poses import heading_vectors
from navprobe.probes import Representation, analyse
from navprobe.probes.analysis import PROBES
from navprobe.probes.answer import agent_answer
from navprobe.probes.cells import bases, covariates, encoding, units
from navprobe.probes.sampling import Sampling
from navprobe.probes.scores import Resampling, Score
from navprobe.probes.statements import cell_counts, claims, description, statements

TIME, POSITION, HEADING = planted.forage(np.random.default_rng(0), 3000, 0.2)


def rng(seed=1):
    return np.random.default_rng(seed)


def standardise(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def fit_model(recording, draws=199):
    sampling = Sampling(recording)
    features = sampling.get_analysed_rows(recording).features
    return encoding.fit_encoding_model(features, sampling.covariates, draws, rng())


def analyse_units(recording, controls=None, probe_names=("tuning",), **options):
    probes = {name: PROBES[name] for name in probe_names}
    with patch.dict(PROBES, probes, clear=True), patch.object(units._Units, "shapes"):
        return analyse(recording, controls, **{"resamples": 0, "shuffled": False} | options)


def test_lags_and_filters_equal_a_loop_over_segments():
    values, starts = rng().normal(size=(30, 2)).astype(np.float32), [0, 7, 8, 20]
    segments = bases.Segments(np.isin(np.arange(30), starts))
    filtered, delayed = [], []
    for segment in np.split(values, starts[1:]):
        state = segment[0]
        for index, value in enumerate(segment):
            state = np.exp(-1 / 3) * state + (1 - np.exp(-1 / 3)) * value
            filtered.append(state)
            delayed.append(segment[max(index - 2, 0)])
    assert segments.filter(values, 3) == pytest.approx(np.array(filtered), abs=1e-5)
    assert (segments.delay(values, 2) == delayed).all()


def test_a_gain_equals_the_difference_between_nested_least_squares_fits(monkeypatch):
    monkeypatch.setattr(encoding, "_MEDIAN_PENALTY", 1e-7)
    position, heading = rng().uniform(0, 1, (500, 2)), rng(2).uniform(0, 360, 500)
    heading = (heading / 2 + 180 * position[:, 0]) % 360
    activity = position[:, :1] + heading_vectors(heading) + rng(3).normal(size=(500, 2))
    recording = Representation(activity, position, heading, episode=np.arange(500))
    design = Sampling(recording).covariates
    target = standardise(activity[design.row_index]) / np.sqrt(500)

    def compute_error(*variables):
        matrix = np.hstack([design.blocks[variable] for variable in variables]).astype(float)
        return np.square(target - matrix @ np.linalg.lstsq(matrix, target, rcond=1e-5)[0]).sum(0)

    gains, full_error = fit_model(recording).gains, compute_error("position", "heading")
    for variable, other in (("position", "heading"), ("heading", "position")):
        expected = compute_error(other) - full_error
        assert gains[variable].observed[-1] == pytest.approx(expected, abs=2e-3)


def test_planted_shares_of_independent_variables_are_recovered():
    heading = 100 * np.cumsum(planted.noise_in_time(rng(), 3000, 1, 2)) % 360
    place = standardise(planted.place_cells(rng(), POSITION, 6, width=0.15))
    direction = standardise(planted.heading_cells(rng(), heading, 6))
    drift = standardise(np.exp(-TIME / 300))[:, None]
    signal = np.sqrt(0.6) * place + np.sqrt(0.3) * direction + np.sqrt(0.1) * drift
    activity = signal + rng(2).normal(size=signal.shape)
    table = analyse_units(Representation(activity, POSITION, heading, time=TIME), draws=39).units
    assert table.explained_variance.mean() == pytest.approx(0.5, abs=0.03)
    shares = table[[f"{name}_unique_share" for name in ("position", "heading", "drift", "speed")]]
    assert shares.mean().tolist() == pytest.approx([0.6, 0.3, 0.1, 0], abs=0.07)


@pytest.mark.parametrize("correlation_rows", [0.01, 5, 50])
def test_noise_gives_uniform_or_larger_p_values(correlation_rows):
    noise = planted.noise_in_time(rng(), 3000, 400, correlation_rows)
    model = fit_model(Representation(noise, POSITION, HEADING, time=TIME))
    for variable in ("position", "heading"):
        statistics = model.get_unit_statistics(variable)
        p_values = (statistics >= statistics[0]).mean(axis=0)
        assert (p_values <= 0.05).sum() <= 33  # a true 5% passes 998 times in 1,000


def test_noise_has_no_pooled_share():
    noise = Representation(rng().poisson(0.5, (3000, 30)), POSITION, HEADING, time=TIME)
    scalars = analyse_units(noise).scalars
    assert {scalars[f"tuning/{name}_unique_share"] for name in ("position", "heading")} == {0}
    assert "19 draws" in analyse_units(noise, draws=9).skipped["tuning/encoding"]


def test_a_recording_that_is_timed_in_frames_gets_filters_that_are_long_enough():
    time, position, heading = planted.forage(rng(), 9000, 0.02)
    spikes = rng().poisson(0.5 * planted.heading_cells(rng(), heading, 10))
    traces = lfilter([1], [1, -np.exp(-1 / 50)], spikes, axis=0)
    recording = Representation(traces, position, heading, time=time)
    table = analyse_units(replace(recording, time=np.arange(9000), time_unit=None), draws=39).units
    assert table.is_heading.all()
    assert not table.is_spatial.any()


def test_a_single_burst_is_not_a_place_field():
    counts = np.zeros((3000, 100))
    counts[rng().integers(2995, size=100) + np.arange(4)[:, None], np.arange(100)] = 5
    table = analyse_units(Representation(counts, POSITION, HEADING, time=TIME)).units
    assert (table.is_spatial | table.is_heading).sum() <= 5


def test_a_significant_effect_under_the_minimum_size_is_no_finding():
    direction = standardise(planted.heading_cells(rng(), HEADING, 4))
    place = standardise(planted.place_cells(rng(), POSITION, 4))
    activity = direction + [0.1, 0.1, 0.6, 0.6] * place + rng().normal(0, 0.05, place.shape)
    recording = Representation(activity, POSITION, HEADING, time=TIME)
    assert fit_model(recording).gains["position"].is_significant.all()
    assert analyse_units(recording).units.is_spatial.tolist() == [False, False, True, True]


@pytest.mark.parametrize("name", list(confounded_cells.CASES)[::2])
def test_no_variable_is_credited_with_the_effect_of_another(name):
    make_rows, tuned = confounded_cells.CASES[name]
    with patch("calibration.CLAIMING", ("position", "heading", "tuning")):
        false_fraction, has_false_finding, found = confound_calibration.run_trial(
            make_rows, tuned, seed=1000
        )
    assert false_fraction <= 0.2  # of 20 units; a true 5% passes 997 times in 1,000
    assert not has_false_finding
    assert found >= 0.85 if tuned else np.isnan(found)


def test_a_decoder_that_reads_position_from_heading_cells_says_why_that_is_no_finding():
    recording = confounded_cells.CASES["Heading cells, circling, tracking 0.6 s late"][0](rng())
    analysis = analyse_units(recording, probe_names=["position"], draws=39)
    assert analysis.scalars["position/error"] < 0.8 * analysis.scalars["position/error/constant"]
    assert not claims(analysis)
    assert "adds too little to the other variables" in statements(analysis)[0]


def test_laps_at_one_speed_cannot_separate_position_from_time():
    lap, elapsed = np.divmod(np.arange(1500), 50)
    counts = rng().poisson(3 * np.exp(-np.square(elapsed[:, None] - [10, 25, 40]) / 20))
    recording = Representation(counts, elapsed / 25, time=np.arange(1500) / 5, episode=lap)
    analysis = analyse_units(recording, probe_names=["position", "tuning"], draws=39)
    assert analysis.method["inseparable"] == {"position": "trial_time"}
    assert not claims(analysis)
    assert not analysis.units.is_spatial.any()
    assert "cannot be separated from time in the trial" in " ".join(description(analysis))


def test_slow_rows_still_count_as_the_history_of_later_rows():
    make_rows = confounded_cells.CASES["Heading cells, foraging, calcium 1.4 s"][0]
    analysis = analyse_units(make_rows(rng()), min_speed=0.15, draws=39)
    assert analysis.method["slow_rows"] > 2000
    assert analysis.units.is_heading.all()
    assert analysis.units.position_unique_share.max() < 0.03


def test_a_long_recording_is_fitted_on_a_sample(monkeypatch):
    monkeypatch.setattr(covariates, "MAX_ROWS", 2000)
    counts = rng().poisson(3 * planted.place_cells(rng(), POSITION, 3, width=0.15))
    analysis = analyse_units(Representation(counts, POSITION, HEADING, time=TIME), draws=39)
    assert analysis.units.is_spatial.all()
    assert "sample of 2,000" in " ".join(description(analysis))


def test_units_that_code_the_distance_to_clustered_goals_are_not_spatial():
    table = rows(place_units(TABLE_POSITION))
    goal_position = np.array([[0, 1.0], [0, 1.5], [0, 2.0]])[table.goal]
    distance = np.linalg.norm(goal_position - table.position, axis=1, keepdims=True)
    features = np.hstack([np.exp(-distance / [0.7, 1.5]), table.features[:, :6]])
    found = analyse_units(rows(features, goal_position=goal_position)).units
    assert found.is_spatial.tolist() == [False] * 2 + [True] * 6
    assert (found.goal_vector_unique_share[:2] > found.position_unique_share[:2]).all()


@pytest.mark.parametrize("holdout", ["goals", "locations"])
def test_a_decoder_that_is_no_better_than_the_constant_guess_has_a_p_of_one(holdout):
    table = rows(place_units(TABLE_POSITION))
    # One goal has the opposite map, so a decoder does not transfer between goals.
    centred = table.features - table.features.mean(axis=0)
    features = centred * np.array([[1], [1], [-0.7]])[table.goal]
    analysis = analyse_units(
        table.with_features(features), probe_names=["position", "position/bayes"], holdout=holdout
    )
    for tag in ("position/error", "position/bayes_error"):
        is_better = analysis.scalars[tag] < analysis.scalars[f"{tag}/constant"]
        assert (analysis.p_values[tag] < 1) == is_better
    assert ("position/error" in claims(analysis)) == (holdout == "locations")


def test_cell_counts_stand_beside_those_of_the_untrained_network():
    code, noise = place_units(TABLE_POSITION), np.tile(rng().normal(size=(196, 40)), (3, 1))
    analysis = analyse_units(rows(noise), {"untrained": code, "input": code})
    (sentence,) = cell_counts(analysis)
    assert "In the untrained network, among 40 live units: spatial 40." in sentence
    assert "input" not in sentence


def test_an_unchanged_network_is_not_described_as_trained():
    code = place_units(TABLE_POSITION)
    analysis = analyse_units(rows(code), {"untrained": code}, ["position"], resamples=50)
    text = " ".join(finding.text for finding in agent_answer(analysis, {}))
    assert "exactly as the untrained network" in text
    assert "After training" not in text


def test_real_place_cells_are_found():
    with np.load(outside_data("rat_open_field") / "R2217.npz") as file:
        arrays = file["counts"], file["position_cm"]
        recording = Representation(*arrays, time=file["time"], position_unit="cm")
    assert analyse_units(recording, draws=99).units.is_spatial.mean() >= 0.85


def test_the_interval_of_a_median_between_two_modes_is_centred_on_it():
    location = np.arange(196) // 4
    errors = np.tile([26.6, 63.4, 116.6, 153.4], 49)
    score = Score.of(Resampling([location], 50, rng()).median(errors, np.arange(196)))
    assert score.resampled == pytest.approx(90)
    assert score.interval == pytest.approx((90, 90))

"""A quick, seeded cut of benchmarks/calibration.py, and the statistics under it."""

import calibration
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.planted import POSITION, place_units, rows

from navprobe.experiments.seed_statistics import differences, summarise
from navprobe.probes import analyse
from navprobe.probes.chance import TimeShifts
from navprobe.probes.scores import Score, holm
from navprobe.probes.statements import statements

TRIALS = 8


@pytest.fixture
def few_probes(monkeypatch):
    monkeypatch.setattr(
        calibration, "CLAIMING", ("position", "position/bayes", "heading", "tuning")
    )


@pytest.mark.parametrize(
    "name",
    [
        "Smooth noise, 100 rows",
        "View code, 5 mm of jitter",
        "8 interleaved envs, 300 rows",
        "Shuffled rows, with `time`",
    ],
)
def test_noise_is_seldom_claimed_and_its_p_values_are_not_small(name, few_probes):
    results = [calibration.trial(calibration.NOTHING[name], seed) for seed in range(TRIALS)]
    assert calibration.shares(results)[1] <= 2 / TRIALS  # a true 5% passes 994 times in 1,000
    for tag in (
        "position/error",
        "position/bayes_error",
        "heading/error_deg",
        "tuning/spatial_fraction",
    ):
        assert np.mean([p[tag] for p, _, _ in results]) > 0.2


@pytest.mark.parametrize("name", calibration.ONE_THING)
def test_a_code_for_place_or_heading_is_not_credited_with_the_other(name, few_probes):
    make, absent = calibration.ONE_THING[name]
    for seed in range(2):
        claims = calibration.trial(make, seed)[1]
        assert claims
        assert not claims & set(absent)


@pytest.mark.parametrize("name", ["In a view code, peak 1", "In smooth noise of 30 rows, peak 2"])
def test_a_weak_code_is_found(name):
    p_values, claims, _ = calibration.trial(calibration.WEAK[name], 0)
    assert p_values["position/error"] <= 0.01
    assert {"position/error", "tuning/spatial_fraction"} <= claims


def test_a_finding_names_its_decoder_and_rests_on_p_values():
    noise = np.random.default_rng(0).normal(size=(3, 588, 40))
    code = place_units(POSITION)
    found = analyse(
        rows(code + 0.1 * noise[0]), {"untrained": code + noise[1], "input": code + 0.1 * noise[2]}
    )
    assert found.p_values["position/error"] == found.p_values["midpoint/error"] == 1 / 200
    assert (
        found.p_values["position/error/untrained"] < 0.001 < found.p_values["position/error/input"]
    )
    said = statements(found)[0]
    assert said.startswith("Position is decoded from the activity by ridge regression")
    assert ", and more decodable than from the untrained" in said
    assert not analyse(rows(code), draws=0, depth="quick").p_values


def test_a_p_value_counts_the_data_and_ties_and_takes_the_hardest_null():
    assert Score(0, trials=np.array([[3.0, 1, 2, 0], [3, 3, 4, 0]])).p_value == 3 / 4
    assert Score(0, trials=np.array([[3.0, 1, 2, 0]])).p_value == 1 / 4
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("envs", [2, 8])
def test_a_draw_keeps_paths_whole(envs):
    made = calibration.vector_env(np.random.default_rng(0), tau=5, envs=envs)
    truth, *draws = TimeShifts(made, 19, 0).orders()
    assert (truth == np.arange(2000)).all()
    for order in draws:
        assert sorted(order) == truth.tolist()
        assert not np.ptp(made.episode[order].reshape(-1, envs), axis=0).any()
        breaks = (np.diff(made.time[order].reshape(-1, envs), axis=0) != 1).sum(axis=0)
        assert (breaks == (envs == 2)).all()


def test_differences_between_conditions_equal_scipys_welch_test():
    values = {"a": [1, 2, 3, 4, 9], "b": [0.1, 0.2, 0.4], "c": [1, 2], "d": [50, 51, 52]}
    table = pd.DataFrame(
        {"condition": c, "stage": "final", "tag": "x", "value": v}
        for c in values
        for v in values[c]
    )
    summary, gaps = summarise(table, ["x"]), differences(table, ["x"])
    own, welch = (
        stats.ttest_1samp(values["a"], 0),
        stats.ttest_ind(values["a"], values["b"], equal_var=False),
    )
    assert (summary.low[0], summary.high[0]) == pytest.approx(tuple(own.confidence_interval()))
    assert (gaps.low[0], gaps.high[0]) == pytest.approx(tuple(welch.confidence_interval()))
    assert gaps.p[0] == pytest.approx(welch.pvalue)
    assert np.isnan([summary.low[2], gaps.low[1], gaps.p[1]]).all()
    assert (gaps["first"] + gaps.second)[gaps.differs].tolist() == ["ad", "bd"]


@pytest.mark.parametrize("seeds", [2, 3, 5, 8])
def test_identical_conditions_seldom_get_a_star(seeds):
    limit = 0 if seeds == 2 else 0.14  # a true 5% passes 997 times in 1,000
    assert calibration.stars(seeds, "normal", 60, conditions=3, scores=4) <= limit

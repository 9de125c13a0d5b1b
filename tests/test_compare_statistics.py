"""`compare` on noise, drift and planted codes, however the rows were stored."""

from dataclasses import replace

import compare_calibration as calibration
import numpy as np
import planted_cells as planted
import pytest
from scipy.stats import sem
from support import slow

from navprobe.envs import InputError
from navprobe.experiments import compare_codes
from navprobe.experiments.reports.likeness_page import describe_tests
from navprobe.probes import Representation, compare

TESTED_MEASURES = ("cka", "rsa")
SEEDS = [0, pytest.param(1, marks=slow)]
BIN_SIZE = 0.125  # a quarter of the default's poses, for speed


def compute_rates(position, tuning_seed, width=0.15):
    """In Hz, of 16 place cells."""
    tuning_rng = np.random.default_rng(tuning_seed)
    return 0.5 + 15 * planted.place_cells(tuning_rng, position, 16, width=width)


def make_populations(seed, row_count, interval):
    """Two populations, of narrow and of wide fields, recorded together."""
    rng = np.random.default_rng(seed)
    time, position, _ = planted.forage(rng, row_count, interval)
    return [
        Representation(
            rng.poisson(interval * compute_rates(position, k, width)), position, time=time
        )
        for k, width in enumerate((0.15, 0.3))
    ]


def merge_rows(recording, factor):
    def reshape(values):
        return values.reshape(-1, factor, *values.shape[1:])

    time, position = reshape(recording.time).mean(axis=1), reshape(recording.position).mean(axis=1)
    return Representation(reshape(recording.features).sum(axis=1), position, time=time)


@pytest.mark.parametrize("name", calibration.NULL_CASES)
def test_null_cases_give_no_significant_result_and_no_high_score(name):
    result = compare(*calibration.NULL_CASES[name](np.random.default_rng(1)))
    if "control" in result.columns:
        assert not {"cka/control", "rsa/control"} & set(result.significant)
        return
    assert result.significant == []
    assert all("not significantly more alike than" in line for line in describe_tests(result))
    assert max(result.scalars["cka"], result.scalars.get("cka/ceiling", 0)) < 0.25
    assert np.cos(result.scalars["procrustes"]) ** 2 < 0.25
    assert result.scalars["predictivity"] < 0.05


@pytest.mark.parametrize("is_bleached", [False, True])
def test_the_same_cells_on_two_paths_are_significantly_similar(is_bleached):
    sides = calibration.make_same_place_cells(np.random.default_rng(1), 8, is_bleached=is_bleached)
    result = compare(*sides, bin_size=BIN_SIZE)
    assert result.significant == ["cka/shuffled", "rsa/shuffled"]
    assert result.scalars["cka/noise_corrected"] > 0.9


def test_a_control_is_exceeded_only_if_it_is_less_similar():
    rng = np.random.default_rng(1)
    path = calibration.make_open_field(rng, minutes=8)
    first, second, same, untuned = (
        calibration.draw_spikes(rng, path["position"], peak_hz=peak_hz, tuning_seed=0)
        for peak_hz in (8, 8, 8, 0)
    )
    sides = calibration.pair_on_path(path, first, second)
    result = compare(*sides, {"same": same}, other_controls={"untuned": untuned}, bin_size=BIN_SIZE)
    assert result.significant == ["cka/untuned", "rsa/untuned", "cka/shuffled", "rsa/shuffled"]
    assert not any("every control" in line for line in describe_tests(result))


@pytest.mark.parametrize("tau_rows", [1e-3, 15])
def test_many_noise_units_have_no_ceiling_and_do_not_resemble_a_place_code(tau_rows):
    rng = np.random.default_rng(2)
    time, position, _ = planted.forage(rng, 3000, 0.2)
    codes = compute_rates(position, 0), planted.noise_in_time(rng, 3000, 200, tau_rows)
    result = compare(*(Representation(x, position, time=time) for x in codes), bin_size=BIN_SIZE)
    assert [result.scalars[f"{measure}/ceiling"] for measure in TESTED_MEASURES] == [0, 0]
    assert result.significant == []
    assert "second code do not agree" in result.skipped["noise_corrected"]


def test_the_true_model_is_near_the_ceiling_of_a_noisy_recording():
    rng, locations = np.random.default_rng(3), planted.table(10, 1)[0]
    time, position, _ = planted.forage(rng, 6000, 0.2)
    spikes = rng.poisson(0.3 + 0.04 * compute_rates(position, 0))
    model = Representation(compute_rates(locations, 0), locations)
    table = compare(model, Representation(spikes, position, time=time)).table
    assert 0.4 < table.loc["cka", "ceiling"] < 0.9
    assert table["score"].tolist() == pytest.approx(table["ceiling"].tolist(), abs=0.1)
    assert table["noise_corrected"].tolist()[:2] == pytest.approx([1, 1], abs=0.15)


@pytest.mark.parametrize("repeat_count", [2, 3, 4, 20])
def test_the_true_model_is_near_the_ceiling_of_a_table_with_noisy_repeats(repeat_count):
    locations = planted.table(9, 1)[0]
    position, rates = np.tile(locations, (repeat_count, 1)), compute_rates(locations, 0)
    noisy = np.random.default_rng(4).normal(
        np.tile(rates, (repeat_count, 1)), 2 * repeat_count**0.5
    )
    result = compare(Representation(rates, locations), Representation(noisy, position))
    assert result.scalars["cka/ceiling"] < 0.9
    assert result.scalars["cka"] == pytest.approx(result.scalars["cka/ceiling"], abs=0.07)
    assert "cka/shuffled" in result.significant


def test_noise_shared_by_recordings_of_different_extents_and_rates_is_not_similarity():
    rng = np.random.default_rng(5)
    time, position, _ = planted.forage(rng, 8000, 0.1)
    full = Representation(planted.noise_in_time(rng, 8000, 4, 10), position, time=time)
    result = compare(full, full.take(slice(2000, 6000, 2)), bin_size=BIN_SIZE)
    assert result.scalars["cka"] < 0.1
    assert result.significant == []


def test_a_path_without_time_gets_no_tests_and_its_bleaching_no_score():
    case = calibration.make_shared_bleaching(np.random.default_rng(6), calibration.make_open_field)
    result = compare(*(replace(side, time=None) for side in case), bin_size=BIN_SIZE)
    assert abs(result.scalars["cka"]) < 0.1
    assert result.p_values == {}
    assert "give `time`" in describe_tests(result)[0]


def test_a_single_scan_is_refused_since_drift_and_position_are_confounded():
    time = np.arange(3000) / 10
    bleaching = np.exp(-time / 100)[:, None] + np.random.default_rng(7).normal(0, 0.01, (3000, 5))
    scan = Representation(bleaching, time / 100, time=time)
    with pytest.raises(InputError, match="visited in both halves"):
        compare(scan, scan)


@pytest.mark.parametrize("seed", SEEDS)
def test_scores_do_not_depend_on_row_order_or_on_offset_and_scale(seed):
    sides, rng = make_populations(seed, 1500, 0.2), np.random.default_rng(seed)
    expected = compare(*sides, bin_size=BIN_SIZE)
    stored = (
        replace(
            side, features=4 * side.features + rng.integers(5000, size=16), time=side.time + 900
        ).take(rng.permutation(len(side)))
        for side in sides
    )
    actual = compare(*stored, bin_size=BIN_SIZE)
    assert actual.scalars == pytest.approx(expected.scalars, abs=1e-3)
    assert actual.significant == expected.significant


@pytest.mark.parametrize("seed", SEEDS)
def test_scores_do_not_depend_on_the_sample_interval(seed):
    sides = make_populations(seed, 150_000, 0.002)
    expected, *others = (
        compare(*(merge_rows(side, factor) for side in sides), bin_size=BIN_SIZE).table
        for factor in (10, 1, 100)
    )
    for table in others:
        for column in ("score", "ceiling"):
            assert table[column].tolist() == pytest.approx(expected[column].tolist(), abs=0.07)


@pytest.mark.parametrize("seed", SEEDS)
def test_noise_corrected_scores_do_not_depend_on_the_duration(seed):
    sides = make_populations(seed, 18_000, 0.2)
    expected = compare(*sides, bin_size=BIN_SIZE).scalars
    for measure, row_count in (("cka", 600), ("rsa", 1800)):
        tag, starts = f"{measure}/noise_corrected", row_count * np.arange(5)
        parts = ([side.take(slice(k, k + row_count)) for side in sides] for k in starts)
        values = [compare(*part, bin_size=BIN_SIZE).scalars[tag] for part in parts]
        assert np.mean(values) == pytest.approx(expected[tag], abs=3 * sem(values))


def test_a_path_with_too_few_revisits_for_rsa_has_the_other_measures_and_a_report(tmp_path):
    comparison = compare_codes(*make_populations(0, 300, 0.2), bin_size=0.1, out=tmp_path / "out")
    assert comparison.table.loc["rsa"].isna().all()
    assert list(comparison.p_values) == ["cka/shuffled"]
    assert "No RSA: too few poses" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_rsa_is_not_noise_corrected_on_few_revisited_poses():
    result = compare(*make_populations(0, 900, 0.2), bin_size=BIN_SIZE)
    assert np.isnan(result.table.loc["rsa", "noise_corrected"])
    assert "poses are revisited" in result.skipped["rsa/noise_corrected"]

"""Comparing two codes: oracles, pose matching, bad input and the command."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import planted_cells as planted
import pytest
from rsatoolbox import data, rdm
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from support import navprobe, refusal, results_of
from support.planted import (
    GOAL,
    GOAL_POSITION,
    HEADING,
    LOCATION,
    POSITION,
    TURN,
    place_units,
    rows,
    spread,
)

from navprobe.envs import InputError
from navprobe.experiments import compare_codes, load_run
from navprobe.experiments.reports.likeness_page import describe_comparison, describe_tests
from navprobe.probes import Representation, compare, rvd_representation
from navprobe.probes.comparing.mappings import HalfMeans, compare_mappings
from navprobe.probes.comparing.measures import (
    Geometry,
    PairStrata,
    compute_cka,
    compute_rsa,
    linear_cka,
)
from navprobe.probes.comparing.pose_activity import Occupancy, PoseActivity
from navprobe.probes.ridge import PENALTIES
from navprobe.probes.scores import NotComputable

MEASURES = ["cka", "rsa", "procrustes", "predictivity"]
GRID = planted.table(7, 1)[0]


def rng(seed=1):
    return np.random.default_rng(seed)


def get_scores(result, control=""):
    return [result.scalars[f"{measure}/{control}".rstrip("/")] for measure in MEASURES]


def compute_hsic_by_definition(first, second):
    """The U-statistic, summed over all ordered quadruples of distinct rows."""
    i, j, q, r = np.array([*permutations(range(len(first)), 4)]).T
    a, b = first @ first.T, second @ second.T
    return np.mean(a[i, j] * (b[i, j] + b[q, r] - 2 * b[i, q]))


@pytest.mark.parametrize("unit_count", [3, 40])
def test_cka_equals_the_u_statistic_for_narrow_and_wide_codes(unit_count):
    first = rng().normal(size=(10, unit_count)) + 5
    second = np.tanh(first - 5) + rng(2).normal(size=first.shape)
    pairs = (first, second), (first, first), (second, second)
    cross, *norms = (compute_hsic_by_definition(*pair) for pair in pairs)
    expected = cross / np.sqrt(np.prod(norms))
    assert linear_cka(first, second) == pytest.approx(expected)
    for weights in (None, 0.3 * (1 - np.eye(10))):
        geometries = (Geometry(x @ x.T, weights, np.ones(10, bool)) for x in (first, second))
        assert compute_cka(*geometries) == pytest.approx(expected, abs=1e-4)


def test_weighted_cka_equals_a_regression_on_row_and_column_effects():
    grams = [x @ x.T for x in rng().normal(size=(2, 12, 4))]
    i, j = np.triu_indices(12, 1)
    weights = np.zeros((12, 12))
    weights[i, j] = weights[j, i] = rng(2).uniform(-0.3, 1, len(i)).clip(min=0)
    scale = np.sqrt(weights[i, j])
    design = scale[:, None] * (np.eye(12)[i] + np.eye(12)[j])
    a, b = (scale * g[i, j] - design @ np.linalg.lstsq(design, scale * g[i, j])[0] for g in grams)
    actual = compute_cka(*(Geometry(gram, weights, np.ones(12, bool)) for gram in grams))
    assert actual == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def test_cka_is_zero_for_wide_noise_and_undefined_for_equidistant_rows():
    assert abs(linear_cka(*rng().normal(size=(2, 100, 2000)).astype("f4"))) < 0.05
    with pytest.raises(NotComputable, match="equidistant"):
        linear_cka(np.eye(30, dtype="f4"), rng().normal(size=(30, 4)))


def test_distances_equal_rsatoolboxs_crossnobis():
    pose, block = np.tile(np.arange(9), 4), np.repeat([0, 2, 4, 6], 9)
    features = rng().normal(size=(9, 5))[pose] + rng(2).normal(size=(36, 5))
    occupancy = Occupancy.count_rows(pose, block, 16, 9)
    geometry = PoseActivity.sum_rows(features, pose, block, occupancy, None).compute_geometries()[0]
    dataset = data.Dataset(features, obs_descriptors={"pose": pose, "block": block})
    expected = rdm.calc_rdm(dataset, "crossnobis", "pose", cv_descriptor="block").dissimilarities
    assert geometry.compute_squared_distances(geometry.has_distance) == pytest.approx(
        5 * expected[0]
    )


def test_rsa_on_clustered_poses_is_reweighted_towards_that_on_all_poses():
    position = planted.table(14, 1)[0]
    codes = [planted.place_cells(rng(k), position, 30, width=w) for k, w in enumerate((0.12, 0.3))]
    strata = PairStrata.from_coordinates(position)

    def compute_subset_rsa(is_selected):
        return compute_rsa(*(Geometry(x @ x.T, None, is_selected) for x in codes), strata)

    centres = position[rng().integers(196, size=(40, 6))]
    subsets = np.linalg.norm(position - centres[:, :, None], axis=-1).min(axis=1) < 0.11
    expected = compute_subset_rsa(np.ones(196, bool))
    unweighted = np.mean([spearmanr(*(pdist(x[s]) for x in codes))[0] for s in subsets])
    weighted = np.mean([compute_subset_rsa(subset) for subset in subsets])
    assert abs(weighted - expected) < abs(unweighted - expected) / 2


def test_procrustes_and_predictivity_equal_scipys_and_scikit_learns_on_each_fold():
    first = rng().normal(size=(60, 6)) * np.arange(1, 7)
    second = np.tanh(first) @ rng(2).normal(size=(6, 6)) + rng(3).normal(size=(60, 6))
    fold, rotated, targets, errors = np.arange(60) % 5, [], [], []
    for is_test in fold == np.arange(5)[:, None]:
        x, y = (each - each[~is_test].mean(axis=0) for each in (first, second))
        rotated.append(x[is_test] @ orthogonal_procrustes(x[~is_test], y[~is_test])[0])
        targets.append(y[is_test])
        x = x / first.std(axis=0)
        fits = (
            Ridge(a).fit(x[~is_test], y[~is_test]) for a in PENALTIES * np.sum(x[~is_test] ** 2)
        )
        errors.append([np.sum((fit.predict(x[is_test]) - y[is_test]) ** 2) for fit in fits])
    error = sum(errors[k][np.delete(errors, k, axis=0).sum(axis=0).argmin()] for k in range(5))
    cosine = np.vdot(rotated, targets) / np.linalg.norm(rotated) / np.linalg.norm(targets)
    halves = [(HalfMeans(each, np.ones(60, bool)),) * 2 for each in (first, second)]
    expected = cosine, 1 - error / (60 * second.var(axis=0).sum())
    assert compare_mappings(*halves, fold) == pytest.approx(expected)


def test_tables_give_the_oracles_scores_in_any_row_order():
    first = rng().normal(size=(588, 12)) + spread(POSITION, 12)
    second = np.tanh(first @ rng(2).normal(size=(12, 30))) + rng(3).normal(size=(588, 30))
    result = compare(rows(first), rows(second).take(rng().permutation(588)))
    rdms = (rdm.calc_rdm(data.Dataset(code), "euclidean") for code in (first, second))
    expected = linear_cka(first, second), rdm.compare(*rdms, "spearman").item()
    assert get_scores(result)[:2] == pytest.approx(expected, abs=1e-4)
    assert result.method["matched_on"] == ["position", "heading", "goal"]
    assert "no noise shows" in result.skipped["ceiling"]


def test_a_rotated_copy_scores_one_and_wide_noise_scores_zero():
    code, noise = place_units(3 * GRID), rng().normal(size=(49, 300))
    copy = Representation(5 * spread(code, 64) + 2, GRID)
    result = compare(Representation(code, GRID), copy, {"my noise": noise, "itself": code})
    assert get_scores(result)[:3] == pytest.approx([1, 1, 0], abs=1e-3)
    assert get_scores(result, "my noise") == pytest.approx([0, 0, np.pi / 2, 0], abs=0.15)
    assert result.significant == ["cka/my noise", "rsa/my noise", "cka/shuffled", "rsa/shuffled"]
    assert "but not significantly more than itself (1.00, p = 1.000)" in describe_tests(result)[0]


def test_a_random_code_for_each_place_predicts_nothing_at_held_out_places():
    table = rng().normal(size=(49, 200))[LOCATION]
    assert compare(rows(table), rows(POSITION)).scalars["predictivity"] < 0.05


def session(seed, peak):
    time, position, heading = planted.forage(rng(seed), 9000, 0.1)
    counts = rng(seed).poisson(0.3 + peak * planted.place_cells(rng(0), position, 30, width=0.2))
    return Representation(counts, position, heading, time=time)


def test_two_sessions_are_matched_in_bins_or_by_heading_alone():
    first, second = session(1, peak=2), session(2, peak=2)
    found = compare(first, second, by="position", bin_size=0.1)
    assert found.method["poses"] == 100
    assert found.scalars["cka"] > 0.95 > 0.1 > found.scalars["cka/shuffled"]
    compass = [
        Representation(planted.heading_cells(rng(), r.heading, 9), None, r.heading, time=r.time)
        for r in (first, second)
    ]
    found = compare(*compass)
    assert (found.method["poses"], found.scalars["rsa"]) == pytest.approx((36, 1), abs=0.01)
    with pytest.raises(InputError, match="both sides need a position that varies"):
        compare(first, compass[0], by="position")


def test_other_goals_are_averaged_over_and_other_arenas_are_refused_or_stretched():
    mine = rows(place_units(POSITION) + GOAL[:, None])
    assert compare(mine, replace(mine, goal_position=GOAL_POSITION + 0.5)).method["poses"] == 196
    smaller = Representation(mine.features, POSITION / 3, HEADING)
    with pytest.raises(InputError, match=r"the arenas differ.*stretch"):
        compare(mine, smaller)
    assert compare(mine, smaller, stretch=True).scalars["cka"] == pytest.approx(1)


def test_an_averaged_tables_shuffle_is_as_alike_as_unrelated_codes_are():
    first, second = (
        rows(rng(k).normal(size=(49, 300))[LOCATION] + 3 * rng(k).normal(size=(4, 300))[TURN])
        for k in (1, 2)
    )
    found = compare(first, second, by="position", bin_size=0.5)
    assert found.method["poses"] == 49
    assert found.scalars["cka"] == pytest.approx(found.scalars["cka/shuffled"], abs=0.02)


def test_tables_share_only_the_places_and_the_goals_that_coincide():
    mine = rows(np.hstack([POSITION, GOAL_POSITION]))
    assert compare(mine, replace(mine, goal=2 - GOAL)).scalars["cka"] == pytest.approx(1)
    coarse, fine = (planted.table(side, 1)[0] for side in (7, 25))
    found = compare(Representation(coarse, coarse), Representation(fine, fine))
    assert found.method["matched_rows"] == [49, 49]


def test_units_that_are_all_nan_are_dropped_by_name():
    code = place_units(3 * GRID)
    clean, with_nan = Representation(code, GRID), np.insert(code, 2, np.nan, axis=1)
    named = Representation(with_nan, GRID, unit_names=[f"roi{k}" for k in range(41)])
    result = compare_codes(clean, named)
    assert result.scalars == compare(clean, clean).scalars
    assert "second code left out as NaN in all rows: roi2." in " ".join(describe_comparison(result))
    controlled = compare(clean, clean, {"input": with_nan, "empty": np.nan * code})
    assert controlled.method["dropped_control_units"] == {"input": ["2"]}
    assert "every unit is NaN" in controlled.skipped["empty"]
    with_nan[0, 7] = np.inf
    with pytest.raises(InputError, match=r"second side.*NaN or infinite in some rows.*roi7"):
        compare(clean, replace(named, features=with_nan))


def test_the_rvd_vector_is_a_map():
    found = compare(rvd_representation(rows(POSITION)), rows(spread(POSITION)))
    assert (found.method["poses"], found.method["matched_on"]) == (49, ["position"])
    assert min(found.scalars["rsa"], found.scalars["predictivity"]) > 0.95


@pytest.mark.renders
def test_layers_checkpoints_files_and_the_rvd_vector_from_the_command(
    finished_run, tmp_path, capsys
):
    run = load_run(finished_run)
    steps = compare_codes(run, run, steps=[run.steps[-1], 0])
    assert steps.scalars["cka/untrained"] == pytest.approx(1)
    assert steps.scalars["cka"] == pytest.approx(
        run.results["probes"]["drift/cka_untrained"], abs=1e-4
    )
    run.representation("fusion").save("fusion.npz")
    navprobe("compare", "fusion.npz", finished_run, "--layers", "fusion", "--out", "same")
    assert results_of(tmp_path / "same")["scalars"]["rsa"] == pytest.approx(1)
    page = (tmp_path / "same" / "report.html").read_text(encoding="utf-8")
    assert "fusion layer of mon café &lt;b&gt; at step" in page
    found = compare_codes(run, "rvd", layers="siamese")
    assert found.table.columns.tolist() == ["score", "untrained", "input", "position", "shuffled"]
    assert "the world's points" in found["second"]
    assert "too many layers" in refusal(
        capsys, "compare", finished_run, "rvd", "--layers", "a", "b"
    )
    assert "no run or file" in refusal(capsys, "compare", finished_run, "nowhere")

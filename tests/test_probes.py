from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from support.planted import (
    FACING,
    GOAL,
    GOAL_POSITION,
    HEADING,
    LOCATION,
    POSITION,
    TURN,
    place_units,
    rows,
    spread,
    wander,
)

from navprobe.envs import InputError
from navprobe.probes import Representation, analyse, mlp
from navprobe.probes.cells.place import spatial_information
from navprobe.probes.comparing.measures import linear_cka
from navprobe.probes.context import ProbeContext
from navprobe.probes.folds import Folds
from navprobe.probes.geometry import walking_distances
from navprobe.probes.interpolation import by_separation, normalised_frame
from navprobe.probes.layout import pairs_within
from navprobe.probes.ridge import PENALTIES, CrossValidatedRidge
from navprobe.probes.scores import Resampling
from navprobe.probes.statements import statements


def test_a_perfect_map_scores_perfectly_and_its_controls_do_not():
    scores = analyse(rows(spread(POSITION))).scalars
    assert (
        max(scores["position/error"], scores["midpoint/error"], scores["midpoint/linear_error"])
        < 1e-3
    )
    for tag in ("position/r2", "geometry/r_all", "geometry/r_matched", "variance/location"):
        assert scores[tag] == pytest.approx(1, abs=1e-4)
    assert (
        min(
            scores["position/error/shuffled"],
            scores["position/error/constant"],
            scores["midpoint/error/shuffled"],
        )
        > 1.2
    )
    assert abs(scores["geometry/r_matched/shuffled"]) < 0.15
    assert scores["heading/error_deg"] == pytest.approx(90, abs=1)


@pytest.mark.parametrize("scale", [1, 40])
@pytest.mark.parametrize("slack", [0.005, 0.02])
def test_a_perfect_map_finds_midpoints_on_a_measured_grid(slack, scale):
    position = scale * (POSITION + np.random.default_rng(0).normal(0, slack, (49, 2))[LOCATION])
    scores = analyse(rows(spread(position), position=position), depth="quick").scalars
    assert scores["midpoint/error"] < 2 * slack * scale < scores["midpoint/error/constant"] / 10


def test_a_perfect_map_finds_midpoints_on_a_recording():
    position = np.random.default_rng(0).uniform(0, 3, (5000, 2))
    scores = analyse(Representation(spread(position), position), depth="quick").scalars
    assert scores["midpoint/error"] < 0.05


def test_midpoints_are_skipped_where_no_location_lies_between_two_others():
    corners = np.isin(LOCATION, [0, 1, 7, 8])
    square = Representation(spread(POSITION)[corners], POSITION[corners], HEADING[corners])
    assert "half way" in analyse(square, depth="quick").skipped["midpoint"]


@pytest.mark.parametrize(
    "headings", [(0, 90, 182, 268), (359.1, 89.2, 181.3, 270), (3, 86, 177, 274)]
)
@pytest.mark.parametrize("wobble", [0, 0.3])
def test_mid_bearings_leave_out_headings_that_are_nearly_opposite(headings, wobble):
    rng = np.random.default_rng(0)
    heading = np.array(headings)[TURN] + rng.normal(0, wobble, len(TURN))
    code = np.column_stack([np.sin(np.radians(heading)), np.cos(np.radians(heading))])
    analysis = analyse(rows(code + rng.normal(0, 0.03, code.shape), heading=heading), depth="quick")
    assert analysis.scalars["midbearing/error_deg"] < 2
    assert set(analysis.details["midbearing"]["separation"]) <= {0, *range(80, 101), 180}


def test_noise_has_the_variance_shares_of_chance_and_no_leading_factor():
    few = LOCATION < 9
    noise = np.random.default_rng(0).random((few.sum(), 300))
    analysis = analyse(Representation(noise, POSITION[few], HEADING[few], GOAL[few]))
    for factor, labels in (("goal", GOAL), ("heading", HEADING), ("location", LOCATION)):
        chance = (len(np.unique(labels[few])) - 1) / (few.sum() - 1)
        assert analysis.scalars[f"variance/{factor}"] == pytest.approx(chance, rel=0.15)
    assert any(said.startswith("No factor clearly") for said in statements(analysis))


def test_a_heading_code_gives_heading_and_nothing_else():
    analysis = analyse(rows(spread(FACING)))
    scores = analysis.scalars
    assert max(scores["heading/error_deg"], scores["midbearing/error_deg"]) < 0.01
    assert scores["variance/heading"] == pytest.approx(1)
    assert scores["position/error"] == pytest.approx(scores["position/error/constant"], abs=1e-3)
    assert scores["heading/error_deg/shuffled"] > 60
    assert scores["midpoint/error"] > scores["midpoint/error/constant"]
    assert "do not vary" in analysis.skipped["geometry/r_matched"]
    assert by_separation(**analysis.details["midbearing"])["separation"].tolist() == [0, 90, 180]


@pytest.mark.parametrize("seed", range(3))
def test_a_random_code_for_each_location_scores_chance(seed):
    analysis = analyse(rows(np.random.default_rng(seed).random((49, 200))[LOCATION]))
    scores = analysis.scalars
    assert scores["position/error"] > 0.93 * scores["position/error/constant"]
    assert scores["midpoint/error"] == pytest.approx(scores["midpoint/error/shuffled"], rel=0.25)
    assert scores["midpoint/linear_error"] > 0.9 * scores["midpoint/linear_error/constant"]
    assert abs(scores["geometry/r_matched"]) < 0.15
    assert scores["midbearing/error_deg"] == pytest.approx(90, abs=5)


@pytest.mark.parametrize("design", [mlp.POSITION, mlp.ANGLE], ids=["with heads", "plain"])
def test_the_mlps_gradients_are_autograds(design):
    rng, folds = np.random.default_rng(0), Folds(np.arange(40) % 2, np.ones(40, bool))
    features = rng.normal(size=(40, 7)).astype(np.float32)
    model = mlp.CrossValidatedMlp(
        features, features[:, :2], folds, replace(design, updates=(5, 5)), 0
    )
    inputs, targets = (torch.tensor(rng.normal(size=(2, 9, n))).float() for n in (7, 2))
    masks = [torch.tensor(rng.random((2, 9, 128)) > 0.1) / 0.9 for _ in model.layers[1:]]
    found = model.gradients(inputs, targets, masks)
    weights, biases = (
        [v.clone().requires_grad_() for v in part] for part in zip(*model.layers, strict=True)
    )
    hidden = inputs
    for weight, bias, mask in zip(weights, biases, masks, strict=False):
        hidden = (hidden @ weight + bias).relu() * mask
    guess = hidden @ (weights[-1] * model.wiring) + biases[-1]
    (guess - targets).square().mean(dim=(1, 2)).sum().backward()
    torch.testing.assert_close(found, tuple([v.grad for v in part] for part in (weights, biases)))


def test_the_mlps_recover_a_planted_code_and_not_a_random_one():
    noise = np.random.default_rng(0).random((49, 32))[LOCATION]
    scores = analyse(
        rows(spread(np.hstack([POSITION, FACING]), 128)),
        {"untrained": noise},
        depth="full",
        shuffled=False,
    ).scalars
    assert max(scores["position/mlp_error"], scores["midpoint/mlp_error"]) < 0.2
    assert max(scores["heading/mlp_error_deg"], scores["midbearing/mlp_error_deg"]) < 10
    assert scores["position/mlp_error/untrained"] > 0.9 * scores["position/mlp_error/constant"]


def test_the_way_to_the_goal_is_recovered_in_the_agents_own_frame():
    offset = GOAL_POSITION - POSITION
    distance = np.linalg.norm(offset, axis=1, keepdims=True)
    ahead, right = (
        (offset * FACING).sum(axis=1),
        offset[:, 0] * FACING[:, 1] - offset[:, 1] * FACING[:, 0],
    )
    scores = analyse(
        rows(np.hstack([distance, np.column_stack([ahead, right]) / np.maximum(distance, 0.1)]))
    ).scalars
    assert max(scores["goal/distance_error"], scores["goal/direction_error_deg"]) < 0.01
    assert scores["goal/direction_error_deg/constant"] > 80


def test_variance_shares_are_those_planted():
    parts = [np.eye(3)[GOAL], FACING, POSITION]
    parts = [
        p / np.sqrt(p.var(axis=0).sum()) * np.sqrt(s)
        for p, s in zip(parts, (0.6, 0.3, 0.1), strict=True)
    ]
    analysis = analyse(rows(np.hstack(parts) + 5))
    assert [
        analysis.scalars[f"variance/{f}"] for f in ("goal", "heading", "location")
    ] == pytest.approx([0.6, 0.3, 0.1], abs=1e-4)
    assert any(
        s.startswith("The goal explains the most variance in the activity: goal 60%")
        for s in statements(analysis)
    )


def test_place_units_are_spatial_and_view_units_are_not():
    views = np.random.default_rng(0).random((196, 200)) ** 8
    analysis = analyse(
        rows(np.hstack([place_units(POSITION), views[4 * LOCATION + TURN], np.zeros((588, 10))]))
    )
    spatial = analysis.units.is_spatial.to_numpy()[:240]
    assert spatial[:40].all()
    assert spatial[40:].mean() < 0.11
    assert analysis.scalars["tuning/silent_fraction"] == pytest.approx(10 / 250)
    assert spatial_information(
        np.array([[8.0, 1], [0, 1], [0, 1], [0, 1]]), np.ones(4)
    ).tolist() == [2, 0]


def test_correlations_equal_scipys():
    features = place_units(POSITION) + np.random.default_rng(0).normal(0, 0.2, (588, 40))
    scores = analyse(rows(features)).scalars
    apart, metres, matched = (
        pdist(features),
        pdist(POSITION),
        pdist(np.column_stack([GOAL, TURN])) == 0,
    )
    assert scores["geometry/r_all"] == pytest.approx(np.corrcoef(apart, metres)[0, 1], abs=1e-6)
    assert scores["geometry/r_matched"] == pytest.approx(
        np.corrcoef(apart[matched], metres[matched])[0, 1], abs=1e-6
    )


def test_walking_distance_goes_round_walls():
    corners = np.array([[0, 0], [0, 2], [1, 2], [1, 0], [9, 9]], dtype=float)
    links = np.stack([corners[:3], corners[1:4]], axis=1)
    assert walking_distances(links, corners, np.array([0, 0]), np.array([3, 4])).tolist() == [
        5,
        np.inf,
    ]


@pytest.mark.parametrize("width", [1, 12, 150])
def test_the_ridge_equals_scikit_learns_under_nested_cross_validation(width):
    rng = np.random.default_rng(0)
    raw, fold = rng.normal(3, 1, size=(100, width)), rng.integers(5, size=100)
    features, teaches = StandardScaler().fit_transform(raw), rng.random(100) < 0.8
    targets = features @ rng.normal(size=(width, 2)) + rng.normal(0, 2, size=(100, 2))

    def predict(train, test, penalty):
        x, y = features[train & teaches], targets[train & teaches]
        fitted = Ridge(penalty * ((x - x.mean(axis=0)) ** 2).sum()).fit(x, y)
        return fitted.predict(features[test])

    def squares(train, j, penalty):
        test = (fold == j) & teaches
        return (predict(train & (fold != j), test, penalty) - targets[test]) ** 2

    expected = np.empty_like(targets)
    for k in range(5):
        others = set(range(5)) - {k}
        errors = [sum(squares(fold != k, j, p).mean() for j in others) for p in PENALTIES]
        expected[fold == k] = predict(fold != k, fold == k, PENALTIES[np.argmin(errors)])
    ridge = CrossValidatedRidge(raw * rng.uniform(0.01, 100, width), Folds(fold, teaches))
    assert ridge.predict(targets) == pytest.approx(expected, abs=1e-5)

    # Other targets can be decoded beside these, under the penalties that these selected.
    both = np.hstack([targets, rng.permutation(targets)])
    predictions = ridge.predict(both, ridge.select_penalties(targets))
    assert predictions[:, : targets.shape[1]] == pytest.approx(expected, abs=1e-5)


def test_whole_locations_blocks_or_goals_are_held_out():
    noisy = rows(
        POSITION, position=POSITION + np.random.default_rng(0).normal(0, 1e-7, POSITION.shape)
    )
    block = np.minimum(POSITION / 3 * 4 + 1e-3, 3).astype(int) @ [4, 1]
    for holdout, groups in (("auto", LOCATION), ("goals", GOAL), ("blocks", block)):
        fold = ProbeContext(noisy, holdout, 0, 0).fold
        assert len(set(zip(groups, fold, strict=True))) == len(set(groups))


def test_a_recording_cannot_be_held_out_by_location():
    position, heading = wander(3000)
    recording = Representation(
        place_units(position), position.round(2), heading, time=np.arange(3000)
    )
    assert (
        "leak"
        in analyse(recording, holdout="locations", depth="quick", draws=0).skipped["position"]
    )


def test_intervals_resample_locations_and_not_rows():
    features = POSITION + np.random.default_rng(0).normal(0, 0.5, (49, 2))[LOCATION]
    analysis = analyse(rows(features), resamples=2000, depth="quick")
    details = analysis.details["position"]
    errors = np.linalg.norm(details["decoded"] - details["truth"], axis=1)[:196:4]
    low, high = analysis.intervals["position/error"]
    assert high - low == pytest.approx(2 * 1.96 * errors.std() / 7, rel=0.1)


def test_a_resample_of_pairs_equals_one_made_by_copying_locations():
    unit, rng = np.repeat(np.arange(4), 2), np.random.default_rng(0)
    resampling, (first, second) = Resampling([unit], 5, rng), np.triu_indices(8, 1)
    values = rng.random(len(first))
    for weights, total in zip(
        resampling.weights, resampling.total(values, first, second), strict=True
    ):
        a, b = weights[unit[first]], weights[unit[second]]
        assert total == pytest.approx(np.where(unit[first] == unit[second], a, a * b) @ values)


def test_pairs_are_all_there_or_a_sample_without_repeats():
    groups = np.array([1, 0, 1, 2, 1, 0, 1])
    expected = {(a, b) for a in range(7) for b in range(a + 1, 7) if groups[a] == groups[b]}
    for limit in (100, 4):
        found = set(zip(*pairs_within(groups, limit, np.random.default_rng(0)), strict=True))
        assert found <= expected
        assert len(found) == min(limit, len(expected))


def test_the_normalised_frame_puts_the_ends_at_minus_one_and_one():
    starts, ends = np.array([[1.0, 1]] * 3), np.array([[1.0, 5]] * 3)
    assert normalised_frame(starts, ends, np.array([[1, 1], [1, 3], [0, 5]])).tolist() == [
        [-1, 0],
        [0, 0],
        [1, 0.5],
    ]


def test_cka_ignores_rotation_and_scale_only():
    first, other = np.random.default_rng(0).normal(size=(2, 500, 8))
    assert linear_cka(first, 3 * spread(first, 600) + 1) == pytest.approx(1)
    assert linear_cka(first, other) < 0.1


@pytest.mark.parametrize(
    ("representation", "probe", "reason"),
    [
        (rows(POSITION, heading=0 * HEADING), "heading", "same heading"),
        (rows(POSITION, heading=None, goal=None), "midbearing", "no headings"),
        (rows(POSITION, heading=180.0 * (TURN % 2)), "midbearing", "equal or opposite"),
        (rows(POSITION, position=POSITION.clip(0, 0.5)), "position", "at least 5"),
        (rows(np.zeros((588, 5))), "position", "constant"),
        (rows(np.where(LOCATION[:, None] == [3, 4], np.nan, POSITION)), "position", "24 of 588"),
        (rows(POSITION, heading=None), "tuning/spatial_fraction", "one heading"),
        (Representation([[1.0], [2.0]], [[0, 0], [1, 1]]), "midpoint", "four or more"),
    ],
)
def test_what_cannot_be_computed_gives_a_reason_and_no_number(representation, probe, reason):
    analysis = analyse(representation)
    assert reason in analysis.skipped[probe]
    assert not any(tag.startswith(f"{probe}/") for tag in analysis.scalars)
    assert np.isfinite(list(analysis.scalars.values())).all()


def test_a_users_probe_gets_its_controls_and_may_fail():
    def x_match(representation):
        return {
            "r": np.corrcoef(representation.features[:, 0], representation.position[:, 0])[0, 1]
        }

    def broken(_):
        return 1 / 0

    analysis = analyse(
        rows(POSITION), {"input": -POSITION}, probes=[x_match, broken], depth="quick"
    )
    assert [analysis.scalars[f"x_match/r{c}"] for c in ("", "/input")] == pytest.approx([1, -1])
    assert abs(analysis.scalars["x_match/r/shuffled"]) < 0.5
    assert "ZeroDivisionError" in analysis.skipped["broken"]


def test_statements_follow_the_numbers():
    noise = np.random.default_rng(0).normal(size=(588, 2))
    blurred = POSITION + 0.5 * noise
    said = statements(analyse(rows(blurred), {"input": POSITION, "untrained": blurred}))[0]
    assert "less decodable than from the input" in said
    assert "no more decodable than from the untrained network" in said
    assert (
        "not decoded clearly better than by a constant guess" in statements(analyse(rows(noise)))[0]
    )


def test_wrong_shapes_and_sizes_are_refused():
    with pytest.raises(InputError, match=r"position has shape \(588, 3\)"):
        rows(POSITION, position=np.zeros((588, 3)))
    with pytest.raises(InputError, match="over the limit"):
        Representation(np.broadcast_to(0.0, (10**7, 1)), POSITION)


@pytest.mark.parametrize("grid", [0.15, 1e-9], ids=["binned", "exact"])
def test_drift_on_a_short_recording_is_not_taken_for_a_map(grid):
    gains = []
    for seed in range(6):
        drift = lfilter(
            [1], [1, -0.99], np.random.default_rng(seed).normal(size=(3000, 60)), axis=0
        )
        analysis = analyse(
            Representation(drift, np.rint(wander(3000, seed)[0] / grid) * grid),
            depth="quick",
            resamples=0,
        )
        assert analysis.method["holdout"] == "blocks"
        gains.append(analysis.scalars["position/r2"] - analysis.scalars["position/r2/shuffled"])
    assert abs(np.mean(gains)) < 0.15


@pytest.mark.parametrize("direction", [(1, 0), (0.6, 0.8)])
def test_a_random_code_on_a_narrow_track_scores_chance(direction):
    rng = np.random.default_rng(0)
    along = rng.uniform(0, 2, 4000)
    position = along[:, None] * direction + rng.normal(0, 0.003, (4000, 2))
    scores = analyse(
        Representation(rng.random((40, 80))[(along / 0.05).astype(int)], position), depth="quick"
    ).scalars
    assert scores["position/r2"] < 0.2

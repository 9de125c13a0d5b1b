"""What the rows are, and what a score must not hang on."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from calibration import drift, path, recording, vector_env
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from support import navprobe, refusal, results_of
from support.planted import HEADING, LOCATION, POSITION, TURN, place_units, rows, spread, wander

from navprobe.envs import InputError
from navprobe.envs.poses import heading_vectors
from navprobe.probes import Representation, analyse
from navprobe.probes.context import ProbeContext
from navprobe.probes.layout import Layout
from navprobe.probes.paths import unbroken_paths
from navprobe.probes.scaling import evenly_turned
from navprobe.probes.statements import description, statements

QUICK = {"depth": "quick", "resamples": 0, "draws": 0, "shuffled": False}


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("jitter", [0, 0.001, 0.003, 0.005, 0.02, 0.05])
def test_a_random_code_for_each_view_scores_chance_however_positions_jitter(jitter):
    features = rng().random((196, 200))[4 * LOCATION + TURN]
    analysis = analyse(
        rows(features, position=POSITION + rng(1).normal(0, jitter, (588, 2))), **QUICK
    )
    assert analysis.scalars["position/r2"] < 0.05
    assert analysis.method["locations"] == 49


def test_no_decoder_learns_from_a_position_next_to_one_that_it_is_tested_on():
    position = wander(5000)[0]
    folds = ProbeContext(Representation(position, position), "auto", 0, 0).folds
    assert folds.teaches.mean() > 0.7
    for k in range(5):
        gaps = KDTree(position[folds.training_rows(k)]).query(position[folds.fold == k])[0]
        assert gaps.min() > 0.04


@pytest.mark.parametrize("stated", [False, True])
def test_the_order_of_the_rows_changes_nothing(stated):
    made = vector_env(rng(), tau=50, gain=1)
    made = made if stated else replace(made, time=None, episode=None)
    orders = [np.arange(2000), rng().permutation(2000), np.argsort(made.position[:, 0])]
    first, *others = (analyse(made.take(order), resamples=0, draws=39) for order in orders)
    for other in others:
        assert other.method == first.method
        for tag in ("position/error", "heading/error_deg", "tuning/spatial_information"):
            assert other.scalars[tag] == pytest.approx(first.scalars[tag], rel=1e-3)
            assert other.p_values.get(tag) == first.p_values.get(tag)
    assert bool(first.p_values) == ("tuning/spatial_fraction" in first.scalars) == stated


def test_rows_that_say_nothing_get_scores_no_claim_and_the_remedy():
    position, heading = wander(2000)
    analysis = analyse(Representation(place_units(position), position, heading))
    assert analysis.scalars["position/r2"] > 0.5
    assert not any(
        word in " ".join(statements(analysis)) for word in ("decoded", "better", "spatial")
    )
    assert "give `time`" in description(analysis)[-1]


def test_a_vector_envs_arrays_are_flattened_with_an_episode_for_each_env():
    position = np.stack([path(rng(k), 50)[0] for k in range(3)], axis=1)
    episode = np.repeat([[0, 0, 0], [0, 1, 0]], 25, axis=0)
    made = Representation(rng().random((50, 3, 4, 2)), position, episode=episode)
    assert made.features.shape == (150, 8)
    assert made.time[:6].tolist() == [0, 0, 0, 1, 1, 1]
    assert made.episode[[0, 1, 2, -3, -2, -1]].tolist() == [0, 1, 3, 0, 2, 3]
    assert (made.position[made.time_order()][:50] == position[:, 0]).all()
    assert made.with_features(np.ones((50, 3, 7))).features.shape == (150, 7)
    with pytest.raises(InputError, match="swap their first two axes"):
        Representation(np.ones((3, 50, 4)), position.swapaxes(0, 1))
    with pytest.raises(InputError, match=r"untrained has shape \(3, 50, 7\), but needs \(50, 3"):
        analyse(made, {"untrained": np.ones((3, 50, 7))})


def test_what_time_and_episode_must_say():
    made = vector_env(rng(), tau=50)
    assert Layout.of(made).kind == Layout.of(replace(made, time=None)).kind == "paths"
    assert "`episode`" in Layout.of(replace(made, episode=None)).missing
    assert "`time`" in Layout.of(replace(made, time=None).take(rng().permutation(2000))).missing
    assert Layout.of(replace(made, episode=np.arange(2000))).kind == "independent"
    with pytest.raises(InputError, match="cumsum"):
        replace(made, episode=made.time == 0)


def test_laps_and_walks_on_a_grid_are_not_taken_for_a_table():
    along = np.tile(np.linspace(0, 2, 100), 10)
    laps = np.column_stack([along, 0 * along])
    for position in (laps, laps[:100], np.rint(wander(3000)[0] * 2) / 2):
        assert Layout.of(Representation(position, position)).kind == "unknown"


@pytest.mark.parametrize("headings", [1, 4])
def test_a_scan_with_drift_is_not_taken_for_a_table(headings):
    x, y, turn = np.mgrid[:10, :10, :headings].reshape(3, -1)
    position = 0.3 * np.column_stack([x, np.where(x % 2, 9 - y, y)])
    scan = Representation(drift(rng(), len(x), 50), position, 90.0 * turn)
    assert "as it does in a scan" in Layout.of(scan).missing
    assert Layout.of(scan.with_features(place_units(position))).kind == "table"
    assert Layout.of(replace(scan, episode=np.arange(len(x)))).kind == "table"


def test_trials_of_one_unbroken_run_are_not_taken_for_independent():
    run = recording(rng(), tau=100)
    labels = rng().permutation(100)[np.arange(2000) // 20]
    assert not unbroken_paths(replace(run, episode=labels)).episode.any()
    envs = vector_env(rng(), tau=100)
    trials = replace(envs, episode=100 * envs.episode + envs.time // 20)
    assert (unbroken_paths(trials).episode == unbroken_paths(envs).episode).all()
    assert (unbroken_paths(envs).episode == envs.episode).all()


def test_a_repeated_grid_is_a_table_with_or_without_its_goals():
    table = rows(place_units(POSITION))
    both = [analyse(r, **QUICK) for r in (table, replace(table, goal=None, goal_position=None))]
    for tag in ("variance/location/shuffled", "position/error"):
        assert both[0].scalars[tag] == both[1].scalars[tag]
    assert both[1].scalars["variance/location/shuffled"] == pytest.approx(48 / 587, abs=0.03)


@pytest.mark.parametrize("kind", ["table", "path"])
def test_no_decoding_or_tuning_score_hangs_on_a_units_scale_or_offset(kind):
    noisy = place_units(POSITION) + rng().normal(0, 0.5, (196, 40))[4 * LOCATION + TURN]
    made = rows(noisy) if kind == "table" else recording(rng(), tau=3, gain=2)
    one_huge = np.append(1e5, np.ones(made.features.shape[1] - 1))
    changed = [made.features + 1000, made.features - 5, made.features * one_huge]
    first, *others = (
        analyse(made.with_features(f), resamples=0, draws=39, shuffled=False)
        for f in (made.features, *changed)
    )
    assert first.scalars["tuning/spatial_fraction"] > 0.3
    for other in others:
        for tag in ("position/r2", "tuning/spatial_fraction", "tuning/spatial_information"):
            assert other.scalars[tag] == pytest.approx(first.scalars[tag], abs=1e-3)
    assert "unit 0 holds" in others[-1].skipped["geometry/r_all"]


def test_the_input_control_is_turned_so_that_standardising_cannot_whiten_it():
    features = rng().normal(size=(200, 30)) * np.geomspace(1, 1e-3, 30)
    turned = evenly_turned(features)
    assert pdist(turned) == pytest.approx(pdist(features), rel=1e-4)
    assert turned.var(axis=0) == pytest.approx(features.var(axis=0).mean(), rel=1e-4)


@pytest.mark.parametrize(("glitch", "left_out"), [((40, -7), 1), ((1.4, 0.5), 1), ((1.05, 0), 0)])
def test_one_glitch_in_the_tracking_moves_no_score(glitch, left_out):
    made = recording(rng(), tau=3, gain=3, steps=6000)
    position = made.position.copy()
    position[1234] = glitch
    clean, found = (analyse(r, **QUICK) for r in (made, replace(made, position=position)))
    for tag in ("position/error", "position/error/constant", "position/r2", "geometry/r_all"):
        assert found.scalars[tag] == pytest.approx(clean.scalars[tag], abs=0.005)
    assert (clean.method["stray_rows"], found.method["stray_rows"]) == (0, left_out)


def spinning():
    position, heading = path(rng(), 2000)
    return position, np.radians(heading + 360 * (np.arange(2000) // 20))


@pytest.mark.parametrize(
    ("position", "heading", "name"),
    [
        (POSITION, np.radians(HEADING), "like radians"),
        (POSITION, np.radians(HEADING + 360 * LOCATION), "fractions of pi"),
        (POSITION, np.arange(588) % 8, "like indices"),
        (POSITION, np.arange(588) % 16 - 8, "like indices"),
        (POSITION, HEADING / 360, "fractions of a turn"),
        (POSITION, 1 + np.arange(588) % 36, "like indices"),
        (POSITION, rng().uniform(-8, 91, 588), "unwrapped radians"),
        (*spinning(), "read as radians"),
    ],
)
def test_headings_that_cannot_be_degrees_are_refused_by_name(position, heading, name):
    with pytest.raises(InputError, match=f"heading .*{name}"):
        Representation(position, position, heading)


def test_degrees_of_any_kind_pass_and_a_stated_unit_is_believed():
    position, heading = path(rng(), 3000)
    for degrees in (heading, heading.round(), heading - 180, np.unwrap(heading, period=360)):
        assert (Representation(position, position, degrees).heading == degrees).all()
    radians = np.unwrap(np.radians(heading))
    made = Representation(heading_vectors(heading), position, radians, heading_unit="radians")
    assert analyse(made, **QUICK).scalars["heading/error_deg"] < 0.01
    assert (
        Representation(position, position, heading / 9, heading_unit="degrees").heading.max() < 41
    )


def test_a_file_is_read_whole_and_its_arena_is_printed(capsys, tmp_path):
    position = 100 * np.stack([path(rng(k), 100)[0] for k in range(2)], axis=1)
    features = drift(rng(), 200, 5, 3).reshape(100, 2, 3)
    np.savez("a.npz", Features=features, positions=position, inputs=position, reward=np.ones(100))
    navprobe("probe", "a.npz")
    width, depth = np.ptp(position, axis=(0, 1))
    page = (tmp_path / "a-probes" / "report.html").read_text(encoding="utf-8")
    for text in (capsys.readouterr().out, page):
        assert f"{width:.2f} x {depth:.2f} m" in text
        assert "not read: reward" in text
    results = results_of(tmp_path / "a-probes")
    assert results["probes"]["position/error/input"] < 0.01
    assert 0 < results["p_values"]["position/error"] <= 1


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"head_direction": HEADING}, "name it 'heading'"),
        ({"untraned": POSITION}, "name it 'untrained'"),
        ({"Position": POSITION}, "keep one"),
        ({"links": np.full((3, 2, 2), np.nan)}, "links holds NaN"),
        ({"time": np.full(588, np.nan)}, "time holds NaN"),
    ],
)
def test_an_array_that_would_be_misread_is_refused(more, message, capsys):
    np.savez("a.npz", features=POSITION, position=POSITION, **more)
    assert message in refusal(capsys, "probe", "a.npz")


def peak_mb(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_limits_refuse_before_allocating(capsys):
    zeros = np.broadcast_to(np.float32(0), (3_000_000, 8))
    np.savez_compressed("a.npz", features=zeros, position=zeros[:, :2])
    line, peak = peak_mb(lambda: refusal(capsys, "probe", "a.npz"))
    assert "3,000,000 rows is over the limit" in line
    assert peak < 50
    flags = ["--env-kwargs", "points=2000", "grid=300"]
    line, peak = peak_mb(lambda: refusal(capsys, "train", *flags))
    assert "feature values is over the limit" in line
    assert peak < 600


def test_a_large_grid_with_links_takes_memory_in_proportion_to_its_rows():
    cell = np.mgrid[:120, :120].reshape(2, -1).T
    steps = [
        np.stack([cell, cell + way], axis=1)[(cell + way < 120).all(axis=1)] for way in np.eye(2)
    ]
    made = Representation(spread(0.1 * cell, 4), 0.1 * cell, links=0.1 * np.vstack(steps))
    analysis, peak = peak_mb(lambda: analyse(made, shuffled=False, draws=0, resamples=0))
    assert peak < 200  # all pairs would take 1,660
    assert analysis.scalars["midpoint/error"] < 1e-3
    assert analysis.scalars["geometry/r_all_walking"] > 0.95

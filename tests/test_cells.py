"""Single units: planted cells, plain references, real ones, and noise."""

from unittest.mock import patch

import cell_calibration
import numpy as np
import planted_cells as planted
import pynapple as nap
import pytest
from scipy import ndimage
from scipy.io import loadmat
from support import outside_data
from support.planted import POSITION as COARSE
from support.planted import place_units, rows

from navprobe.envs import InputError, edits, point_scene
from navprobe.envs.poses import direction_degrees
from navprobe.probes import Representation, analyse, from_pynapple
from navprobe.probes.analysis import PROBES
from navprobe.probes.cells.border import BorderScorer
from navprobe.probes.cells.grid import GridScorer

TIME, POSITION, HEADING = planted.forage(np.random.default_rng(0), 6000, 0.1)
SQUARE, WHOLE = planted.table(40, 1)[0], np.ones((40, 40), dtype=bool)
KINDS = ["is_spatial", "is_heading", "is_border", "is_grid"]


def rng(seed=1):
    return np.random.default_rng(seed)


def tuned(made, **options):
    with patch.dict(PROBES, {"tuning": PROBES["tuning"]}, clear=True):
        return analyse(made, **{"resamples": 0, "shuffled": False} | options)


def test_unsmoothed_maps_and_their_information_equal_pynapples():
    counts = rng().poisson(planted.place_cells(rng(), POSITION, 5) + 0.01)
    analysis = tuned(
        Representation(counts, POSITION, time=TIME), bin_size=0.1, smoothing=0, draws=0
    )
    bins = analysis.details["tuning"]["place_bins"]
    spikes = nap.TsGroup(
        {k: nap.Ts(np.repeat(TIME, own)) for k, own in enumerate(counts.T)},
        time_support=nap.IntervalSet(0, 600),
    )
    edges = [(low, low + 1) for low in bins.corner]
    curves = nap.compute_tuning_curves(spikes, nap.TsdFrame(TIME, POSITION), 10, edges, fs=10)
    assert (
        pytest.approx(curves.values.reshape(5, -1), rel=1e-4, nan_ok=True)
        == analysis.details["tuning"]["maps"].T
    )
    oracle = nap.compute_mutual_information(curves)["bits/spike"]
    assert analysis.units.spatial_information.tolist() == pytest.approx(oracle.tolist(), rel=2e-3)


def test_a_smoothed_map_is_smoothed_spikes_over_smoothed_time():
    counts = rng().poisson(planted.place_cells(rng(), POSITION, 1))
    details = tuned(Representation(counts, POSITION, time=TIME), draws=0).details["tuning"]
    bins = details["place_bins"]
    spikes, seconds = (
        ndimage.gaussian_filter(
            np.bincount(bins.label, w, 1600).reshape(40, 40), 2, mode="constant", truncate=5
        ).ravel()
        for w in (counts[:, 0], np.full(6000, 0.1))
    )
    assert details["maps"][bins.known, 0] == pytest.approx((spikes / seconds)[bins.known], abs=1e-4)


def test_the_grid_score_equals_a_slow_one_that_shifts_and_turns_images():
    maps = np.hstack(
        [planted.grid_cells(rng(), SQUARE, 3), planted.noise_in_space(rng(), SQUARE, 3, 0.05)]
    ).T.reshape(6, 40, 40)
    known = rng().random((40, 40)) > 0.1
    scorer = GridScorer(known)
    images, (_, inner) = scorer.autocorrelograms(maps), scorer._rings(maps)
    holed, centre = np.where(known, maps[0], np.nan), len(images[0]) // 2
    a, b = holed[7:, :-3], holed[:-7, 3:]
    plain = np.corrcoef(a[np.isfinite(a + b)], b[np.isfinite(a + b)])[0, 1]
    assert images[0, centre + 7, centre - 3] == pytest.approx(plain, abs=1e-4)
    radius = np.hypot(*np.indices(images[0].shape) - centre)
    for image, begins, score in zip(images, inner, scorer.scores(maps), strict=True):
        turned = [ndimage.rotate(image, 30 * k, reshape=False, order=1) for k in range(1, 6)]
        rings = (
            (radius >= begins - 0.5) & (radius < end + 0.5) for end in range(2 * begins + 1, 35)
        )
        r = np.array([[np.corrcoef(image[ring], t[ring])[0, 1] for t in turned] for ring in rings])
        assert score == pytest.approx(
            (r[:, 1::2].min(axis=1) - r[:, ::2].max(axis=1)).max(), abs=0.06
        )


def test_the_border_score_of_a_strip_a_half_strip_and_a_central_field():
    maps = np.zeros((4, 40, 40))
    maps[0, :4], maps[1, 10:30, -4:], maps[2, 15:25, 15:25], maps[3, 0, 0] = 1, 1, 1, 1
    # The whole strip's corners are nearer to another wall, which takes its mean from 0.1 to 0.094.
    expected = [(1 - 0.09375) / (1 + 0.09375), (0.5 - 0.1) / (0.5 + 0.1), -1, -1]
    assert BorderScorer(WHOLE).scores(maps + 5) == pytest.approx(expected, abs=1e-3)


def test_each_planted_kind_is_found_as_that_kind_and_no_other():
    rates = [
        planted.place_cells(rng(), POSITION, 3),
        planted.heading_cells(rng(), HEADING, 3, np.array([0, 100, 250])),
        planted.border_cells(rng(), POSITION, 4),
        planted.grid_cells(rng(), POSITION, 3, turn=17),
        planted.wall_facing_cells(rng(), POSITION, HEADING, 4),
        np.zeros((6000, 1)),
    ]
    units = tuned(
        Representation(rng().poisson(np.hstack(rates)), POSITION, HEADING, time=TIME)
    ).units
    found = ["".join(kind[3] for kind in KINDS if row[kind]) for _, row in units.iterrows()]
    assert found == ["s"] * 3 + ["h"] * 3 + ["sb"] * 4 + ["sg"] * 3 + ["sh"] * 4 + [""]
    assert (units.preferred_heading_deg[3:6] + 9).mod(360).tolist() == pytest.approx(
        [9, 109, 259], abs=3
    )
    assert units.heading_score[3:6].tolist() == pytest.approx(
        [0.864] * 3, abs=0.03
    )  # I1(4) / I0(4)
    assert units.grid_spacing_m[10:13].tolist() == pytest.approx([0.3, 0.42, 0.6], rel=0.05)
    assert units.grid_orientation_deg[10:13].tolist() == pytest.approx([17] * 3, abs=3)
    assert units.stability[:3].min() > 0.8


@pytest.mark.parametrize(
    ("name", "on_a_path", "kinds"),
    [
        ("Noise in time, 3 s", True, KINDS),
        ("Noise in space, 4 cm", True, KINDS[1:]),
        ("Noise for each heading, 15 cm", False, KINDS),
        ("Cells for facing a wall", False, ["is_border"]),
    ],
)
def test_smooth_noise_seldom_passes_as_any_kind_of_cell(name, on_a_path, kinds):
    units = cell_calibration.units(name, on_a_path, seed=99, count=60)
    assert units[kinds].any(axis=1).sum() <= 8  # a true 5% passes 997 times in 1,000
    assert units.grid_p.mean() > 0.4


def test_a_fine_table_gets_every_score_and_a_coarse_one_says_why_not():
    for name, kind in (("Grid cells", "is_grid"), ("Head-direction cells", "is_heading")):
        assert cell_calibration.units(name, False, seed=0, count=3)[kind].all()
    coarse = tuned(rows(place_units(COARSE)))
    assert coarse.units[["grid_score", "border_p", "heading_score"]].isna().all(axis=None)
    assert "this one is 7 x 7" in coarse.skipped["tuning/grid"]
    assert "these are in 4" in coarse.skipped["tuning/heading"]


def test_laps_given_as_episodes_keep_their_place_cells_and_their_order_in_time():
    laps = [np.arange(0, 2, 0.03 * np.exp(0.2 * pace)) for pace in rng().normal(size=20)]
    along, lap = np.concatenate(laps), np.repeat(np.arange(20), [len(each) for each in laps])
    centres = np.linspace(0.05, 1.95, 20)

    def cells(centres):
        counts = rng().poisson(0.02 + 2 * np.exp(-0.5 * ((along[:, None] - centres) / 0.06) ** 2))
        labels = {"time": np.arange(len(lap)) / 10, "episode": lap.astype(str)}
        return tuned(Representation(counts, along, **labels)).units

    # Near the start every lap is at the same position at the same time, as for a time cell.
    assert cells(centres).is_spatial[centres > 0.2].all()
    assert cells(np.where(lap[:, None] < 10, centres, (centres + 1) % 2)).stability.max() < 0.2


def test_a_long_track_keeps_its_fields_narrow():
    along = np.abs(0.4 * TIME % 20 - 10)
    counts = rng().poisson(2 * np.exp(-0.5 * ((along - 4) / 0.1) ** 2))
    assert tuned(Representation(counts, along, time=TIME), draws=0).units.peak_rate[0] > 15


def test_a_point_world_can_be_seen_from_a_finer_grid():
    coarse = point_scene(points=30, grid=4)
    fine = edits.finer_grid(coarse, factor=4, turn_angle=45)
    assert len(fine) == 13 * 13 * 8
    assert fine.features[: len(coarse)] == pytest.approx(coarse.features, abs=1e-5)
    assert fine.goals == edits.turn_landmarks(coarse, 0).goals
    moves = fine.graph[:, 0] >= 0
    ahead = fine.position[fine.graph[moves, 0]] - fine.position[moves]
    assert direction_degrees(ahead) % 360 == pytest.approx(fine.heading[moves], abs=1e-3)
    with pytest.raises(InputError, match="must divide the scene's own"):
        edits.finer_grid(coarse, turn_angle=60)


def test_a_round_arena_has_grid_scores_and_no_walls_to_score():
    inside = np.linalg.norm(POSITION - 0.5, axis=1) < 0.5
    made = Representation(planted.grid_cells(rng(), POSITION, 2), POSITION, time=TIME)
    analysis = tuned(made.take(inside), draws=99)
    assert analysis.units.is_grid.all()
    assert "of the rectangle" in analysis.skipped["tuning/border"]


def test_the_real_grid_cell_is_found():
    folder = outside_data("rat_grid_cell")
    track, cell = (loadmat(folder / f"10704-07070407_{part}.mat") for part in ("POS", "T2C3"))
    position = nap.TsdFrame(track["post"].ravel(), np.hstack([track["posx"], track["posy"]]))
    made = from_pynapple({"T2C3": cell["cellTS"]}, position, bin_seconds=0.02, position_unit="cm")
    analysis = tuned(made, bin_size=0.025)
    unit, details = analysis.units.loc["T2C3"], analysis.details["tuning"]
    assert unit[KINDS].tolist() == [True, False, False, True]
    assert unit.grid_score > 1
    # opexebo's 0.736 bits leaves out the bins below the mean rate, whose terms are negative.
    time = details["place_bins"].occupancy
    share, rates = time[time > 0] / time.sum(), details["maps"][time > 0, 0]
    relative = rates / (share @ rates)
    assert share @ (relative * np.log2(relative.clip(min=1))) == pytest.approx(0.736, abs=0.03)

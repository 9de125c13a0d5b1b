"""Recordings as they come, and the decoders that read them. pynapple is the oracle."""

from dataclasses import replace
from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np
import planted_cells as planted
import pynapple as nap
import pytest
from support import navprobe, outside_data, refusal, results_of

from navprobe.envs import InputError
from navprobe.envs.poses import heading_vectors
from navprobe.probes import Representation, analyse, from_pynapple, read_nwb
from navprobe.probes.analysis import PROBES
from navprobe.probes.context import ProbeContext
from navprobe.probes.scores import Resampling
from navprobe.probes.statements import description, statements
from navprobe.probes.tracking import speeds, usable_rows

TIME, POSITION, HEADING = planted.forage(np.random.default_rng(0), 3000, 0.1)


def rng(seed=1):
    return np.random.default_rng(seed)


def decoded(rows, target="position", **options):
    """Only the two decoders of one thing."""
    probes = {name: PROBES[name] for name in (target, f"{target}/bayes")}
    with patch.dict(PROBES, probes, clear=True):
        return analyse(rows, **{"resamples": 0, "draws": 0, "shuffled": False} | options)


def pynapple_errors(rows, pose, bins):
    """On navprobe's folds. The rows are laid end to end, and unvisited bins are never chosen."""
    folds, dt = ProbeContext(rows, "time", 0, 0).folds, rows.interval
    clock, errors = dt * (np.arange(len(rows)) + 0.5), []
    for k in range(5):
        taught, tested = folds.training_rows(k), folds.fold == k
        rates, poses = (nap.TsdFrame(clock[taught], v[taught]) for v in (rows.features / dt, pose))
        curves = nap.compute_tuning_curves(rates, poses, bins).fillna(1e4)
        epoch = nap.IntervalSet(0, tested.sum() * dt)
        counts = nap.TsdFrame(clock[: tested.sum()], rows.features[tested], time_support=epoch)
        found = nap.decode_bayes(curves, counts, epoch, dt)[0].values
        errors.append(found.reshape(len(found), -1) - pose[tested])
    return np.concatenate(errors)


def test_real_head_direction_cells_are_decoded_with_no_position():
    with np.load(outside_data("mouse_head_direction") / "session.npz") as file:
        given = file["counts"], None, file["heading_rad"]
        rows = Representation(*given, time=file["time"], heading_unit="radians")
    analysis = analyse(rows, draws=99)
    oracle = np.abs((pynapple_errors(rows, rows.heading[:, None], 60) + 180) % 360 - 180).mean()
    assert oracle == pytest.approx(17.1, abs=0.1)
    assert analysis.scalars["heading/bayes_error_deg"] <= 17
    assert analysis.units.is_heading.all()
    assert statements(analysis)[0].startswith("Heading is decoded from the activity by the Bayes")
    assert description(analysis)[0].startswith("There is no position.")
    assert not any(tag.startswith(("position", "midpoint")) for tag in analysis.scalars)


def test_a_real_linear_track_is_decoded_no_worse_than_by_pynapple():
    with np.load(outside_data("rat_linear_track") / "session.npz") as file:
        spikes = {k: file["spike_time"][file["spike_unit"] == k] for k in range(31)}
        track = nap.TsdFrame(file["track_time"], file["track_pixels"])
    options = {"epochs": nap.IntervalSet(4430, 5370), "pixels_per_metre": 300}
    rows = from_pynapple(spikes, track, bin_seconds=0.25, **options)
    ours = decoded(rows, min_speed=20 / 300).scalars
    moving = rows.take(usable_rows(rows, 20 / 300).kept)
    oracle = np.linalg.norm(pynapple_errors(moving, moving.position, 16), axis=1)
    assert ours["position/bayes_error"] <= min(oracle.mean(), 0.30)
    assert ours["position/bayes_median_error"] <= min(np.median(oracle), 0.118)


@pytest.mark.parametrize("kind", ["spikes", "noiseless", "signed"])
def test_grid_cells_are_decoded_though_no_line_fits_them(kind):
    time, position, _ = planted.forage(rng(), 6000, 0.1)
    rates = planted.grid_cells(rng(), position, 60)
    features = {
        "spikes": rng().poisson(0.05 + rates),
        "noiseless": rates,
        "signed": 7 * (rates + rng().normal(0, 0.3, rates.shape)) - 100,
    }[kind]
    analysis = decoded(Representation(features, position, time=time), draws=99)
    assert analysis.scalars["position/bayes_error"] <= 0.07 < analysis.scalars["position/error"]
    assert analysis.method["counts"] == (kind == "spikes")
    assert statements(analysis)[0].startswith("Position is decoded from the activity by the Bayes")
    assert "stretches of time" in description(analysis)[0]


def test_blocks_ask_whether_a_code_extends_and_a_grid_code_does_not():
    rows = Representation(planted.grid_cells(rng(), POSITION, 60), POSITION, time=TIME)
    analysis = decoded(rows, holdout="blocks")
    assert analysis.scalars["position/bayes_error"] > 0.15
    assert "never seen" in description(analysis)[0]


def test_noise_is_not_decoded_and_one_decoder_alone_never_says_so():
    rows = Representation(planted.noise_in_time(rng(), 3000, 20, 3), POSITION, time=TIME)
    both = decoded(rows, draws=39)
    assert both.scalars["position/bayes_error"] > 0.95 * both.scalars["position/error/constant"]
    assert "not decoded" in statements(both)[0]
    assert "by either decoder" in statements(both)[0]
    assert "not decoded" not in " ".join(statements(decoded(rows, draws=39, depth="quick")))


def test_no_decoder_learns_from_the_seconds_beside_those_that_it_is_tested_on():
    mixed = Representation(POSITION, POSITION, time=TIME).take(rng().permutation(3000))
    context = ProbeContext(mixed, "auto", 0, 0)
    folds, time = context.folds, context.rows.time
    for k in range(5):
        tested, taught = time[folds.fold == k], time[folds.training_rows(k)]
        assert np.ptp(tested) == pytest.approx(59.8)
        assert np.abs(np.subtract.outer(tested, taught)).min() == pytest.approx(1.8)


def test_a_resampled_median_equals_one_made_by_copying_rows():
    unit, values = np.arange(300) % 7, rng().random(300)
    resampling = Resampling([unit], 20, rng())
    copied = [np.median(np.repeat(values, w[unit].astype(int))) for w in resampling.weights]
    assert resampling.median(values, np.arange(300)) == pytest.approx(copied, abs=0.02)


@pytest.mark.parametrize("decimals", [9, 2], ids=["exact", "whole centimetres"])
def test_a_track_is_one_column_of_positions(decimals):
    along = np.abs((0.2 * TIME) % 4 - 2)
    cells = rng().poisson(np.exp(-((along[:, None] - np.linspace(0, 2, 20)) ** 2) / 0.02))
    analysis = analyse(Representation(cells, along.round(decimals), time=TIME), draws=39)
    assert analysis.scalars["position/bayes_median_error"] < 0.05
    assert (analysis.method["holdout"], analysis.method["arena_m"]) == ("time", [2])
    assert analysis.units.grid_score.isna().all()
    assert description(analysis)[0].startswith("The track is 2.00 m.")


def test_stated_units_and_senses_give_the_same_rows():
    from_east = np.radians(90 - HEADING)
    for position, heading, stated in (
        (100 * POSITION, HEADING, {"position_unit": "cm"}),
        (300 * POSITION, HEADING - 90, {"pixels_per_metre": 300, "heading_zero": "+x"}),
        (POSITION, from_east, {"heading_unit": "radians", "heading_sense": "anticlockwise"}),
        (POSITION, -HEADING, {"heading_sense": "anticlockwise", "heading_zero": "+y"}),
    ):
        rows = replace(Representation(POSITION, position, heading, **stated)).take(slice(None))
        assert rows.position == pytest.approx(POSITION)
        assert np.cos(np.radians(rows.heading - HEADING)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"position_unit": "px"}, {}, "give pixels_per_metre"),
        ({"position_unit": "cm", "pixels_per_metre": 3}, {}, "drop one"),
        ({"position": None}, {}, "no pose"),
        ({"position": np.ones((3000, 3))}, {}, "two columns that are the floor"),
        ({"heading": np.full(3000, np.nan)}, {}, "every row lacks"),
        ({"time": None}, {"min_speed": 0.1}, "needs position and time"),
        ({}, {"min_speed": 5}, "the fastest is 0.2"),
        ({}, {"bin_size": 0.0001}, "give a larger bin_size"),
        ({}, {"controls": {"a/b": POSITION}}, "cannot be named"),
    ],
)
def test_what_cannot_be_meant_is_refused(changes, options, message):
    given = {"features": POSITION, "position": POSITION, "time": TIME} | changes
    with pytest.raises(InputError, match=message):
        analyse(Representation(**given), **options, draws=0, resamples=0, shuffled=False)


def test_gaps_and_rest_are_dropped_and_counted_and_rates_stay_in_hertz():
    position, heading = POSITION.copy(), HEADING.copy()
    position[500:600], position[1000:1200], heading[2000:2030] = np.nan, position[1000], np.nan
    position[1200] = np.nan  # or its jump would be the fastest row
    rows = Representation(np.arange(3000) % 4, position, heading)
    analysis = analyse(replace(rows, time=TIME), min_speed=0.05, draws=0, resamples=0)
    assert analysis.method["gap_rows"] == 131
    assert 195 <= analysis.method["slow_rows"] <= 225  # with a few that bounce off a wall
    assert analysis.method["rows"] == 3000 - 131 - analysis.method["slow_rows"]
    assert analysis.units.mean_rate[0] == pytest.approx(15, abs=0.1)
    assert "gaps in the tracking: 131 of" in " ".join(description(analysis))


def test_rates_and_fluorescence_in_whole_numbers_are_not_taken_for_counts():
    counts = rng().poisson(planted.place_cells(rng(), POSITION, 5))
    kinds = [Representation(f, POSITION).are_counts for f in (counts, 10 * counts, counts + 900)]
    assert kinds == [True, False, False]
    assert not Representation(counts, POSITION, spike_counts=False).are_counts


def test_a_stand_in_for_lost_tracking_is_a_gap_even_inside_the_arena():
    position = np.where((np.arange(3000) % 100 < 5)[:, None], 0, POSITION)
    assert usable_rows(Representation(POSITION, position, time=TIME)).dropped["gap_rows"] == 150


def test_on_a_one_way_ring_neither_position_nor_heading_is_claimed():
    angle = np.cumsum(rng().uniform(0, 6, 3000))
    cells = rng().poisson(3 * planted.heading_cells(rng(), angle, 20))
    ring = Representation(cells, heading_vectors(angle), (angle + 90) % 360, time=TIME)
    assert min(decoded(ring, draws=39).p_values.values()) == 1


def test_speed_ignores_jitter_and_jumps_between_episodes():
    time = np.tile(np.arange(500) / 50, 2)
    along = np.append(0.3 * time[:500], 9 + rng().normal(0, 0.002, 500))
    found = speeds(Representation(along[:, None], along, time=time, episode=np.arange(1000) // 500))
    assert found[:500] == pytest.approx(0.3)
    assert found[500:].max() < 0.05


def test_a_control_of_any_name_is_scored_tested_and_named():
    code = planted.place_cells(rng(), POSITION, 30, width=0.2)
    controls = {"$ CA3": code + rng().normal(0, 2, code.shape)}
    analysis = decoded(
        Representation(code, POSITION, time=TIME), controls=controls, draws=99, resamples=50
    )
    assert analysis.p_values["position/bayes_error/$ CA3"] < 0.01
    assert "more decodable than from the $ CA3 control" in statements(analysis)[0]


def test_spikes_are_counted_in_whole_bins_and_untracked_ones_have_no_pose():
    tracked = np.append(np.arange(0, 2, 0.02), np.arange(3, 4.07, 0.02))
    spikes = nap.TsGroup(
        {7: nap.Ts([0.01, 0.02, 2.55, 4.03]), 3: nap.Ts([0.15, 9.0])},
        time_support=nap.IntervalSet(0, 9),
    )
    rows = from_pynapple(spikes, nap.Tsd(tracked, 10 * tracked), position_unit="cm")
    assert rows.unit_names.tolist() == [3, 7]
    assert rows.features.shape == (40, 2)
    assert np.argwhere(rows.features).tolist() == [[0, 1], [1, 0], [25, 1]]
    assert np.isnan(rows.position).nonzero()[0].tolist() == list(range(20, 30))
    assert rows.position[:20] == pytest.approx(rows.time[:20] / 10, abs=0.0011)
    assert (
        len(from_pynapple(spikes.restrict(nap.IntervalSet(0, 1)), nap.Tsd(tracked, tracked))) == 10
    )
    with pytest.raises(InputError, match="on one clock"):
        from_pynapple(spikes, nap.Tsd(tracked, tracked), epochs=nap.IntervalSet(7, 8))
    with pytest.raises(InputError, match="on one clock"):
        from_pynapple({"a": [5000.0]}, nap.Tsd(tracked, tracked))


def write_nwb(path, reference_frame=""):
    from pynwb import NWBHDF5IO, NWBFile
    from pynwb.behavior import CompassDirection, Position, SpatialSeries

    def series(name, data, unit, **more):
        return SpatialSeries(
            name=name,
            data=data,
            timestamps=TIME,
            reference_frame=reference_frame,
            unit=unit,
            **more,
        )

    file = NWBFile("made up", "0", datetime(2020, 1, 1, tzinfo=UTC))
    tracked = [series("led", 1000 * POSITION, "centimeters", conversion=0.1)]
    module = file.create_processing_module("behavior", "")
    module.add(Position(tracked))
    module.add(CompassDirection(series("head", np.radians(HEADING), "radians")))
    file.add_unit_column("sort_quality", "")
    rates = np.hstack(
        [planted.grid_cells(rng(), POSITION, 2), planted.heading_cells(rng(), HEADING, 1)]
    )
    for k, counts in enumerate(rng().poisson(3 * rates).T):
        fields = {"id": 10 + k, "obs_intervals": [[0.0, 299.0 - k]], "sort_quality": "good"}
        file.add_unit(spike_times=np.repeat(TIME + 0.01, counts), **fields)
    file.add_unit(spike_times=TIME, id=99, obs_intervals=[[0.0, 299.0]], sort_quality="noise")
    with NWBHDF5IO(path, "w") as io:
        io.write(file)


@pytest.mark.renders
def test_an_nwb_file_gives_a_report_with_a_gallery(tmp_path, capsys):
    write_nwb("rat.nwb")
    navprobe("probe", "rat.nwb", "--min-speed", 0.02, "--out", "found")
    assert "head-direction 1, border 0, grid 2." in capsys.readouterr().out
    extent = np.ptp((POSITION[1:] + POSITION[:-1]) / 2, axis=0)  # at the centres of the bins
    assert results_of(tmp_path / "found")["method"]["arena_m"] == pytest.approx(extent, abs=0.005)
    figures = {file.name for file in (tmp_path / "found" / "figures").iterdir()}
    assert {"trace.pdf", "grid_cells.png", "heading_cells.csv", "border_cells.png"} <= figures
    assert "\n12," in (tmp_path / "found" / "figures" / "units.csv").read_text()


def test_a_files_own_heading_convention_and_quality_column_are_not_ignored(capsys):
    write_nwb("rat.nwb", reference_frame="0 = east, counter-clockwise")
    with pytest.raises(InputError, match="give heading_sense"):
        read_nwb("rat.nwb")
    assert read_nwb("rat.nwb", heading_sense="anticlockwise").unit_names.tolist() == [10, 11, 12]
    with pytest.raises(InputError, match="sort_quality=good"):
        read_nwb("rat.nwb", heading="none", units="good")
    assert "both sides are rat.nwb" in refusal(capsys, "compare", "rat.nwb", "rat.nwb")


def test_the_speed_filter_keeps_the_same_time_at_any_sample_rate():
    time = np.arange(6000) / 50
    along = np.cumsum(0.2 / 50 * (np.sin(time) > 0)) + 0.01 * np.sin(17 * time)  # with head sway
    rows = Representation(along, along, time=time)
    coarse = rows.take(slice(None, None, 10))
    assert speeds(rows)[:-10:10] == pytest.approx(speeds(coarse)[:-1], abs=1e-6)

"""Floor plans as users have them, and thinning them without cutting a room in two."""

import json
import shutil

import numpy as np
import pytest
from support import navprobe, real_plans, slow, words

from navprobe.envs import InputError, Scene
from navprobe.envs.lattice import thinned_to_grid
from navprobe.envs.poses import graph_parts, grid_poses
from navprobe.envs.rooms import plans
from navprobe.envs.sources.floor_plan import read_floor_plan

SPOTS = 0.5 * np.argwhere(np.ones((4, 3)))


def table(header, row, scale=1):
    return "\n".join([header, *(row.format(*(scale * spot)) for spot in SPOTS)])


FILES = {
    "y up.csv": table("x,y,z", "{},0.9,{}"),
    "two of three.csv": table("Z;X", "{1};{0}"),
    "centimetres.csv": table("x,y", "{:.0f},{:.0f}", 100),
    "millimetres.csv": table("x y z", "{:.0f} {:.0f} 0", 1000),
    "notes.csv": table("x,note,y", '{},"by the\ndoor",{}'),
    "z up.json": json.dumps([{"x": x, "y": y, "z": 0} for x, y in SPOTS]),
    "thor.json": json.dumps([{"x": x, "y": 0.9 + x / 1e4, "z": z} for x, z in SPOTS]),
    "objects.json": json.dumps([{"x": x, "y": y} for x, y in SPOTS]),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_plan_is_the_same_however_it_was_saved(name, encoding, tmp_path):
    (tmp_path / name).write_text(FILES[name], encoding if name.endswith("csv") else "utf-8")
    assert read_floor_plan(tmp_path / name) == pytest.approx(SPOTS)


def test_an_npy_holds_positions_and_not_a_map(tmp_path):
    np.save(path := tmp_path / "a.npy", np.insert(SPOTS, 1, 0.9, axis=1))
    assert read_floor_plan(path) == pytest.approx(SPOTS)
    np.save(path, np.ones((9, 9), dtype=int))
    with pytest.raises(InputError, match="which values are free"):
        read_floor_plan(path)


@pytest.mark.parametrize(
    ("text", "message", "answer"),
    [
        (table("x,y,z", "{0},{0},{1}"), "--floor-axes", {"axes": "xz"}),
        (table("x,y", "{:.0f},{:.0f}", 200), "--unit m, cm or mm", {"unit": "cm"}),
    ],
)
def test_a_plan_that_leaves_a_choice_names_it(text, message, answer, tmp_path):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_floor_plan(path)
    assert read_floor_plan(path, **answer) == pytest.approx(SPOTS * (2 if "unit" in answer else 1))


def test_an_open_quote_does_not_swallow_the_rows_below_it(tmp_path):
    (path := tmp_path / "a.csv").write_text('x,y,note\n0,0,\n0,0.5,"door\n0,1,\n0,1.5,\n')
    with pytest.raises(InputError, match="line 3: a quote is never closed"):
        read_floor_plan(path)


def test_a_plan_that_has_lost_a_column_is_not_taken_for_a_corridor(tmp_path):
    (path := tmp_path / "a.csv").write_text(table("x,y", "{0},0.9"))
    with pytest.raises(InputError, match="lie on one line and repeat"):
        read_floor_plan(path)


@pytest.mark.parametrize(("header", "row"), [("x,y,z (cm)", "{},{},150"), ("x,y,z", "{},{},")])
def test_a_note_of_the_height_leaves_the_floor_as_it_is(header, row, tmp_path):
    (path := tmp_path / "a.csv").write_text(table(header, row))
    assert read_floor_plan(path) == pytest.approx(SPOTS)


def test_thinning_keeps_the_arms_of_a_t_maze():
    cells = [(0, y) for y in range(14)] + [(x, 13) for x in range(-12, 13) if x]
    assert np.ptp(thinned_to_grid(0.25 * np.array(cells), 0.5), axis=0).tolist() == [6, 3]


def is_one_piece(spots):
    return not graph_parts(grid_poses(spots, np.arange(4) * 90.0, 0.5)[0]).any()


@pytest.mark.parametrize("swept", [False, True])
def test_every_real_plan_is_thinned_whole_or_names_its_step(swept):
    stops = 0
    for plan in real_plans().values():
        try:
            assert is_one_piece(thinned_to_grid(np.array(plan), 0.5, swept=swept))
        except InputError as error:
            assert "--step of 0.25 keeps it whole" in str(error)
            stops += 1
    assert 0 < stops < 12


def test_a_turn_angle_that_cannot_go_everywhere_is_refused():
    corridor = plans.furnished_plan("kitchen", SPOTS[::3], 0.5, 0)
    plans.require_connected(corridor, 45)
    with pytest.raises(InputError, match="--turn-angle"):
        plans.require_connected(corridor, 120)


@slow
@pytest.mark.parametrize("kind", range(1, 5))
def test_every_real_plan_is_captured_as_a_room(kind, tmp_path, tiny_encoder, capsys, monkeypatch):
    monkeypatch.setattr("navprobe.probes.drawing.scene_picture.draw_scene", lambda *_: None)
    (tmp_path / "plans.json").write_text(json.dumps(real_plans(kind)))
    encoder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    flags = [*words("--width 16 --height 16 --overwrite --out a.h5 --encoder"), encoder]
    (encoder / "preprocessor_config.json").write_text('{"do_normalize": false, "size": 16}')
    for name in real_plans(kind):
        try:
            navprobe("capture", "room", "plans.json", "--plan", name, *flags)
            assert not Scene.load(tmp_path / "a.h5").part.any()
        except SystemExit:
            assert "--step of 0.25 keeps it whole" in capsys.readouterr().err

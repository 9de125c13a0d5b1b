"""Mazes."""

import string

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from navprobe.envs import InputError, Scene, edits, maze_scene
from navprobe.envs.goals import look_alike_groups
from navprobe.envs.mazes.retina import RAYS, look
from navprobe.envs.poses import heading_vectors, steps_to

DRAWING = """
    #1###A#
    #..+..#
    #.###.#
    #../..#
    #####1#
"""
MAZE = maze_scene(DRAWING)


def state(scene, x, y, heading):
    """At a cell, counted from the south-west corner."""
    return int(
        np.flatnonzero((scene.position == (x / 2, y / 2)).all(1) & (scene.heading == heading))[0]
    )


def test_the_drawing_gives_the_moves():
    check_env(gym.make("NavProbe/Maze-v0", plan=DRAWING).unwrapped)
    assert len(MAZE) == 4 * 12
    assert MAZE.position[MAZE.closed].tolist() == [[1.5, 1.5]] * 4
    assert MAZE.graph[state(MAZE, 2, 3, 90), 0] == -1
    assert MAZE.graph[state(MAZE, 2, 1, 90), 0] == state(MAZE, 3, 1, 90)
    assert MAZE.graph[state(MAZE, 1, 3, 0), 0] == state(MAZE, 5, 1, 0)
    assert MAZE.graph[state(MAZE, 5, 1, 180), 0] == state(MAZE, 1, 3, 180)


def test_walls_hide_a_landmark_until_the_door_opens():
    MAZE.save("maze.h5")
    opened = edits.open_door(Scene.load("maze.h5"), (1.5, 1.5))
    red = [
        (s.features.reshape(len(s), RAYS, 4)[..., :3] == (1, 0, 0)).all(2).any(1)
        for s in (MAZE, opened)
    ]
    looking = state(MAZE, 2, 3, 90)
    assert (red[0][looking], red[1][looking]) == (False, True)
    assert steps_to(opened.graph, [state(MAZE, 4, 3, 90)])[0, looking] == 2
    assert opened.state_digest == maze_scene(DRAWING.replace("+", "/")).state_digest
    assert edits.shut_door(opened, (1.5, 1.5)).state_digest == MAZE.state_digest


@given(st.integers(0, 1000))
def test_rays_stop_where_small_steps_along_them_do(seed):
    rng = np.random.default_rng(seed)
    opaque = np.pad(rng.random((5, 6)) < 0.3, 1, constant_values=True)
    opaque[3, 3], heading = False, 45.0 * rng.integers(8)
    colours = rng.random((7, 8, 1, 3)).repeat(4, axis=2)
    (seen,) = look(opaque, colours, np.array([[3, 3]]), np.array([heading]))
    ahead, right = heading_vectors(np.array([heading, heading + 90]))
    depths, agree = np.arange(0, 9, 0.002), 0
    for k, ray in enumerate(seen):
        cells = np.rint(3 + depths[:, None] * (ahead + ((2 * k + 1) / RAYS - 1) * right)).astype(
            int
        )
        first = opaque[tuple(cells.clip(0, (6, 7)).T)].argmax()
        expected = [*colours[*cells[first], 0], min(1, 0.5 / depths[first])]
        agree += np.allclose(ray, expected, atol=0.006)
    assert agree >= RAYS - 2  # a ray may graze a corner


def test_a_barrier_outlasts_the_shutting_of_a_door_beside_it():
    barred = edits.block_passage(MAZE, (1, 0.5), (1.5, 0.5))
    assert (
        edits.open_door(edits.shut_door(barred, (1.5, 0.5)), (1.5, 0.5)).state_digest
        == barred.state_digest
    )


def test_plain_walls_make_many_views_alike():
    kinds = [maze_scene(walls=walls, landmarks=0).features for walls in ("coloured", "plain")]
    coloured, plain = (len(set(look_alike_groups(views))) / len(views) for views in kinds)
    assert plain < 0.5
    assert coloured > 0.95


@given(st.integers(0, 1000), st.integers(2, 6))
def test_a_seeded_maze_is_connected_and_is_what_its_drawing_gives(seed, size):
    scene = maze_scene(seed=seed, size=size, wormholes=1)
    assert len(set(scene.part[~scene.closed])) == 1
    assert maze_scene(scene.origin["cells"], seed=seed).state_digest == scene.state_digest


def test_a_file_as_an_editor_saves_it_is_the_same_maze(tmp_path):
    text = "\n\n" + DRAWING.lower().replace("\n", "  \r\n") + "\n\n"
    (tmp_path / "my maze.txt").write_bytes(text.encode("utf-8-sig"))
    assert maze_scene("my maze.txt").state_digest == MAZE.state_digest


def test_every_character_is_understood_or_refused():
    location_counts = {}
    for mark in [*map(chr, range(256)), *"\u2588\u2028\uff03\u017f\U0001f600"]:
        try:
            scene = maze_scene(f"#####\n#...#\n#.{mark}.#\n#...#\n#####")
        except InputError:
            continue
        location_counts[mark] = (~scene.closed).sum() // 4
    walls = set("#+" + string.ascii_letters) - set("SGsg")
    assert location_counts == dict.fromkeys(walls, 8) | dict.fromkeys("./", 9)


def test_start_and_goal_marks_are_refused_unless_landmarks_run_up_to_them():
    with pytest.raises(InputError, match="has S and G, but a plan marks no start or goal"):
        maze_scene("#S###\n#...#\n###G#")
    scene = maze_scene(size=6, landmarks=19)
    assert maze_scene(scene.origin["cells"]).digest == scene.digest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("..+..", "..?..", r"line 3, column 8: '\?' means nothing"),
        ("..+..", ". +..", "line 3, column 7: ' ' means nothing"),
        ("#.###.#", "#.##.#", "line 4, column 11: this line has 6 cells"),
        ("#####1#", "#######", "line 2, column 6: wormhole 1 has 1 mouths"),
        (
            "#.###.#\n    #../..#\n    #####1#",
            "#.1##.#\n    #../..#\n    #######",
            "line 4, column 7: a wormhole's mouth",
        ),
        ("\n    #1", "My maze\n    #1", "line 1, column 3"),
        (".", "#", "two or more cells of floor"),
    ],
)
def test_a_malformed_drawing_is_refused_with_its_line_and_column(old, new, message):
    with pytest.raises(InputError, match=message):
        maze_scene(DRAWING.replace(old, new))

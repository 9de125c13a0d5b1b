"""Edits of scenes."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from support import SMALL, block_means, grid_scene, navprobe

from navprobe.agents import A3C, Quasimetric, evaluate
from navprobe.envs import InputError, Scene, edits, point_scene
from navprobe.envs.poses import steps_to
from navprobe.envs.rooms import interior
from navprobe.envs.rooms.builtin import room_scene
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.rooms.plans import drawn_plan
from navprobe.envs.task import SceneId, Task
from navprobe.experiments import train

GRID, POINTS = grid_scene(), point_scene(**SMALL)  # in GRID, state 4 (3 x + y) + k faces 90 k
LANDMARKS = np.array(POINTS.origin["landmarks"])
PLAN = drawn_plan("bedroom", "K... ..t. ....")


def changed_moves(child, parent):
    return {
        (int(s), int(a)): int(child.graph[s, a])
        for s, a in np.argwhere(child.graph != parent.graph)
    }


def env_of(scene, **arguments):
    return gym.make("NavProbe/Scene-v0", scene=scene, **arguments)


def test_a_barrier_blocks_its_moves_both_ways_and_opening_it_undoes_that():
    blocked = edits.block_passage(GRID, (0, 0), (0, 0.5))
    assert changed_moves(blocked, GRID) == {(0, 0): -1, (2, 3): -1, (4, 3): -1, (6, 0): -1}
    assert edits.open_passage(blocked, 0, 4).state_digest == GRID.state_digest
    wide = edits.block_passage(GRID, (0.5, 0), (0.5, 0.5), width=3)
    assert len(changed_moves(wide, GRID)) == 12
    assert len(set(wide.part)) == 2


def test_a_barrier_cannot_be_passed_on_the_diagonal():
    scene = point_scene(**SMALL, turn_angle=45)
    assert len(set(edits.block_passage(scene, (0, 0), (0, 0.5), width=3).part)) == 2


@pytest.mark.parametrize(("x", "jitter"), [(1, 0.03), (2, 0), (0.3, 0)])
def test_a_barrier_keeps_its_lanes_among_measured_or_stretched_poses(x, jitter):
    scene = edits.stretch(point_scene(grid=5, points=40), x=x)
    errors = jitter * np.random.default_rng(0).standard_normal(scene.position.shape)
    scene = replace(scene, position=scene.position + errors)
    assert not scene.jumps.any()
    for other in ((0.5 * x, 0), (0, 0.5)):
        assert len(changed_moves(edits.block_passage(scene, (0, 0), other, 3), scene)) == 12


def test_an_edit_belongs_to_its_parent_and_not_to_a_sibling_and_keeps_its_goals():
    known = [SceneId.of(scene) for scene in (edits.add_noise(POINTS, 5), POINTS)]
    bare = edits.remove_landmarks(POINTS, "near", 0.9)
    assert SceneId.of(bare).place_among(known) == 1
    assert Task([bare]).goals[0].tolist() == Task([POINTS]).goals[0].tolist()


def test_a_wormhole_works_backwards_and_turned_round():
    hole = edits.add_wormhole(GRID, 8, 25)  # north out of (0, 1), to face east at (1, 0)
    assert changed_moves(hole, GRID) == {(8, 0): 25, (25, 3): 8, (27, 0): 10, (10, 3): 27}
    assert (hole.jumps == (hole.graph != GRID.graph)).all()
    assert (hole.features == GRID.features).all()


@pytest.mark.parametrize("layout", ["angles", "bearings"])
def test_moved_landmarks_look_as_in_a_world_that_was_made_so(layout):
    world = {"grid": 3, "field_of_view": 360, "layout": layout}
    ring = [(0, 4), (3, 3), (5, 0), (1, -6), (-2, 0)]
    moved = edits.move_landmarks(point_scene(ring, **world), "far", (0.5, -0.2), share=0.2)
    expected = point_scene([*ring[:3], (1.5, -6.2), ring[4]], **world)
    assert moved.features == pytest.approx(expected.features, abs=1e-5)


def test_removing_the_near_landmarks_zeroes_their_features_and_no_others():
    scene = point_scene(**SMALL, layout="bearings")
    seen = edits.remove_landmarks(scene, "near").features.view(np.complex64).any(axis=0)
    assert set(np.flatnonzero(~seen)) == set(np.linalg.norm(LANDMARKS, axis=1).argsort()[:12])
    fewer = edits.remove_landmarks(POINTS, [0, 1]).features
    assert ((fewer == POINTS.features) | (fewer == 0)).all()
    assert 0.8 < (fewer != 0).sum() / (POINTS.features != 0).sum() < 0.98


def test_turning_the_landmarks_turns_the_views_and_an_even_stretch_changes_none():
    turned = edits.turn_landmarks(POINTS, 90)
    centre = np.flatnonzero(~POINTS.position.any(axis=1))
    assert turned.features[np.roll(centre, -1)] == pytest.approx(POINTS.features[centre], abs=1e-5)
    larger = edits.stretch(POINTS, 2, 2)
    assert larger.features == pytest.approx(POINTS.features, abs=1e-5)
    assert larger.position == pytest.approx(2 * POINTS.position)
    assert np.abs(edits.stretch(POINTS, x=1.5).features - POINTS.features).max() > 0.1


def test_noise_has_its_size_and_adds_up_independently():
    scene = point_scene(points=30, grid=4, field_of_view=360)

    def spread(noisy):
        return np.degrees(np.angle(np.exp(1j * (noisy.features - scene.features)))).std()

    once = edits.add_noise(scene, 2)
    assert spread(once) == pytest.approx(2 * 2**0.5, rel=0.06)  # an angle has two bearings
    assert spread(edits.add_noise(once, 2)) == pytest.approx(4, rel=0.06)


def test_edits_add_up_and_survive_a_file(capsys):
    scene = edits.block_passage(edits.darken(POINTS, states=[3]), 0, 4)
    edits.darken(scene, steps=range(1, 3)).save("edited.h5")
    again = edits.turn_landmarks(Scene.load("edited.h5"), 10)
    assert (again.features[3] == scene.features[3]).all()
    assert (again.features[2] != scene.features[2]).any()
    assert (again.graph == scene.graph).all()
    assert (again.dark_steps, len(again.edits), again.ancestors[-1][2]) == (
        (1, 3),
        4,
        POINTS.state_digest,
    )
    navprobe("inspect", "edited.h5", "--states", 3)
    assert "edited from points: darkness in states 3; a barrier" in capsys.readouterr().out


@pytest.mark.parametrize("observation", ["features", "pixels", "index"])
def test_dark_steps_blank_the_view_for_a_while_and_never_the_goal(observation):
    arguments = {"scene": edits.darken(GRID, steps=range(2, 4)), "observation": observation}
    env, lit = env_of(**arguments), env_of(GRID, observation=observation)
    batch = gym.make_vec("NavProbe/Scene-v0", 1, **arguments)
    for each in (env, lit, batch):
        each.reset(seed=0, options={"start": 0, "goal": 35})
    for step in range(1, 8):
        seen, usual, row = env.step(1)[0], lit.step(1)[0], batch.step(np.array([1]))[0]
        frames = zip(*(np.split(o["view"], 4, axis=-1) for o in (seen, usual)), strict=True)
        assert [(a != b).any() for a, b in frames] == [2 <= step - age < 4 for age in (3, 2, 1, 0)]
        assert (seen["goal"] == usual["goal"]).all()
        assert data_equivalence(seen, {key: values[0] for key, values in row.items()})
        if step == 2 and observation == "features":
            assert seen["view"][-16:] == pytest.approx(GRID.features.mean(axis=0))


def test_evaluation_and_training_see_the_dark_steps():
    options = {"goals": 2, "max_episode_steps": 8}
    env = env_of(edits.darken(GRID, steps=range(1, 99)), **options)
    agent = A3C(env, seed=0, network_kwargs={"width": 16}).learn(1)
    stepped = evaluate(agent, gym.wrappers.TransformAction(env, int, None), greedy=True, n_paths=70)
    assert evaluate(agent, env, greedy=True, n_paths=70).paths == stepped.paths
    assert evaluate(agent, env_of(GRID, **options), greedy=True, n_paths=70).paths != stepped.paths
    assert not agent._given.on_tables
    with pytest.raises(InputError, match="no episodes to darken"):
        Quasimetric(env).learn(1)


def test_an_agent_keeps_its_scene_layer_in_an_edit_and_still_refuses_another_world():
    options = {"steps": 1, "no_probes": True, "analysis": "none", "workers": 1}
    options |= {"env_kwargs": {"max_episode_steps": 5}, "network_kwargs": {"width": 8}}
    other = grid_scene(seed=1)
    run = train(scene=[GRID, other], **options)
    edits.add_wormhole(edits.darken(other, states=[0]), 8, 24).save("edited.h5")
    assert run.evaluate(scene="edited.h5")["new_goals"] == 0
    before, after = (run.representation(scene=s) for s in (1, Scene.load("edited.h5")))
    same = (before.goal != 0) & (before.position.any(axis=1))
    assert after.features[same] == pytest.approx(before.features[same], abs=1e-5)
    with pytest.raises(InputError, match="no scene layer"):
        run.evaluate(scene=edits.block_passage(grid_scene(seed=2), 0, 4))
    with pytest.raises(InputError, match="another recipe"):
        run.evaluate(scene=replace(Scene.load("edited.h5"), recipe={"encoder": "other"}))
    assert train(scene="edited.h5", **options).scenes[0].edits == Scene.load("edited.h5").edits


@pytest.fixture(scope="module")
def room(private_cache):
    return room_scene(PLAN, "room", camera=Camera(48, 36), encoder=block_means, draft=True)


def test_an_obstacle_is_seen_closes_its_place_and_can_be_taken_away_again(room):
    with pytest.raises(InputError, match="as encoder="):
        edits.add_obstacle(room, (0.5, 0))
    full = edits.add_obstacle(room, (0.5, 0), encoder=block_means)
    assert (full.closed == (room.position == (0.5, 0)).all(axis=1)).all()
    gaps = [np.abs(full.images[s].astype(int) - room.images[s]).mean() for s in (1, 3)]
    assert gaps[0] > 5 * gaps[1]  # from (0, 0), facing it and facing away
    assert edits.remove_obstacle(full, (0.5, 0), block_means).state_digest == room.state_digest


def test_removed_furniture_adds_states_after_the_rest(room):
    bare = edits.remove_obstacle(room, (1, 0.5), block_means)
    assert (bare.position[: len(room)] == room.position).all()
    assert (bare.position[len(room) :] == (1, 0.5)).all()
    assert len(bare) == len(room) + 4
    assert steps_to(bare.graph, [0]).max() > 0
    assert len(set(bare.part)) == 1
    half = edits.hide_half(room, "near", block_means)
    assert half.recipe == room.recipe
    assert 0.35 < (half.images[1] == 118).all(axis=2).mean() < 0.55


def test_every_other_surface_keeps_its_shape_colour_and_texture(monkeypatch):
    def surfaces(plan):
        monkeypatch.setattr(interior, "bake", lambda surface, *_: surface)
        monkeypatch.setattr(interior, "Renderer", lambda surface, _, sky: (surface, sky))
        unlit, sky = interior.room_renderer(plan, 0, Camera(), draft=True)
        corners = np.hstack([unlit.vertices, unlit.uv, unlit.tint])[unlit.faces]
        textures = [hash(texture.tobytes()) for texture in unlit.textures]
        faces = zip(corners, unlit.texture_of, strict=True)
        return {(face.tobytes(), textures[k]) for face, k in faces} | {sky._picture.tobytes()}

    piece = PLAN.placements[0]
    fuller = replace(PLAN, added=(piece._replace(x0=1, x1=2, y0=0, y1=1),))
    assert surfaces(PLAN.without(piece)) < surfaces(PLAN) < surfaces(fuller)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda: edits.block_passage(GRID, (0, 0), (1, 1)), "no passage between"),
        (lambda: edits.block_passage(GRID, (0, 0), (7, 7)), r"the nearest is \(1, 1\)"),
        (lambda: edits.block_passage(GRID, 0, 1), "these are one"),
        (lambda: edits.open_passage(GRID, 0, 4), "no blocked move"),
        (lambda: edits.add_wormhole(GRID, 0, (1, 1)), "arrival's state"),
        (lambda: edits.darken(GRID), "give one"),
        (lambda: edits.darken(GRID, steps=[1, 2]), "must be a range"),
        (lambda: edits.darken(GRID, states=[99]), "from 0 to 35"),
        (lambda: edits.remove_landmarks(GRID, "near"), "has no record of how"),
        (lambda: edits.remove_landmarks(POINTS, "nearest"), "did you mean 'near'"),
        (lambda: edits.move_landmarks(POINTS, "far", 1), r"by must be \(x, y\)"),
        (lambda: edits.hide_half(POINTS, "near"), "is of 'points'"),
        (lambda: edits.stretch(replace(POINTS, origin=POINTS.origin | {"noise": 1}), 2), "damaged"),
        (lambda: edits.stretch(replace(POINTS, features=2 * POINTS.features), 2), "has no record"),
        (lambda: edits.darken([GRID], states=[0]), "takes one Scene"),
        (lambda: edits.darken(GRID, states=[(0, 1)]), "each dark state"),
        (lambda: edits.block_passage(GRID, 0, 4, width=2), "make width odd"),
    ],
)
def test_a_mistaken_edit_is_named(edit, cause):
    with pytest.raises(InputError, match=cause):
        edit()

import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3
from support import SMALL, block_means, grid_scene, small_batch, small_env

from navprobe import rvd
from navprobe.envs import InputError, point_scene
from navprobe.envs.episodes import Episodes
from navprobe.envs.goals import choose_goals, unseen_goals
from navprobe.envs.rules import Tables
from navprobe.envs.task import Task
from navprobe.envs.vec_env import GymVecEnv


def assert_passes_both_checkers(env):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)
        check_env_for_sb3(env)


@pytest.mark.parametrize("observation", ["features", "pixels", "index", "pixel_index"])
@pytest.mark.parametrize("env_id", ["Points", "Scene", "Bathroom"])
def test_checkers_pass_with_no_warning(env_id, observation):
    arguments = {"Points": SMALL, "Scene": {"scene": [grid_scene(), grid_scene(seed=1)]}}
    arguments["Bathroom"] = {"encoder": block_means}
    assert_passes_both_checkers(
        gym.make(f"NavProbe/{env_id}-v0", observation=observation, **arguments[env_id])
    )


def test_an_episode_follows_the_documented_rules():
    scene = grid_scene()  # state 4 * (3 x + y) + k faces 90 k degrees
    env = gym.make("NavProbe/Scene-v0", scene=scene, collision_reward=-0.5)
    observation, info = env.reset(options={"start": 0, "goal": 17})
    assert info["shortest_path"] == 3
    assert (observation["view"] == np.tile(scene.features[0], 4)).all()
    assert (observation["goal"] == np.tile(scene.features[17], 4)).all()
    steps = [env.step(action) for action in (3, 0, 1, 0)]
    assert [step[4]["state"] for step in steps] == [0, 4, 5, 17]
    assert [step[1] for step in steps] == pytest.approx([-0.51, -0.01, -0.01, 1])
    assert [step[2] for step in steps] == [False, False, False, True]
    assert [step[4]["collided"] for step in steps] == [True, False, False, False]
    observation, *_, info = steps[-1]
    assert (observation["view"] == scene.features[[0, 4, 5, 17]].ravel()).all()
    assert (info["position"].tolist(), info["heading"], info["spl"]) == ([0.5, 0.5], 90, 0.75)


def test_pixels_are_stacked_by_channel_oldest_first():
    images = np.random.default_rng(0).integers(256, size=(36, 40, 40, 3), dtype=np.uint8)
    scene = grid_scene(images=images)
    env = gym.make("NavProbe/Scene-v0", scene=scene, observation="pixels", image_size=40)
    env.reset(options={"start": 0, "goal": 17})
    *_, observation = [env.step(action)[0] for action in (0, 1, 1)]
    assert (observation["view"] == np.concatenate(images[[0, 4, 5, 6]], axis=-1)).all()
    assert (observation["goal"] == np.tile(images[17], 4)).all()


def test_the_time_limit_truncates_and_never_terminates():
    env = gym.make("NavProbe/Scene-v0", scene=grid_scene())
    env.reset(options={"start": 0, "goal": 17})
    endings = [env.step(1)[2:] for _ in range(500)]
    assert not any(terminated or truncated for terminated, truncated, _ in endings[:-1])
    assert endings[-1][:2] == (False, True)
    assert (endings[-1][2]["is_success"], endings[-1][2]["spl"]) == (False, 0)


@given(
    st.integers(0, 2**40),
    st.sampled_from([None, {"goal": 3}, {"start": 40}]),
    st.sampled_from(["features", "index", "pixels"]),
)
def test_the_batched_env_agrees_step_for_step_with_single_envs(seed, options, observation):
    arguments = {
        "scene": [grid_scene(2, 2), grid_scene(seed=1)],
        "max_episode_steps": 7,
        "observation": observation,
    }
    envs = [
        gym.make_vec("NavProbe/Scene-v0", 5, mode, **arguments)
        for mode in ("vector_entry_point", "sync")
    ]
    outputs = [env.reset(seed=seed, options=options) for env in envs]
    for actions in np.random.default_rng(seed).integers(4, size=(30, 5)):
        for ours, theirs in zip(*outputs, strict=True):
            np.testing.assert_equal(ours, dict(theirs) if isinstance(theirs, dict) else theirs)
        outputs = [env.step(actions) for env in envs]


def test_the_rules_give_the_same_on_torch_and_numpy():
    task = Task([grid_scene()])
    on_torch = Tables(*map(torch.as_tensor, task.tables))
    batches = [
        Episodes(t, task.rewards, range(5), 6, range(20), xp)
        for t, xp in ((task.tables, np), (on_torch, torch))
    ]
    for batch in batches:
        batch.restart(batch.steps == 0)
    for actions in np.random.default_rng(0).integers(4, size=(40, 20)):
        outcomes = batches[0].step(actions), batches[1].step(torch.as_tensor(actions))
        for ours, theirs in zip(*outcomes, strict=True):
            assert np.allclose(ours, theirs.numpy())
        for batch, outcome in zip(batches, outcomes, strict=True):
            batch.restart(outcome.terminated | outcome.truncated)
        assert (batches[0].history == batches[1].history.numpy()).all()


def test_starts_and_goals_are_uniform_and_never_equal():
    _, info = small_batch(35_000, observation="index").reset(seed=0)
    counts = np.unique(info["goal"] * 36 + info["state"], return_counts=True)[1]
    assert (info["goal"] != info["state"]).all()
    assert len(counts) == 5 * 35
    assert counts.std() == pytest.approx(200**0.5, rel=0.2)


def test_a_pickled_env_plays_on_identically():
    env = small_env()
    env.reset(seed=1)
    copy = pickle.loads(pickle.dumps(env))
    assert data_equivalence(env.step(0), copy.step(0), exact=True)
    assert data_equivalence(env.reset(), copy.reset(), exact=True)


def test_the_sb3_adapter_resets_in_the_same_step_and_keeps_the_last_observation():
    env = GymVecEnv(small_batch(3, observation="index", max_episode_steps=1))
    env.seed(0)
    first = env.reset()
    observation, _, ended, infos = env.step(np.ones(3, dtype=int))
    assert ended.all()
    assert (observation["view"] == observation["view"][:, :1]).all()
    for before, info in zip(first["view"], infos, strict=True):
        assert info["terminal_observation"]["view"][-1] == before[0] // 4 * 4 + (before[0] + 1) % 4
        assert info["TimeLimit.truncated"] != info["is_success"]


def test_point_views_are_the_masked_angle_vector():
    points = np.random.default_rng(0).uniform(-4, 4, (12, 2))
    scene = point_scene(points, grid=3, field_of_view=120)
    points = points[rvd.clockwise_order(points, (0, 0))]
    seen = rvd.field_of_view_mask(
        points, scene.position, np.radians(scene.heading), np.radians(120)
    )
    assert scene.features == pytest.approx(
        (rvd.angles(points, scene.position) * seen)[:, seen.any(axis=0)], abs=1e-5
    )


@pytest.mark.parametrize("band", ["low", "high", "all"])
def test_bands_can_be_matched_in_visible_elements(band):
    scene = point_scene(parallax_band=band, visible_elements=30)
    assert (scene.features != 0).sum(axis=1).mean() == pytest.approx(30, abs=0.5)


def test_diagonal_headings_move_diagonally():
    scene = point_scene(grid=3, points=20, turn_angle=45)
    assert (scene.position[scene.graph[1, 0]] - scene.position[1]).tolist() == [0.5, 0.5]
    assert not scene.part.any()


def test_bearing_noise_changes_the_views_repeatably():
    clean, noisy, again = (point_scene(**SMALL, bearing_noise=noise).digest for noise in (0, 1, 1))
    assert clean != noisy == again


def test_more_goals_include_fewer_and_spread_over_places_and_headings():
    scene = grid_scene(4, 4)
    (few,), (many,) = choose_goals([scene], 4), choose_goals([scene], 16)
    assert (many[:4] == few).all()
    assert (len(set(scene.heading[few])), len(set(scene.location[many]))) == (4, 16)


def test_the_frame_shows_the_view_the_goal_and_the_path():
    images = np.zeros((36, 12, 16, 3), np.uint8)
    images[4], images[17] = (200, 0, 0), (0, 200, 0)
    env = gym.make("NavProbe/Scene-v0", scene=grid_scene(images=images), render_mode="rgb_array")
    env.reset(options={"start": 0, "goal": 17})
    before = env.render()
    env.step(0)
    frame = env.render()
    assert (frame[150, 128].tolist(), frame[150, 384].tolist()) == ([200, 0, 0], [0, 200, 0])
    assert (frame[:, 512:] != before[:, 512:]).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grd": 3}, "did you mean 'grid'"),
        ({"turn_angle": 70}, "divide 360"),
        ({"goals": [36]}, "from 0 to 35"),
        ({"goals": [1, 1]}, "twice"),
        ({"goals": 0}, "number of goals"),
        ({"points": 10**6}, "2,000"),
        ({"points": [[1, 2, 3]]}, "list of"),
        ({"parallax_band": "lo"}, "did you mean 'low'"),
        ({"observation": "depth"}, "choose from"),
        ({"step_reward": float("nan")}, "step_reward"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        small_env(**arguments)


@pytest.mark.parametrize(
    "options", [{"start": 36}, {"start": 3, "goal": 3}, {"begin": 1}, {"goal": 1.5}]
)
def test_bad_reset_options_are_refused(options):
    with pytest.raises(InputError):
        small_env().reset(options=options)


@pytest.mark.parametrize("action", [-1, 4, 1.5])
def test_bad_actions_are_refused(action):
    env = small_env().unwrapped
    env.reset()
    with pytest.raises(InputError, match="action"):
        env.step(action)


def test_episodes_start_only_where_the_goal_can_be_reached_and_island_goals_are_refused():
    scene = grid_scene(6, 1, holes=[(4, 0)])
    _, info = gym.make_vec("NavProbe/Scene-v0", 200, scene=scene, goals=[0]).reset(seed=0)
    assert set(info["state"]) == set(range(1, 16))
    with pytest.raises(InputError, match="unreachable"):
        gym.make("NavProbe/Scene-v0", scene=scene, goals=[17])


def test_scenes_of_different_recipes_cannot_be_mixed():
    with pytest.raises(InputError, match="different kinds of view"):
        Task([grid_scene(recipe={"encoder": "a"}), grid_scene(recipe={"encoder": "b"})])


def test_unseen_goals_have_views_of_their_own():
    scene = point_scene(grid=3, points=20)
    assert not scene.features.any(axis=1).all()
    assert scene.features[unseen_goals(scene, np.array([0]), 5)].any(axis=1).all()

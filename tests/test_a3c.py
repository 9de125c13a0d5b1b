import multiprocessing
import os
import signal
import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EvalCallback,
    LogEveryNTimesteps,
    StopTrainingOnMaxEpisodes,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from support import Untouched, grid_scene, small_batch, small_env

from navprobe.agents import A3C, evaluate
from navprobe.agents.a3c import pool
from navprobe.agents.evaluation import reference_scores
from navprobe.agents.policy_cache import PolicyCache
from navprobe.common.errors import NavprobeError
from navprobe.envs import InputError
from navprobe.probes import ProbeCallback


def weights(agent):
    return torch.cat([parameter.detach().flatten() for parameter in agent.policy.parameters()])


class Each(BaseCallback):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self) is not False


@pytest.fixture(scope="module")
def trained():
    return A3C(small_env(), seed=0, workers=1).learn(150_000)


def test_it_learns(trained):
    assert evaluate(trained).scores["spl"] > 0.9


def test_one_worker_repeats_exactly_with_or_without_probes():
    def run(seed, callback=None):
        return weights(A3C(small_env(), seed=seed, workers=1).learn(4096, callback))

    before = torch.get_rng_state()
    assert torch.equal(run(1), run(1, ProbeCallback(every=2048)))
    assert not torch.equal(run(1), run(2))
    assert torch.equal(before, torch.get_rng_state())


def test_a_saved_and_resumed_run_ends_as_an_unbroken_one(tmp_path):
    whole = A3C(small_env(), seed=0, workers=1).learn(8192)
    A3C(small_env(), seed=0, workers=1).learn(8192, Each(lambda c: c.num_timesteps < 3000)).save(
        tmp_path / "a"
    )
    resumed = A3C.load(tmp_path / "a", small_env(), workers=1)
    assert 3000 <= resumed.num_timesteps < 8192
    resumed.learn(8192 - resumed.num_timesteps, reset_num_timesteps=False)
    assert torch.equal(weights(resumed), weights(whole))
    assert all(name.endswith(".npy") for name in zipfile.ZipFile(tmp_path / "a.zip").namelist())


@pytest.fixture
def pools(monkeypatch):
    made, enter = [], pool.WorkerPool.__enter__
    monkeypatch.setattr(
        pool.WorkerPool, "__enter__", lambda self: (made.append(self), enter(self))[1]
    )
    yield made
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("wrapped", [False, True])
def test_two_workers_share_weights_and_optimiser_and_callbacks_see_them_still(pools, wrapped):
    env = (
        gym.wrappers.vector.TransformReward(small_batch(32), lambda r: 2 * r)
        if wrapped
        else small_env()
    )
    agent, calls = A3C(env, seed=0, workers=2), []
    episode_counter = StopTrainingOnMaxEpisodes(10**9)

    def look(callback):
        calls.append(callback.num_timesteps)
        is_mid_round = callback.num_timesteps < agent.steps_taken
        if is_mid_round or pools[0]._steps[1] < 10 * pools[0].lead.steps_per_update:
            return True
        before = weights(agent)
        evaluate(agent, episodes=20)
        assert torch.equal(before, weights(agent))
        return False

    agent.learn(10**8, [episode_counter, LogEveryNTimesteps(1000), Each(look)])
    assert episode_counter.n_episodes == pools[0]._totals[:, 0].sum() > pools[0]._totals[0, 0]
    assert calls == list(range(agent.n_envs, calls[-1] + 1, agent.n_envs))
    updates = agent.num_timesteps / pools[0].lead.steps_per_update
    assert updates - 3 <= agent._optimizer.updates[0] <= updates
    assert agent._optimizer.updates[0] > pools[0]._totals[0, -1] + 5


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize(
    ("name", "message"), [("SIGKILL", "worker 1 died"), ("SIGSTOP", "worker 1 hung")]
)
def test_a_worker_that_dies_or_hangs_stops_the_run(pools, monkeypatch, name, message):
    def harm(_):
        if pools[0]._steps[1] and pool.HANG_SECONDS > 1:
            monkeypatch.setattr(pool, "HANG_SECONDS", 1)
            os.kill(pools[0]._members[0][0].pid, getattr(signal, name))

    with pytest.raises(NavprobeError, match=message):
        A3C(small_env(), workers=2).learn(10**8, Each(harm))


def test_an_error_in_a_worker_is_passed_on(pools):
    parent = os.getpid()
    env = gym.wrappers.TransformReward(small_env(), lambda reward: reward / (os.getpid() == parent))
    with pytest.raises(NavprobeError, match="ZeroDivisionError"):
        A3C(env, workers=2).learn(10**8)


def test_too_little_shared_memory_is_explained(pools, monkeypatch):
    def refuse(_):
        raise RuntimeError("unable to allocate shared memory")

    monkeypatch.setattr(torch.Tensor, "share_memory_", refuse)
    with pytest.raises(NavprobeError, match="/dev/shm"):
        A3C(small_env(), workers=2).learn(1000)
    monkeypatch.setattr(A3C, "workers", 2)  # the default, however many cores there are here
    with pytest.warns(UserWarning, match="one trains alone"):
        assert A3C(small_env()).learn(1000).num_timesteps >= 1000


def test_workers_do_not_run_a_script_that_has_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium as gym, navprobe\nfrom navprobe.agents import A3C\nprint('ran')\n"
        "A3C(gym.make('NavProbe/Points-v0', grid=3), workers=2).learn(200_000)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_nan_stops_training():
    with pytest.raises(NavprobeError, match="NaN"):
        A3C(gym.wrappers.TransformReward(small_env(), lambda reward: np.nan)).learn(1000)


def mirrored(env):
    return gym.wrappers.TransformAction(env, lambda action: 3 - action, env.action_space)


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_vec_env(lambda: mirrored(small_env()), 32),
        lambda: gym.wrappers.vector.TransformAction(small_batch(64), lambda actions: 3 - actions),
    ],
    ids=["SB3", "vector wrapper"],
)
def test_wrappers_are_learned_and_evaluated_through(make):
    agent = A3C(make(), seed=0).learn(30_000)
    assert evaluate(agent).scores["spl"] > 0.7 > 0.3 > evaluate(agent, small_env()).scores["spl"]


def test_gymnasiums_batch_of_wrapped_envs_is_trained_and_evaluated_as_sb3s_is():
    theirs = small_batch(32, vectorization_mode="sync", wrappers=[mirrored])
    batches = theirs, make_vec_env(lambda: mirrored(small_env()), 32)
    first, second = (A3C(b, seed=0, network_kwargs={"width": 32}).learn(2048) for b in batches)
    torch.testing.assert_close(first.policy.state_dict(), second.policy.state_dict())
    assert evaluate(first).scores == evaluate(second).scores


def test_a_single_wrapped_env_is_really_stepped():
    env = Monitor(small_env())
    agent = A3C("MultiInputPolicy", env, seed=0).learn(500)
    assert env.get_total_steps() == agent.num_timesteps >= 500


def test_it_works_with_sb3s_evaluation_and_callbacks(trained, tmp_path):
    assert evaluate_policy(trained, Monitor(small_env()), 20)[0] > 0.8
    checking = EvalCallback(
        Monitor(small_env()),
        eval_freq=8,
        n_eval_episodes=2,
        best_model_save_path=tmp_path,
        warn=False,
    )
    with pytest.warns(UserWarning, match="not of the same type"):
        agent = A3C(small_env(), seed=0, workers=1).learn(
            2048, [checking, CheckpointCallback(16, tmp_path)]
        )
    assert (tmp_path / "best_model.zip").exists()
    loaded, (observation, _) = (
        A3C.load(tmp_path / "rl_model_2048_steps.zip"),
        small_env().reset(seed=0),
    )
    assert torch.equal(weights(loaded), weights(agent))
    assert loaded.predict(observation, deterministic=True) == agent.predict(
        observation, deterministic=True
    )


def test_other_recipes_and_new_scenes_are_refused_unless_the_head_is_shared():
    def env(seed, encoder="a"):
        return gym.make(
            "NavProbe/Scene-v0",
            scene=grid_scene(seed=seed, recipe={"encoder": encoder}),
            max_episode_steps=5,
        )

    with pytest.raises(InputError, match="another recipe"):
        evaluate(A3C(env(0)), env(0, "b"))
    with pytest.raises(InputError, match="shared head"):
        evaluate(A3C(env(0)), env(1))
    assert evaluate(A3C(env(0), shared_head=True), env(1)).scores["episodes"] == 5 * 35


def test_each_scene_keeps_its_own_head_when_evaluated_alone():
    scenes = [grid_scene(2, 3, seed=seed, n_features=64) for seed in (0, 1)]
    agent = A3C(
        gym.make("NavProbe/Scene-v0", scene=scenes, max_episode_steps=30), seed=0, workers=1
    ).learn(60_000)
    alone = evaluate(
        agent, gym.make("NavProbe/Scene-v0", scene=scenes[1], max_episode_steps=30), greedy=True
    )
    together = evaluate(agent, greedy=True)
    assert alone.scores["spl"] == pytest.approx(together.spl[together.goal >= 24].mean())
    assert alone.scores["spl"] > 0.8


def test_evaluation_equals_a_plain_loop_over_every_start_and_goal():
    agent, env, rows = A3C(small_env(), seed=0, workers=1).learn(12_000), small_env(), []
    for goal in env.unwrapped.task.goals[0]:
        for start in set(range(36)) - {goal}:
            (observation, first), ended, steps, bumps = (
                env.reset(options={"start": start, "goal": goal}),
                False,
                0,
                0,
            )
            while not ended:
                observation, _, reached, late, info = env.step(
                    agent.predict(observation, deterministic=True)[0]
                )
                ended, steps, bumps = reached or late, steps + 1, bumps + info["collided"]
            shortest = first["shortest_path"]
            rows.append((reached, reached * shortest / steps, steps / shortest, steps, bumps))
    assert 0 < np.mean(rows, axis=0)[0] < 1
    for where in (env, gym.wrappers.TransformReward(env, abs), Untouched(env)):
        assert list(evaluate(agent, where, greedy=True).scores.values()) == pytest.approx(
            [*np.mean(rows, axis=0), 175]
        )


@pytest.mark.parametrize("size", [1, 7, 10**5])
def test_recalled_scores_are_the_policys_however_crowded_the_cache(size):
    rng, asked = np.random.default_rng(0), []

    def score(history, goal):
        asked.append(len(goal))
        return history + 10.0 * goal[:, None]

    recall = PolicyCache(score, size)
    for _ in range(30):
        history, goal = rng.integers(2, size=(20, 4)), rng.integers(3, size=20)
        assert (recall(history, goal) == history + 10 * goal[:, None]).all()
    assert size < 48 or sum(asked) < 100


def test_a_time_limit_below_the_shortest_path_is_no_short_cut():
    assert reference_scores(small_env(max_episode_steps=1))["shortest_path"]["path_ratio"] == 1


def test_the_references_rank_as_they_should():
    scores = reference_scores(gym.make("NavProbe/Points-v0"))
    assert scores["shortest_path"]["spl"] == scores["shortest_path"]["path_ratio"] == 1
    assert scores["homing"]["spl"] > 4 * scores["random_walk"]["spl"] > 0


def test_homing_finds_every_goal_where_views_change_smoothly():
    scene = grid_scene(5, 5)
    smooth = np.column_stack([scene.position, np.eye(4)[np.arange(100) % 4]])
    scores = reference_scores(
        gym.make("NavProbe/Scene-v0", scene=grid_scene(5, 5, features=smooth))
    )["homing"]
    assert scores["success"] == 1
    assert scores["spl"] > 0.6


def test_under_wrappers_the_limit_counts_env_steps_and_a_failure_counts_all_of_it():
    class Hasty(gym.Wrapper):
        def step(self, action):
            for _ in range(3):
                *result, info = self.env.step(action)
                if result[2] or result[3]:
                    break
            return *result[:2], result[2] or info["collided"], result[3], info

    env = Hasty(small_env(max_episode_steps=9))
    played = evaluate(A3C(small_env(), seed=0), env, success_criterion="is_success")
    assert (played.length.max(), played.path_length.max()) == (3, 9)
    assert (played.path_length[~played.success] == 9).all()

"""Time to a trained agent, and steps a second, against stock alternatives. All in float32."""

import subprocess
import sys
from functools import cache, partial
from importlib.util import find_spec
from statistics import median

import gymnasium as gym
import measure
import torch
from measure import BARE, FLOAT32, ROOM, faster, sooner, timed
from stock import Race, stock_agent

from navprobe.agents import A3C, make_baseline
from navprobe.agents.tuned import BASELINES, STEPS
from navprobe.common.hardware import pick_dtype

SEEDS, FEW_SEEDS = range(5), range(3)
WITH_PROBES, NO_PROBES = ("--analysis", "none", *FLOAT32), (*BARE, *FLOAT32)
HAS_BFLOAT16 = pick_dtype("auto", torch.device("cpu")) is torch.bfloat16


train = partial(measure.train, weigh=False)


@cache
def stock_seconds(name, seed, newest_view=False):
    """To SPL 0.9."""
    return Race().run(stock_agent(name, ROOM, seed, newest_view))


def main_baseline():
    return [stock_seconds("a2c", seed) for seed in SEEDS]


def seconds_to(spl, env, flags, seed):
    run = train("--env", env, "--stop-at-spl", spl, "--seed", seed, *flags)
    return run["train"]["seconds"] if run["evaluation"]["spl"] >= spl else float("inf")


def race(work, seeds, theirs, variants):
    """The sides take turns, seed by seed, since a shared machine's speed drifts.

    :param variants: Our flags and the target, by name.
    """
    sides = [theirs, *(partial(seconds_to, 0.9, ROOM, flags) for flags, _ in variants.values())]
    baseline, *ours = map(
        list, zip(*([side(seed) for side in sides] for seed in seeds), strict=True)
    )
    for (name, (_, target)), seconds in zip(variants.items(), ours, strict=True):
        yield sooner(f"To SPL 0.9: {work.format(name)}", seconds, baseline, target)


def one_room():
    variants = {"with probes": (WITH_PROBES, 40), "no probes": (NO_PROBES, "")}
    if HAS_BFLOAT16:
        variants |= {"bfloat16, with probes": (BARE[1:], ""), "bfloat16, no probes": (BARE, "")}
    return race("A3C, {}", SEEDS, partial(stock_seconds, "a2c"), variants)


def whole_command():
    for name, flags in (("`train`", ()), ("`train` in Bathroom", ("--env", ROOM))):
        runs = [train(*flags, *FLOAT32, "--seed", seed) for seed in FEW_SEEDS]
        least = min(run["evaluation"]["spl"] for run in runs)
        work = f"All of {name} (least SPL {least:.3f}), against stock to 0.9"
        yield sooner(work, [run["cost"].seconds for run in runs], main_baseline(), "3; 0.98")


def against_jax():
    if find_spec("rejax") is None:
        return [("Against PPO in JAX: not run; `pip install rejax`",)]
    from jax_ppo import seconds_to_target

    def theirs(seed):
        return seconds_to_target(ROOM, seed)[0]

    return race("A3C, {}, against PPO in JAX", SEEDS, theirs, {"with probes": (WITH_PROBES, 20)})


def with_memory():
    gru, theirs = ("--network", "gru"), partial(stock_seconds, "recurrent-ppo")
    variants = {"with probes": ((*gru, *WITH_PROBES), 25), "no probes": ((*gru, *NO_PROBES), 25)}
    return race("the GRU, {}, against stock RecurrentPPO", FEW_SEEDS, theirs, variants)


def our_start():
    lent, variants = partial(stock_seconds, "a2c", newest_view=True), {"no probes": (NO_PROBES, "")}
    return race("A3C, {}, against stock A2C with our start", FEW_SEEDS, lent, variants)


def four_rooms():
    ours = [seconds_to(0.95, "NavProbe/Rooms-v0", NO_PROBES, seed) for seed in FEW_SEEDS]
    yield sooner("Four rooms to SPL 0.95, against stock in one", ours, main_baseline(), 1)


def sb3_on_the_index_path():
    for name in ("ppo", "a2c"):
        theirs = [stock_seconds(name, seed) for seed in FEW_SEEDS]
        ours = []
        for seed in FEW_SEEDS:
            env = gym.make_vec(ROOM, BASELINES[name]["n_envs"], observation="index")
            ours.append(Race().run(make_baseline(name, env, seed=seed), STEPS[name]))
        yield sooner(f"To SPL 0.9: our {name.upper()}", ours, theirs, 4)


def _rate(steps, *flags):
    return train("--env", ROOM, *BARE, "--steps", steps, *flags)["train"]["steps_per_second"]


def steps_a_second():
    variants = {
        "A3C": (300_000, *FLOAT32),
        "A3C, two workers": (300_000, *FLOAT32, "--workers", 2),
        "A3C, `--preset paper`": (40_000, "--preset", "paper"),
    } | ({"A3C, bfloat16": (10**6,)} if HAS_BFLOAT16 else {})
    model = stock_agent("a2c", ROOM, 0).learn(1_024)
    for name, flags in variants.items():
        theirs = 2_048 / timed(lambda: model.learn(2_048), 3)[0]
        yield faster(f"Steps/s: {name}", _rate(*flags), theirs)


def beside_a_busy_process():
    alone, beside = [], []
    for _ in range(3):
        alone.append(_rate(100_000, *FLOAT32, "--workers", 1))
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                beside.append(_rate(100_000, *FLOAT32, "--workers", 1))
            finally:
                busy.kill()
    work = "Steps/s alone, against beside a busy process"
    yield faster(work, median(alone), median(beside), "at most 1.7")


def wrappers():
    def rate(env):
        agent = A3C(env, seed=0, precision="float32").learn(5_120)
        return 40_960 / timed(lambda: agent.learn(40_960), 3)[0]

    wrapped = {
        "`TransformReward`": gym.wrappers.TransformReward(gym.make(ROOM), lambda r: r / 2),
        "`TimeLimit`": gym.wrappers.TimeLimit(gym.make(ROOM), 100),
        "a batch's `NormalizeReward`": gym.wrappers.vector.NormalizeReward(gym.make_vec(ROOM, 128)),
    }
    bare = rate(gym.make(ROOM))
    for name, env in wrapped.items():
        yield faster(f"Steps/s under {name}, against the bare env", rate(env), bare, 0.5)


GROUPS = [
    one_room,
    whole_command,
    against_jax,
    with_memory,
    our_start,
    four_rooms,
    sb3_on_the_index_path,
    steps_a_second,
    beside_a_busy_process,
    wrappers,
]

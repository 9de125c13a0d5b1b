"""Many worlds of one kind, to train in some and to be tested in others."""

from dataclasses import replace

from navprobe.common import limits
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.envs.goals import goal_order
from navprobe.envs.scene import Scene

SPLITS = ("train", "held_out")
_SEEDS = 2**32


def world_seeds(seed: int, worlds: int | None, held_out_worlds: int, split: str) -> dict[str, int]:
    """The name and seed of each world of one split.

    The first training world has `seed` itself. No held-out world has the seed of any training
    world, whatever the counts and whatever `seed`. A larger count includes a smaller one.
    """
    require_number("seed", seed, 0, _SEEDS - 1, whole=True)
    require_known(split, SPLITS, "split")
    held_out = split == "held_out"
    require_number("held_out_worlds", held_out_worlds, 0, limits.MAX_WORLDS, whole=True)
    if held_out and not held_out_worlds:
        raise InputError('split="held_out" needs a count; add held_out_worlds=M')
    if worlds is None and not held_out:
        raise InputError('held_out_worlds needs worlds=N to train in, or split="held_out" to play')
    if worlds is not None:
        require_number("worlds", worlds, 1, limits.MAX_WORLDS, whole=True)
    count, name = (held_out_worlds, "held-out") if held_out else (worlds or 0, "world")
    name += f"-{seed}" if seed else ""
    return {f"{name}-{k}": int(seed) + _SEEDS * (2 * k + held_out) for k in range(count)}


def as_one_of_many(scene: Scene, name: str) -> Scene:
    """The scene with every state as a goal, which is what marks it as one of many."""
    return replace(scene, name=name, goals=tuple(goal_order(scene)))

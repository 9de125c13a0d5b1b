"""The rules of the task, written once.

Everything here uses only indexing and arithmetic, so it runs unchanged on single numbers, NumPy
batches and torch tensors on any device. A *slot* is a goal's place in `Tables.goal_state`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from navprobe.common.errors import require_number

HISTORY = 4
N_ACTIONS = 4
TIME_LIMIT = 500

Array = Any  # a number, a NumPy array or a torch tensor
_LOW_32_BITS = 0xFFFFFFFF


@dataclass(frozen=True)
class Rewards:
    """`goal` on arrival, and `step` on any other step, plus `collision` if it was blocked."""

    goal: float = 1.0
    step: float = -0.01
    collision: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_number(f"{name}_reward", value)


class Tables(NamedTuple):
    """Integer tables for S states and G goals."""

    next_state: Array  # (S, 4); a blocked move leads to the same state
    goal_state: Array  # (G,)
    distance: Array  # fewest steps to the goal, at route_offset[slot] + state; -1 for no way
    route_offset: Array  # (G,)
    starts: Array  # the states that can reach each goal, itself included, from first_start[slot]
    first_start: Array  # (G,)
    goal_place: Array  # (G,) the goal's own place among those
    n_starts: Array  # (G,) without the goal

    def start(self, slot: Array, number: Array) -> Array:
        """The goal's start of that number, from 0 to `n_starts[slot]` - 1."""
        return self.starts[self.first_start[slot] + number + (number >= self.goal_place[slot])]

    def steps_to_goal(self, state: Array, slot: Array) -> Array:
        return self.distance[self.route_offset[slot] + state]

    def best_actions(self, state: Array, slot: Array) -> Array:
        """(B, 4) whether each action leads one step nearer. All do where there is no way."""
        now = self.steps_to_goal(state, slot)[:, None]
        return (self.steps_to_goal(self.next_state[state], slot[:, None]) == now - 1) | (now < 0)


def judge(rewards: Rewards, before: Array, after: Array, goal: Array) -> tuple[Array, Array, Array]:
    """The reward for one move, whether it reached the goal, and whether it was blocked."""
    reached, collided = after == goal, after == before
    reward = rewards.goal * reached + rewards.step * (after != goal) + rewards.collision * collided
    return reward, reached, collided


def spl(reached: Array, shortest: Array, steps: Array) -> Array:
    """Success weighted by path length (Anderson et al. 2018), for `steps` >= 1 actions."""
    return reached * shortest / steps


def _mix(value: Array) -> Array:
    """A 32-bit integer hash. No product overflows 64 bits."""
    value = value & _LOW_32_BITS
    for _ in range(2):
        value = ((value ^ (value >> 16)) * 0x45D9F3B) & _LOW_32_BITS
    return value ^ (value >> 16)


def stream_key(seed: int) -> int:
    """The key of the sequence of episodes that a seed gives."""
    key = 0x9E3779B9
    for shift in range(0, max(1, seed.bit_length()), 32):
        key = _mix(key ^ ((seed >> shift) & _LOW_32_BITS))
    return key


def episode_draw(key: Array, episode: Array) -> Array:
    """The random number of one episode of one env.

    It depends on nothing else, so a batch of envs plays the very episodes of the same envs run
    one by one, and a checkpoint needs only the two integers.
    """
    return _mix(_mix(key + episode) ^ key)


def draw_goal(slots: range, draw: Array) -> Array:
    return slots.start + draw % len(slots)


def draw_start(tables: Tables, slot: Array, draw: Array) -> Array:
    return tables.start(slot, _mix(draw + 1) % tables.n_starts[slot])

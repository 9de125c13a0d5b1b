"""The envs that a worker plays, and the quick kind: straight from the task's tables."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from navprobe.agents.networks.base import Network, Step, Truth, embed
from navprobe.common.errors import InputError
from navprobe.envs.episodes import Episodes
from navprobe.envs.poses import heading_vectors
from navprobe.envs.rules import HISTORY, Rewards, Tables
from navprobe.envs.task import Task

Carried = tuple[Tensor | None, Tensor | None]  # the network's memory, and the last action


class Outcome(NamedTuple):
    """What a step gave each of B envs, all in float32. The last three count where it `ended`."""

    reward: Tensor
    ended: Tensor
    cut_short: Tensor  # by the time limit
    valid: Tensor  # 0 for a step that was only a reset
    success: Tensor
    length: Tensor
    earned: Tensor


class Envs(ABC):
    """`n_envs` episodes, which are played `n_steps` at a time.

    :ivar carried: From the last rollout of the episodes whose turn it is.
    """

    n_envs: int
    n_steps: int
    carried: Carried = (None, None)

    @abstractmethod
    def next_turn(self) -> list[int]:
        """Choose the episodes of the next rollout, and return the heads that it may use."""

    @abstractmethod
    def seen_by(self, network: Network, share_goals: bool = True) -> AbstractContextManager[None]:
        """For one rollout, in which the weights stand still.

        :param share_goals: Whether envs with one goal may share the work on it.
        """

    @abstractmethod
    def look(self) -> Step:
        """What each env shows. Until `restart`, one that has ended shows where it ended."""

    @abstractmethod
    def newest_view(self) -> Tensor:
        """See `ViewLayer.newest`."""

    @abstractmethod
    def step(self, actions: Tensor) -> tuple[Outcome, bool]:
        """Take actions (B,). The flag is false if no episode can have been cut short."""

    @abstractmethod
    def restart(self) -> None:
        """Begin new episodes in place of those that have ended."""

    def truth(self) -> Truth:
        """Of the states that `look` shows."""
        raise InputError(
            "a teacher needs a stored scene, with no wrapper or dark steps; drop the aux"
        )

    def state(self) -> dict[str, np.ndarray]:
        """Where every env stands, so that a resumed run plays on exactly. Empty if unknown."""
        return {}

    def restore(self, state: dict[str, np.ndarray]) -> None:  # noqa: B027
        """Go on from `state`, if it is of envs like these."""


@dataclass(frozen=True)
class TableWorld:
    """What a worker needs of a task. Each list has an entry for each group of scenes.

    :ivar poses: (S, 4) x, y, and the sine and cosine of the heading.
    """

    tables: Tables
    poses: np.ndarray
    rewards: Rewards
    time_limit: int | None
    states: list[slice]
    slots: list[range]
    heads: list[int]
    n_envs: int
    n_steps: int

    @classmethod
    def of(cls, task: Task, time_limit: int | None, heads: list[int], *batch: int) -> "TableWorld":
        """For a `batch` of so many envs and steps."""
        scenes = range(len(task.scenes))
        states = [slice(*task.offsets[k : k + 2].tolist()) for k in scenes]
        slots = [task.goal_slots(k) for k in scenes]
        if task.many_worlds and len(set(heads)) == 1:
            states, slots, heads = [slice(0, task.n_states)], [range(slots[-1].stop)], heads[:1]
        poses = np.hstack([task.position, heading_vectors(task.heading)]).astype(np.float32)
        return cls(task.tables, poses, task.rewards, time_limit, states, slots, heads, *batch)

    def open(self, seed: np.random.SeedSequence, device: torch.device) -> Envs:
        return TableEnvs(self, seed, device, np if device.type == "cpu" else torch)


class TableEnvs(Envs):
    """Keeps a batch of envs in every scene, and plays the scenes in turn.

    One update so involves one scene's views and one head, as for each of Zhu's threads, and its
    cost does not depend on the number of scenes. An env draws its goals evenly, so a scene gets a
    turn for each goal that it has. Many worlds under one head count as one scene, and so mix.

    :param arrays: `numpy` or `torch`, to run the rules on. A GPU needs torch.
    :ivar scene: Whose turn it is.
    """

    def __init__(
        self, world: TableWorld, seed: np.random.SeedSequence, device: torch.device, arrays: Any
    ) -> None:
        self.world, self.n_envs, self.n_steps = world, world.n_envs, world.n_steps
        self._device, self._on_numpy = device, arrays is np
        self.turn = seed.spawn_key[-1]  # workers start in different scenes
        due = [
            ((k + 0.5) / len(own), s) for s, own in enumerate(world.slots) for k in range(len(own))
        ]
        self._rota = [scene for _, scene in sorted(due)]
        tables = Tables(*(self._for_rules(torch.as_tensor(table)) for table in world.tables))
        self._poses = torch.as_tensor(world.poses, device=device)
        seeds = seed.generate_state(len(world.slots) * self.n_envs).reshape(-1, self.n_envs)
        self._batches = [
            Episodes(tables, world.rewards, slots, world.time_limit, env_seeds, arrays)
            for slots, env_seeds in zip(world.slots, seeds, strict=True)
        ]
        for episodes in self._batches:
            episodes.restart(episodes.steps == 0)
        self.scene = 0
        self._carried: list[Carried] = [(None, None)] * len(self._batches)

    def _for_rules(self, tensor: Tensor) -> Any:
        if self._on_numpy:
            return tensor.numpy()
        return (tensor.float() if tensor.is_floating_point() else tensor).to(self._device)

    def next_turn(self) -> list[int]:
        self.scene, self.turn = self._rota[self.turn % len(self._rota)], self.turn + 1
        self.episodes, self.carried = self._batches[self.scene], self._carried[self.scene]
        return [self.world.heads[self.scene]]

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """What a rollout leaves of its episodes goes into the tensors that they began in."""
        episodes, carried = self.episodes, self.carried
        homes = {name: getattr(episodes, name) for name in Episodes.STATE}
        yield
        for name, home in homes.items():
            setattr(episodes, name, home.copy_(getattr(episodes, name)))
        pairs: Any = zip(carried, self.carried, strict=True)
        memory, action = (now if home is None else home.copy_(now) for home, now in pairs)
        self._carried[self.scene] = memory, action

    @contextmanager
    def seen_by(self, network: Network, share_goals: bool = True) -> Iterator[None]:
        states, slots = self.world.states[self.scene], self.episodes.slots
        most_are_needed = states.stop - states.start <= self.n_envs * (self.n_steps + HISTORY) // 2
        with network.siamese.steady(states, whole=most_are_needed or not self._on_numpy):
            self._network, self._goal_outputs = network, dict[Any, Tensor]()
            self._few_goals = share_goals and len(slots) <= self.n_envs * self.n_steps
            # On a GPU, finding the goals that have changed would make the host wait.
            self._keeps_goals = self._few_goals or (share_goals and self._on_numpy)
            if self._keeps_goals:
                self._goal_states = torch.as_tensor(
                    self.episodes.tables.goal_state[slots.start : slots.stop]
                    if self._few_goals
                    else self.episodes.goal
                )
                self._goals = embed(network, self._goal_states[:, None], True)
            yield
        self._carried[self.scene] = self.carried
        vars(self).pop("_goals", None)  # or the rollout's autograd graph would outlive it
        self._goal_outputs = {}

    def look(self) -> Step:
        episodes, head = self.episodes, self.world.heads[self.scene]
        view = embed(self._network, torch.as_tensor(episodes.history), True)
        if self._few_goals:
            which = torch.as_tensor(episodes.slot - episodes.slots.start)
            return Step(view, self._goals, which, head, self._goal_outputs)
        states = torch.as_tensor(episodes.goal)
        if not self._keeps_goals:
            return Step(view, embed(self._network, states[:, None], True), None, head)
        if len(changed := (states != self._goal_states).nonzero()[:, 0]):
            new = embed(self._network, states[changed, None], True)
            self._goals, self._goal_states = self._goals.index_copy(0, changed, new), states
        return Step(view, self._goals, None, head)

    def truth(self) -> Truth:
        episodes = self.episodes
        best = episodes.tables.best_actions(episodes.state, episodes.slot)
        (place, facing), (goal, wanted) = (
            torch.view_as_complex(self._poses[states].view(-1, 2, 2)).unbind(dim=1)
            for states in (episodes.state, episodes.goal)
        )
        # Turned so that the agent faces along +y.
        relative = torch.stack([goal - place, wanted], dim=1) * (1j * facing.conj())[:, None]
        return Truth(torch.as_tensor(best), torch.view_as_real(relative).flatten(1))

    def newest_view(self) -> Tensor:
        return self._network.siamese.newest(torch.as_tensor(self.episodes.history), True)

    def step(self, actions: Tensor) -> tuple[Outcome, bool]:
        episodes = self.episodes
        reward, reached, timed_out, _ = episodes.step(self._for_rules(actions))
        self._ended, cut_short = reached | timed_out, timed_out & ~reached
        valid = episodes.steps > 0
        rows = [reward, self._ended, cut_short, valid, reached, episodes.steps, episodes.earned]
        if self._on_numpy:
            return Outcome(*torch.from_numpy(np.array(rows, np.float32))), cut_short.any()
        return Outcome(*(row.float() for row in rows)), True  # asking would make the host wait

    def restart(self) -> None:
        self.episodes.restart(self._ended)

    def state(self) -> dict[str, np.ndarray]:
        state = {"turn": np.array(self.turn)} | {
            name: np.stack([torch.as_tensor(getattr(e, name)).cpu().numpy() for e in self._batches])
            for name in Episodes.STATE
        }
        for scene, carried in enumerate(self._carried):
            for name, values in zip(("memory", "action"), carried, strict=True):
                if values is not None:
                    state[f"{name}.{scene}"] = values.cpu().numpy()
        return state

    def restore(self, state: dict[str, np.ndarray]) -> None:
        if "key" not in state or state["key"].shape != (len(self._batches), self.n_envs):
            return
        self.turn = int(state["turn"])
        for scene, episodes in enumerate(self._batches):
            for name in Episodes.STATE:
                setattr(episodes, name, self._for_rules(torch.tensor(state[name][scene])))
            memory, action = (
                torch.tensor(state[key], device=self._device) if key in state else None
                for key in (f"memory.{scene}", f"action.{scene}")
            )
            self._carried[scene] = memory, action

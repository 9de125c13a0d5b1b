"""Seeing what lies between an agent and its env, so that no wrapper is ever silently skipped."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import takewhile
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecNormalize,
    VecTransposeImage,
)

from navprobe.common.errors import InputError
from navprobe.envs.env import NavigationEnv
from navprobe.envs.observations import Observer, ViewIndex
from navprobe.envs.rules import TIME_LIMIT
from navprobe.envs.task import Task, ViewTable
from navprobe.envs.vec_env import GymVecEnv
from navprobe.envs.vector_env import NavigationVectorEnv
from navprobe.envs.wrapper_types import (
    ADDED_BY_MAKE,
    REBUILDABLE_NAMES,
    is_episodic,
    is_onlooker,
    is_patched,
    keeps_dynamics,
    keeps_episodes,
)

Transform = Callable[[Any], Any]  # from a batch of observations to a batch of observations
_REMOTE_BATCHES = (SubprocVecEnv, AsyncVectorEnv)
_KNOWN_BATCHES = (DummyVecEnv, SyncVectorEnv, *_REMOTE_BATCHES)


class StandIn(IntEnum):
    """How far a task's tables can stand in for an env. Each level includes those below it."""

    NOTHING = 0
    LOOK_UP = 1  # it gives state numbers, which stand for the table's views
    VIEWS = 2  # what it shows at each state is the table's view
    EPISODES = 3  # its moves and endings are the tables' too
    TRAINING = 4  # and its rewards, with no wrapper that would miss being stepped


@dataclass(frozen=True)
class EnvStack:
    """An env taken apart. Wrappers are listed innermost first.

    :ivar wrappers: Round each single env, without those that `gym.make` adds.
    :ivar vector_wrappers: Gymnasium's, round the batch.
    :ivar vec_wrappers: SB3's, round the batch.
    :ivar n_envs: None for a single env.
    :ivar time_limit: In steps. It is the default of `gym.make` unless `has_time_limit`.
    :ivar alike: Whether every env of the batch plays the same task.
    :ivar members: Each single env of the batch with its wrappers, or the one batched env.
    :ivar is_modified: Whether a method was replaced on an instance, or the members' time limits
        differ. The types of the layers then do not determine the env's behaviour.
    """

    base: Any
    wrappers: tuple[Any, ...]
    vector_wrappers: tuple[Any, ...]
    vec_wrappers: tuple[Any, ...]
    n_envs: int | None
    time_limit: int
    alike: bool
    observation_space: gym.Space[Any]
    members: tuple[Any, ...]
    is_modified: bool
    has_time_limit: bool

    @classmethod
    def of(cls, env: Any) -> "EnvStack":
        if isinstance(env, EnvStack):
            return env
        n_envs = env.num_envs if not isinstance(env, gym.Env) and hasattr(env, "num_envs") else None
        space: Any = getattr(env, "observation_space", None)
        if isinstance(env, gym.vector.VectorEnv):
            space = env.single_observation_space
        vec_wrappers, vector_wrappers, batch = _peel_batch(env)
        members = tuple(_members(batch))
        singles, base = _peel(members[0], gym.Wrapper, "env")
        if not isinstance(base, gym.Env | gym.vector.VectorEnv):
            raise InputError(f"expected what gym.make or gym.make_vec returns, not {base!r}")
        # A time limit outside a user's wrapper may count other steps, so it stays a wrapper.
        inner = tuple(takewhile(lambda w: type(w) in ADDED_BY_MAKE or keeps_episodes(w), singles))
        outer = singles[len(inner) :]
        limits = _limits(inner) or _limits(outer)
        if isinstance(base, NavigationVectorEnv) and base.time_limit is not None:
            limits.append(base.time_limit)
        singles = tuple(w for w in inner if type(w) not in ADDED_BY_MAKE) + outer
        alike = len({_fingerprint(member) for member in members}) == 1
        time_limit = min(limits, default=TIME_LIMIT)
        chains = [list_layers(member) for member in members]
        is_modified = len({tuple(_limits(chain)) for chain in chains}) > 1 or any(
            is_patched(layer) for chain in chains for layer in chain
        )
        layers = base, singles, vector_wrappers, vec_wrappers
        return cls(*layers, n_envs, time_limit, alike, space, members, is_modified, bool(limits))

    @property
    def all_wrappers(self) -> tuple[Any, ...]:
        return self.wrappers + self.vector_wrappers + self.vec_wrappers

    @property
    def has_task(self) -> bool:
        return isinstance(self.base, NavigationEnv | NavigationVectorEnv) and self.alike

    @property
    def task(self) -> Task:
        if not self.alike:
            raise InputError("the envs of this batch differ; give one env a list of scenes instead")
        if not self.has_task:
            raise InputError(f"{type(self.base).__name__} is not a NavProbe env")
        return self.base.task

    @property
    def views(self) -> ViewTable | None:
        """What the env shows before any wrapper, if it has a table of that."""
        return self.base.observer.views if self.has_task else None

    @property
    def stand_in(self) -> StandIn:
        """The one judgement of whether tables may replace this env, for training or measuring."""
        if not self.has_task:
            return StandIn.NOTHING
        ours = self._has_stock_base and not self.is_live
        active = [w for w in self.all_wrappers if not keeps_episodes(w)]
        if ours and not active:
            stepped = self.all_wrappers or self.task.has_dark_steps
            return StandIn.EPISODES if stepped else StandIn.TRAINING
        if self._has_stock_base and all(type(w) is wrappers.TimeLimit for w in active):
            return StandIn.VIEWS
        return StandIn.LOOK_UP if self.base.observer.by_index else StandIn.NOTHING

    @property
    def _has_stock_base(self) -> bool:
        is_stock = type(self.base) in (NavigationEnv, NavigationVectorEnv) or self.is_live
        return is_stock and not self.is_modified

    @property
    def keeps_dynamics(self) -> bool:
        """Whether starts, goals, transitions and episode ends are those of the task's tables."""
        return self._has_stock_base and all(map(keeps_dynamics, self.all_wrappers))

    @property
    def is_episodic(self) -> bool:
        """Whether an episode is determined by its start, goal and actions, whatever preceded it."""
        return self._has_stock_base and all(map(is_episodic, self.all_wrappers))

    @property
    def is_live(self) -> bool:
        """Whether the env is a running simulator, whose table holds the views that it captured."""
        return isinstance(self.base, NavigationEnv) and self.base.is_live

    def require_time_limit(self) -> None:
        """Raise `InputError` if nothing would end the episode of an agent that is lost."""
        if not self.has_time_limit and (self.keeps_dynamics or self.is_episodic):
            raise InputError(
                "this env has no time limit, so an episode might never end; "
                "set max_episode_steps, or pass time_limit= to evaluate"
            )

    def describe_layers(self) -> str:
        """Return the class names of the active wrappers, or else of the base env, for messages."""
        layers = [w for w in self.all_wrappers if not keeps_episodes(w)] or [self.base]
        return ", ".join(dict.fromkeys(type(layer).__name__ for layer in layers))

    def split_transform(self) -> tuple[Transform, "EnvStack"]:
        """Split off the outermost SB3 wrappers that are pure functions of the observation.

        :return: Their composition, which reads the current `VecNormalize` statistics and never
            updates them, and the stack under them.
        """
        remaining = list(self.vec_wrappers)
        functions: list[Transform] = []
        while remaining:
            wrapper = remaining[-1]
            if type(wrapper) is VecNormalize and not is_patched(wrapper):
                functions.insert(0, wrapper.normalize_obs)
            elif not keeps_episodes(wrapper):
                break
            elif isinstance(wrapper, VecTransposeImage):
                functions.insert(0, wrapper.transpose_observations)
            remaining.pop()

        def transform(observation: Any) -> Any:
            for function in functions:
                observation = function(observation)
            return observation

        return transform, replace(self, vec_wrappers=tuple(remaining))

    def get_table_observer(
        self, by_index: bool, views: ViewTable | None = None
    ) -> tuple[Observer, Transform]:
        """Return an observer and a transform that together replace this env's observations.

        Valid only if the inner stack of `split_transform` is at `StandIn.VIEWS` or above.

        :param by_index: Whether the agent accepts state indices in place of views.
        :param views: Replaces the env's view table.
        """
        if by_index and self.stand_in >= StandIn.VIEWS:
            return self.base.observer.giving(True, views), lambda observation: observation
        return self.base.observer.giving(False, views), self.split_transform()[0]

    def require_honest_indices(self, looked_up: bool = True) -> None:
        """Refuse state numbers, which are ground truth, as the input of a network.

        :param looked_up: Whether the agent's network looks state numbers up in the view table.
        """
        space = self.observation_space
        view = space.spaces.get("view") if isinstance(space, gym.spaces.Dict) else None
        ours = isinstance(self.base, NavigationEnv | NavigationVectorEnv)
        if not isinstance(view, ViewIndex) and not (ours and self.base.observer.by_index):
            return
        rescaled = any(isinstance(w, VecNormalize) and w.norm_obs for w in self.vec_wrappers)
        if rescaled or not looked_up or not isinstance(view, ViewIndex):
            raise InputError(
                "state numbers are ground truth, so a stock policy, VecNormalize or a wrapper must "
                'not take them as input; use observation="features", or SiameseExtractor alone'
            )

    def without_onlookers(self) -> "EnvStack":
        def active(layer: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(wrapper for wrapper in layer if not is_onlooker(wrapper))

        return replace(
            self,
            wrappers=active(self.wrappers),
            vector_wrappers=active(self.vector_wrappers),
            vec_wrappers=active(self.vec_wrappers),
        )


def get_measured_stack(env: Any) -> EnvStack:
    """Return `EnvStack.of(env)`, for evaluation and probes.

    :raises InputError: If the env is a batch whose members cannot be reproduced in this process.
    """
    if isinstance(env, EnvStack):
        return env
    batch = _peel_batch(env)[2]
    if type(batch) in _REMOTE_BATCHES:
        return _rebuild_remote_stack(env, batch)
    is_batch = isinstance(batch, VecEnv | gym.vector.VectorEnv)
    is_known = type(batch) in _KNOWN_BATCHES and not is_patched(batch)
    if is_batch and not is_known and not isinstance(batch, NavigationVectorEnv):
        raise InputError(
            f"cannot measure the envs inside this {type(batch).__name__}; pass a single env, an "
            "unmodified DummyVecEnv or a SyncVectorEnv (to ProbeCallback as env=...)"
        )
    return EnvStack.of(env)


def _rebuild_remote_stack(env: Any, batch: Any) -> EnvStack:
    """Rebuild envs that run in worker processes, if their specs determine their behaviour.

    Layer names are requested first: a reply that cannot be pickled would kill the worker.
    """

    def parse_names(description: str) -> tuple[str, ...]:
        names = re.findall(r"<(\w+)(?=<| instance)", description)
        return tuple(name for name in names if name != "Monitor")

    call = batch.env_method if isinstance(batch, VecEnv) else batch.call
    chains = {parse_names(description) for description in call("__str__")}
    unknown = sorted({name for chain in chains for name in chain} - REBUILDABLE_NAMES)
    if not unknown:
        stack = EnvStack.of(env)
        rebuilt = stack.members[0].env
        if chains == {parse_names(str(rebuilt))}:
            limits = _limits(list_layers(rebuilt))
            if not limits or set(batch.get_attr("_max_episode_steps")) == set(limits):
                return stack
    raise InputError(
        f"cannot read the state of {', '.join(unknown) or 'the wrappers'} in the worker processes "
        f"of {type(batch).__name__}; pass an env of this process (to ProbeCallback as env=...), "
        "or use DummyVecEnv"
    )


def list_layers(env: Any) -> tuple[Any, ...]:
    """Return a single env's base env and all of its wrappers, innermost first."""
    layers, base = _peel(env, gym.Wrapper, "env")
    return base, *layers


def _limits(layers: tuple[Any, ...]) -> list[int]:
    return [w._max_episode_steps for w in layers if type(w) is wrappers.TimeLimit]


def vec_wrappers_of(env: Any) -> tuple[Any, ...]:
    """SB3's wrappers round a `VecEnv`, innermost first."""
    return _peel(env, VecEnvWrapper, "venv")[0]


def _peel_batch(env: Any) -> tuple[tuple[Any, ...], tuple[Any, ...], Any]:
    """Return SB3's wrappers, Gymnasium's vector wrappers, and the batch or env under them."""
    vec_wrappers, env = _peel(env, VecEnvWrapper, "venv")
    inner = env.env if isinstance(env, GymVecEnv) else env
    return vec_wrappers, *_peel(inner, gym.vector.VectorWrapper, "env")


def _peel(env: Any, kind: type, inner: str) -> tuple[tuple[Any, ...], Any]:
    layers = []
    while isinstance(env, kind):
        layers.append(env)
        env = getattr(env, inner)
    return tuple(reversed(layers)), env


def _members(env: Any) -> list[Any]:
    """The single envs of a batch. One that lives in another process is rebuilt from its spec."""
    if isinstance(env, gym.Env) or not hasattr(env, "__dict__"):
        return [env]
    if not isinstance(env, _REMOTE_BATCHES):
        return list(vars(env).get("envs", [env]))
    spec, *others = env.get_attr("spec")
    added = [w for w in spec.additional_wrappers if w.name != "Monitor"] if spec else []
    unseen = spec is None or any(wrapper.kwargs is None for wrapper in added)
    if unseen or any(repr(_recipe(other)) != repr(_recipe(spec)) for other in others):
        raise InputError(
            "envs in other processes must be alike and remade by gym.make; use DummyVecEnv or "
            "gym.make_vec, or pass a copy of the env as ProbeCallback(env=...)"
        )
    return [_Remote(gym.make(replace(spec, additional_wrappers=tuple(added))))]


def _recipe(spec: Any) -> Any:
    return spec and (
        spec.id,
        spec.kwargs,
        spec.max_episode_steps,
        [w.name for w in spec.additional_wrappers],
    )


class _Remote(gym.Wrapper[Any, Any, Any, Any]):
    """Marks a rebuilt env, so that training still steps the real ones."""

    is_onlooker = True


def _fingerprint(env: Any) -> Any:
    layers, base = _peel(env, gym.Wrapper, "env")
    if not isinstance(base, NavigationEnv):
        return None
    task = base.task
    return (
        base.observer.views.digest,
        task.tables.goal_state.tobytes(),
        task.rewards,
        *map(type, layers),
    )

"""Serialise a wrapped env with its current state, so that measurements step independent copies.

`copy.deepcopy` does not suffice. It shares closures with the original, which then read or advance
the user's env, and it rebuilds an `EzPickle` env from its constructor's arguments.
"""

import io
import pickle
import random
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from multiprocessing.connection import Connection
from types import FunctionType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from stable_baselines3.common.monitor import ResultsWriter
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from navprobe.common.errors import InputError
from navprobe.envs.observations import Observer
from navprobe.envs.outer_variables import OuterVariable, list_outer_variables
from navprobe.envs.scene import Scene
from navprobe.envs.task import Task, ViewTable
from navprobe.envs.wrapper_types import RENDER_WRAPPERS, is_onlooker

# The instances behind `random.random` and `np.random.random`.
GLOBAL_GENERATORS = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]
_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
_IMMUTABLE_TYPES = (type, EnvSpec, Observer, Scene, Task, ViewTable)
_MUTABLE_TYPES = (list, dict, set, deque, np.ndarray, *_GENERATOR_TYPES)
_WRAPPER_TYPES = (gym.Wrapper, gym.vector.VectorWrapper, VecEnvWrapper)
_ENV_TYPES = (gym.Env, gym.vector.VectorEnv, VecEnv)
_LIBRARIES = ("builtins", "gymnasium", "navprobe", "numpy", "stable_baselines3", "typing")


class CopyError(InputError):
    """An env or wrapper holds a resource that cannot be copied.

    :ivar layer: That env or wrapper.
    """

    layer: Any = None


class EnvSnapshot:
    """The serialised state of envs and wrappers. `load` returns new copies on each call.

    The copies write no logs or videos.

    :param layers: The envs and wrappers to copy, innermost first.
    :param substitutes: By `id` of an object, another object to copy in its place.
    :param shared: Objects that the copies refer to, and do not duplicate.
    :ivar generators: Module-level random generators that the copied code still shares with the
        original. The caller must restore their states.
    :ivar variables: By key, the other global and closure variables that it shares. The caller must
        substitute private values for them.
    :raises InputError: If a layer cannot be copied, or its copy would use the original env.
    """

    def __init__(
        self,
        layers: Sequence[Any],
        substitutes: Mapping[int, Any] | None = None,
        shared: Iterable[Any] = (),
    ) -> None:
        self._substitutes = substitutes or {}
        self._shared = {id(value): value for value in (*GLOBAL_GENERATORS, *shared)}
        self._layer_ids = set(map(id, layers))
        self.generators: list[Any] = []
        self.variables: dict[tuple[int, str], OuterVariable] = {}
        try:
            self._data = self._serialise(list(layers))
        except InputError:
            raise
        except Exception:
            for layer in layers:
                self._require_copyable(layer)
            raise

    def load(self) -> list[Any]:
        """Return a copy of each of `layers`. References between them point to the copies."""
        return _Unpickler(self._data, self._shared).load()

    def _serialise(self, value: Any) -> bytes:
        buffer = io.BytesIO()
        pickler = _Pickler(buffer, self._shared, self._substitutes)
        pickler.dump(value)
        for function in pickler.shared_functions:
            self._check_references(function)
        return buffer.getvalue()

    def _require_copyable(self, layer: Any) -> None:
        try:
            self._serialise(layer)
        except Exception as cause:
            error = CopyError(
                f"cannot copy {type(layer).__name__} ({cause}); pass an env without that wrapper, "
                "or a second instance of that env (to ProbeCallback as env=...)"
            )
            error.layer = layer
            raise error from None

    def _check_references(self, function: FunctionType) -> None:
        """Inspect the global and closure variables of a function that is not copied."""
        for variable in list_outer_variables(function):
            name, value = variable.name, variable.get_value()
            if id(value) in self._shared or variable.key in self.variables:
                continue
            if id(value) in self._layer_ids:
                raise InputError(
                    f"{function.__qualname__} reads the env through the outer variable {name!r}, "
                    "so a copy would still use the original; use self.env or self.unwrapped"
                )
            if isinstance(value, _GENERATOR_TYPES) and value not in self.generators:
                self.generators.append(value)
            self.variables[variable.key] = variable
            if isinstance(value, FunctionType) and value.__module__ == function.__module__:
                self._check_references(value)


class _Pickler(cloudpickle.Pickler):
    """Copies closures by value, and envs by their attributes.

    :ivar shared_functions: User functions and methods that were stored by reference.
    """

    def __init__(
        self, file: io.BytesIO, shared: dict[int, Any], substitutes: Mapping[int, Any]
    ) -> None:
        super().__init__(file)
        self._shared, self._substitutes = shared, substitutes
        self.shared_functions: list[FunctionType] = []

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, _IMMUTABLE_TYPES):
            self._shared[id(value)] = value
        return id(value) if id(value) in self._shared else None

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._substitutes:
            return _return_argument, (self._substitutes[id(value)],)
        if isinstance(value, Connection):  # its pickle would share the file descriptor
            raise pickle.PicklingError("it holds a connection to another process")
        if isinstance(value, ResultsWriter):
            return _return_argument, (None,)
        if isinstance(value, RENDER_WRAPPERS):
            if not is_onlooker(value):
                raise pickle.PicklingError("it renders to a file or window, and overrides step")
            return _return_argument, (value.venv if isinstance(value, VecEnv) else value.env,)
        if isinstance(value, _ENV_TYPES):
            return self._reduce_env(value)
        reduction = super().reducer_override(value)
        is_shared_function = reduction is NotImplemented and isinstance(value, FunctionType)
        if is_shared_function and _is_user_defined(value):
            self.shared_functions.append(value)
        return reduction

    def _reduce_env(self, env: Any) -> Any:
        user_classes = filter(_is_user_defined, reversed(type(env).__mro__))
        members = {name: value for cls in user_classes for name, value in vars(cls).items()}
        self.shared_functions += [v for v in members.values() if isinstance(v, FunctionType)]
        has_custom_getstate = type(env).__getstate__ not in (
            object.__getstate__,
            EzPickle.__getstate__,
        )
        if has_custom_getstate and not isinstance(env, _WRAPPER_TYPES):
            return NotImplemented
        # Mutable class attributes become instance attributes, so that the copy has its own.
        state = {
            name: value
            for name, value in members.items()
            if isinstance(value, _MUTABLE_TYPES) and not name.startswith("__")
        } | vars(env)
        if isinstance(env, VecEnvWrapper):  # SB3's cache of class members, which is not state
            self._shared[id(env.class_attributes)] = env.class_attributes
        return _allocate_instance, (type(env),), state, None, None, _set_attributes


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: Mapping[int, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def persistent_load(self, key: int) -> Any:
        return self._shared[key]


def _is_user_defined(value: type | FunctionType) -> bool:
    return str(value.__module__).partition(".")[0] not in _LIBRARIES


def _return_argument(value: Any) -> Any:
    return value


def _allocate_instance(cls: type) -> Any:
    return object.__new__(cls)


def _set_attributes(instance: Any, state: dict[str, Any]) -> None:
    vars(instance).update(state)

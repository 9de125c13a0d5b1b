"""Running Stable-Baselines3 callbacks under an algorithm that calls them between its updates."""

from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    EventCallback,
    ProgressBarCallback,
)
from torch import Tensor

from navprobe.common.errors import InputError


class MissingLocalError(InputError, KeyError):
    """A callback read a key of `locals` that only SB3's own algorithms provide."""

    def __str__(self) -> str:
        return self.args[0]  # `KeyError` would add quotes


class CallbackLocals(dict[str, Any]):
    """The `locals` that all callbacks of one call to `learn` share.

    "dones" (n_envs,) is copied to the host only when it is read, since that blocks on a GPU.

    :ivar dones: (steps, n_envs) the episode ends since the callbacks last ran, or None.
    :ivar step_index: The row of `dones` for the current `on_step`.
    """

    dones: Tensor | None = None
    step_index = 0

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (key == "dones" and self.dones is not None)

    def __missing__(self, key: str) -> Any:
        if key == "dones" and self.dones is not None:
            return self.dones[self.step_index].cpu().numpy()
        raise MissingLocalError(
            f"{type(self['self']).__name__} does not give callbacks locals[{key!r}]; read per-step "
            "data in an env wrapper, or use an SB3 baseline"
        )

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default


def build_callback_list(callback: Any, progress_bar: bool) -> CallbackList:
    """Convert the `callback` argument of `learn`: None, a callback, a function or a list."""
    listed = callback if isinstance(callback, list) else [] if callback is None else [callback]
    wrapped = [c if isinstance(c, BaseCallback) else ConvertCallback(c) for c in listed]
    return CallbackList(wrapped + ([ProgressBarCallback()] if progress_bar else []))


def iterate_callbacks(callback: BaseCallback) -> Iterator[BaseCallback]:
    """Yield `callback` and all that are nested in it."""
    yield callback
    if isinstance(callback, CallbackList):
        for child in callback.callbacks:
            yield from iterate_callbacks(child)
    elif isinstance(callback, EventCallback) and callback.callback is not None:
        yield from iterate_callbacks(callback.callback)

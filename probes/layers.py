"""Reading the activity of an agent's layers on a probe set."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from navprobe.agents.interface import Agent, batch_size
from navprobe.common.errors import InputError, first_few, require_known
from navprobe.common.torch_state import private_randomness
from navprobe.envs.copies import take_rows
from navprobe.envs.task import ViewTable
from navprobe.probes.probe_set import ProbeSet, joined

Activity = dict[str, np.ndarray]  # (rows, units) by layer


class LayerReader:
    """Reads all of an agent's own `layers`, or else one of its submodules.

    :param layer: One of the agent's `layers`, or a name from `named_modules()`, in which a leading
        "network." may be left out. By default the agent's `default_layer`.
    :ivar looks_up: Whether state numbers can stand in for views.
    """

    def __init__(self, agent: Agent, layer: str | None) -> None:
        modules = {name: part for name, part in agent.module.named_modules() if name}
        modules = {name.removeprefix("network."): part for name, part in modules.items()} | modules
        if (layer := layer or agent.default_layer) is None:
            names = first_few(list(modules), 12)
            raise InputError(f"name the layer to probe, as layer=...; this module has {names}")
        require_known(layer, [*agent.layers, *modules], "layer")
        self.agent, self.layer = agent, layer
        self._hooked = None if layer in agent.layers else modules[layer]
        # Looking a view up goes round the parts of the view layer.
        self.looks_up = agent.looks_up and "siamese." not in layer
        self._batch_axis: int | None = None
        self._call: int | None = None

    def read(self, probe_set: ProbeSet, table: ViewTable | None) -> Activity:
        """The activity for each row. Memory runs along each walk, and starts empty in the next."""
        with self.agent.measured(table):
            self._choose_call(probe_set)
            if probe_set.begins_episode is None or not self.agent.has_memory:
                return joined([self._hear(batch)[0] for batch in probe_set.batches()])
            starts = np.flatnonzero(probe_set.begins_episode)
            walks = np.column_stack([starts, [*starts[1:], len(probe_set.poses)]])
            seen = joined(list(probe_set.batches()))
            together = walks[:, None] if self.agent.one_at_a_time else [walks]
            steps = [s for group in together for s in self._along(group, seen, probe_set)]
        rows, activities = zip(*steps, strict=True)
        return take_rows(joined(activities), np.concatenate(rows).argsort())

    def _along(
        self, walks: np.ndarray, seen: Any, probe_set: ProbeSet
    ) -> Iterator[tuple[np.ndarray, Activity]]:
        """Play walks (W, 2), given by their first rows and their ends, side by side."""
        (rows, ends), memory, actions = walks.T, None, probe_set.last_action
        while len(rows):
            last_action = None if actions is None else actions[rows]
            activity, memory = self._hear(take_rows(seen, rows), memory, last_action)
            yield rows, activity
            going = np.flatnonzero(rows + 1 < ends)
            rows, ends, memory = rows[going] + 1, ends[going], self.agent.recall(memory, going)

    def follow(self, steps: Iterable[tuple[Any, np.ndarray]], table: ViewTable) -> list[np.ndarray]:
        """The layer's activity (B, units) at each step of B walks: (observation, last action)."""
        memory, heard = None, []
        with self.agent.measured(table):
            for observation, last_action in steps:
                activity, memory = self._hear(observation, memory, last_action)
                heard.append(activity[self.layer])
        return heard

    def with_memory(self, probe_set: ProbeSet, table: ViewTable | None) -> set[str]:
        """The layers whose answer to an observation changes when something came before it."""
        if not self.agent.has_memory:
            return set()
        batch = next(probe_set.batches())
        row, other = (take_rows(batch, [k]) for k in (0, -1))
        with self.agent.measured(table):
            self._choose_call(probe_set)
            with private_randomness():
                fresh = self._hear(row)[0]
            with private_randomness():
                memory = self._hear(other)[1]
            later = self._hear(row, memory, np.zeros(1, int))[0]
        return {name for name in fresh if not np.array_equal(fresh[name], later[name])}

    def _hear(
        self, batch: Any, memory: Any = None, last_action: Any = None
    ) -> tuple[Activity, Any]:
        """One step's activity, and the memory after it."""
        count = batch_size(batch)
        if self._hooked is None:
            with self.agent.recording() as heard:
                memory = self.agent.step(batch, memory, last_action).memory
            if not heard:
                raise InputError(
                    f"the layer {self.layer!r} did not run; name one that the policy uses"
                )
        else:
            axis = self._axis(batch) if count > 1 else 0
            with self._listening(self._hooked) as outputs:
                memory = self.agent.step(batch, memory, last_action).memory
            heard = {self.layer: outputs[self._call or 0].movedim(axis, 0).reshape(count, -1)}
        return {name: values.float().cpu().numpy() for name, values in heard.items()}, memory

    @contextmanager
    def _listening(self, module: nn.Module) -> Iterator[list[Tensor]]:
        outputs: list[Tensor] = []

        def keep(_: nn.Module, __: Any, output: Any) -> None:
            # A recurrent layer returns its output and its state. A later layer may work in place.
            output = output[0] if isinstance(output, tuple) else output
            if not torch.is_tensor(output):
                raise InputError(f"the layer {self.layer!r} gives no tensor; name one that does")
            outputs.append(output.clone())

        with module.register_forward_hook(keep):
            yield outputs
        if not outputs:
            raise InputError(f"the layer {self.layer!r} did not run; name one that the policy uses")

    def _choose_call(self, probe_set: ProbeSet) -> None:
        """A layer may run several times in a step. Read the first call that the view changes."""
        if self._hooked is None or self._call is not None:
            return
        self._call, batch = 0, next(probe_set.batches())
        if not isinstance(batch, dict) or "view" not in batch:
            return
        row, heard = take_rows(batch, [0]), []
        differing = (batch["view"] != row["view"]).reshape(len(batch["view"]), -1).any(axis=1)
        for view in (row["view"], batch["view"][[differing.argmax()]]):
            with private_randomness(), self._listening(self._hooked) as outputs:
                self.agent.step(row | {"view": view})
            heard.append(outputs)
        self._call = int(np.argmin([a.equal(b) for a, b in zip(*heard, strict=False)]))

    def _axis(self, batch: Any) -> int:
        """The one axis of the layer's activity that grows with the number of observations."""
        if self._batch_axis is None and self._hooked is not None:
            shapes = []
            for count in (2, 3):
                with self._listening(self._hooked) as outputs:
                    self.agent.step(take_rows(batch, [0] * count))
                shapes.append(tuple(outputs[self._call or 0].shape))
            changes = {k: n for k, n in enumerate(zip(*shapes, strict=False)) if n[0] != n[1]}
            if list(changes.values()) != [(2, 3)]:
                raise InputError(
                    f"the layer {self.layer!r} has shape {shapes[0]} for 2 observations and "
                    f"{shapes[1]} for 3; name one that has an axis with an entry for each"
                )
            (self._batch_axis,) = changes
        return self._batch_axis or 0

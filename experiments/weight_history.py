"""The weights that a run keeps from its probe steps, so that new probes can look back."""

from pathlib import Path

import numpy as np

from navprobe.agents.checkpoint import Checkpoint
from navprobe.experiments.run_folder import RunFolder


class WeightHistory:
    """`checkpoints/stepN.npz` holds the weights that differ from those of `initial.npz`."""

    def __init__(self, folder: RunFolder) -> None:
        self._initial = folder.initial

    def _file(self, step: int) -> Path:
        return self._initial.with_name(f"step{step}.npz")

    @property
    def steps(self) -> list[int]:
        names = (file.stem.removeprefix("step") for file in self._initial.parent.glob("step*.npz"))
        return sorted(int(name) for name in names if name.isdecimal())

    def read(self, step: int) -> Checkpoint:
        """The weights at one of `steps`, or at 0."""
        initial = Checkpoint.read(self._initial).weights_only()
        own = Checkpoint.read(self._file(step)) if step else initial
        return Checkpoint(own.facts, initial.arrays | own.arrays)

    def keep(self, checkpoint: Checkpoint, megabytes: float) -> None:
        """Add a step. Where room runs out, drop those that are closest to their neighbours."""
        initial, (facts, arrays) = self.read(0).arrays, checkpoint.weights_only()
        changed = {k: v for k, v in arrays.items() if not np.array_equal(v, initial.get(k, ()))}
        if sum(values.nbytes for values in changed.values()) >= megabytes * 1e6:
            return
        Checkpoint(facts, changed).write(self._file(facts["steps"]))
        while sum(self._file(step).stat().st_size for step in self.steps) > megabytes * 1e6:
            steps = self.steps
            gaps = np.subtract(steps[1:], [0, *steps[:-2]]) if len(steps) > 1 else [0]
            self._file(steps[np.argmin(gaps)]).unlink()

    def forget_after(self, step: int) -> None:
        """Drop what a killed process kept past its last checkpoint."""
        for later in (each for each in self.steps if each > step):
            self._file(later).unlink()

"""Is the position code used? Remove it from the last layer, and see what navigation loses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from navprobe.agents.evaluation import evaluate
from navprobe.agents.interface import Agent, as_agent
from navprobe.common.errors import InputError
from navprobe.envs.task import Task
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.training import log
from navprobe.experiments.worlds import table_env
from navprobe.probes.analysis import analyse
from navprobe.probes.monitor import ProbeMonitor
from navprobe.probes.representation import Representation

Lesions = dict[str, dict[str, float]]
N_RANDOM = 19  # the fewest at which a lesion worse than all of them has p = 0.05
SUBSPACE_ROUNDS = 4
EPISODES = 300
_NO_SPATIAL_UNITS = ("tuning", "tuning/spatial_information", "tuning/spatial_fraction")


def position_subspace(rows: Representation, rounds: int = SUBSPACE_ROUNDS) -> np.ndarray:
    """Orthonormal directions (D, 2 * rounds) that a linear decoder of position reads.

    One decoder's two directions can be replaced by others, so each round removes them and decodes
    again (iterated null-space projection, Ravfogel et al. 2020).
    """
    features = rows.features - rows.features.mean(axis=0, dtype=float)
    position, found = rows.xy - rows.xy.mean(axis=0), []
    penalty = 1e-3 * (features**2).sum() * np.eye(features.shape[1])
    for _ in range(rounds):
        found.append(
            np.linalg.qr(np.linalg.solve(features.T @ features + penalty, features.T @ position)).Q
        )
        features = features - features @ found[-1] @ found[-1].T
    return np.linalg.qr(np.hstack(found)).Q


@dataclass(frozen=True)
class _Lesions:
    agent: Agent
    env: Any
    rows: Representation

    def score(self, directions: np.ndarray) -> tuple[float, float]:
        """SPL with activity along `directions` (D, k) held at its mean, and the variance lost."""
        mean = self.rows.features.mean(axis=0)
        centred = self.rows.features - mean
        basis, centre = (
            torch.tensor(v, dtype=torch.float32, device=self.agent.device)
            for v in (directions, mean)
        )

        with self.agent.lesioned(lambda values: values - (values - centre) @ basis @ basis.T):
            spl = evaluate(self.agent, self.env, episodes=EPISODES).scores["spl"]
        return spl, float(((centred @ directions) ** 2).sum() / (centred**2).sum())

    def compare(self, directions: np.ndarray, random: Callable[[], np.ndarray]) -> dict[str, float]:
        spl, lost = self.score(directions)
        others, others_lost = np.array([self.score(random()) for _ in range(N_RANDOM)]).T
        return {
            "size": directions.shape[1],
            "spl": spl,
            "random_spl": float(others.mean()),
            "p": float((1 + (others <= spl).sum()) / (1 + N_RANDOM)),
            "variance_lost": lost,
            "random_variance_lost": float(others_lost.mean()),
        }


def lesion(agent: Agent, env: Any, rows: Representation) -> Lesions:
    """Lesion the spatial units, and the decoded subspace, each against random ones of its size.

    :param env: Of one scene, in which `rows` is the activity of the agent's last layer.
    """
    analysis, rng = (
        analyse(rows, resamples=0, shuffled=False, as_control=True),
        np.random.default_rng(0),
    )
    if "tuning/spatial_fraction" not in analysis.scores:
        reason = next(why for name, why in analysis.skipped.items() if name in _NO_SPATIAL_UNITS)
        raise InputError(f"cannot find spatial units to lesion: {reason}")
    live = analysis.details["tuning"]["unit"]
    spatial = analysis.units.is_spatial.to_numpy()[live]
    lesions, units = _Lesions(agent, env, rows), np.eye(rows.features.shape[1])
    subspace = position_subspace(rows)

    def random_units() -> np.ndarray:
        return units[:, rng.choice(live, spatial.sum(), replace=False)]

    def random_subspace() -> np.ndarray:
        return np.linalg.qr(units[:, live] @ rng.standard_normal((len(live), subspace.shape[1]))).Q

    return {
        "intact": {"size": 0, "spl": lesions.score(units[:, :0])[0]},
        "spatial_units": lesions.compare(units[:, live[spatial]], random_units),
        "decoded_subspace": lesions.compare(subspace, random_subspace),
    }


def lesion_each_scene(model: Any, settings: TrainSettings, task: Task) -> dict[str, Lesions]:
    """`lesion` by scene name."""
    agent, found = as_agent(model), {}
    for name, scene, goals in zip(task.scene_names, task.scenes, task.goals, strict=True):
        log.info("Lesions in %s ...", name)
        env, layer = table_env(settings, [scene], goals.tolist()), agent.layers[-1]
        monitor = ProbeMonitor(agent, env, layer, untrained=False)
        rows = monitor.representation(scene.name, monitor.activity()[scene.name][layer])
        found[name] = lesion(agent, env, rows)
    return found


def lesion_table(scenes: dict[str, Lesions]) -> pd.DataFrame:
    """A row for each lesion in each scene."""
    return pd.DataFrame(
        {"scene": scene, "lesion": kind, **values}
        for scene, lesions in scenes.items()
        for kind, values in lesions.items()
    )

"""How well the agent finds its way, measured often enough during training to draw a curve."""

from collections.abc import Mapping
from typing import Any

from navprobe.agents.evaluation import evaluate, reference_scores
from navprobe.agents.interface import Agent
from navprobe.envs.stack import EnvStack, StandIn
from navprobe.probes.labels import with_control

CURVE_EPISODES = 100
# TensorBoard's smoothing trails a curve by about two points, so they must lie close together.
_GROWTH, _LEAST_SHARE, _LEAST_STEPS = 1 / 16, 1 / 300, 4096
_SLOWER = 4  # times as far apart, where an evaluation cannot reuse the agent's answers


class SkillCurve:
    """The same episodes each time, beside those of the reference agents.

    :param envs: By the first part of their tags, such as "eval".
    :ivar history: The step and the scalars of each evaluation.
    """

    def __init__(self, agent: Agent, envs: Mapping[str, Any]) -> None:
        self._agent, self._envs = agent, envs
        self._references: dict[str, dict[str, dict[str, float]]] = {}
        on_tables = all(EnvStack.of(env).stand_in >= StandIn.EPISODES for env in envs.values())
        self._spacing = 1 if on_tables and agent.looks_up and not agent.has_memory else _SLOWER
        self._steps_played = 0.0
        self.history: list[tuple[int, dict[str, float]]] = []

    def next_due(self, step: int, total: int) -> float:
        """One of a fixed series of steps, so a resumed run is evaluated where an unbroken one is.

        A lost agent plays long episodes, so it first trains for about as many steps as it played.
        """
        due = 0.0
        while due <= step + max(0, self._steps_played - _LEAST_STEPS):
            due += self._spacing * max(due * _GROWTH, total * _LEAST_SHARE, _LEAST_STEPS)
        return due

    def measure(self, step: int) -> tuple[dict[str, float], dict[str, float]]:
        """The agent's own scalars, and those with its references' too."""
        own, scalars, lengths = dict[str, float](), dict[str, float](), list[float]()
        for name, env in self._envs.items():
            scores = evaluate(self._agent, env, episodes=CURVE_EPISODES).scores
            # A wrapper that changes the episodes may do so differently as training goes on.
            is_stepped = not EnvStack.of(env).keeps_dynamics
            if is_stepped or name not in self._references:
                self._references[name] = reference_scores(env, CURVE_EPISODES)
            played = [scores, *(self._references[name].values() if is_stepped else ())]
            lengths += [each["mean_length"] for each in played]
            for who, values in ({"": scores} | self._references[name]).items():
                keys = (key for key in values if key != "episodes")
                scalars |= {with_control(f"{name}/{key}", who): values[key] for key in keys}
            own |= {f"{name}/{key}": value for key, value in scores.items() if key != "episodes"}
        self._steps_played = CURVE_EPISODES * sum(lengths)
        self.history.append((step, scalars))
        return own, scalars

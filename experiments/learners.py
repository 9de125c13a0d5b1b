"""How each `--agent` is tuned, made and saved. A run knows no more of its agent than this."""

from abc import ABC, abstractmethod
from dataclasses import asdict
from typing import Any, ClassVar

from navprobe.agents.a3c.algorithm import A3C
from navprobe.agents.a3c.settings import PAPER_STEPS, preset_for, settings_for
from navprobe.agents.baselines import (
    baseline_checkpoint,
    make_baseline,
    require_baseline_settings,
    restore_baseline,
)
from navprobe.agents.checkpoint import Checkpoint
from navprobe.agents.networks.building import network_class
from navprobe.agents.networks.choice import Choice
from navprobe.agents.quasimetric import settings as quasimetric
from navprobe.agents.quasimetric.algorithm import Quasimetric, code_network
from navprobe.agents.tuned import BASELINES, GOAL_SAMPLING_AGENTS, MANY_WORLDS_STEPS, default_steps
from navprobe.common.errors import InputError, require_number
from navprobe.envs.stack import EnvStack
from navprobe.envs.task import Task
from navprobe.experiments.holdout import EXCLUDES_HELD_OUT_GOALS, choose_held_out_goals
from navprobe.experiments.settings import TrainSettings


class Learner(ABC):
    """One kind of agent, under a run's settings.

    :ivar learn_options: For the model's `learn`.
    :ivar takes_any_goal: It is not trained for some goals, so it is also scored on all.
    """

    takes_any_goal = False
    learn_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self._common: dict[str, Any] = {
            name: getattr(settings, name)
            for name in ("seed", "device", "network", "network_kwargs")
        }

    def hyperparameters(self, task: Task | None) -> dict[str, Any]:
        """All those of a new run. They are stored, so that later defaults cannot change it."""
        tuned = self._tuned(task, network_class(self._network, self.settings.network_kwargs))
        require_number("n_envs", tuned["n_envs"], 1, whole=True)
        if self.settings.held_out_goals and self.settings.agent in GOAL_SAMPLING_AGENTS:
            tuned = tuned | {EXCLUDES_HELD_OUT_GOALS: True}
        return tuned | {"shared_head": self.settings.shared_head or tuned.get("shared_head", False)}

    def _build_arguments(
        self, tuned: dict[str, Any], env: Any, checkpoint: Checkpoint | None
    ) -> dict[str, Any]:
        """The model's keyword arguments. A checkpoint restores its own held-out goals."""
        arguments = self._common | tuned
        if arguments.pop(EXCLUDES_HELD_OUT_GOALS, False) and not checkpoint:
            task = EnvStack.of(env).task
            scene_goals = choose_held_out_goals(task, self.settings.held_out_goals)
            arguments["held_out_goals"] = (scene_goals + task.offsets[:-1, None]).ravel().tolist()
        return arguments

    def length(self, task: Task) -> int:
        """The steps to train for."""
        return int(self.settings.steps or self._usual_length(task))

    def _usual_length(self, task: Task) -> int:
        agent, pixels = self.settings.agent, self.settings.sees_pixels
        if self.settings.preset == "paper":
            return PAPER_STEPS
        return (
            MANY_WORLDS_STEPS if task.many_worlds else default_steps(agent, task.n_routes, pixels)
        )

    @property
    def _network(self) -> Choice:
        return self.settings.network

    def can_wind_down(self, model: Any, task: Task) -> bool:
        """Whether the SPL tells when it has learned all that it will, and it has `wind_down`."""
        return False

    def idle_steps(self, model: Any) -> int:
        """Those that it takes before it first learns."""
        return 0

    @abstractmethod
    def _tuned(self, task: Task | None, network: Any) -> dict[str, Any]:
        """Its own hyperparameters, with `n_envs`, under the user's. Unknown ones are refused."""

    @abstractmethod
    def make(self, tuned: dict[str, Any], env: Any, checkpoint: Checkpoint | None = None) -> Any:
        """A model with SB3's `learn`, which `as_agent` knows."""

    @abstractmethod
    def checkpoint(self, model: Any) -> Checkpoint:
        """All that `make` needs to go on from here."""


class _Own(Learner):
    """For an `Algorithm`."""

    algorithm: Any

    def make(self, tuned: dict[str, Any], env: Any, checkpoint: Checkpoint | None = None) -> Any:
        if checkpoint:
            return self.algorithm.from_checkpoint(checkpoint, env, **self._common)
        return self.algorithm(env, **self._build_arguments(tuned, env, checkpoint))

    def checkpoint(self, model: Any) -> Checkpoint:
        checkpoint = model.checkpoint()
        if swapped := checkpoint.facts["swapped"]:
            raise InputError(
                f"a run could not be opened again after {swapped[0]} was swapped for another kind "
                "of layer; put that layer in a network of your own, or do without `train`"
            )
        return checkpoint


class _A3C(_Own):
    algorithm = A3C

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__(settings)
        self._common |= {"workers": settings.workers, "aux": settings.aux}

    def _tuned(self, task: Task | None, network: Any) -> dict[str, Any]:
        own = self.settings
        return asdict(settings_for(own.preset, own.agent_kwargs, task, network, own.sees_pixels))

    def can_wind_down(self, model: Any, task: Task) -> bool:
        own, policy = self.settings, model.policy
        # The other presets explore on a schedule. A memory or another loss may go on learning.
        small = (preset_for(task) if own.preset == "default" else own.preset) == "small"
        return (
            small
            and model.settings.anneal
            and not (policy.beyond_reward or policy.network.has_memory)
        )


class _Quasimetric(_Own):
    algorithm, takes_any_goal = Quasimetric, True

    @property
    def _network(self) -> Choice:
        return code_network(self.settings.network)

    def _tuned(self, task: Task | None, network: Any) -> dict[str, Any]:
        return asdict(quasimetric.settings_for(self.settings.agent_kwargs))

    def _usual_length(self, task: Task) -> int:
        return quasimetric.default_steps(task.n_states)


class _Baseline(Learner):
    def _tuned(self, task: Task | None, network: Any) -> dict[str, Any]:
        require_baseline_settings(self.settings.agent, self.settings.agent_kwargs)
        return BASELINES[self.settings.agent] | self.settings.agent_kwargs

    def make(self, tuned: dict[str, Any], env: Any, checkpoint: Checkpoint | None = None) -> Any:
        options = self._build_arguments(tuned, env, checkpoint)
        del options["n_envs"]
        if checkpoint:  # whether the first layer was kept in the span of the views
            options["reduce"] = any(name.endswith("siamese.basis") for name in checkpoint.arrays)
        model = make_baseline(self.settings.agent, env, **options)
        if checkpoint:
            restore_baseline(model, checkpoint)
        return model

    def checkpoint(self, model: Any) -> Checkpoint:
        return baseline_checkpoint(model, self.settings.agent)


class _Dqn(_Baseline):
    # It counts episodes between entries, and its default of four would flood the log.
    learn_options: ClassVar[dict[str, Any]] = {"log_interval": 2000}

    def idle_steps(self, model: Any) -> int:
        return model.learning_starts


LEARNERS: dict[str, type[Learner]] = {
    **dict.fromkeys(BASELINES, _Baseline),
    "a3c": _A3C,
    "quasimetric": _Quasimetric,
    "dqn": _Dqn,
    "dqn-her": _Dqn,
}


def learner_for(settings: TrainSettings) -> Learner:
    return LEARNERS[settings.agent](settings)

"""`Algorithm`: Stable-Baselines3's vocabulary, for the agents that are our own."""

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from torch import Tensor, nn

from navprobe.agents.callbacks import CallbackLocals, build_callback_list
from navprobe.agents.checkpoint import LATEST_IN_RUN, Checkpoint, in_section
from navprobe.agents.interface import as_agent, as_tensors
from navprobe.agents.networks.choice import NETWORKS, Choice
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.agents.policy import Policy, PolicyAgent, forgetting
from navprobe.agents.training_env import TrainingEnv
from navprobe.common.errors import InputError, first_few, require_number
from navprobe.common.hardware import pick_device
from navprobe.common.torch_state import in_eval_mode
from navprobe.envs.observations import Observation, ViewIndex

_LOG_EVERY_UPDATES = 32


class Algorithm(ABC):
    """Callbacks, logging, saving and loading. A subclass makes its policy and its updates.

    :ivar steps_taken: By the weights. Callbacks, and `num_timesteps` with them, may trail it.
    """

    name: ClassVar[str]  # as `--agent` has it
    policy: Any
    settings: Any

    def __init__(
        self, seed: int | None, device: str | torch.device, log: str | None, verbose: int
    ) -> None:
        self.seed = secrets.randbits(31) if seed is None else seed
        require_number("seed", self.seed, 0, 2**63 - 1, whole=True)
        self.device, self.tensorboard_log, self.verbose = pick_device(device), log, verbose
        self.num_timesteps = self.steps_taken = self._n_updates = 0
        self._logger, self._own_logger = Logger(None, []), False
        self._given: TrainingEnv | None = None
        self._rng = np.random.default_rng(self.seed)

    @abstractmethod
    def _learn(self, stop: int, callbacks: BaseCallback, log_interval: int | None) -> None:
        """Make updates until `steps_taken` reaches `stop`, with `_run_callbacks` between them."""

    def _record_metrics(self) -> None:  # noqa: B027
        """Record in the logger the means over any updates since its last entry."""

    def _check_training_setup(self, callbacks: BaseCallback) -> None:  # noqa: B027
        """Raise `InputError` for an env or a callback that `_learn` does not support."""

    @abstractmethod
    def _training_state(self) -> dict[str, np.ndarray]:
        """What a checkpoint needs besides the weights, as "section/name"."""

    @abstractmethod
    def _restore_training(self, checkpoint: Checkpoint) -> None:
        """Take back what `_training_state` gave. A checkpoint may hold none of it."""

    def _adopt(self, policy: Policy, network: Choice, arguments: Mapping[str, Any]) -> None:
        self.policy, self._first_layers = policy.to(self.device), _kinds_of_layer(policy)
        self._made_of: dict[str, Any] = {"network": NETWORKS.name_of(network)}
        self._made_of["network_kwargs"] = arguments

    def set_env(self, env: Any) -> None:
        """Train or act in another env. Features from another recipe are refused."""
        self._use(TrainingEnv(env, self.settings.n_envs))

    def _use(self, given: TrainingEnv) -> None:
        self.policy.network.siamese.attach(given.table)
        self._given, self.n_envs = given, given.env.num_envs
        self.observation_space: Any = given.env.observation_space
        self.action_space = given.env.action_space

    def get_env(self) -> VecEnv | None:
        return None if self._given is None else self._given.env

    env = property(get_env)

    def get_vec_normalize_env(self) -> VecNormalize | None:
        return None if self._given is None else unwrap_vec_normalize(self._given.env)

    @property
    def logger(self) -> Logger:
        return self._logger

    def set_logger(self, logger: Logger) -> None:
        self._logger, self._own_logger = logger, True

    def dump_logs(self) -> None:
        """Write a log entry for the updates since the last one. `LogEveryNTimesteps` calls it."""
        self._record_metrics()
        self.logger.record("time/total_timesteps", self.steps_taken, exclude="tensorboard")
        self.logger.dump(self.steps_taken)

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = _LOG_EVERY_UPDATES,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for that many more steps, rounded up to whole updates.

        :param callback: An SB3 callback, a list of them or a function.
        :param log_interval: Updates between entries in the log.
        """
        require_number("total_timesteps", total_timesteps, 0)
        if self._given is None:
            raise InputError("this agent has no env; call set_env, or pass env= to load")
        if not any(parameter.requires_grad for parameter in self.policy.parameters()):
            raise InputError("every parameter is frozen, so there is nothing to train")
        callbacks = build_callback_list(callback, progress_bar)
        self._check_training_setup(callbacks)
        name = tb_log_name or type(self).__name__
        if reset_num_timesteps:
            self.num_timesteps = self.steps_taken = 0
        if not self._own_logger and (self.verbose or self.tensorboard_log):
            self._logger = configure_logger(
                self.verbose, self.tensorboard_log, name, reset_num_timesteps
            )
        stop = self.steps_taken + int(total_timesteps)
        callbacks.init_callback(self)  # type: ignore[arg-type]
        self._locals = CallbackLocals(total_timesteps=stop, tb_log_name=name, self=self)
        callbacks.on_training_start(self._locals, {})
        self._learn(stop, callbacks, log_interval)
        callbacks.on_training_end()
        return self

    def _run_callbacks(self, callbacks: BaseCallback, dones: Tensor | None = None) -> bool:
        """Call them for the steps taken since they last ran. False if one asks to stop.

        :param dones: (steps, n_envs) whether each of those steps ended an episode.
        """
        self._locals.dones, self._locals.step_index = dones, 0
        going, self.policy.is_trained = True, True
        callbacks.on_rollout_start()
        for step_index in range(math.ceil((self.steps_taken - self.num_timesteps) / self.n_envs)):
            self._locals.step_index = step_index
            self.num_timesteps += self.n_envs
            if not (going := callbacks.on_step()):
                break
        self.num_timesteps = self.steps_taken
        callbacks.on_rollout_end()
        return going

    def predict(
        self,
        observation: Observation,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Any]:
        """The action for one observation, or the actions (B,) for a batch, and the next `state`.

        A network with memory needs its `state` back at the next step. It forgets where that is
        None, and in the rows where `episode_start` (B,) is true.
        """
        single = np.ndim(observation["scene"]) == 1
        batch = {k: np.asarray(v)[None] if single else v for k, v in observation.items()}
        carried = [None if v is None else torch.tensor(v, device=self.device) for v in state or ()]
        if carried and episode_start is not None:
            going = ~torch.tensor(np.asarray(episode_start, bool), device=self.device).reshape(-1)
            carried = list(forgetting(*carried, going))  # type: ignore[arg-type,call-arg]
        memory, action = carried or (None, None)
        with in_eval_mode(self.policy):
            logits, memory = self.policy.act(as_tensors(batch, self.device), memory, action)
        noise = 0 if deterministic else self._rng.gumbel(size=logits.shape)
        actions = (logits.cpu().numpy() + noise).argmax(axis=1)
        if self.policy.network.has_memory:
            state = None if memory is None else memory.cpu().numpy(), actions.copy()
        return (actions.squeeze(0) if single else actions), state

    def checkpoint(self) -> Checkpoint:
        state, layers = self._training_state(), _kinds_of_layer(self.policy)
        facts = {
            "agent": self.name,
            "steps": self.steps_taken,
            "updates": self._n_updates,
            "seed": int(self.seed),
            "settings": asdict(self.settings),
            "blueprint": asdict(self.policy.network.siamese.spec),
            "swapped": [k for k, kind in layers.items() if kind != self._first_layers.get(k)],
        }
        weights = in_section("policy", self.policy.state_dict())
        return Checkpoint(facts | self._made_of, weights | state)

    def save(self, path: str | PathLike[str]) -> None:
        """Write weights, optimiser state and settings as plain arrays, by default to a ".zip"."""
        checkpoint = self.checkpoint()
        if self._given is not None and isinstance(self.observation_space["view"], ViewIndex):
            # Without the views, state numbers would mean nothing to an agent loaded with no env.
            views = {"inputs": self.policy.network.siamese.inputs}
            checkpoint.arrays.update(in_section("views", views))
        checkpoint.write(_with_suffix(path))

    @classmethod
    def load(
        cls, path: str | PathLike[str], env: Any = None, custom_objects: Any = None, **options: Any
    ) -> Self:
        """Read what `save` wrote, or the latest weights in a run's folder.

        Nothing is unpickled, so SB3's `custom_objects` has no use. Nor is anything imported: give
        a network or an auxiliary loss of your own again, as `network=` or `aux=`.
        """
        return cls.from_checkpoint(_read(path), env, **options)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, env: Any = None, **options: Any) -> Self:
        facts = checkpoint.facts
        if facts.get("agent") != cls.name:
            raise InputError(
                f"this checkpoint is of a {facts.get('agent')} agent, not of {cls.__name__}; "
                "open its run with navprobe.experiments.load_run"
            )
        if swapped := facts.get("swapped"):
            raise InputError(
                f"layers were swapped into this agent ({first_few(swapped, 3)}); make a new agent, "
                "swap the same ones in, and call its set_parameters(path)"
            )
        network = NETWORKS.stored(facts.get("network", "siamese"), options.get("network"))
        stored = {"seed": facts["seed"], "network_kwargs": facts.get("network_kwargs")}
        given = {"env": env, "network": network, "_spec": NetworkSpec(**facts["blueprint"])}
        agent = cls(**facts["settings"] | stored | options | given)
        agent._restore(checkpoint)
        if env is None and (views := checkpoint.section("views")):
            inputs = torch.tensor(views["inputs"], device=agent.device)
            agent.policy.network.siamese.inputs = inputs.view(len(inputs), -1, inputs.shape[-1])
        return agent

    def set_parameters(self, path: str | PathLike[str]) -> None:
        """Take the weights and the training state that an agent with the same layers saved."""
        self._restore(_read(path))

    def _restore(self, checkpoint: Checkpoint) -> None:
        checkpoint.load_policy(self.policy)
        self._restore_training(checkpoint)
        self.num_timesteps = self.steps_taken = checkpoint.facts["steps"]
        self._n_updates = checkpoint.facts["updates"]
        self.policy.is_trained = self._n_updates > 0


as_agent.register(Algorithm, lambda model: PolicyAgent(model.policy, model))


def _kinds_of_layer(policy: nn.Module) -> dict[str, tuple[type, str]]:
    return {name: (type(part), part.extra_repr()) for name, part in policy.named_modules()}


def _read(path: str | PathLike[str]) -> Checkpoint:
    given = Path(path)
    found = (file for file in (given, _with_suffix(given), given / LATEST_IN_RUN) if file.is_file())
    if (file := next(found, None)) is None:
        raise InputError(f"there is no saved agent or run at {path}; check the path")
    return Checkpoint.read(file)


def _with_suffix(path: str | PathLike[str]) -> Path:
    return Path(path) if Path(path).suffix else Path(f"{path}.zip")

"""`Quasimetric`: walk at random, remember the steps, and learn how far every view is from any."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback, StopTrainingOnMaxEpisodes
from torch import Tensor

from navprobe.agents.algorithm import Algorithm
from navprobe.agents.callbacks import iterate_callbacks
from navprobe.agents.checkpoint import Checkpoint, diverged, in_section
from navprobe.agents.networks.base import embed
from navprobe.agents.networks.building import build_network, initialise
from navprobe.agents.networks.choice import NETWORKS, Choice
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.agents.quasimetric.loss import map_loss, navigation_losses
from navprobe.agents.quasimetric.memory import Explorer, Transitions
from navprobe.agents.quasimetric.network import CodeNetwork, MapPolicy
from navprobe.agents.quasimetric.settings import QuasimetricSettings, settings_for
from navprobe.agents.training_env import TrainingEnv
from navprobe.common.errors import InputError
from navprobe.common.files import plain_values
from navprobe.common.hardware import keep_freed_memory
from navprobe.common.torch_state import all_seeded, seeded
from navprobe.envs.goals import match_views
from navprobe.envs.reward_functions import is_reward_function
from navprobe.envs.stack import StandIn

_LOSSES = ("map_loss", "distance_loss", "policy_loss")
_WARM_UP_UPDATES, _MAX_GRAD_NORM, _INIT_GAIN = 50, 1.0, 1.0


def code_network(choice: Choice) -> Choice:
    """This agent's network for a choice. The default one joins no view to a goal."""
    return CodeNetwork if NETWORKS.name_of(choice) in ("siamese", "cnn") else choice


class Quasimetric(Algorithm):
    """Learns a map from its own (view, action, next view) alone, and then goes to any goal view.

    `Quasimetric(gym.make("NavProbe/Points-v0")).learn(300_000)`. It never sees a reward or a pose.

    :param network: "siamese" for `CodeNetwork`, or your own `Network`, to be made with
        `network_kwargs`. Its last activity is the code.
    :param held_out_goals: State indices of `env`. Their views are never goals in the distance and
        policy losses, in any env, also after `save` and `load`. Walks still pass through them.
    :param settings: Any field of `QuasimetricSettings`.
    """

    name = "quasimetric"
    policy: MapPolicy
    settings: QuasimetricSettings

    def __init__(
        self,
        env: Any = None,
        *,
        network: Choice = "siamese",
        network_kwargs: Mapping[str, Any] | None = None,
        held_out_goals: Sequence[int] = (),
        seed: int | None = None,
        device: str | torch.device = "cpu",
        tensorboard_log: str | None = None,
        verbose: int = 0,
        _spec: NetworkSpec | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(seed, device, tensorboard_log, verbose)
        self.settings = own = settings_for(settings)
        arguments = plain_values(network_kwargs or {}, "network_kwargs")
        given: Any = TrainingEnv(env, own.n_envs) if env is not None or _spec is None else None
        if given is None and len(held_out_goals):
            raise InputError("held_out_goals are state indices of an env; pass env= too")
        self._held_out_views = [] if given is None else given.hash_held_out_goals(held_out_goals)
        spec = _spec or given.network_spec(own.shared_head, own.reduce)
        with all_seeded(int(self.seed) + 2):
            built = build_network(code_network(network), spec, arguments, int(self.seed) + 1)
            policy = MapPolicy(built)
            if _spec is None:  # or else a checkpoint's weights will follow
                generator = torch.Generator().manual_seed(int(self.seed))
                initialise(built, given.sample_views(self.seed), generator, _INIT_GAIN, True)
        self._adopt(policy, network, arguments)
        self._optimizer = torch.optim.Adam(policy.parameters(), betas=(0.9, 0.99), fused=True)
        self._memory, self._remembered_table = Transitions(0), ""
        self._recent_losses: list[list[float]] = []  # of each update since the last log entry
        if given is not None:
            self._use(given)

    def _check_training_setup(self, callbacks: BaseCallback) -> None:
        """Walks run on the transition table, so no wrapper is stepped and no episode ends."""
        given: Any = self._given
        stack = given.stack
        skipped = [wrapper for wrapper in stack.all_wrappers if not is_reward_function(wrapper)]
        if skipped or stack.stand_in < StandIn.EPISODES:
            raise InputError(
                "the quasimetric agent walks on a stored scene's transition table, and would never "
                f"step {given.get_layer_name((skipped or [stack.base])[-1])}; "
                "pass a stored scene's env with no wrapper"
            )
        if stack.task.has_dark_steps:
            raise InputError("the quasimetric agent has no episodes to darken; darken states")
        if any(isinstance(c, StopTrainingOnMaxEpisodes) for c in iterate_callbacks(callbacks)):
            raise InputError(
                "the quasimetric agent has no episodes for StopTrainingOnMaxEpisodes to count; "
                "limit total_timesteps instead"
            )

    def _explorer(self) -> Explorer:
        """For the env. What is remembered of other views is forgotten."""
        given: Any = self._given
        if self._remembered_table != given.table.state_digest:
            self._memory = Transitions(len(given.table.features))
            self._remembered_table = given.table.state_digest
        self._is_held_out_goal = match_views(given.table.features, self._held_out_views)
        return Explorer(given.stack.task, given.table)

    def _learn(self, stop: int, callbacks: BaseCallback, log_interval: int | None) -> None:
        keep_freed_memory()
        explorer, settings, going = self._explorer(), self.settings, True
        self._recent_losses, self._last_log_time = [], time.perf_counter()
        while going and self.steps_taken < stop:
            warmth = (self._n_updates + 1) / _WARM_UP_UPDATES
            rate = settings.learning_rate * min(1, warmth, 2 * (1 - self.steps_taken / stop))
            self._recent_losses.append(self._update(explorer, rate))
            if not math.isfinite(sum(self._recent_losses[-1])):
                raise diverged(self.steps_taken)
            self._n_updates += 1
            self.steps_taken += settings.n_envs * settings.n_steps
            if len(self._recent_losses) == log_interval:
                self._record_metrics()
                self.logger.dump(self.steps_taken)
            going = self._run_callbacks(callbacks)

    def _record_metrics(self) -> None:
        if not self._recent_losses:
            return
        for name, value in zip(_LOSSES, np.mean(self._recent_losses, axis=0), strict=True):
            self.logger.record(f"train/{name}", value)
        step_count = len(self._recent_losses) * self.settings.n_envs * self.settings.n_steps
        now = time.perf_counter()
        self.logger.record("time/fps", step_count / (now - self._last_log_time))
        self._recent_losses, self._last_log_time = [], now

    def _update(self, explorer: Explorer, rate: float) -> list[float]:
        """Walk in one scene, and take an optimiser step on what is remembered of it."""
        settings, network = self.settings, self.policy.network
        rng = np.random.default_rng([int(self.seed), self._n_updates])
        scene = explorer.choose_scene(rng)
        self._memory.add(*explorer.walk(scene, settings.n_envs, settings.n_steps, rng))
        batch = self._memory.batch(explorer.scenes[scene], settings.batch_views, rng)
        order = rng.permutation(len(batch.views))
        goal_rows = order[~self._is_held_out_goal[batch.views[order]]][: settings.batch_goals]
        views, after, others, goals = (
            torch.as_tensor(each, device=self.device) for each in (*batch, order, goal_rows)
        )
        with seeded(int(rng.integers(2**63)), self.device):
            seen = embed(network, views[:, None], True)
            reading = self.policy.read(seen, network.siamese.scene_heads[scene])
        spread = map_loss(reading.code, after, others)
        distance, policy = navigation_losses(reading, after, goals, settings.backups)
        self._descend(settings.map_coef * spread + distance + settings.policy_coef * policy, rate)
        return torch.stack([spread, distance, policy]).tolist()

    def _descend(self, loss: Tensor, rate: float) -> None:
        parameters = list(self.policy.parameters())  # a layer may have been swapped in
        self._optimizer.param_groups[0].update(params=parameters, lr=rate)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRAD_NORM, foreach=True)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _training_state(self) -> dict[str, np.ndarray]:
        moments = {
            f"{name}.{key}": value
            for name, parameter in self.policy.named_parameters()
            for key, value in self._optimizer.state.get(parameter, {}).items()
        }
        memory = {"after": self._memory.after, "table": np.array(self._remembered_table)}
        return in_section("optimizer", moments) | in_section("memory", memory)

    def checkpoint(self) -> Checkpoint:
        """Return the weights and the training state, including the held-out views."""
        checkpoint = super().checkpoint()
        checkpoint.facts["held_out_views"] = self._held_out_views
        return checkpoint

    def _restore_training(self, checkpoint: Checkpoint) -> None:
        parameters = dict(self.policy.named_parameters())
        self._optimizer.state.clear()
        for entry, values in checkpoint.section("optimizer").items():
            name, _, key = entry.rpartition(".")
            self._optimizer.state[parameters[name]][key] = torch.tensor(values, device=self.device)
        stored_views = checkpoint.facts.get("held_out_views", [])
        self._held_out_views = sorted({*self._held_out_views, *stored_views})
        if memory := checkpoint.section("memory"):
            self._memory.after, self._remembered_table = (
                memory["after"].copy(),
                str(memory["table"]),
            )

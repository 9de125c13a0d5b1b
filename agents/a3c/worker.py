"""One A3C update, from top to bottom: copy the shared weights, play, and apply the gradient."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from navprobe.agents.a3c.env_clipping import EnvClipping
from navprobe.agents.a3c.loss import Experience, actor_critic_loss, gumbel_noise
from navprobe.agents.a3c.optimizer import PrivateWeights, SharedOptimizer
from navprobe.agents.a3c.policy import ActorCritic
from navprobe.agents.a3c.settings import A3CSettings
from navprobe.agents.a3c.table_envs import Envs, Outcome
from navprobe.agents.networks.base import Rollout, Truth
from navprobe.agents.policy import forgetting
from navprobe.common.errors import blaming
from navprobe.common.hardware import computing_in, keep_freed_memory
from navprobe.common.torch_state import seeded
from navprobe.envs.rules import N_ACTIONS

_OVER_EPISODES = ("episodes", "success", "length", "reward")
_OVER_UPDATES = ("policy", "value", "entropy", "extra", "updates")
TALLY = (*_OVER_EPISODES, *_OVER_UPDATES)  # the sums that a worker keeps for the log


@dataclass
class Brief:
    """What every worker is given.

    :ivar updates: How many the agent has had. With a worker's rank, it seeds the next one.
    :ivar alone: Whether there is only one worker.
    """

    policy: ActorCritic
    optimizer: SharedOptimizer
    settings: A3CSettings
    seed: int
    updates: int
    alone: bool


class Worker:
    """Plays `envs` with a private copy of the weights, while other workers change the shared ones.

    :ivar tally: Since it was last read, by `TALLY`.
    :ivar dones: (n_steps, n_envs) whether each step of the latest rollout ended an episode.
    """

    def __init__(self, brief: Brief, envs: Envs, rank: int) -> None:
        keep_freed_memory()
        self.brief, self.envs = brief, envs
        self.policy, self.settings = brief.policy, brief.settings
        self.steps_per_update = envs.n_steps * envs.n_envs
        self._rank, self._updates = rank, brief.updates
        self._device = brief.optimizer.weights.device
        self._weights = PrivateWeights(brief.optimizer, self.policy.parameter_groups(), brief.alone)
        self._clipping = None
        if self.settings.clips_envs_apart and envs.n_envs > 1:
            self._clipping = EnvClipping(self.policy, self.settings.max_grad_norm)
        self.tally, self._news = torch.zeros(2, len(TALLY), device=self._device)
        self.dones = torch.zeros(envs.n_steps, envs.n_envs, dtype=torch.bool, device=self._device)

    def compute_gradient(self, progress: float) -> None:
        """Play one rollout, and differentiate its loss.

        :param progress: The share of the schedule that is done.
        """
        seed = np.random.SeedSequence(self.brief.seed, spawn_key=(self._updates, self._rank))
        self._updates += 1
        with seeded(int(seed.generate_state(1)[0]), self._device):
            self._differentiate(self.envs.next_turn(), self.settings.entropy_weight(progress))

    def _differentiate(self, heads: list[int], entropy_weight: float | Tensor) -> None:
        settings, clipping = self.settings, self._clipping
        with self._weights.copied(heads) as parameters:
            with (
                computing_in(settings.precision, self._device),
                clipping.listening(parameters) if clipping else nullcontext(),
                self.envs.seen_by(self.policy.network, share_goals=not clipping),
            ):
                experience, rollout, episodes = self.play()
            loss, terms = actor_critic_loss(experience, settings, entropy_weight)
            extra = loss.new_zeros(())
            if rollout is not None:
                extra = self.policy.extra_loss(rollout, settings.aux_coef)
            scaled = extra * (self.steps_per_update if settings.sum_losses else 1)
            with blaming("the network's backward pass"):
                if clipping and loss.requires_grad:
                    gradients = clipping.gradients(parameters, experience.outputs, loss, scaled)
                else:
                    gradients = _gradients(parameters, loss + scaled)
            self._weights.keep(gradients)
        self.dones.copy_(experience.ended)
        torch.cat([episodes, terms, extra.detach()[None], terms.new_ones(1)], out=self._news)

    def play(self) -> tuple[Experience, Rollout | None, Tensor]:
        """Take `n_steps` in every env, keeping the autograd graph.

        :return: What the actor-critic loss needs, what any extra loss needs, and the first four
            columns of the tally.
        """
        envs, policy, gamma = self.envs, self.policy, self.settings.gamma
        (memory, action), wants_rollout = envs.carried, bool(policy.beyond_reward)
        steps: list[tuple[Any, ...]] = []
        activities, next_views, truths = [], [], []

        @torch.no_grad()
        def value_here() -> Tensor:
            return policy.decide(envs.look(), memory, action)[0][:, -1]

        for noise in gumbel_noise((envs.n_steps, envs.n_envs, N_ACTIONS), self._device):
            outputs, activity = policy.decide(envs.look(), memory, action)
            memory = activity["memory"].float() if "memory" in activity else None
            truths += [envs.truth()] if policy.taught else []
            action = (outputs.detach()[:, :-1] + noise).argmax(dim=1)
            outcome, may_be_cut = envs.step(action)
            if may_be_cut:  # a time limit is no end for the value: it goes on from there
                outcome.reward.addcmul_(outcome.cut_short, value_here(), value=gamma)
            if wants_rollout:
                activities.append(activity)
                next_views.append(envs.newest_view())
            steps.append((outputs, action, *outcome))
            envs.restart()
            if policy.network.has_memory:
                memory, action = forgetting(memory, action, outcome.valid > outcome.ended)
        if policy.network.has_memory:  # the next rollout goes on from here, but no gradient does
            envs.carried = None if memory is None else memory.detach(), action

        outputs, actions, *columns = map(torch.stack, zip(*steps, strict=True))
        played = Outcome(*columns)
        ended, valid = played.ended > 0, played.valid > 0
        experience = Experience(outputs, actions, played.reward, ended, value_here(), valid)
        rollout = None
        if wants_rollout:
            stacked = {k: torch.stack([each[k] for each in activities]).float() for k in activity}
            truth = Truth(*map(torch.stack, zip(*truths, strict=True))) if truths else None
            seen, logits = torch.stack(next_views), outputs[..., :-1]
            rollout = Rollout(stacked, actions, ended, valid, seen, logits, truth)
        endings = torch.stack([played.ended, played.success, played.length, played.earned])
        return experience, rollout, torch.where(ended, endings, 0).sum(dim=(1, 2))

    def apply_gradient(self, progress: float) -> None:
        """Change the shared weights, at the learning rate for that share of the schedule."""
        self._descend(self.settings.rate(progress))

    def _descend(self, rate: float | Tensor) -> None:
        self._weights.apply(rate, self.settings, self.envs.n_envs if self._clipping else 1)
        self.tally += self._news

    def take_tally(self) -> Tensor:
        """The tally in float64 on the CPU. It starts again from zero."""
        tally = self.tally.cpu().double()
        self.tally.zero_()
        return tally


def _gradients(parameters: list[nn.Parameter], loss: Tensor) -> dict[nn.Parameter, Tensor]:
    found = torch.autograd.grad(loss, parameters, allow_unused=True) if loss.requires_grad else []
    return {p: g for p, g in zip(parameters, found, strict=False) if g is not None}

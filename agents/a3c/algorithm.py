"""`A3C`: the agent as users see it, with Stable-Baselines3's vocabulary."""

import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from navprobe.agents.a3c.graph_worker import GraphWorker
from navprobe.agents.a3c.log import TrainingLog
from navprobe.agents.a3c.optimizer import SharedOptimizer
from navprobe.agents.a3c.policy import ActorCritic
from navprobe.agents.a3c.pool import WorkerPool
from navprobe.agents.a3c.schedule import Schedule
from navprobe.agents.a3c.settings import A3CSettings, settings_for
from navprobe.agents.a3c.stepped_envs import SteppedWorld, require_copyable_wrappers
from navprobe.agents.a3c.table_envs import Envs, TableEnvs, TableWorld
from navprobe.agents.a3c.worker import Brief, Worker
from navprobe.agents.algorithm import Algorithm
from navprobe.agents.checkpoint import Checkpoint, in_section
from navprobe.agents.networks.building import build_network, initialise, network_class
from navprobe.agents.networks.choice import AUX, Choice
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.agents.networks.view_layers import ViewLayer
from navprobe.agents.training_env import TrainingEnv
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.common.files import plain_values
from navprobe.common.hardware import usable_cores
from navprobe.common.torch_state import all_seeded
from navprobe.envs.stack import EnvStack

_SMALLEST_BATCH = 128
_CALLBACK_ROUND_SECONDS = 0.02
_EARLIER_MOST_WORKERS = 4  # of every agent that was stored without that setting


class A3C(Algorithm):
    """Zhu et al.'s siamese actor-critic: `A3C(gym.make("NavProbe/Points-v0")).learn(10**6)`.

    A bare NavProbe env is played by state index, straight from its tables. Any other env, or one
    with a wrapper, is really stepped. Callbacks run in this process, once for each `n_envs` steps,
    while the other workers are kept from writing.

    :param policy: The env, or "MultiInputPolicy" followed by the env, as SB3 has it.
    :param network: "siamese", "gru", "match", or your own subclass of `Network`, to be made with
        `network_kwargs`. Layers of `policy` may also be replaced or frozen afterwards.
    :param aux: An auxiliary loss: "next-view", "teacher", or a class like `NextView`.
    :param workers: Processes, counting this one. By default one for each core, up to the preset's
        `most_workers`, or one for an env that is stepped. Only one repeats exactly for a seed.
    :param preset: "small", "large", "worlds" or "pixel-worlds", which "default" chooses between by
        the task; or "paper" for Zhu's own settings.
    :param settings: Any field of `A3CSettings`.
    """

    name = "a3c"
    policy: ActorCritic
    settings: A3CSettings

    def __init__(
        self,
        policy: Any = None,
        env: Any = None,
        *,
        network: Choice = "siamese",
        network_kwargs: Mapping[str, Any] | None = None,
        aux: Choice | None = None,
        seed: int | None = None,
        workers: int | None = None,
        preset: str = "default",
        device: str | torch.device = "cpu",
        tensorboard_log: str | None = None,
        verbose: int = 0,
        _spec: NetworkSpec | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(policy, str):
            require_known(policy, ["MultiInputPolicy"], "policy (pass the env, not its id):")
        elif env is None:
            env = policy
        super().__init__(seed, device, tensorboard_log, verbose)
        task, pixels = None, False
        if has_env := env is not None or _spec is None:
            task = stack.task if (stack := EnvStack.of(env)).has_task else None
            pixels = stack.has_task and stack.base.observer.in_pixels
        arguments = plain_values(network_kwargs or {}, "network_kwargs")
        kind = network_class(network, arguments)
        self.settings = settings_for(preset, settings, task, kind, pixels)
        if workers is not None:
            most = 256 if self.device.type == "cpu" else 1
            require_number("workers", workers, 1, most, whole=True)
        self._workers = workers
        self._envs: Envs | None = None  # worker 0's, which last from one `learn` to the next
        self._envs_state: dict[str, np.ndarray] = {}
        self._last_steps: range | None = None
        self._log: TrainingLog | None = None  # during `learn`

        given: Any = TrainingEnv(env, self.settings.n_envs) if has_env else None
        own, generator = self.settings, torch.Generator().manual_seed(int(self.seed))
        spec = _spec or given.network_spec(own.shared_head, own.reduce and own.standardise)
        with all_seeded(int(self.seed) + 2):
            policy = ActorCritic(build_network(network, spec, arguments, int(self.seed) + 1), aux)
            if _spec is None:  # or else a checkpoint's weights will follow
                views = given.sample_views(self.seed) if own.standardise or own.least_rms else None
                if views is not None and not own.standardise:
                    policy.network.siamese.enlarge(views, own.least_rms)
                    views = None
                initialise(policy.network, views, generator, own.init_gain, own.init_newest_view)
                policy.initialise_heads(generator)
        self._adopt(policy, network, arguments)
        self._made_of["aux"] = policy.aux_name
        self._groups = policy.parameter_groups()
        self._optimizer = SharedOptimizer.of(self._groups, own.optimizer)
        self._optimised = self._parts()
        if given is not None:
            self._use(given)

    def _use(self, given: TrainingEnv) -> None:
        super()._use(given)
        self._envs, self._envs_state = None, {}

    @property
    def workers(self) -> int:
        """How many learners run side by side."""
        if self._workers is not None:
            return self._workers
        parallel = self._given is not None and self._given.on_tables and self.device.type == "cpu"
        return min(usable_cores(), self.settings.most_workers) if parallel else 1

    def wind_down(self, first: int, last: int) -> None:
        """End at step `last`, and fit the schedule from step `first` on into the steps before it.

        It applies to the call to `learn` that is running, as from a callback, or else to the next.
        """
        require_number("first", first, 0, whole=True)
        require_number("last", last, first, whole=True)
        self._last_steps = range(first, last)

    def _check_training_setup(self, callbacks: BaseCallback) -> None:
        if self._given is not None and self.workers > 1:
            require_copyable_wrappers(self._given, self.workers)

    def _record_metrics(self) -> None:
        if self._log is not None:
            self._log.record_means()

    def _learn(self, stop: int, callbacks: BaseCallback, log_interval: int | None) -> None:
        going, world = True, self._world()
        try:
            # This goes round once, unless a callback changes the network or the schedule.
            while going and self.steps_taken < (schedule := Schedule(stop, self._last_steps)).end:
                lead, insist = self._lead_worker(world), self._workers is not None
                size, start = self.workers, self.steps_taken
                with WorkerPool(lead, world, size, start, schedule, insist) as pool:
                    self._log = TrainingLog(pool, self.logger, log_interval)
                    going = self._train(pool, callbacks, self._log)
        finally:
            self._last_steps = self._log = None

    def _world(self) -> TableWorld | SteppedWorld:
        self._current_optimizer()
        layer = self.policy.network.siamese
        given: Any = self._given
        if given.on_tables:
            task, limit = given.stack.task, given.time_limit
            return TableWorld.of(task, limit, layer.scene_heads, self.n_envs, self.settings.n_steps)
        n_steps = self.settings.n_steps
        if not self.settings.clips_envs_apart:  # a few envs' updates are too noisy for Adam's rate
            wanted = min(_SMALLEST_BATCH, self.settings.n_envs * n_steps)
            n_steps = max(n_steps, wanted // self.n_envs)
        return SteppedWorld(given.env, given.unread_batch, layer.spec.n_heads, n_steps)

    def _lead_worker(self, world: TableWorld | SteppedWorld) -> Worker:
        if self._envs is None:
            episodes = np.random.SeedSequence(self.seed, spawn_key=(self.steps_taken, 0))
            self._envs = world.open(episodes, self.device)
            self._envs.restore(self._envs_state)
        optimizer = self._current_optimizer()
        seed, alone = int(self.seed), self.workers == 1
        brief = Brief(self.policy, optimizer, self.settings, seed, self._n_updates, alone)
        replays = self.settings.cuda_graphs and self.device.type == "cuda"
        if replays and isinstance(self._envs, TableEnvs):
            return GraphWorker(brief, self._envs, 0)
        return Worker(brief, self._envs, 0)

    def _parts(self) -> list[Any]:
        """What tells whether a layer has been replaced or frozen, or a parameter reassigned."""
        start = self._optimizer.weights.data_ptr()
        places = [(id(p), p.data_ptr() - start, p.requires_grad) for p in self.policy.parameters()]
        return [*self.policy.modules(), *places]

    def _current_optimizer(self) -> SharedOptimizer:
        """The optimiser, made again for the policy's parameters if they have changed."""
        if self._optimised != self._parts():
            layer = self.policy.network.siamese
            if not isinstance(layer, ViewLayer):
                raise InputError("network.siamese must stay a view layer; add yours on top of it")
            if self._given is not None:
                self.policy.to(self.device)
                layer.attach(self._given.table)
            old, old_groups = self._optimizer, self._groups
            self._groups = self.policy.parameter_groups()
            self._optimizer = SharedOptimizer.of(self._groups, self.settings.optimizer)
            self._optimizer.inherit(self._groups, old, old_groups)
            self._optimised = self._parts()
        return self._optimizer

    def _train(self, pool: WorkerPool, callbacks: BaseCallback, log: TrainingLog) -> bool:
        """Make updates, and run the callbacks between them. True if the workers must start anew."""
        updates_before, next_round, rounds = self._n_updates, 0.0, 0
        rounds_between_checks = 1 + len(self.policy.heads) // 8  # each goes through every layer
        while True:
            pool.advance()
            is_early = pool.size > 1 and time.perf_counter() < next_round
            if is_early and not pool.is_done and not pool.dones.is_full(0):
                continue
            with pool.held():
                self.steps_taken, rounds = pool.steps, rounds + 1
                made = (pool.steps - pool.start) // pool.lead.steps_per_update
                self._n_updates = updates_before + made
                log.update()
                going = self._run_callbacks(callbacks, pool.dones.pop_all()) and not pool.is_done
                checked = rounds % rounds_between_checks == 0
                changed = checked and self._current_optimizer() is not pool.lead.brief.optimizer
                if changed or self._last_steps is not pool.schedule.last_steps or not going:
                    pool.stop()
                    return going
            next_round = time.perf_counter() + _CALLBACK_ROUND_SECONDS

    def _training_state(self) -> dict[str, np.ndarray]:
        optimizer = self._current_optimizer()
        moments = {name: getattr(optimizer, name) for name in SharedOptimizer.TENSORS[1:]}
        envs = in_section("worker", self._envs.state() if self._envs else self._envs_state)
        return in_section("optimizer", moments if self._n_updates else {}) | envs

    def _restore_training(self, checkpoint: Checkpoint) -> None:
        optimizer = self._current_optimizer()
        for name, values in checkpoint.section("optimizer").items():
            getattr(optimizer, name).copy_(torch.from_numpy(values))
        self._envs, self._envs_state = None, checkpoint.section("worker")

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, env: Any = None, **options: Any) -> Self:
        """The stored agent, with its auxiliary task if it had one."""
        name = checkpoint.facts.get("aux")
        aux = name and AUX.stored(name, options.get("aux"))
        if "most_workers" not in checkpoint.facts.get("settings", {}):
            options = {"most_workers": _EARLIER_MOST_WORKERS, **options}
        return super().from_checkpoint(checkpoint, env, **options | {"aux": aux})

"""The worker processes of one call to `learn`. The calling process is worker 0."""

import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import parent_process
from types import ModuleType
from typing import Any, Self

import cloudpickle
import numpy as np
import torch
import torch.multiprocessing
from torch import Tensor

from navprobe.agents.a3c.done_queue import DoneQueue
from navprobe.agents.a3c.optimizer import SharedOptimizer
from navprobe.agents.a3c.schedule import Schedule
from navprobe.agents.a3c.worker import TALLY, Brief, Worker
from navprobe.common.errors import InputError, NavprobeError
from navprobe.common.hardware import usable_cores
from navprobe.common.processes import use_safe_path
from navprobe.common.signals import STOP_SIGNALS
from navprobe.common.torch_state import holding, tensors_of

HANG_SECONDS = 120.0  # without one update, from a worker that is not being held
_FULL_QUEUE_POLL_SECONDS = 0.002


class WorkerPool:
    """Starts the other workers, lets the caller hold them still, and notices if one fails.

    Each worker has a lock of its own, held while it writes. So workers never wait for each other,
    and whoever holds all the locks sees whole updates only.

    :param world: Each of the other workers opens its own envs in a copy of it.
    :param start: The steps already taken.
    :param insist: Fail, and do not train alone, where `size` workers cannot be had.
    """

    def __init__(
        self, lead: Worker, world: Any, size: int, start: int, schedule: Schedule, insist: bool
    ) -> None:
        self._world, self._insist = world, insist
        self.lead, self.size, self.start, self.schedule = lead, size, start, schedule
        self._steps = torch.zeros(size, dtype=torch.int64)
        self._totals = torch.zeros(size, len(TALLY), dtype=torch.float64)
        self.dones = DoneQueue(size, lead.dones)
        self._threads = torch.get_num_threads()
        self._members: list[tuple[Any, Any, Any]] = []  # process, lock, error pipe
        self._last_seen = [(0, 0.0)] * size
        self._held_seconds = 0.0

    @property
    def steps(self) -> int:
        return self.start + int(self._steps.sum())

    @property
    def is_done(self) -> bool:
        return self.steps >= self.schedule.end

    def totals(self) -> Tensor:
        self._totals[0] += self.lead.take_tally()
        return self._totals.sum(dim=0)

    def __enter__(self) -> Self:
        if self.size > 1:
            try:
                with use_safe_path():
                    self._start()
            except BaseException:
                self.stop()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _start(self) -> None:
        brief, context = self.lead.brief, torch.multiprocessing.get_context("spawn")
        try:
            parcel = _packed(brief, self._world)
        except (TypeError, RuntimeError, pickle.PicklingError) as error:
            problem = f"the env or the network cannot be copied to workers ({error})"
            return self._train_alone(InputError, problem, "remove what cannot be pickled")
        # Everything large goes through shared memory, so that starting a process does not wait
        # for it to import torch and read its arguments. Worker 0 trains meanwhile.
        stored = [getattr(brief.optimizer, name) for name in SharedOptimizer.TENSORS]
        stored += self.dones.get_shared_tensors()
        buffers = list(brief.policy.buffers())
        try:
            for tensor in (parcel, self._steps, self._totals, *stored, *buffers):
                tensor.share_memory_()
        except RuntimeError:
            problem = "there is too little shared memory for several workers"
            remedy = "enlarge /dev/shm (in Docker, --shm-size 2g)"
            return self._train_alone(NavprobeError, problem, remedy)
        threads = max(1, usable_cores() // self.size)
        torch.set_num_threads(threads)
        self._last_seen = [(0, time.monotonic())] * self.size
        for rank in range(1, self.size):
            lock, (errors, sender) = context.Lock(), context.Pipe(duplex=False)
            shared = (parcel, brief.optimizer, buffers, self._steps, self._totals, self.dones)
            arguments = (rank, self.start, self.schedule, threads, *shared, lock, sender)
            process = context.Process(target=_work, args=arguments, daemon=True)
            with _clean_start():
                process.start()
            self._members.append((process, lock, errors))
            sender.close()

    def _train_alone(self, kind: type[Exception], problem: str, remedy: str) -> None:
        if self._insist:
            raise kind(f"{problem}; use one (--workers 1), or {remedy}") from None
        warnings.warn(f"{problem}, so one trains alone; for more, {remedy}", stacklevel=1)
        self.size = 1

    def advance(self) -> None:
        """Make one update with worker 0."""
        self.lead.compute_gradient(self.schedule.progress(self.steps))
        _apply(self.lead, 0, self._steps, self.dones, self.start, self.schedule)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep every other worker from writing."""
        with ExitStack() as locks:
            for rank, (_, lock, _) in enumerate(self._members, 1):
                self._require_healthy(rank)
                while not lock.acquire(timeout=0.2):
                    self._require_healthy(rank)
                locks.callback(lock.release)
            began = time.monotonic()
            yield
            self._held_seconds += time.monotonic() - began

    def _require_healthy(self, rank: int) -> None:
        process, _, errors = self._members[rank - 1]
        now, steps = time.monotonic() - self._held_seconds, int(self._steps[rank])
        if steps != self._last_seen[rank][0]:
            self._last_seen[rank] = (steps, now)
        if not process.is_alive():
            try:
                cause = errors.recv()
            except EOFError, BrokenPipeError:
                killed = process.exitcode == -9
                cause = f"exit code {process.exitcode}{', perhaps out of memory' if killed else ''}"
            raise NavprobeError(f"worker {rank} died ({cause})")
        if now - self._last_seen[rank][1] > HANG_SECONDS:
            raise NavprobeError(f"worker {rank} hung: it made no update in {HANG_SECONDS:.0f} s")

    def stop(self) -> None:
        """End the other workers. Inside `held`, that cannot cut an update in two."""
        members, self._members = self._members, []
        for process, _, _ in members:
            process.kill()
        for process, _, errors in members:
            process.join()
            errors.close()
        if self.size > 1:
            torch.set_num_threads(self._threads)


def _packed(brief: Brief, world: Any) -> Tensor:
    """The brief and the world as bytes, without the tensors that workers share, or the views."""
    tensors, layer = tensors_of(brief.policy), brief.policy.network.siamese
    table, layer.table = layer.table, None
    try:
        with holding(tensors, [tensor.new_empty(0) for tensor in tensors]):
            content = cloudpickle.dumps((vars(brief) | {"optimizer": None}, world))
    finally:
        layer.table = table
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


@contextmanager
def _clean_start() -> Iterator[None]:
    """Start a process that neither runs the user's script again nor answers Ctrl-C."""
    main = sys.modules["__main__"]
    on_main_thread = threading.current_thread() is threading.main_thread()
    sys.modules["__main__"] = ModuleType("__main__")
    previous = [signal.signal(n, signal.SIG_IGN) for n in STOP_SIGNALS] if on_main_thread else []
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for number, handler in zip(STOP_SIGNALS, previous, strict=False):
            signal.signal(number, handler)


def _apply(
    worker: Worker, rank: int, steps: Tensor, dones: DoneQueue, start: int, schedule: Schedule
) -> None:
    done = start + int(steps.sum())
    if done < schedule.end:
        worker.apply_gradient(schedule.progress(done))
        dones.append(rank, worker.dones)
        steps[rank] += worker.steps_per_update


def _work(
    rank: int,
    start: int,
    schedule: Schedule,
    threads: int,
    parcel: Tensor,
    optimizer: SharedOptimizer,
    buffers: list[Tensor],
    steps: Tensor,
    totals: Tensor,
    dones: DoneQueue,
    lock: Any,
    errors: Any,
) -> None:
    """The life of a worker process. The parent ends it."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        torch.set_num_threads(threads)
        given, world = pickle.loads(parcel.numpy().tobytes())  # made by our parent, a moment ago
        brief = Brief(**given | {"optimizer": optimizer})
        optimizer.bind(brief.policy.parameter_groups())
        for buffer, values in zip(brief.policy.buffers(), buffers, strict=True):
            buffer.data = values
        seed = np.random.SeedSequence(brief.seed, spawn_key=(start, rank))
        worker = Worker(brief, world.open(seed, optimizer.weights.device), rank)
        while True:
            while dones.is_full(rank):  # until worker 0 runs the callbacks
                time.sleep(_FULL_QUEUE_POLL_SECONDS)
            worker.compute_gradient(schedule.progress(start + int(steps.sum())))
            with lock:
                _apply(worker, rank, steps, dones, start, schedule)
                totals[rank] += worker.take_tally()
    except Exception as error:
        errors.send(f"{type(error).__name__}: {error}"[:2000])


def _exit_with_parent() -> None:
    if (parent := parent_process()) is not None:
        parent.join()
        os._exit(1)

"""`DoneQueue`: the episode ends of every worker's rollouts, on their way to the callbacks."""

import torch
from torch import Tensor

_CAPACITY = 64  # rollouts for each worker


class DoneQueue:
    """A buffer for each worker, which writes under its lock. The reader holds all the locks.

    :param rollout_dones: (n_steps, n_envs) a tensor with the shape, dtype and device of an entry.
    """

    def __init__(self, worker_count: int, rollout_dones: Tensor) -> None:
        self._entries = rollout_dones.new_zeros(worker_count, _CAPACITY, *rollout_dones.shape)
        self._counts = torch.zeros(worker_count, dtype=torch.int64)

    def get_shared_tensors(self) -> list[Tensor]:
        return [self._entries, self._counts]

    def is_full(self, rank: int) -> bool:
        return int(self._counts[rank]) == _CAPACITY

    def append(self, rank: int, rollout_dones: Tensor) -> None:
        self._entries[rank, int(self._counts[rank])] = rollout_dones
        self._counts[rank] += 1

    def pop_all(self) -> Tensor:
        """Remove all entries, and return them as (steps, n_envs), in the order of their ranks."""
        entries = [self._entries[rank, :count] for rank, count in enumerate(self._counts.tolist())]
        self._counts.zero_()
        return torch.cat(entries).flatten(0, 1)

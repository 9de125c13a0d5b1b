"""What this machine can do."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from navprobe.common.errors import InputError, require_known

if TYPE_CHECKING:
    import torch

PRECISIONS = ("auto", "bfloat16", "float32")
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def usable_cores() -> int:
    """The cores that this process may use, within its CPU affinity and any cgroup CPU quota."""
    from joblib import cpu_count

    return cpu_count()


def usable_threads() -> int:
    """`usable_cores`, or fewer if the environment limits threads, as a sweep does for its runs."""
    limits = [int(n) for name in THREAD_LIMITS if (n := os.environ.get(name, "")).isdecimal()]
    return max(1, min([usable_cores(), *limits]))


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Use at most `usable_cores` torch threads inside this context. torch ignores a CPU quota."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(min(thread_count, usable_cores()))
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def keep_freed_memory() -> None:
    """Spare a loop the page faults of getting its temporaries from the system anew.

    glibc hands freed memory back at once, unless it has seen a larger block freed (mallopt(3), on
    the dynamic mmap threshold). 32 MiB is the most that it heeds. Elsewhere this does nothing.
    """
    bytes(31 * 2**20)


def pick_device(name: "str | torch.device") -> "torch.device":
    """The torch device of that name. "auto" is the CPU, which is fast enough for one room."""
    import torch

    try:
        device = torch.device("cpu" if name == "auto" else name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"device {str(name)!r} is not available to torch ({reason}); mend that, or use cpu"
        ) from None
    return device


def _cpu_has_bfloat16() -> bool:
    """Every processor with AMX has this too. NumPy knows it under any version of torch."""
    from numpy._core._multiarray_umath import __cpu_features__

    return bool(__cpu_features__.get("AVX512BF16"))


def pick_dtype(precision: str, device: "torch.device") -> "torch.dtype":
    """For "auto", bfloat16 only where the hardware multiplies it natively."""
    import torch

    require_known(precision, PRECISIONS, "precision")
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and _cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def computing_in(precision: str, device: "torch.device") -> AbstractContextManager[Any]:
    """Matrix products run in bfloat16 within it, if that is what `precision` comes to."""
    import torch

    reduced = pick_dtype(precision, device) is torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16) if reduced else nullcontext()

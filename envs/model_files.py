"""Locating, downloading and reading the files of a Hugging Face model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from navprobe.common.errors import InputError, NavprobeError, is_disk_full
from navprobe.common.files import read_json

_FILE_PATTERNS = ["config.json", "*processor_config.json", "*.safetensors", "*.index.json"]
_TIMEOUT_SETTINGS = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
_MAX_TIMEOUT_S = 2_000_000  # epoll takes a signed 32-bit count of milliseconds


def get_model_directory(name: str) -> Path:
    """Return the directory of a local or hub model, downloading only if files are missing."""
    directory = Path(name) if Path(name).is_dir() else _find_in_cache(name) or _download(name)
    if not _has_weights(directory):
        raise InputError(f"encoder {name!r} needs a config.json and all its .safetensors weights")
    return directory


def read_model_config(directory: Path, name: str = "config.json") -> dict[str, Any]:
    """Return the content of the JSON file `name`, or {} if the model has no such file."""
    path = directory / name
    return read_json(path) if path.exists() else {}


def read_processor_config(directory: Path) -> dict[str, Any]:
    """Return the image processor's settings, with the same file precedence as transformers."""
    nested_config = read_model_config(directory, "processor_config.json").get("image_processor")
    return nested_config or read_model_config(directory, "preprocessor_config.json")


def _has_weights(directory: Path) -> bool:
    shards = read_model_config(directory, "model.safetensors.index.json").get("weight_map", {})
    return (
        (directory / "config.json").exists()
        and any(directory.glob("*.safetensors"))
        and all((directory / shard).exists() for shard in set(shards.values()))
    )


def _find_in_cache(name: str) -> Path | None:
    """Return the cached snapshot, or None if it is absent or incomplete."""
    from huggingface_hub import snapshot_download

    try:
        snapshot = snapshot_download(name, allow_patterns=_FILE_PATTERNS, local_files_only=True)
    except FileNotFoundError, ValueError:  # `_download` reports an invalid name
        return None
    directory = Path(snapshot)
    is_timm_model = "pretrained_cfg" in read_model_config(directory)
    has_scaling = is_timm_model or read_processor_config(directory)
    return directory if has_scaling and _has_weights(directory) else None


def _download(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        with _limit_timeouts():
            return Path(snapshot_download(name, allow_patterns=_FILE_PATTERNS))
    except errors.GatedRepoError:
        raise NavprobeError(
            f"encoder {name!r} is gated: accept its terms on its Hugging Face page, then run "
            "`hf auth login` or set HF_TOKEN"
        ) from None
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        raise InputError(
            f"encoder {name!r} is neither a directory nor a Hugging Face model. Check the name; "
            "for a private model, run `hf auth login` or set HF_TOKEN"
        ) from None
    except Exception as error:  # the hub client propagates the exceptions of its HTTP libraries
        if is_disk_full(error) or isinstance(error, PermissionError):
            raise
        cause = error.__cause__ or error
        reason = f"{type(cause).__name__}: {cause}".strip().splitlines()[0]
        raise NavprobeError(
            f"cannot download the encoder {name!r} ({reason}). With no network, run `hf download "
            f"{name} --local-dir DIRECTORY` elsewhere, and pass a copy of it as the encoder"
        ) from None


@contextmanager
def _limit_timeouts() -> Iterator[None]:
    """Cap the hub client's timeouts at 23 days inside this context.

    Mirrors ask for values such as HF_HUB_ETAG_TIMEOUT=1500000000, which raise OverflowError when
    the client opens a connection. The variables override the client's timeout arguments.
    """
    from huggingface_hub import constants

    original_timeouts = {name: getattr(constants, name) for name in _TIMEOUT_SETTINGS}
    try:
        for name, timeout in original_timeouts.items():
            setattr(constants, name, min(timeout, _MAX_TIMEOUT_S))
        yield
    finally:
        for name, timeout in original_timeouts.items():
            setattr(constants, name, timeout)

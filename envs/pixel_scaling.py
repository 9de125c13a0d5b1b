"""Measuring how a model's own image processor converts 8-bit colours to network input."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from navprobe.common.errors import InputError
from navprobe.common.files import cached_file, digest, read_json, write_json
from navprobe.envs.model_files import read_model_config, read_processor_config

_CACHE_VERSION = 1  # increase when `_measure_scaling` returns other values
_TEST_COLOURS = np.array([(0, 0, 0), (255, 255, 255), (200, 120, 30)], np.uint8)
_CHANNEL_ORDERS = {"RGB": [0, 1, 2], "BGR": [2, 1, 0]}


def get_pixel_scaling(directory: Path) -> dict[str, Any]:
    """Return `mean` and `std`, such that the model's input is `(pixel / 255 - mean) / std`.

    Both have one value for each input channel. `channels` is "BGR" for a model that takes that
    order, and is otherwise absent. The result is cached, since transformers is slow to import.
    """
    model_config = read_model_config(directory)
    if timm_config := model_config.get("pretrained_cfg"):
        return {"mean": timm_config["mean"], "std": timm_config["std"]}
    processor_config = read_processor_config(directory)
    if not processor_config:
        raise _make_missing_scaling_error(directory)
    key = digest(_CACHE_VERSION, version("transformers"), model_config, processor_config)
    return read_json(
        cached_file(
            f"scaling-{key}.json",
            lambda path: write_json(path, _measure_scaling(directory, processor_config)),
        )
    )


def _measure_scaling(directory: Path, processor_config: dict[str, Any]) -> dict[str, Any]:
    """Fit the scaling to the processor's output for black and white, and check a third colour."""
    processor = _load_processor(directory, processor_config)
    images = [np.tile(colour, (64, 64, 1)) for colour in _TEST_COLOURS]
    pixel_values = np.asarray(processor(images).get("pixel_values", []), np.float64)
    if pixel_values.ndim == 4 and pixel_values.shape[1] == 3:
        height, width = pixel_values.shape[2:]
        black, white, mixed = pixel_values[:, :, height // 2, width // 2]
        for channels, order in _CHANNEL_ORDERS.items():
            expected = black + (white - black) * _TEST_COLOURS[2, order] / 255
            if (white > black).all() and np.allclose(mixed, expected, atol=1e-4):
                std = 1 / (white - black)
                scaling = {
                    "mean": _round_values(-black * std, processor_config.get("image_mean")),
                    "std": _round_values(std, processor_config.get("image_std")),
                }
                return scaling if channels == "RGB" else scaling | {"channels": channels}
    raise InputError(
        f"the image processor in {directory} ({type(processor).__name__}) does not produce one "
        "linearly scaled RGB or BGR image; pass a function as the encoder"
    )


def _round_values(measured: np.ndarray, configured: Any) -> list[float]:
    """Remove float32 error, so that the recipe is the same on every machine."""
    if np.shape(configured) == (3,) and np.allclose(measured, configured, atol=1e-6):
        return list(configured)
    return [float(f"{value:.5g}") + 0.0 for value in measured.round(7)]


def _load_processor(directory: Path, processor_config: dict[str, Any]) -> Any:
    from transformers import AutoImageProcessor
    from transformers.image_processing_backends import PilBackend

    try:
        return AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
    except ValueError, ImportError:
        # The config names no class, or one that needs torchvision. Apply its standard settings.
        settings: dict[str, Any] = {
            "do_rescale": True,
            "rescale_factor": 1 / 255,
            "do_normalize": True,
        }
        names = [*settings, "image_mean", "image_std"]
        settings |= {name: processor_config[name] for name in names if name in processor_config}
        if settings["do_normalize"] and len(settings) < len(names):
            raise _make_missing_scaling_error(directory) from None
        return PilBackend(**settings)


def _make_missing_scaling_error(directory: Path) -> InputError:
    return InputError(
        f"the encoder in {directory} does not say how to scale images: it needs a "
        "preprocessor_config.json with image_mean and image_std. Or pass a function"
    )

"""Running a Hugging Face vision model as a frozen feature extractor."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoModel
from transformers.utils import logging

from navprobe.common.errors import InputError
from navprobe.common.hardware import pick_dtype
from navprobe.envs.observations import resized

_KEEP_FEATURES_IN_BFLOAT16 = (
    "ResNetModel",
    "Dinov2Model",
    "ViTModel",
)  # see benchmarks/encoders.py


class Backbone:
    """uint8 images (B, H, W, 3) -> the model's pooled output (B, D)."""

    def __init__(
        self,
        folder: Path,
        size: tuple[int, int],
        precision: str,
        mean: list[float],
        std: list[float],
        channels: str = "RGB",
    ) -> None:
        model, missing = _load(folder)
        # Some checkpoints have no pooler, and transformers then invents one at random.
        self._has_pooler = not any("pooler" in key for key in missing)
        if absent := [key for key in missing if "pooler" not in key]:
            raise InputError(f"the encoder in {folder} has no weights for {absent[0]}")
        model = getattr(model, "vision_model", model)
        if model.main_input_name != "pixel_values":
            raise InputError(f"the encoder in {folder} is not a vision model")
        if precision == "auto" and type(model).__name__ not in _KEEP_FEATURES_IN_BFLOAT16:
            precision = "float32"
        self._arguments = _unmasked(model)
        _fold_batch_norms(model)
        _lower_precision(model, pick_dtype(precision, torch.device("cpu")))
        self._model = model.to(memory_format=torch.channels_last)
        self._dtype = next(model.parameters()).dtype
        self._size, self._mean, self._std = size, 255 * torch.tensor(mean), 255 * torch.tensor(std)
        self._is_bgr = channels == "BGR"
        self._require_steady(folder)

    def _require_steady(self, folder: Path) -> None:
        """One image must always give the same features, or a goal could not be recognised."""
        card = np.random.default_rng(0).integers(256, size=(1, *self._size, 3), dtype=np.uint8)
        try:
            with torch.random.fork_rng(devices=[]):
                first, second = self(card).float(), self(card).float()
        except (RuntimeError, ValueError, TypeError, AttributeError, AssertionError) as error:
            raise InputError(
                f"the encoder in {folder} fails on an image of {self._size[1]} x {self._size[0]} "
                f"({str(error).strip().splitlines()[0]}); use another, or pass a function"
            ) from None
        if not (first - second).norm() <= 1e-3 * first.norm():
            raise InputError(
                f"the encoder in {folder} gives one image other features each time; use another"
            )

    def __call__(self, images: np.ndarray) -> torch.Tensor:
        squares = torch.from_numpy(np.stack([resized(i, *self._size[::-1]) for i in images]))
        if self._is_bgr:
            squares = squares.flip(3)
        pixels = ((squares - self._mean) / self._std).to(self._dtype).permute(0, 3, 1, 2)
        with torch.inference_mode():
            output = self._model(pixel_values=pixels, **self._arguments(len(images)))
        if self._has_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        hidden = output.last_hidden_state.float()
        return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)


def _load(folder: Path) -> tuple[Any, list[str]]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # an unused classifier is expected
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            model, report = AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
    except (OSError, ValueError, ImportError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"cannot load the encoder in {folder}: {reason}") from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
    return model.float().eval(), sorted(report["missing_keys"])


def _unmasked(model: Any) -> Callable[[int], dict[str, torch.Tensor]]:
    """More arguments for a batch of some size. A masked autoencoder is shown all its patches."""
    if type(model).__name__ != "ViTMAEModel":
        return lambda _: {}
    model.config.mask_ratio = 0.0
    in_order = torch.arange(model.embeddings.patch_embeddings.num_patches, dtype=torch.float32)
    return lambda count: {"noise": in_order.expand(count, -1)}


def _lower_precision(model: Any, dtype: torch.dtype) -> None:
    """ResNet's stem and first block stay in float32: they take small differences of large sums."""
    if type(model).__name__ != "ResNetModel":
        model.to(dtype)
        return
    for block in [block for stage in model.encoder.stages for block in stage.layers][1:]:
        block.to(dtype).register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))


def _fold_batch_norms(model: nn.Module) -> None:
    """Merge each of ResNet's frozen batch norms into the convolution before it."""
    for block in model.modules():
        if type(block).__name__ in ("ResNetConvLayer", "ResNetShortCut"):
            parts: Any = block
            parts.convolution = nn.utils.fuse_conv_bn_eval(parts.convolution, parts.normalization)
            parts.normalization = nn.Identity()
        elif isinstance(block, nn.ReLU) and type(model).__name__ == "ResNetModel":
            block.inplace = True

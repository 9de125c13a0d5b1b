"""Turning images into feature vectors with a frozen network."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError
from navprobe.common.files import atomic_path, cached_file, digest
from navprobe.common.hardware import keep_freed_memory
from navprobe.common.lazy import import_extra
from navprobe.common.progress import track
from navprobe.envs.image_file import ImageFile
from navprobe.envs.model_files import get_model_directory, read_model_config, read_processor_config
from navprobe.envs.pixel_scaling import get_pixel_scaling
from navprobe.envs.scene import Images

DEFAULT_ENCODER = "microsoft/resnet-50"
_USUAL_SIDE = 224
_BATCH = 8

EncoderSource = str | PathLike[str] | Callable[[np.ndarray], Any]


class Encoder:
    """A Hugging Face vision backbone, by name or folder, or a function.

    A backbone sees the whole frame, squeezed to its own input size with no crop. A function takes
    uint8 images (B, H, W, 3) and returns (B, D).

    :param precision: "auto" uses bfloat16 for the models that keep their features in it, where
        the processor has it. "float32" is exact.
    """

    def __init__(self, source: EncoderSource = DEFAULT_ENCODER, precision: str = "auto") -> None:
        if not callable(source) and not isinstance(source, str | PathLike):
            raise InputError(f"encoder must be a model's name, a folder or a function: {source!r}")
        self.source, self.precision = source, precision

    @classmethod
    def of(cls, encoder: "Encoder | EncoderSource") -> "Encoder":
        """The encoder itself, or one that is made from a name or a module."""
        return encoder if isinstance(encoder, Encoder) else cls(encoder)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_function"}

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """What identifies the features: the weights themselves, and the preprocessing."""
        if callable(self.source):
            test_card = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
            response = self.encode(test_card)
            name = getattr(self.source, "__qualname__", type(self.source).__qualname__)
            # Coarse, so that the same function is recognised on another processor.
            return {"encoder": name, "response": digest(response > np.median(response))}
        weights = hashlib.sha256()
        for path in sorted(self._directory.glob("*.safetensors")):
            with open(path, "rb") as file:
                weights.update(hashlib.file_digest(file, "sha256").digest())
        height, width = self._size
        size = height if height == width else f"{width} x {height}"
        return {
            "encoder": Path(self.source).name if Path(self.source).is_dir() else str(self.source),
            "weights": digest(weights.hexdigest(), read_model_config(self._directory)),
            "preprocessing": {"resize": f"whole frame to {size}, bilinear"} | self._scaling,
        }

    @cached_property
    def _size(self) -> tuple[int, int]:
        """The height and the width of the images that the model was made for."""
        config = read_model_config(self._directory)
        processor = read_processor_config(self._directory)
        sizes = [
            config.get("pretrained_cfg", {}).get("input_size", [])[1:],
            processor.get("crop_size") if processor.get("do_center_crop", True) else None,
            processor.get("size"),
            config.get("vision_config", config).get("image_size"),
        ]
        size = next(filter(None, sizes), _USUAL_SIDE)
        if isinstance(size, dict):
            size = [
                size.get(k, size.get("shortest_edge", _USUAL_SIDE)) for k in ("height", "width")
            ]
        height, width = np.broadcast_to(size, 2).tolist()
        return height, width

    @cached_property
    def _scaling(self) -> dict[str, Any]:
        return get_pixel_scaling(self._directory)

    @cached_property
    def _directory(self) -> Path:
        return get_model_directory(str(self.source))

    @cached_property
    def _function(self) -> Callable[[np.ndarray], Any]:
        if callable(self.source):
            return self.source
        from navprobe.envs.backbone import Backbone

        if "pretrained_cfg" in read_model_config(self._directory):
            import_extra("timm", "timm")
        keep_freed_memory()
        return Backbone(self._directory, self._size, self.precision, **self._scaling)

    def encode(self, images: np.ndarray) -> np.ndarray:
        """uint8 (B, H, W, 3) -> float32 (B, D)."""
        output = self._function(images)
        output = output.detach().float().cpu() if hasattr(output, "detach") else output
        features = np.asarray(output, dtype=np.float32)
        if features.ndim < 2 or len(features) != len(images):
            raise InputError(f"the encoder gave shape {features.shape} for {len(images)} images")
        return features.reshape(len(images), -1)

    def encode_all(self, images: Images) -> np.ndarray:
        """Features (N, D), reading a few images at a time."""
        features = np.empty((0, 0), np.float32)
        for start in track(range(0, len(images), _BATCH), f"Encoding {len(images)} views"):
            rows = range(start, min(start + _BATCH, len(images)))
            block = self.encode(np.stack([images[row] for row in rows]))
            if not start:
                limits.require_table_fits(len(images), block.shape[1])
                features = np.empty((len(images), block.shape[1]), np.float32)
            features[start : rows.stop] = block
        return features

    def encode_cached(self, images: ImageFile) -> np.ndarray:
        """`encode_all` for a file of the cache. A function may change, so is not cached."""
        if callable(self.source):
            return self.encode_all(images)

        def build(path: Path) -> None:
            features = self.encode_all(images)
            with atomic_path(path) as scratch, open(scratch, "wb") as file:
                np.save(file, features)

        code = Path(__file__).with_name("backbone.py").read_text(encoding="utf-8")
        key = digest(self.recipe, self.precision, code)
        return np.load(cached_file(f"{images.path.stem}-{key}.npy", build))

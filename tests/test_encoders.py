"""Downloading encoders from a mock hub, and scaling images as their own processors do."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from transformers.image_processing_backends import PilBackend

from navprobe.common.errors import InputError, NavprobeError
from navprobe.envs import Encoder
from navprobe.envs.model_files import get_model_directory
from navprobe.envs.pixel_scaling import get_pixel_scaling

IMAGES = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
NO_RESIZE = {"do_resize": False, "do_center_crop": False}
COMMIT = "a" * 40


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` as lab/model and lab/gated. Each request needs a new connection."""

    def do_GET(self):
        files, path = self.server.files, self.path.partition("?")[0]
        self.server.requested_paths.append(path)
        status, error_code = 200, ""
        if "lab/model" not in path and "lab/gated" not in path:
            status, error_code, body = 404, "RepoNotFound", b""
        elif "/tree/" in path:
            tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": n} for n in files]
            body = json.dumps(tree).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": "lab/model", "sha": COMMIT}).encode()
        elif "lab/gated" in path:
            status, error_code, body = 401, "GatedRepo", b""
        else:
            body = files[path.rpartition("/")[2]]
        self.send_response(status)
        self.send_header("X-Error-Code", error_code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_hub(monkeypatch, tmp_path, tiny_encoder):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.files = {path.name: path.read_bytes() for path in tiny_encoder.iterdir()}
        server.requested_paths = []
        endpoint = f"http://localhost:{server.server_port}"
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("setting", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_download_accepts_very_large_timeouts(mock_hub, monkeypatch, tiny_encoder, setting):
    monkeypatch.setattr(constants, setting, 1_500_000_000)
    assert Encoder("lab/model").recipe == Encoder(tiny_encoder).recipe | {"encoder": "lab/model"}
    assert getattr(constants, setting) == 1_500_000_000


def test_hub_is_contacted_only_for_an_incomplete_snapshot(mock_hub):
    directory = get_model_directory("lab/model")
    mock_hub.requested_paths.clear()
    assert get_model_directory("lab/model") == directory
    assert not mock_hub.requested_paths
    for name in mock_hub.files:
        (directory / name).unlink()
        assert (get_model_directory("lab/model") / name).read_bytes() == mock_hub.files[name]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/gated", "is gated.*hf auth login"),
        ("lab/misspelt", "Check the name"),
        ("./no/such/directory", "neither a directory"),
    ],
)
def test_download_error_names_its_cause(mock_hub, name, message):
    with pytest.raises(NavprobeError, match=message):
        get_model_directory(name)


def test_missing_weight_shard_is_refused(tmp_path, tiny_encoder):
    directory = shutil.copytree(tiny_encoder, tmp_path / "model")
    index = {"weight_map": {"first": "model.safetensors", "second": "missing.safetensors"}}
    (directory / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match=r"all its \.safetensors"):
        get_model_directory(str(directory))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in ("ConvNext", "ViT", "Bit", "CLIP", "Siglip", "Beit", "DeiT")),
        *((family, {}) for family in ("Levit", "MobileNetV2", "MobileViT", "EfficientNet")),
        ("EfficientNet", {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.47, 0.48, 0.49]}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("EfficientNet", {"include_top": False}),
        ("ViT", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [58, 57, 56]}),
        ("ViT", {"do_normalize": False}),
        ("ViT", {"image_mean": 0.4, "image_std": 0.2}),
    ],
)
def test_scaling_equals_the_processors(tmp_path, family, settings):
    processor = getattr(transformers, f"{family}ImageProcessorPil")(**settings)
    processor.save_pretrained(tmp_path)
    scaling = get_pixel_scaling(tmp_path)
    images = IMAGES[..., ::-1] if scaling.get("channels") == "BGR" else IMAGES
    actual = ((images / 255 - scaling["mean"]) / scaling["std"]).transpose(0, 3, 1, 2)
    expected = processor(list(IMAGES), **NO_RESIZE)["pixel_values"]
    np.testing.assert_allclose(actual, expected, atol=2e-4)


@pytest.mark.parametrize("family", ["EfficientNet", "MobileViT", "CLIP"])
def test_features_equal_the_models_under_a_nested_processor_config(tmp_path, tiny_encoder, family):
    directory = shutil.copytree(tiny_encoder, tmp_path / "model")
    (directory / "preprocessor_config.json").unlink()
    size = {"height": 32, "width": 32}
    processor = getattr(transformers, f"{family}ImageProcessorPil")(size=size, crop_size=size)
    config = {"image_processor": json.loads(processor.to_json_string())}
    (directory / "processor_config.json").write_text(json.dumps(config))
    inputs = processor(list(IMAGES), return_tensors="pt", **NO_RESIZE)
    with torch.inference_mode():
        expected = transformers.AutoModel.from_pretrained(directory)(**inputs).pooler_output
    actual = Encoder(directory, "float32").encode(IMAGES)
    np.testing.assert_allclose(actual, expected.flatten(1), atol=1e-3)


def test_recipe_of_a_standard_processor_is_that_of_stored_scenes(tiny_encoder):
    assert Encoder(tiny_encoder).recipe["preprocessing"] == {
        "resize": "whole frame to 224, bilinear",
        "mean": [0.4, 0.5, 0.6],
        "std": [0.2, 0.3, 0.4],
    }


def test_nonlinear_processor_is_refused(tmp_path, monkeypatch):
    transformers.ViTImageProcessorPil(image_std=0.123).save_pretrained(tmp_path)
    monkeypatch.setattr(PilBackend, "normalize", lambda _, image, *args, **kwargs: image**2)
    processor = transformers.ViTImageProcessorPil()
    monkeypatch.setattr("navprobe.envs.pixel_scaling._load_processor", lambda *_: processor)
    with pytest.raises(InputError, match="linearly scaled"):
        get_pixel_scaling(tmp_path)

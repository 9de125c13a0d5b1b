import gc
import os

import pytest
from hypothesis import settings
from support import SMALL_FLAGS, navprobe

# Before torch loads: one thread is the quickest on worlds this small, and rounds alike everywhere.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["COLUMNS"] = "200"  # rich reads it when a test module imports the console
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all that the libraries have defined


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAVPROBE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def blank_charts(request, monkeypatch):
    """Rendering is most of a report's time. Charts are built in all tests, and rendered in some."""
    if not request.node.get_closest_marker("renders"):
        monkeypatch.setattr("navprobe.probes.drawing.plotting._Figure.draw", lambda *_: None)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, private_cache):
    """A whole run, in a folder with an awkward name. Tests that change it work on a copy."""
    run = tmp_path_factory.mktemp("runs") / "mon café <b>"
    flags = ["--steps", 150_000, "--workers", 1, "--held-out-goals", 2, "--analysis", "standard"]
    navprobe("train", *SMALL_FLAGS, *flags, "--out", run)
    return run


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a small, random Hugging Face ResNet."""
    import torch
    from transformers import ResNetConfig, ResNetModel

    folder = tmp_path_factory.mktemp("tiny-resnet")
    torch.manual_seed(0)
    model = ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]))
    model(torch.randn(4, 3, 32, 32) + 1)  # so that the batch norms are not the identity
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}'
    )
    return folder

"""Envs, geometry, probes, encoding and start-up, each against its plain alternative."""

import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import torch
from measure import NAVPROBE, ROOM, faster, sooner, timed
from stock import Hdf5Env, dense_rvd, scikit_ridge

from navprobe import rvd
from navprobe.agents import A3C
from navprobe.envs import Encoder
from navprobe.envs.observations import resized
from navprobe.envs.poses import heading_vectors
from navprobe.probes import ProbeMonitor
from navprobe.probes.context import ProbeContext
from navprobe.probes.ridge import PENALTIES
from navprobe.rvd import experiment


def _rate(env, actions):
    def play():
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    env.reset(seed=0)
    return len(actions) / timed(play, 3)[0]


def envs():
    actions, env = np.random.default_rng(0).integers(4, size=10_000), gym.make(ROOM)
    with tempfile.TemporaryDirectory() as folder:
        scene = env.unwrapped.task.scenes[0]
        with h5py.File(Path(folder, "a.h5"), "w") as file:
            file["graph"] = scene.graph
            file["resnet_feature"] = np.repeat(scene.features[:, None], 10, axis=1)
        reader = Hdf5Env(Path(folder, "a.h5"))
        theirs = len(actions) / timed(lambda: [reader.step(action) for action in actions], 3)[0]
        reader.file.close()
    yield faster("`gym.make` steps/s, features", _rate(env, actions), theirs, 10)
    pixels = gym.make(ROOM, observation="pixels")
    yield faster("`gym.make` steps/s, pixels", _rate(pixels, actions), theirs)

    batch = gym.make_vec(ROOM, 4096, observation="index")
    batch.reset(seed=0)
    block = np.random.default_rng(0).integers(4, size=(600, 4096))
    ours = block.size / timed(lambda: [batch.step(row)[1].sum() for row in block], 3)[0]
    theirs = _rate(gym.make("minigrid:MiniGrid-FourRooms-v0"), actions % 3)
    yield faster("`gym.make_vec` steps/s, 4,096 envs, index", ours, theirs, 500)


def rvd_geometry():
    points = experiment.random_points(np.random.default_rng(7))
    found = experiment.run_band(points, (0, 0.3))
    search = (found.starts, found.ends, experiment.MIDPOINT_CANDIDATES, found.mask)
    ours, results = timed(
        lambda: (
            rvd.distances(points, experiment.CAMERAS, (0, 0), found.mask),
            rvd.midpoints(points, *search),
        ),
        5,
    )
    theirs, expected = timed(lambda: dense_rvd(points, experiment.CAMERAS, *search))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-6)
    yield sooner("RVD distances and midpoints, same results", ours, theirs, 30)


def probes():
    env = gym.make(ROOM)
    agent = A3C(env, seed=0, workers=1)
    monitor = ProbeMonitor(agent.policy, env)
    agent.learn(100_000)
    codes = [
        monitor.activity()["bathroom"]["scene"],
        monitor.untrained["bathroom"]["scene"],
        monitor.inputs("bathroom"),
    ]

    def decode(fit):
        results = []
        for k, features in enumerate(codes):
            context = ProbeContext(monitor.representation("bathroom", features), "auto", 0, 0)
            for each in (context, context.shuffled())[: 1 + (k == 0)]:
                results += [
                    fit(each, targets)
                    for targets in (each.rows.position, heading_vectors(each.heading))
                ]
        return np.array(results)

    ours, results = timed(lambda: decode(ProbeContext.ridge), 3)
    theirs, expected = timed(
        lambda: decode(lambda s, targets: scikit_ridge(s.rows.features, targets, s.fold, PENALTIES))
    )
    np.testing.assert_allclose(results, expected, atol=1e-4)
    yield sooner("Ridge probes with all controls, same results", ours, theirs, 10)


def encoding():
    from transformers import AutoModel, logging

    scenes = gym.make("NavProbe/Rooms-v0").unwrapped.task.scenes
    images = [scene.images[k] for scene in scenes for k in range(0, len(scene), 7)]
    batches = [np.stack(images[start : start + 8]) for start in range(0, len(images), 8)]
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    encoder, model = Encoder(), AutoModel.from_pretrained("microsoft/resnet-50")
    mean, std = (encoder.recipe["preprocessing"][key] for key in ("mean", "std"))

    @torch.inference_mode()
    def eager(batch):
        pixels = (np.stack([resized(image, 224, 224) for image in batch]) / 255 - mean) / std
        planes = torch.tensor(pixels).float().permute(0, 3, 1, 2).contiguous()
        return model(planes).pooler_output.flatten(1).numpy()

    def rate_and_features(encode):
        encode(batches[0])
        seconds, features = timed(lambda: np.concatenate([encode(batch) for batch in batches]))
        return len(images) / seconds, torch.tensor(features)

    (ours, fast), (theirs, exact) = map(rate_and_features, (encoder.encode, eager))
    cosine = torch.cosine_similarity(fast, exact).min()
    work = f"Views encoded a second (least cosine of {len(images)}: {cosine:.4f})"
    yield faster(work, ours, theirs, "2.5; 0.999")


def start_up():
    def seconds(command):
        return timed(lambda: subprocess.run(command, capture_output=True, check=True), 5)[0]

    def making(env_id):
        return [sys.executable, "-c", f"import navprobe, gymnasium; gymnasium.make({env_id!r})"]

    theirs = seconds([sys.executable, "-c", "import torch"])
    commands = {
        "`navprobe --help`": [*NAVPROBE, "--help"],
        "`navprobe train --help`": [*NAVPROBE, "train", "--help"],
        "Import and first `gym.make`: Points": making("NavProbe/Points-v0"),
        "Import and first `gym.make`: cached Bathroom": making(ROOM),
    }
    for name, command in commands.items():
        yield sooner(name, seconds(command), theirs, 1)


GROUPS = [envs, rvd_geometry, probes, encoding, start_up]

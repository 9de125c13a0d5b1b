"""Build a room with the default encoder, and compare its features with transformers' own model.

It needs the network. `.ci/run` calls it with empty HF_HOME and NAVPROBE_CACHE directories.
"""

import gymnasium as gym
import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from navprobe.envs import Encoder
from navprobe.envs.encoders import DEFAULT_ENCODER


def compute_reference_features(images):
    """Return (N, 2048) features of whole frames, from the files that navprobe downloaded."""
    processor = AutoImageProcessor.from_pretrained(DEFAULT_ENCODER, local_files_only=True)
    model = AutoModel.from_pretrained(DEFAULT_ENCODER, local_files_only=True).eval()
    squares = [
        Image.fromarray(image).resize((224, 224), Image.Resampling.BILINEAR) for image in images
    ]
    with torch.inference_mode():
        output = model(**processor(squares, do_resize=False, return_tensors="pt"))
    return output.pooler_output.flatten(1).numpy()


def main():
    scene = gym.make("NavProbe/Bathroom-v0").unwrapped.task.scenes[0]
    assert scene.features.shape == (180, 2048), scene.features.shape
    states = [0, 45, 90, 135, 179]
    images = np.stack([scene.images[state] for state in states])
    expected = compute_reference_features(images)
    np.testing.assert_allclose(Encoder(precision="float32").encode(images), expected, atol=1e-3)
    # The scene's features are computed in bfloat16 where the CPU supports it.
    errors = np.linalg.norm(scene.features[states] - expected, axis=1)
    relative_error = (errors / np.linalg.norm(expected, axis=1)).max()
    assert relative_error < 0.05, relative_error
    print(f"{DEFAULT_ENCODER}: the largest relative error of a view is {relative_error:.2g}")


if __name__ == "__main__":
    main()

"""How far bfloat16 moves each encoder's features. It prints the table of docs/scenes.md.

Usage: python benchmarks/encoders.py [MODEL ...]. Where the processor lacks it, torch emulates it.
"""

import sys

import numpy as np

from navprobe.envs import Encoder
from navprobe.envs.rooms.builtin import DRAWINGS
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.rooms.interior import room_renderer
from navprobe.envs.rooms.plans import drawn_plan

MODELS = ["microsoft/resnet-50", "facebook/dinov2-small", "google/vit-base-patch16-224"]
MODELS += ["timm/resnet50.a1_in1k"]
VIEWS = 16


def least_cosine(first, second):
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return ((first * second).sum(axis=1) / lengths).min()


if __name__ == "__main__":
    plan = drawn_plan("bathroom", DRAWINGS["bathroom"])
    renderer, places = room_renderer(plan, 0, Camera()), plan.locations
    images = np.stack([renderer.render(places[3 * k % len(places)], 90 * k) for k in range(VIEWS)])
    print("| Model | Least cosine | With the mean view taken out |\n|---|---|---|")
    for name in sys.argv[1:] or MODELS:
        exact, rough = (Encoder(name, kind).encode(images) for kind in ("float32", "bfloat16"))
        centred = least_cosine(exact - exact.mean(axis=0), rough - exact.mean(axis=0))
        print(f"| `{name}` | {least_cosine(exact, rough):.4f} | {centred:.4f} |", flush=True)

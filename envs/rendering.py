"""The `rgb_array` frame (the view, the goal, and a plan with the path), and animations of it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from navprobe.common.files import atomic_path
from navprobe.envs.poses import heading_vectors
from navprobe.envs.scene import Scene
from navprobe.envs.task import Task

PANEL, CAPTION = 256, 24
_MAX_FRAMES_PER_EPISODE = 60
_STEP_MS, _PAUSE_MS = 300, 1200
_AGENT, _GOAL = "#0072b2", "#d55e00"


def render_frame(task: Task, path: Sequence[int], goal: int) -> np.ndarray:
    """(280, 768, 3) uint8 for the states visited so far, in task-wide numbers."""
    index = task.scene_of[goal]
    scene, offset = task.scenes[index], task.offsets[index]
    states, goal = np.array(path) - offset, goal - offset
    panels = {
        "view": view_picture(scene, states[-1]),
        "goal": view_picture(scene, goal),
        "plan": _plan(scene, states, goal),
    }
    frame = Image.new("RGB", (3 * PANEL, PANEL + CAPTION), "white")
    for column, (caption, panel) in enumerate(panels.items()):
        fitted = ImageOps.pad(panel, (PANEL - 8, PANEL - 8), color="white")
        frame.paste(fitted, (column * PANEL + 4, CAPTION))
        centre = ((column + 0.5) * PANEL, CAPTION / 2)
        ImageDraw.Draw(frame).text(centre, caption, "black", anchor="mm", font_size=15)
    return np.array(frame)


def write_animation(task: Task, paths: list[list[int]], goals: np.ndarray, out: Path) -> None:
    """A GIF of one episode after another. A long one is cut short."""
    frames, durations = [], []
    for path, goal in zip(paths, goals, strict=False):
        count = min(len(path), _MAX_FRAMES_PER_EPISODE)
        frames += [Image.fromarray(render_frame(task, path[: k + 1], goal)) for k in range(count)]
        durations += [_STEP_MS] * (count - 1) + [_PAUSE_MS]
    with atomic_path(out) as scratch:
        frames[0].save(
            scratch, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
        )


def view_picture(scene: Scene, state: int) -> Image.Image:
    """A state's image or, in a scene with none, its features as a grey square."""
    if scene.images is not None:
        return Image.fromarray(scene.images[state])
    features = scene.features[state]
    side = int(np.ceil(np.sqrt(len(features))))
    grey = np.zeros(side**2, np.uint8)
    grey[: len(features)] = 255 * (features - features.min()) / (np.ptp(features) or 1)
    square = Image.fromarray(grey.reshape(side, side)).convert("RGB")
    return square.resize((PANEL, PANEL), Image.Resampling.NEAREST)


def _plan(scene: Scene, states: np.ndarray, goal: int) -> Image.Image:
    side = 2 * PANEL  # drawn large and shrunk, for smooth lines
    low, high = scene.position.min(axis=0), scene.position.max(axis=0)
    scale = 0.84 * side / max((high - low).max(), 1e-6)
    pixel = side / 2 + (scene.position - (low + high) / 2) * scale * [1, -1]
    image = Image.new("RGB", (side, side), "#f4f4f4")
    draw = ImageDraw.Draw(image)
    for point in pixel[np.unique(scene.location, return_index=True)[1]]:
        draw.circle(tuple(point), 4, "#aaaaaa")
    draw.line([tuple(point) for point in pixel[states]], _AGENT, width=5, joint="curve")
    draw.circle(tuple(pixel[states[0]]), 8, _AGENT)
    for state, colour, size in ((goal, _GOAL, 30), (states[-1], _AGENT, 22)):
        corners = heading_vectors(scene.heading[state] + np.array([0, 145, -145])) * [size, -size]
        draw.polygon([tuple(point) for point in pixel[state] + corners], colour, "white")
    return image

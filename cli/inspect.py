"""`navprobe inspect`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from navprobe.cli.console import say
from navprobe.cli.parsing import parse
from navprobe.common.errors import InputError, first_few, require_number
from navprobe.envs.registration import WORLDS, world_builder

if TYPE_CHECKING:
    from navprobe.envs.scene import Scene

_LISTED = 6


@dataclass(frozen=True)
class Inspect:
    """Say what a scene holds, and draw its plan with state numbers so that goals can be picked."""

    scene: Positional[str]
    """A scene file, or an id such as NavProbe/Bathroom-v0."""
    states: tuple[int, ...] = ()
    """The states whose views to show. By default some goals, and a short walk."""
    out: Path | None = None
    """The picture to write: .png, or .pdf to zoom in. By default NAME-plan.png here."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Inspect, "inspect", arguments)
    from navprobe.envs.goals import choose_goals
    from navprobe.envs.scene import Scene
    from navprobe.envs.sources.dump_reader import read_dump
    from navprobe.probes.drawing.scene_picture import draw_scene

    if command.scene in WORLDS:
        built = world_builder(command.scene)()
        if isinstance(built, tuple):
            raise InputError(f"{command.scene} has no scene of its own; give a scene file's path")
        scenes, notes, stem = built if isinstance(built, list) else [built], [], None
    else:
        dump = read_dump(Path(command.scene))
        scenes, notes, stem = [Scene(**dump.fields)], dump.notes, Path(command.scene).stem
    for scene in scenes:
        goals = choose_goals([scene], None)[0]
        for line in (*describe_layout(scene), *describe_views(scene), *notes):
            say(line)
        if scene.edits and scene.ancestors:
            say(f"edited from {scene.ancestors[-1][0]}: {'; '.join(scene.edits)}")
        say(f"default goals: {' '.join(map(str, goals))}")
        for state in command.states:
            require_number("each of --states", state, 0, len(scene) - 1)
        out = command.out or Path(f"{stem or scene.name}-plan.png")
        out = out.with_stem(f"{out.stem}-{scene.name}") if command.out and len(scenes) > 1 else out
        draw_scene(scene, out, command.states)
        say(f"Plan: {out}")


def describe_layout(scene: "Scene") -> list[str]:
    """The sizes in metres show at once if a capture had the wrong units or the wrong way up."""
    import numpy as np

    from navprobe.envs.poses import group_headings

    width, depth = np.ptp(scene.position, axis=0)
    moves = np.linalg.norm(np.diff(scene.links, axis=1), axis=-1)
    spacing = f", {np.median(moves):.2f} m apart" if len(moves) else ""
    sizes = sorted(np.unique_counts(scene.part[~scene.closed]).counts.tolist(), reverse=True)
    closed = f", with {scene.closed.sum()} states closed" if scene.closed.any() else ""
    parts = f"{len(sizes)} disconnected parts, of {first_few(sizes, _LISTED)} states"
    return [
        f"{scene.name}: {len(scene):,} states at {scene.location.max() + 1:,} locations with "
        f"{group_headings(scene.heading).max() + 1} headings, "
        f"over {width:.2f} x {depth:.2f} m{spacing}",
        f"connected: {'all in one part' if len(sizes) == 1 else parts}{closed}",
    ]


def describe_views(scene: "Scene") -> list[str]:
    encoder = scene.recipe.get("encoder", "an unrecorded encoder")
    images = "with no images" if scene.images is None else "with images"
    pairs = look_alikes(scene)
    examples = ", ".join(f"{a} and {b}" for a, b in pairs[:_LISTED])
    count = len({state for pair in pairs for state in pair})
    return [
        f"views: {scene.features.shape[1]:,} features by {encoder}, {images}",
        f"look-alike views: {f'{count} states, such as {examples}' if pairs else 'none'}",
    ]


def look_alikes(scene: "Scene", closeness: float = 0.1) -> list[tuple[int, int]]:
    """Each state with its nearest view, if that is within `closeness` of the usual distance."""
    import numpy as np
    from sklearn.neighbors import NearestNeighbors

    if len(scene) < 2:
        return []
    features = scene.features - scene.features.mean(axis=0)
    usual = np.sqrt(2 * np.einsum("nd,nd->", features, features) / len(features))
    # A random projection finds the candidates quickly; their distances are then exact.
    sketch = features @ np.random.default_rng(0).standard_normal(
        (features.shape[1], 32), np.float32
    )
    nearest = NearestNeighbors(n_neighbors=1).fit(sketch).kneighbors()[1][:, 0]
    gap = np.linalg.norm(features - features[nearest], axis=1)
    close = [
        state
        for state in np.argsort(gap, kind="stable").tolist()
        if gap[state] <= closeness * usual
    ]
    return list(dict.fromkeys((min(s, int(nearest[s])), max(s, int(nearest[s]))) for s in close))

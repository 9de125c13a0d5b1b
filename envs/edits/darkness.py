"""Blanking the view of any scene, in some states or at some steps of each episode."""

from collections.abc import Iterable, Sequence
from typing import Any

from navprobe.common.errors import InputError, first_few, require_number
from navprobe.envs.edits.lineage import darkened, edited, require_scene
from navprobe.envs.scene import Scene


def darken(scene: Scene, states: Sequence[int] | None = None, steps: range | None = None) -> Scene:
    """Show the scene's mean view, which says nothing of where one is.

    :param states: These always look so, even as goals.
    :param steps: At these steps of an episode every state does, and the goal stays as it is.
        `range(2, 6)` blanks the four views that follow the second to the fifth action.
    """
    require_scene(scene)
    if (states is None) == (steps is None):
        raise InputError("darken takes either states= or steps=; give one")
    if steps is not None:
        if not isinstance(steps, range) or steps.step != 1 or not 1 <= steps.start < steps.stop:
            raise InputError(f"steps must be a range from 1 or later, such as range(2, 6): {steps}")
        if scene.dark_steps:
            raise InputError(f"scene {scene.name!r} has dark steps already; edit its parent")
        when = f"darkness at steps {steps.start} to {steps[-1]}"
        return edited(scene, when, dark_steps=(steps.start, steps.stop))
    chosen: list[Any] = list(states) if isinstance(states, Iterable) else [states]
    require_number("the number of dark states", len(chosen), 1)
    for state in chosen:
        require_number("each dark state", state, 0, len(scene) - 1, whole=True)
    blank = scene.features[~scene.closed].mean(axis=0)
    origin = scene.origin | {"source": scene.drawn_from}
    changes = darkened(scene.features, scene.images, origin, chosen, blank)
    return edited(scene, f"darkness in states {first_few(chosen, 6)}", **changes)

"""Edits of a furnished room. Every view is drawn and encoded again, and then cached.

The rest of the room keeps its shapes, colours and textures. Only shadows come and go with a piece.
"""

from dataclasses import replace

import numpy as np

from navprobe.common.errors import InputError, require_known
from navprobe.envs.edits.lineage import (
    Place,
    position_of,
    redrawn,
    states_at,
    with_moves_changed,
    world_of,
    written,
)
from navprobe.envs.encoders import DEFAULT_ENCODER, Encoder, EncoderSource
from navprobe.envs.rooms.builtin import ROOM, Room
from navprobe.envs.rooms.plans import CATALOGUE, Placement, Plan
from navprobe.envs.rooms.random_rooms import mean_colours
from navprobe.envs.scene import Scene
from navprobe.envs.task import describe_recipe_change

AnyEncoder = Encoder | EncoderSource | None


def room_of(scene: Scene) -> Room:
    return world_of(scene, ROOM, Room.from_origin)


def add_obstacle(
    scene: Scene, place: Place, piece: str = "wardrobe", encoder: AnyEncoder = None
) -> Scene:
    """Stand a piece of furniture on one place, whose states are then closed.

    :param encoder: The scene's own, if that is not a default one.
    """
    require_known(piece, CATALOGUE, "piece")
    room, point = room_of(scene), scene.position[states_at(scene, place)[0]]
    x, y = room.plan.cell_at(point)
    if not room.plan.walkable[x, y]:
        raise InputError(f"something stands at {written(point)} already; choose another place")
    plan = replace(room.plan, added=(*room.plan.added, Placement(piece, x, y, x + 1, y + 1, 0)))
    return _drawn(scene, f"a {piece} at {written(point)}", replace(room, plan=plan), encoder)


def remove_obstacle(scene: Scene, place: Place, encoder: AnyEncoder = None) -> Scene:
    """Take away the piece that covers (x, y). New states under it come after the rest."""
    room, point = room_of(scene), position_of(scene, place)
    x, y = room.plan.cell_at(point)
    covering = [p for p in room.plan.standing if p.x0 <= x < p.x1 and p.y0 <= y < p.y1]
    if not covering:
        raise InputError(f"no furniture stands at {written(point)}; see `navprobe inspect`")
    description = f"the {covering[0].piece.replace('_', ' ')} at {written(point)} removed"
    return _drawn(scene, description, replace(room, plan=room.plan.without(covering[0])), encoder)


def hide_half(scene: Scene, which: str, encoder: AnyEncoder = None) -> Scene:
    """Grey out the "near" or the "far" half of each view's pixels."""
    require_known(which, ("near", "far"), "half")
    room = room_of(scene)
    if room.camera.depth != "all":
        raise InputError(f"half of each view of {scene.name!r} is hidden already; edit a whole one")
    camera = replace(room.camera, depth="far" if which == "near" else "near")
    return _drawn(scene, f"the {which} half hidden", replace(room, camera=camera), encoder)


def poses_after(scene: Scene, plan: Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The graph, positions and headings of the scene's room, once its plan is `plan`."""
    headings = scene.heading[scene.location == scene.location[0]]
    old, new = scene.position[:: len(headings)], plan.walkable
    new[plan.cell_at(old)] = False
    places = np.vstack([old, np.argwhere(new) * plan.step + plan.origin])
    graph, position, heading = plan.poses(places, headings)
    before = room_of(scene).plan.poses(old, headings)[0]
    return with_moves_changed(scene, before, graph), position, heading


def _drawn(scene: Scene, description: str, room: Room, given: AnyEncoder) -> Scene:
    small = scene.recipe.get("encoder") == mean_colours.__name__
    encoder = Encoder.of(given or (mean_colours if small else DEFAULT_ENCODER))
    own = {key: value for key, value in scene.recipe.items() if key != "depth"}
    known = given or small or own.get("encoder") == DEFAULT_ENCODER
    if not known or describe_recipe_change(own, encoder.recipe):
        raise InputError(
            f"the views of {scene.name!r} were made by another encoder ({own.get('encoder')}); "
            "give that one to the edit, as encoder="
        )
    graph, position, heading = poses_after(scene, room.plan)
    views = room.views(position, heading, encoder, f"{scene.name}: {description}")
    return redrawn(scene, description, graph=graph, position=position, heading=heading, **views)

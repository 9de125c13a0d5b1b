"""The four built-in rooms, with as many locations as the paper's: 45, 102, 117 and 169."""

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import require_known, require_number
from navprobe.common.files import digest, plain_values
from navprobe.envs.encoders import DEFAULT_ENCODER, Encoder, EncoderSource
from navprobe.envs.image_file import ImageFile
from navprobe.envs.poses import turn_headings
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.rooms.plans import CATALOGUE, MAX_AREA, Placement, Plan, drawn_plan
from navprobe.envs.scene import Scene, view_fields

DRAWINGS = {
    "bathroom": """
        UUUU.o.w
        UUUU....
        ........
        s.......
        s......D
        s......D
        ........
        p...KK.p
    """,
    "bedroom": """
        p..nBBBBn..l
        ....BBBB....
        ....BBBB...D
        W...BBBB...D
        W..........D
        W...........
        W...........
        K.......t.SS
        ........t.SS
        K..........l
        K...c.......
        ...EEE.....p
    """,
    "living_room": """
        pKK..VVV..KKl
        .............
        .............
        SS...ttt....F
        SS...ttt....F
        ............F
        ....SSSS.....
        ....SSSS.....
        D............
        D............
        D........c...
        l.......EEE.p
    """,
    "kitchen": """
        CCCCOOCCCsssCCRR
        ................
        ................
        C...............
        C...IIIII......D
        C...IIIII......D
        C..............D
        ................
        ................
        .........c.c....
        K.......TTTTT...
        K.......TTTTT...
        .........c.c....
        p..w.DDD.......p
    """,
}


ROOM = "room"  # the source that a scene's origin names


@dataclass(frozen=True)
class Room:
    """All that is needed to draw the views of a furnished room, from any poses."""

    plan: Plan
    seed: int
    camera: Camera
    draft: bool

    def views(
        self, position: np.ndarray, heading: np.ndarray, encoder: Encoder, name: str
    ) -> dict[str, Any]:
        """The `features`, `images` and `origin` of a scene with those poses."""

        def make_drawer() -> Callable[[int], np.ndarray]:
            from navprobe.envs.rooms.interior import room_renderer

            renderer = room_renderer(self.plan, self.seed, self.camera, self.draft)
            return lambda state: renderer.render(position[state], heading[state])

        origin = plain_values(asdict(self) | {"source": ROOM}, "a room")
        key = digest(_drawing_code(), position, heading, origin)
        images = ImageFile.cached(
            f"room-{key}", self.camera.shape, len(position), make_drawer, f"Rendering {name}"
        )
        return view_fields(encoder.encode_cached(images), images, origin)

    @classmethod
    def from_origin(cls, origin: dict[str, Any]) -> Self:
        plan = dict(origin["plan"])
        for key in ("placements", "added", "removed"):
            plan[key] = tuple(Placement(piece, *map(int, box)) for piece, *box in plan[key])
            for placement in plan[key]:
                require_known(placement.piece, CATALOGUE, "piece")
        plan |= {"free": np.array(plan["free"], bool), "origin": tuple(plan["origin"])}
        limits.require_within(plan["free"].size * plan["step"] ** 2, MAX_AREA, "square metres", "")
        return cls(Plan(**plan), int(origin["seed"]), Camera(**origin["camera"]), origin["draft"])


def room_scene(
    plan: Plan,
    name: str,
    seed: int = 0,
    turn_angle: float = 90,
    camera: Camera | None = None,
    encoder: Encoder | EncoderSource = DEFAULT_ENCODER,
    draft: bool = False,
) -> Scene:
    """A plan as a scene. Its views are rendered and encoded once, and then come from the cache.

    :param draft: Coarser curves and light, which are quicker, and enough for small images.
    """
    require_number("seed", seed, 0, whole=True)
    camera, encoder = camera or Camera(), Encoder.of(encoder)
    recipe = encoder.recipe | camera.recipe
    graph, position, heading = plan.poses(plan.locations, turn_headings(turn_angle))
    views = Room(plan, int(seed), camera, draft).views(position, heading, encoder, name)
    return Scene(name=name, graph=graph, position=position, heading=heading, recipe=recipe, **views)


@functools.cache
def _drawing_code() -> str:
    """A hash of the code that decides how rooms look, so that the cache can never be stale."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    files = [path for path in files if path.stem not in ("builtin", "random_rooms")]
    return digest(*(np.frombuffer(path.read_bytes(), np.uint8) for path in files))


def _rooms(*kinds: str) -> Callable[..., list[Scene]]:
    def build(
        seed: int = 0,
        turn_angle: float = 90,
        depth: str = "all",
        encoder: Encoder | EncoderSource = DEFAULT_ENCODER,
    ) -> list[Scene]:
        """:param seed: Another seed keeps the plan, and changes colours and decoration."""
        require_number("seed", seed, 0, whole=True)
        encoder = Encoder.of(encoder)
        return [
            room_scene(
                drawn_plan(kind, DRAWINGS[kind]),
                f"{kind}-{seed}" if seed else kind,
                len(DRAWINGS) * seed + list(DRAWINGS).index(kind),
                turn_angle,
                Camera(depth=depth),
                encoder,
            )
            for kind in kinds
        ]

    return build


bathroom, bedroom, living_room, kitchen = (_rooms(kind) for kind in DRAWINGS)
all_rooms = _rooms(*DRAWINGS)

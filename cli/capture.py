"""`navprobe capture {thor,mesh,room,photos}`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from navprobe.cli.console import say
from navprobe.cli.parsing import parse
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.common.files import numbered
from navprobe.common.locks import locked_file
from navprobe.envs.encoders import DEFAULT_ENCODER, Encoder
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.thor.settings import ThorSettings


@dataclass(frozen=True, kw_only=True)
class _Capture:
    out: Path
    """The scene file to write, such as room.h5."""
    encoder: str = DEFAULT_ENCODER
    """A Hugging Face vision model, by name or folder."""
    overwrite: bool = False
    """Replace the file if it exists."""

    def write(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Thor(_Capture):
    """Capture an AI2-THOR room, verifying each pose and move."""

    source: Positional[str]
    """An iTHOR or RoboTHOR name such as FloorPlan401, or a ProcTHOR house as .json."""
    thor: ThorSettings = field(default_factory=ThorSettings)

    def write(self) -> None:
        from navprobe.envs.thor.capture import capture_room

        capture_room(self.source, self.thor, Encoder(self.encoder)).scene.save(self.out)


@dataclass(frozen=True, kw_only=True)
class Mesh(_Capture):
    """Find the walkable grid of a textured mesh, and render it."""

    source: Positional[Path]
    """A .glb, .gltf, .obj or .ply file."""
    step: float = 0.5
    """Metres between locations."""
    turn_angle: float = 90.0
    up: str | None = None
    """The mesh's upward axis, as in --up z or --up=-y. By default it is worked out."""
    scale: float | None = None
    """Metres for each unit of the mesh. By default it is worked out."""
    floor: float | None = None
    """The height of the storey to walk on. By default the lowest."""
    start: tuple[float, float] | None = None
    """Keep the part connected to this (x, y), in place of the largest part."""
    camera: Camera = field(default_factory=Camera)

    def write(self) -> None:
        from navprobe.envs.sources.mesh import mesh_viewpoints

        options = (self.step, self.turn_angle, self.up, self.scale, self.floor, self.start)
        views = mesh_viewpoints(self.source, self.camera, *options)
        views.save(self.out, Encoder(self.encoder), self.camera.recipe)


@dataclass(frozen=True, kw_only=True)
class _OfPositions(_Capture):
    unit: Literal["m", "cm", "mm"] | None = None
    """Of the positions, if the file does not say."""
    floor_axes: str | None = None
    """Which two of x, y and z are the floor, such as xz. By default those that are not level."""


@dataclass(frozen=True, kw_only=True)
class Room(_OfPositions):
    """Furnish a floor plan, or make a new room from a seed, and render it."""

    source: Positional[str]
    """A seed, a kind of room, a ROS map's .yaml, or a floor plan as a table, JSON or an .npy."""
    kind: str | None = None
    """bathroom, bedroom, living_room or kitchen. By default the seed chooses."""
    seed: int = 0
    """For the furniture and decoration."""
    plan: str | None = None
    """Which plan to take, if the JSON file maps names to lists."""
    resolution: float | None = None
    """The side of a cell in metres, if the .npy is a boolean array [x, y] with True for floor."""
    step: float = 0.5
    """Metres between locations. A finer plan is thinned to it."""
    turn_angle: float = 90.0
    camera: Camera = field(default_factory=Camera)

    def write(self) -> None:
        from navprobe.envs.rooms import plans
        from navprobe.envs.rooms.builtin import room_scene
        from navprobe.envs.sources.floor_plan import read_floor_plan

        seed = int(self.source) if self.source.isdecimal() else self.seed
        require_number("--seed", seed, 0, whole=True)
        require_number("--step", self.step, 0.1, 2)
        named = self.source.lower() if self.source.lower() in plans.KINDS else None
        kind = self.kind or named or list(plans.KINDS)[seed % len(plans.KINDS)]
        if named or self.source.isdecimal():
            if self.step != 0.5:
                raise InputError("a new room has steps of 0.5 m; --step is for a floor plan")
            plan = plans.random_plan(kind, seed)
        elif Path(self.source).is_file():
            options = self.plan, self.floor_axes, self.unit, self.resolution
            floor = read_floor_plan(Path(self.source), *options)
            plan = plans.furnished_plan(kind, floor, self.step, seed)
        else:
            kinds = ", ".join(plans.KINDS)
            raise InputError(f"{self.source} is not a file, a seed, or one of {kinds}")
        plans.require_connected(plan, self.turn_angle)
        scene = room_scene(plan, self.out.stem, seed, self.turn_angle, self.camera, self.encoder)
        scene.save(self.out)


@dataclass(frozen=True, kw_only=True)
class Photos(_OfPositions):
    """Make a scene of photographs."""

    source: Positional[Path]
    """A folder of images, with a poses.csv of file, x, y (metres) and heading (degrees)."""
    step: float | None = None
    """Metres between neighbouring spots. By default it is measured."""
    heading_sense: Literal["clockwise", "anticlockwise"] | None = None
    """Clockwise is from +y, as a compass is. Anticlockwise is from +x, as a yaw in ROS is."""
    heading_zero: str | None = None
    """Another axis at which the heading is 0, as in --heading-zero=-y."""

    def write(self) -> None:
        from navprobe.envs.sources.photos import photo_viewpoints

        if self.step is not None:
            require_number("--step", self.step, 0.01)
        names = "unit", "floor_axes", "heading_sense", "heading_zero"
        views = photo_viewpoints(self.source, self.step, **{k: getattr(self, k) for k in names})
        views.save(self.out, Encoder(self.encoder))


_KINDS: dict[str, type[_Capture]] = {"thor": Thor, "mesh": Mesh, "room": Room, "photos": Photos}


def main(arguments: Sequence[str]) -> None:
    kind, *rest = arguments or ["--help"]
    if kind in ("-h", "--help"):
        say("usage: navprobe capture KIND SOURCE --out SCENE.h5 [--help]\n")
        say("\n".join(f"  {name:<8}{each.__doc__}" for name, each in _KINDS.items()))
        return
    require_known(kind, _KINDS, "kind of capture")
    command = parse(_KINDS[kind], f"capture {kind}", rest)
    out = command.out
    if out.is_dir() or (out.exists() and not command.overwrite):
        hint = ", or add --overwrite" if out.is_file() else ""
        raise InputError(f"{out} exists; choose another --out{hint}")
    with locked_file(out):
        command.write()
    from navprobe.cli.inspect import describe_layout
    from navprobe.envs.scene import Scene
    from navprobe.probes.drawing.scene_picture import draw_scene, may_draw

    scene = Scene.load(out)
    for line in describe_layout(scene):
        say(line)
    names = numbered(out.with_name(f"{out.stem}-plan"))
    picture = next(filter(may_draw, (name.with_name(f"{name.name}.png") for name in names)))
    draw_scene(scene, picture)
    say(f"Check its plan and some of its views: {picture}")

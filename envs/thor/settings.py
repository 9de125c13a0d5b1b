"""How to launch AI2-THOR, and how the agent moves in it."""

import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from navprobe.common import limits
from navprobe.common.errors import InputError, NavprobeError, require_number
from navprobe.common.files import read_json

_THOR_GRID = 0.25  # metres: the grid that AI2-THOR's rooms and starts are made for


@dataclass(frozen=True)
class ThorSettings:
    step: float = 0.5
    """Metres between locations."""
    turn_angle: float = 90.0
    """Degrees; it must divide 90."""
    width: int = 400
    """Pixels."""
    height: int = 300
    """Pixels."""
    field_of_view: float = 90.0
    """Degrees, from top to bottom, as AI2-THOR measures it."""
    cloud_rendering: bool = False
    """Render through Vulkan, with no X display."""
    x_display: str | None = None
    """The X display to render on, if not $DISPLAY."""
    local_executable_path: str | None = None
    """A Unity build to run, in place of the one that ai2thor downloads."""
    timeout: float = 60.0
    """Seconds without an answer after which the simulator counts as hung."""
    start_timeout: float = 300.0
    """The same for Unity's launch, which is slow on a network drive."""

    def __post_init__(self) -> None:
        require_number("step", self.step, 0.05, 5)
        require_number("turn_angle", self.turn_angle, 5, 90)
        require_number("width", self.width, 36, limits.MAX_IMAGE_SIDE, whole=True)
        require_number("height", self.height, 36, limits.MAX_IMAGE_SIDE, whole=True)
        require_number("field_of_view", self.field_of_view, 10, 160)
        require_number("timeout", self.timeout, 0.1)
        require_number("start_timeout", self.start_timeout, 0.1)
        if 90 % self.turn_angle:
            raise InputError(
                f"turn_angle must divide 90 to keep the agent on the grid; got {self.turn_angle}"
            )
        if self.local_executable_path and not os.access(self.local_executable_path, os.X_OK):
            raise InputError(
                f"there is no executable at {self.local_executable_path}; check the path"
            )

    @property
    def fine_step(self) -> float:
        """Metres between the positions at which the room is surveyed. It divides `step`."""
        return self.step / math.ceil(self.step / _THOR_GRID - 1e-9)

    def controller_options(self, scene: str | dict[str, Any]) -> dict[str, Any]:
        has_display = self.cloud_rendering or self.x_display or os.environ.get("DISPLAY")
        if sys.platform == "win32":
            raise NavprobeError(
                "AI2-THOR has no Windows build; capture the scene on Linux or macOS"
            )
        if sys.platform == "linux" and not has_display:
            raise NavprobeError(
                "AI2-THOR needs a display, and DISPLAY is not set. Start an X server, render with "
                "Vulkan (cloud_rendering=True), or use a built-in room such as NavProbe/Bathroom-v0"
            )
        return {
            "scene": scene,
            "width": self.width,
            "height": self.height,
            "fieldOfView": self.field_of_view,
            "gridSize": self.fine_step,
            "rotateStepDegrees": self.turn_angle,
            "snapToGrid": False,  # it would refuse any start that is off its own grid
            "cloud_rendering": self.cloud_rendering,
            "x_display": self.x_display,
            "local_executable_path": self.local_executable_path,
            "server_timeout": 10 * self.timeout,  # our own watch ends it sooner
            "server_start_timeout": 10 * self.start_timeout,
        }


def resolve_scene(scene: Any) -> tuple[str, str | dict[str, Any]]:
    """A name for the scene, and what to give the controller: a FloorPlan's name or a house."""
    name = "house"
    if isinstance(scene, str | Path) and str(scene).lower().endswith(".json"):
        name, scene = Path(scene).stem, read_json(Path(scene))
    elif isinstance(scene, str) and scene.startswith("FloorPlan"):
        return scene, scene
    if not isinstance(scene, dict) or "rooms" not in scene:
        raise InputError(
            "an AI2-THOR scene is a name such as FloorPlan401, or one ProcTHOR house as .json"
        )
    return name, scene

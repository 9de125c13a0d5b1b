"""The ray caster's camera."""

from dataclasses import dataclass

from navprobe.common import limits
from navprobe.common.errors import require_known, require_number


@dataclass(frozen=True)
class Camera:
    """A pinhole camera."""

    width: int = 224
    """Pixels."""
    height: int = 168
    """Pixels."""
    field_of_view: float = 90.0
    """Degrees, from left to right."""
    eye_height: float = 1.35
    """Metres above the floor."""
    tilt: float = 10.0
    """Degrees below the horizontal."""
    depth: str = "all"
    """Keep "all" pixels, or only the "far" or "near" half of each view, or a "mixed" half."""

    def __post_init__(self) -> None:
        require_number("the image width", self.width, 16, limits.MAX_IMAGE_SIDE, whole=True)
        require_number("the image height", self.height, 16, limits.MAX_IMAGE_SIDE, whole=True)
        require_number("field_of_view", self.field_of_view, 10, 160)
        require_number("eye_height", self.eye_height, 0.02, 10)
        require_number("tilt", self.tilt, -80, 80)
        require_known(self.depth, ("all", "far", "near", "mixed"), "depth")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3

    @property
    def recipe(self) -> dict[str, str]:
        """What the camera adds to a scene's recipe: half-hidden views are another kind of view."""
        return {} if self.depth == "all" else {"depth": self.depth}

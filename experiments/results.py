"""What the Python calls return."""

from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from navprobe.probes.drawing.plotting import Chart

AnyPath = str | PathLike[str]


class Drawn:
    """A result with figures.

    :ivar path: The folder that it was saved to, if any.
    """

    path: Any = None

    @cached_property
    def charts(self) -> dict[str, "Chart"]:
        """Each figure with its caption and its data. They are drawn when first asked for."""
        return self._draw()

    @property
    def figures(self) -> dict[str, "Figure"]:
        return {name: chart.figure for name, chart in self.charts.items()}

    def _draw(self) -> dict[str, "Chart"]:
        return {}


class Results(Drawn, dict[str, Any]):
    """The content of a command's JSON file, with its tables and figures as attributes."""

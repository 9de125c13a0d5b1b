"""Relative visual directions (Muryy et al., sections 2.3 to 2.5): arrays in, arrays out.

Positions are (x, y). Angles are radians, clockwise from +y. A *mask* is a boolean vector over
the N*N - N ordered pairs of points, in the order of Eq. 1.
"""

from navprobe.rvd.geometry import angles, bearings, clockwise_order, pair_indices, wrap
from navprobe.rvd.localisation import catchments
from navprobe.rvd.masks import field_of_view_mask, parallax, parallax_mask
from navprobe.rvd.midbearing import mid_bearings
from navprobe.rvd.search import distances, midpoints

__all__ = [
    "angles",
    "bearings",
    "catchments",
    "clockwise_order",
    "distances",
    "field_of_view_mask",
    "mid_bearings",
    "midpoints",
    "pair_indices",
    "parallax",
    "parallax_mask",
    "wrap",
]

"""Edits: each takes a `Scene`, and returns one with one thing changed, that remembers its parent.

State numbers, the layout of features and an agent's scene layer carry over. A *place* is (x, y) in
metres, or the number of any state that stands there.
"""

from navprobe.envs.edits.darkness import darken
from navprobe.envs.edits.doors import open_door, shut_door
from navprobe.envs.edits.landmarks import (
    add_noise,
    finer_grid,
    move_landmarks,
    remove_landmarks,
    stretch,
    turn_landmarks,
)
from navprobe.envs.edits.passages import add_wormhole, block_passage, open_passage
from navprobe.envs.edits.rooms import add_obstacle, hide_half, remove_obstacle

__all__ = [
    "add_noise",
    "add_obstacle",
    "add_wormhole",
    "block_passage",
    "darken",
    "finer_grid",
    "hide_half",
    "move_landmarks",
    "open_door",
    "open_passage",
    "remove_landmarks",
    "remove_obstacle",
    "shut_door",
    "stretch",
    "turn_landmarks",
]

"""`ThorEnv`: the task of `NavigationEnv`, played in the live simulator."""

from collections import deque
from typing import Any

import numpy as np

from navprobe.common.errors import InputError, NavprobeError
from navprobe.envs.encoders import DEFAULT_ENCODER, Encoder
from navprobe.envs.env import NavigationEnv
from navprobe.envs.observations import Observation, resized
from navprobe.envs.registration import split_arguments
from navprobe.envs.rules import HISTORY
from navprobe.envs.thor.capture import capture_room, thor_scene
from navprobe.envs.thor.settings import ThorSettings, resolve_scene
from navprobe.envs.thor.simulator import Reply, Simulator


class ThorEnv(NavigationEnv):
    """Every action is carried out by AI2-THOR, and every view is its live frame.

    The room is captured once, into the cache. That gives the state numbers, the goal views and
    the shortest paths. Unity starts at the first `reset`; a copy of the env starts its own.

    ## Arguments
    Those of `NavigationEnv`, without the observations by index, and:
    - `scene`: an iTHOR or RoboTHOR name, or a ProcTHOR house as a dict or a .json file.
    - `encoder`: as for `Encoder`.
    - The fields of `ThorSettings`, such as `step`, `turn_angle` and `cloud_rendering`.
    """

    is_live = True

    def __init__(self, **arguments: Any) -> None:
        own, shared = split_arguments(thor_scene, arguments)
        if shared.get("observation") in ("index", "pixel_index"):
            raise InputError(
                "a live view has no index; use `navprobe capture thor` and NavProbe/Scene-v0"
            )
        _, self._room = resolve_scene(source := own.pop("scene", "FloorPlan401"))
        self._encoder = Encoder.of(own.pop("encoder", DEFAULT_ENCODER))
        self._thor_settings = ThorSettings(**own)
        capture = capture_room(source, self._thor_settings, self._encoder)
        super().__init__(capture.scene, **shared)
        self._height = capture.height
        self._simulator: Simulator | None = None
        self._views: deque[np.ndarray] = deque(maxlen=HISTORY)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_simulator": None}

    def _place(self, state: int) -> None:
        if self._simulator is None or not self._simulator.close.alive:
            self._simulator = Simulator(self._room, self._thor_settings)
        self._views.extend([self._view(self._teleport(state), state)] * HISTORY)

    def _move(self, state: int, action: int) -> int:
        reply = self._running().act(action, self.task.heading[state], frame=True)
        after = super()._move(state, action)
        if not reply.is_at(self.task.position[after], self.task.heading[after]):
            # The map has no such move, as onto a spot that refuses a teleport: call it blocked.
            after = state
            if not reply.is_at(self.task.position[state], self.task.heading[state]):
                reply = self._teleport(state)
        self._views.append(self._view(reply, after))
        return after

    def _running(self) -> Simulator:
        if self._simulator is None:
            raise NavprobeError("the simulator is not running; reset the env first")
        return self._simulator

    def _teleport(self, state: int) -> Reply:
        pose = self.task.position[state], self.task.heading[state], self._height[state]
        reply = self._running().teleport(*pose, frame=True)
        if not reply.success:
            raise NavprobeError(
                f"AI2-THOR now refuses state {state} ({reply.message}); clear the cache"
            )
        return reply

    def _view(self, reply: Reply, state: int) -> np.ndarray:
        frame: Any = reply.frame
        captured: Any = self.task.scenes[0].images
        if np.array_equal(frame, captured[state]):
            return self.observer.table[state]  # the same frame need not be encoded again
        if self.observer.in_pixels:
            return resized(frame, self.observer.image_size, self.observer.image_size)
        return self._encoder.encode(frame[None])[0]

    def _observe(self) -> Observation:
        return super()._observe() | {"view": self.observer.stack(np.stack(self._views))}

    def close(self) -> None:
        if self._simulator is not None:
            self._simulator.close()
            self._simulator = None

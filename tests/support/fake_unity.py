"""A stand-in for AI2-THOR's Unity build, speaking its pipe protocol to the real `Controller`.

The JSON file named by FAKE_UNITY gives the floor plans and the habits:
  plans      {scene name: [[x, z], ...]}
  refuses    [[x, z], ...]: reachable, and open to a move, but not to a teleport
  walls      [[[x, z], [x, z]], ...]: neighbours with something between them
  starts     {scene name: [x, z]}, if not at the first position of its plan
  slow_start seconds that the launch takes
  crash_at, hang_at   the number of the action at which to do that
  log        a file that gets this process's id, and then each action's name

Its rules are those of BaseFPSAgentController.cs and ProceduralTools.cs in allenai/ai2thor:
- Initialize moves the agent to the first corner of its cell, of gridSize, that it can reach.
- With snapToGrid, a teleport must be on that grid, and a move ends on it.
- A teleport must be level, look between -30 and 60 degrees, and be within 5 cm of standing height.
- The flood fill begins where the agent is, and never comes back to a cell that it was kept from.
- CreateHouse needs a schema, and leaves the agent where it was.
"""

import itertools
import json
import math
import os
import random
import signal
import struct
import sys
import time

import msgpack

METADATA, ACTION, IMAGE, END = 1, 2, 4, 255
HEIGHT = 0.9009992


class World:
    def __init__(self, habits):
        self.habits, self.jitter = habits, random.Random()
        self.size = [int(sys.argv[sys.argv.index(f"-screen-{k}") + 1]) for k in ("width", "height")]
        self.scene, self.floor, self.step, self.snaps = "", {(0.0, 0.0)}, 0.25, True
        self.place, self.yaw = (0.0, 0.0), 0.0

    def load(self, positions):
        self.floor = {tuple(p) for p in positions}
        name = self.scene.removesuffix("_physics")
        self.place = tuple(self.habits.get("starts", {}).get(name, positions[0]))

    def is_floor(self, x, z):
        """A listed position, or anywhere between listed neighbours."""
        cells = ({math.floor(round(4 * v, 2)), math.ceil(round(4 * v, 2))} for v in (x, z))
        return all((i / 4, j / 4) in self.floor for i, j in itertools.product(*cells))

    def snapped(self, place):
        return tuple(round(round(v / self.step) * self.step, 4) for v in place)

    def initialise(self, request):
        self.step, self.snaps = request["gridSize"], request["snapToGrid"]
        if self.snaps and request["rotateStepDegrees"] % 90:
            raise RuntimeError("snapToGrid needs right angles")
        if self.scene == "Procedural":
            return
        x, z = (math.floor(v / self.step + 1e-6) * self.step for v in self.place)
        for i, j in itertools.product((0, self.step), repeat=2):
            if self.is_free(self.place, corner := (round(x + i, 4), round(z + j, 4))):
                self.place = corner
                return
        raise RuntimeError("no corner of the agent's cell can be reached")

    def teleport(self, request):
        there = (round(request["position"]["x"], 4), round(request["position"]["z"], 4))
        if request["action"] == "TeleportFull" and not {"horizon", "standing"} <= request.keys():
            raise RuntimeError("missing arguments")
        if request["rotation"].get("x") or not -30 <= request.get("horizon", 0) <= 60:
            raise RuntimeError("no such rotation or horizon")
        if self.snaps and there != self.snapped(there):
            raise RuntimeError(f"Teleport position {there} is not on the grid of size {self.step}.")
        if not self.is_floor(*there) or list(there) in self.habits.get("refuses", []):
            raise RuntimeError("collided with something")
        if abs(request["position"]["y"] - HEIGHT) > 0.05:
            raise RuntimeError("too large a change in the y component")
        self.place, self.yaw = there, request["rotation"]["y"]

    def is_free(self, start, end):
        """Every quarter metre of the way must be floor, with no wall across it."""
        count = max(1, math.ceil(max(abs(b - a) for a, b in zip(start, end, strict=True)) / 0.251))
        way = [
            [a + (b - a) * k / count for a, b in zip(start, end, strict=True)]
            for k in range(count + 1)
        ]
        walled = any(
            sorted(map(tuple, w)) == sorted([start, end]) for w in self.habits.get("walls", [])
        )
        return not walled and all(self.is_floor(*point) for point in way)

    def reachable(self):
        found, seen = [self.place], {self.place}
        for x, z in found:
            for dx, dz in ((1, 0), (0, 1), (-1, 0), (0, -1)):
                there = (round(x + dx * self.step, 4), round(z + dz * self.step, 4))
                if there not in seen and self.is_free((x, z), there):
                    found.append(there)
                seen.add(there)
        return [{"x": x, "y": HEIGHT, "z": z} for x, z in found]

    def carry_out(self, request):
        """The action's return value. A RuntimeError is an action that failed."""
        action = request["action"]
        if action == "GetScenesInBuild":
            return [f"{name}_physics" if "_" not in name else name for name in self.habits["plans"]]
        if action == "GetReachablePositions":
            return self.reachable()
        if action == "ChangeResolution":
            self.size = [request["x"], request["y"]]
        elif action == "Reset":
            self.scene = request["sceneName"]
            self.load(self.habits["plans"].get(self.scene.removesuffix("_physics"), [(99, 99)]))
        elif action == "CreateHouse":
            if "schema" not in request["house"].get("metadata", {}):
                raise RuntimeError("House metadata schema not specified!")
            self.floor = {tuple(p) for p in request["house"]["rooms"][0]["walkable"]}
        elif action == "Initialize":
            self.initialise(request)
        elif action in ("Teleport", "TeleportFull"):
            self.teleport(request)
        elif action in ("RotateRight", "RotateLeft"):
            self.yaw = (
                self.yaw + request["degrees"] * (1 if action == "RotateRight" else -1)
            ) % 360
        elif action in ("MoveAhead", "MoveBack"):
            length = request["moveMagnitude"] * (1 if action == "MoveAhead" else -1)
            angle, (x, z) = math.radians(self.yaw), self.place
            there = (round(x + length * math.sin(angle), 4), round(z + length * math.cos(angle), 4))
            if not self.is_free(self.place, there):
                raise RuntimeError("something is blocking the agent")
            self.place = self.snapped(there) if self.snaps else there
        elif action != "ChangeQuality":
            raise RuntimeError(f"unknown action {action}")
        return None

    def reply(self, pipe, sequence, value=None, error=None):
        def shaken(number, amount):
            return number + self.jitter.uniform(-amount, amount)

        agent = {
            "position": {
                "x": shaken(self.place[0], 1e-5),
                "y": HEIGHT,
                "z": shaken(self.place[1], 1e-5),
            },
            "rotation": {"x": 0.0, "y": shaken(self.yaw, 5e-4) % 360, "z": 0.0},
            "cameraHorizon": shaken(0, 2e-5),
        }
        metadata = {
            "agent": agent,
            "screenWidth": self.size[0],
            "screenHeight": self.size[1],
            "thirdPartyCameras": None,
            "lastActionSuccess": error is None,
            "errorCode": None,
            "errorMessage": error or "",
            "actionReturn": value,
            "sceneName": self.scene,
        }
        # Each pose has its own picture. The top row is white, to show which way is up.
        pose = [round(1000 * number) for number in (*self.place, self.yaw)]
        row = 3 * self.size[0]
        picture = random.Random(str(pose)).randbytes(row) * (self.size[1] - 1) + b"\xff" * row
        body = msgpack.packb({"sequenceId": sequence, "agents": [metadata]})
        for kind, content in ((METADATA, body), (IMAGE, picture), (END, b"")):
            pipe.write(struct.pack("!BI", kind, len(content)) + content)
        pipe.flush()


def read_request(pipe):
    request = None
    while header := pipe.read(5):
        kind, length = struct.unpack("!BI", header)
        if kind == END:
            return request
        request = json.loads(pipe.read(length))
    return None


def main():
    with open(os.environ["FAKE_UNITY"]) as file:
        habits = json.load(file)
    world = World(habits)
    with open(habits["log"], "a", buffering=1) as log:
        print(os.getpid(), file=log)
        if habits.get("crash_at") == 0:
            sys.exit(3)
        time.sleep(habits.get("slow_start", 0))
        with open(os.environ["AI2THOR_FIFO_SERVER_PIPE_PATH"], "wb") as replies:
            world.reply(replies, 0)
            with open(os.environ["AI2THOR_FIFO_CLIENT_PIPE_PATH"], "rb") as requests:
                for count, request in enumerate(iter(lambda: read_request(requests), None), 1):
                    print(request["action"], file=log)
                    if count == habits.get("crash_at"):
                        os.kill(os.getpid(), signal.SIGSEGV)
                    if count == habits.get("hang_at"):
                        time.sleep(600)
                    try:
                        world.reply(replies, request["sequenceId"], world.carry_out(request))
                    except RuntimeError as error:
                        world.reply(replies, request["sequenceId"], error=str(error))


if __name__ == "__main__":
    main()

"""The `NavProbe/...` ids. Each names a function that builds its scenes."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from navprobe.common.errors import require_known
from navprobe.envs.rules import TIME_LIMIT

THOR_ID = "NavProbe/Thor-v0"
POINTS_ID, RANDOM_ROOMS_ID = "NavProbe/Points-v0", "NavProbe/RandomRooms-v0"
SMALL_IMAGE = 36  # pixels: the least that SB3's own CNN takes
_ROOMS = "navprobe.envs.rooms.builtin"
WORLDS = {
    POINTS_ID: "navprobe.envs.sources.points:point_worlds",
    "NavProbe/Scene-v0": f"{__name__}:given_scenes",
    "NavProbe/Bathroom-v0": f"{_ROOMS}:bathroom",
    "NavProbe/Bedroom-v0": f"{_ROOMS}:bedroom",
    "NavProbe/Kitchen-v0": f"{_ROOMS}:kitchen",
    "NavProbe/LivingRoom-v0": f"{_ROOMS}:living_room",
    "NavProbe/Rooms-v0": f"{_ROOMS}:all_rooms",
    "NavProbe/Maze-v0": "navprobe.envs.mazes.maze:maze_scene",
    RANDOM_ROOMS_ID: "navprobe.envs.rooms.random_rooms:random_rooms",
    THOR_ID: "navprobe.envs.thor.capture:thor_scene",
}
# Where an id's own defaults differ from those of every env.
ID_DEFAULTS: dict[str, dict[str, Any]] = {
    RANDOM_ROOMS_ID: {"observation": "pixels", "image_size": SMALL_IMAGE}
}


def register_environments() -> None:
    if THOR_ID in gym.registry:
        return  # pytest imports the repository's root a second time, under its folder's name
    for env_id in (name for name in WORLDS if name != THOR_ID):
        gym.register(
            env_id,
            entry_point=f"{__name__}:make_env",
            vector_entry_point=f"{__name__}:make_vector_env",
            max_episode_steps=TIME_LIMIT,
            kwargs={"world": env_id} | ID_DEFAULTS.get(env_id, {}),
        )
    gym.register(THOR_ID, "navprobe.envs.thor.env:ThorEnv", max_episode_steps=TIME_LIMIT)


def given_scenes(scene: Any = ()) -> Any:
    return scene


def split_arguments(
    build: Callable[..., Any], arguments: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the arguments of `build` from those of every env, and refuse any others.

    One that both take goes to both.
    """
    from navprobe.envs.settings import EnvSettings

    parameters = inspect.signature(build).parameters.values()
    own = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
    own += getattr(build, "more_arguments", ())  # what it takes as **keywords
    shared = [field.name for field in fields(EnvSettings)]
    for name in arguments:
        require_known(name, [*own, *shared], "env argument")
    return (
        {name: value for name, value in arguments.items() if name in own},
        {name: value for name, value in arguments.items() if name in shared},
    )


def world_builder(world: str) -> Callable[..., Any]:
    require_known(world, WORLDS, "env")
    return load_env_creator(WORLDS[world])


def make_env(world: str, **arguments: Any) -> gym.Env[Any, Any]:
    from navprobe.envs.env import NavigationEnv

    build = world_builder(world)
    own, shared = split_arguments(build, arguments)
    return NavigationEnv(build(**own), **shared)


def make_vector_env(
    world: str, num_envs: int = 1, max_episode_steps: int = TIME_LIMIT, **arguments: Any
) -> gym.vector.VectorEnv[Any, Any, Any]:
    from navprobe.envs.vector_env import NavigationVectorEnv

    build = world_builder(world)
    own, shared = split_arguments(build, arguments)
    return NavigationVectorEnv(build(**own), num_envs, max_episode_steps, **shared)


# `gym.make` reads this to offer the "human" and "rgb_array_list" modes.
make_env.metadata = {"render_modes": ["rgb_array"]}  # type: ignore[attr-defined]

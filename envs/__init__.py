"""Scenes, the sources that build them, and the Gymnasium environments that play them."""

from typing import TYPE_CHECKING

from navprobe.common.lazy import lazy_exports

if TYPE_CHECKING:
    from navprobe.common.errors import InputError as InputError
    from navprobe.envs.encoders import Encoder as Encoder
    from navprobe.envs.env import NavigationEnv as NavigationEnv
    from navprobe.envs.mazes.maze import maze_scene as maze_scene
    from navprobe.envs.scene import Scene as Scene
    from navprobe.envs.sources.points import point_scene as point_scene
    from navprobe.envs.vector_env import NavigationVectorEnv as NavigationVectorEnv

__getattr__, __all__ = lazy_exports(
    __name__,
    Encoder=".encoders",
    InputError="..common.errors",
    NavigationEnv=".env",
    NavigationVectorEnv=".vector_env",
    Scene=".scene",
    maze_scene=".mazes.maze",
    point_scene=".sources.points",
)

"""RL Zoo settings. Each submodule is a `--conf-file`, such as `navprobe.agents.zoo.ppo`."""

from typing import Any

from navprobe.agents.tuned import default_steps
from navprobe.envs.env import as_indexed

# The (state, goal) pairs of the larger built-in worlds, which set their training length.
_ROUTES = {
    "NavProbe/Bedroom-v0": 5 * 408,
    "NavProbe/LivingRoom-v0": 5 * 468,
    "NavProbe/Kitchen-v0": 5 * 676,
    "NavProbe/Rooms-v0": 5 * 1732,
    "default": 1000,
}
_A3C_ENVS = 64  # the Zoo steps its envs one by one


# The Zoo applies a config's `env_wrapper` to its evaluation env too, but not its `env_kwargs`.
# Its stored runs name the wrapper by this path.
by_index = as_indexed


def zoo_hyperparams(agent: str) -> dict[str, dict[str, Any]]:
    """One agent's tuned settings in the Zoo's form, by env id."""
    if agent == "a3c":
        settings: dict[str, Any] = {"policy": "MultiInputPolicy", "n_envs": _A3C_ENVS}
    else:
        from navprobe.agents.baselines import sb3_arguments

        settings = sb3_arguments(agent)
        settings["learning_rate"] = f"lin_{settings['learning_rate']}"
    if agent == "dqn-her":
        # The Zoo's `enjoy` needs this as text, which its `train` evaluates.
        module = "importlib.import_module('navprobe.agents.hindsight')"
        settings["replay_buffer_class"] = f"{module}.EndingHerReplayBuffer"
        settings["vec_env_wrapper"] = "navprobe.agents.hindsight.GoalKeys"
    settings["env_wrapper"] = f"{__name__}.by_index"
    settings["callback"] = "navprobe.probes.ProbeCallback"
    return {
        env_id: settings | {"n_timesteps": default_steps(agent, routes)}
        for env_id, routes in _ROUTES.items()
    }

"""Each agent's tuned settings and training length. `train.py` and the RL Zoo both read them."""

from typing import Any

_DQN: dict[str, Any] = {
    "n_envs": 64,
    "learning_rate": 5e-4,
    "gamma": 0.9,
    "buffer_size": 1_000_000,
    "learning_starts": 32_000,
    "batch_size": 512,
    "train_freq": 4,
    "gradient_steps": 1,
    "target_update_interval": 4_000,
    "exploration_fraction": 0.5,
    "exploration_final_eps": 0.02,
}
_PPO: dict[str, Any] = {
    "n_envs": 128,
    "learning_rate": 1e-3,
    "gamma": 0.85,
    "gae_lambda": 0.8,
    "n_steps": 16,
    "batch_size": 512,
    "n_epochs": 2,
    "ent_coef": 0.05,
}

# SB3's own keyword arguments, and `n_envs`. Learning rates fall linearly to zero.
BASELINES: dict[str, dict[str, Any]] = {
    "ppo": _PPO,
    "a2c": {
        "n_envs": 128,
        "learning_rate": 1e-3,
        "gamma": 0.85,
        "gae_lambda": 0.8,
        "n_steps": 4,
        "ent_coef": 0.015,
        "use_rms_prop": False,
    },
    "dqn": _DQN,
    "dqn-her": _DQN | {"buffer_size": 200_000},
    "recurrent-ppo": _PPO | {"n_steps": 8},
}
AGENTS = ("a3c", "quasimetric", *BASELINES)
GOAL_SAMPLING_AGENTS = ("quasimetric", "dqn-her")  # these also use visited views as goals
NO_REWARD = "no reward"  # among what an agent learns from, if reward is not

# For a task of about 1,000 (state, goal) pairs: one small room with five goals.
STEPS = {
    "a3c": 3_000_000,
    "ppo": 400_000,
    "a2c": 500_000,
    "dqn": 400_000,
    "dqn-her": 400_000,
    "recurrent-ppo": 500_000,
}
_PIXEL_STEPS = 500_000
MANY_WORLDS_STEPS = 3_000_000  # what transfers takes no longer to learn in more worlds
_A3C_STEPS_PER_ROUTE = 400  # beyond the first 1,000; its default is generous for a small task


def default_steps(agent: str, n_routes: int, pixels: bool = False) -> int:
    """A training length for a task with that many (state, goal) pairs, to two figures."""
    first = _PIXEL_STEPS if pixels else STEPS[agent]
    per_route = _A3C_STEPS_PER_ROUTE if agent == "a3c" else first / 1000
    steps = first + per_route * max(0, n_routes - 1000)
    return int(float(f"{steps:.2g}"))

"""RL Zoo settings for `--algo ppo`."""

from navprobe.agents.zoo import zoo_hyperparams

hyperparams = zoo_hyperparams("ppo")

"""RL Zoo settings for `--algo a2c`."""

from navprobe.agents.zoo import zoo_hyperparams

hyperparams = zoo_hyperparams("a2c")

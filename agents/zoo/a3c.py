"""RL Zoo settings for `--algo a3c`."""

from navprobe.agents.zoo import zoo_hyperparams

hyperparams = zoo_hyperparams("a3c")

"""RL Zoo settings for `--algo dqn`."""

from navprobe.agents.zoo import zoo_hyperparams

hyperparams = zoo_hyperparams("dqn-her")

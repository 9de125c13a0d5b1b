"""RL Zoo settings for `--algo ppo_lstm`."""

from navprobe.agents.zoo import zoo_hyperparams

hyperparams = zoo_hyperparams("recurrent-ppo")

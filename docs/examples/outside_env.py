"""Probe an agent in Minigrid (pip install minigrid). Usage: python outside_env.py [STEPS]"""

import sys

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3 import PPO

from navprobe.probes import ProbeCallback


def pose(env):
    """Minigrid's y runs down the screen, and its direction 0 is east. A cell counts as a metre."""
    return env.agent_pos[0], -env.agent_pos[1], 90 * (env.agent_dir + 1)


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
env = gym.wrappers.FlattenObservation(ImgObsWrapper(gym.make("MiniGrid-Empty-8x8-v0")))
probes = ProbeCallback(every=max(256, steps // 4), pose=pose, walk_actions=[0, 1, 2, 2])
PPO("MlpPolicy", env, n_steps=256, seed=0).learn(steps, probes)

for step, scores in probes.history:
    error, guess = scores["position/error"], scores["position/error/constant"]
    print(f"step {step}: position error {error:.2f} cells (constant guess {guess:.2f})")

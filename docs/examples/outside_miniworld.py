"""Probe a CNN in Miniworld (pip install miniworld), where positions are continuous.

Miniworld needs OpenGL. With no screen: xvfb-run -a python outside_miniworld.py [STEPS]
"""

import math
import sys

import gymnasium as gym
from stable_baselines3 import PPO

from navprobe.probes import ProbeCallback


def pose(env):
    """Miniworld's floor is (x, z), and its direction runs anticlockwise from +x, in radians."""
    x, _, z = env.agent.pos
    return x, -z, 90 - math.degrees(env.agent.dir)


def make():
    return gym.make("miniworld:MiniWorld-OneRoomS6-v0")


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
# An OpenGL env cannot be copied, so the probes get one of their own to walk in.
probes = ProbeCallback(every=max(1, steps // 2), env=make(), pose=pose)
PPO("CnnPolicy", make(), n_steps=512, n_epochs=4, seed=0).learn(steps, probes)

for step, scores in probes.history:
    error, guess = scores["position/error"], scores["position/error/constant"]
    print(f"step {step}: position error {error:.2f} m (constant guess {guess:.2f} m)")

"""Probe a stock Stable-Baselines3 policy. Usage: python stock_sb3.py [STEPS]"""

import sys

import gymnasium as gym
from stable_baselines3 import PPO

from navprobe.probes import ProbeCallback

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
probes = ProbeCallback(every=max(256, steps // 4))
env = gym.make("NavProbe/Points-v0", points=30, grid=5)
PPO("MultiInputPolicy", env, n_steps=256, seed=0, tensorboard_log="runs/stock").learn(steps, probes)

for step, scores in probes.history:
    error, untrained = scores["position/error"], scores["position/error/untrained"]
    print(f"step {step}: position error {error:.2f} m (untrained {untrained:.2f} m)")

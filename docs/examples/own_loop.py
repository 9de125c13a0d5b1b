"""Probe your own network in your own training loop. Usage: python own_loop.py [UPDATES]"""

import sys

import gymnasium as gym
import torch
from torch import nn

from navprobe.probes import ProbeMonitor


class Agent(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(2 * width, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
        )
        self.head = nn.Linear(128, 5)

    def forward(self, observation):
        inputs = torch.cat([torch.as_tensor(observation[key]) for key in ("view", "goal")], dim=1)
        return self.head(self.body(inputs / 6)).split([4, 1], dim=1)


torch.manual_seed(0)
envs = gym.make_vec("NavProbe/Points-v0", 64, points=30, grid=5)
agent = Agent(envs.single_observation_space["view"].shape[0])
optimizer = torch.optim.Adam(agent.parameters(), 3e-4)
monitor = ProbeMonitor(agent, envs, layer="body.3", untrained=True)  # made before any training

observation, _ = envs.reset(seed=0)
for update in range(int(sys.argv[1]) if len(sys.argv) > 1 else 2001):
    logits, value = agent(observation)
    policy = torch.distributions.Categorical(logits=logits)
    action = policy.sample()
    observation, reward, arrived, timed_out, _ = envs.step(action.numpy())
    with torch.no_grad():
        future = agent(observation)[1][:, 0] * torch.tensor(~arrived)
    surprise = torch.tensor(reward) + 0.9 * future - value[:, 0]
    loss = surprise**2 - surprise.detach() * policy.log_prob(action) - 0.02 * policy.entropy()
    optimizer.zero_grad()
    loss.mean().backward()
    optimizer.step()
    observation, _ = envs.reset(options={"reset_mask": arrived | timed_out})

    if update % 500 == 0:
        scores = monitor.measure()
        error, control = scores["position/error"], scores["position/error/input"]
        print(f"update {update}: position error {error:.2f} m (input {control:.2f} m)")

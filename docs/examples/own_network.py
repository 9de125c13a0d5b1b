"""A network of your own: the view passes through 16 units, which are pushed to change slowly."""

import sys

import torch
from torch import nn

from navprobe.agents import Network, PerScene
from navprobe.experiments import train


class Bottleneck(Network):
    probed_layer = "code"

    def __init__(self, spec, units=16, slowness=0.03):
        super().__init__(spec, width=256)
        self.slowness = slowness
        self.encode = nn.Sequential(nn.Linear(256, units), nn.LayerNorm(units))
        self.fuse = nn.Sequential(nn.Linear(2 * units, 256), nn.ReLU())
        self.scenes = PerScene(spec, lambda: nn.Sequential(nn.Linear(256, 256), nn.ReLU()))

    def forward(self, step):
        code, goal = self.encode(step.view), step.per_goal(self.encode)
        fusion = self.fuse(torch.cat([code, goal], dim=1))
        return {"code": code, "fusion": fusion, "scene": step.per_scene(self.scenes, fusion)}

    def extra_loss(self, rollout):
        change = rollout.activity["code"].diff(dim=0).square().mean(dim=2)  # (steps - 1, envs)
        return self.slowness * (change * ~rollout.ended[:-1]).mean()


if __name__ == "__main__":
    run = train("NavProbe/Points-v0", network=Bottleneck, steps=int((sys.argv[1:] or [10**6])[0]))
    print(f"SPL {run.results['evaluation']['spl']:.2f}, with {run.results['beyond_reward']}")
    print(run.probing.table.filter(like="position/error", axis=0))

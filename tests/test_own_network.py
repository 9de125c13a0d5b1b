"""A user's own layers, network and loss."""

import json
import sys

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback
from support import ROOT, SMALL_FLAGS, navprobe, refusal, results_of, small_batch, small_env, words
from support.networks import Lstm, Plain, Sparse
from torch import nn

from navprobe.agents import A3C, Network, SiameseNetwork, evaluate, make_baseline
from navprobe.common.code_hash import code_hash
from navprobe.envs import InputError
from navprobe.experiments import compare_runs, load_run, sweep, train
from navprobe.probes import ProbeMonitor

SOURCE = """
from pathlib import Path
import torch
from navprobe.agents import Network

Path("imported").touch()

class Mine(Network):
    def __init__(self, spec, units=8):
        super().__init__(spec, width=32)
        self.code = torch.nn.Linear(64, units)

    def forward(self, step):
        return {"narrow": self.code(torch.cat([step.view, step.goal], dim=1)).tanh()}
"""
BARE = [*SMALL_FLAGS, *words("--no-probes --analysis none --workers 1")]


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


@pytest.fixture
def my_module(tmp_path, monkeypatch):
    (tmp_path / "my_module.py").write_text(SOURCE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "my_module.py"
    sys.modules.pop("my_module", None)


def test_a_swapped_layer_is_trained_by_two_workers_and_a_frozen_one_stays():
    agent = A3C(small_env(), seed=0, workers=1).learn(2048)  # so that Adam has momentum
    agent.save("before")
    agent = A3C.load("before", small_env(), workers=2)
    network = agent.policy.network
    network.scene_layers[0] = nn.Sequential(nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 512))
    network.fuse_view.requires_grad_(False)
    swapped, frozen = weights(network.scene_layers), weights(network.fuse_view)
    agent.learn(250_000)
    assert torch.equal(frozen, weights(network.fuse_view))
    assert (swapped != weights(network.scene_layers)).float().mean() > 0.5
    assert evaluate(agent).scores["spl"] > 0.9
    agent.save("after")
    with pytest.raises(InputError, match="set_parameters"):
        A3C.load("after")


def test_a_callback_can_freeze_and_swap_layers_in_mid_training():
    agent, kept = A3C(small_env(), seed=0, workers=1), {}
    network = agent.policy.network

    def change(*_):
        if agent.num_timesteps == 2048:
            network.siamese.requires_grad_(False)
            network.fuse_view = nn.Linear(512, 512)
            kept.update(frozen=weights(network.siamese), swapped=weights(network.fuse_view))
        return True

    assert agent.learn(4096, change).num_timesteps == 4096
    assert torch.equal(kept["frozen"], weights(network.siamese))
    assert not torch.equal(kept["swapped"], weights(network.fuse_view))


def test_a_class_from_a_notebook_trains_in_two_workers_and_its_loss_acts():
    class Silent(Plain):  # a local class, which no worker can import
        def extra_loss(self, rollout):
            return 100 * rollout.activity["output"].square().mean()

    def activity(network):
        agent = A3C(small_env(), network=network, seed=0, workers=workers, n_envs=32)
        with agent.learn(steps).policy.network.body.register_forward_hook(hear):
            agent.predict(small_env().reset(seed=0)[0])
        return heard.pop()

    def hear(_, __, output):
        heard.append(float(output.sum()))

    heard, workers, steps = [], 2, 300_000
    silent, workers, steps = activity(Silent), 1, 10_000
    assert silent < 0.1 * activity(Plain)


class Dropping(Plain):
    def forward(self, step):
        return nn.functional.dropout(super().forward(step), 0.2, self.training)


@pytest.mark.parametrize(
    "code", [{"network": Dropping}, {"network": Lstm}, {"network": "gru", "aux": "next-view"}]
)
def test_a_resumed_run_ends_as_an_unbroken_one_with_memory_or_dropout(code):
    def agent():
        return A3C(small_env(), seed=0, workers=1, **code)

    broken = agent()
    broken.learn(8192, lambda *_: broken.num_timesteps < 3000).save("agent")
    resumed = A3C.load("agent", small_env(), workers=1, **code)
    resumed.learn(8192 - resumed.num_timesteps, reset_num_timesteps=False)
    assert torch.equal(weights(resumed.policy), weights(agent().learn(8192).policy))
    assert evaluate(resumed, greedy=True).scores == evaluate(resumed, greedy=True, seed=1).scores


def test_a_run_of_a_users_network_imports_it_only_when_it_is_named_again(
    my_module, tmp_path, capsys
):
    named = ["--network", "my_module:Mine"]
    navprobe("train", *BARE, *named, "--network-kwargs", "units=6", "--steps", 512, "--out", "run")
    (tmp_path / "imported").unlink()
    del sys.modules["my_module"]
    assert load_run("run").results["train"]["steps"] == 512
    navprobe("report", "run")
    for command in ("evaluate run", "probe run", "train --resume --steps 1024 --out run"):
        assert "name it again" in refusal(capsys, *words(command))
    with pytest.raises(InputError, match="name it again"):
        A3C.load("run")
    assert "name that one" in refusal(capsys, "evaluate", "run", "--network", "gru")
    assert not (tmp_path / "imported").exists()
    navprobe("train", "--resume", *named, "--steps", 1024, "--out", "run")
    run = load_run("run", network=f"{my_module}:Mine")
    assert run.representation().features.shape[1] == 6
    assert (run.representation("code").features.round(3) != 0).any()
    assert run.evaluate().scores == results_of(tmp_path / "run")["evaluation"]


def test_a_run_that_goes_on_under_edited_code_warns_and_is_kept_apart(my_module):
    flags = [*BARE, "--network", "my_module:Mine", "--steps", 512]
    navprobe("train", *flags, "--out", "edited")
    my_module.write_text(SOURCE.replace("tanh()", "sigmoid()"))
    del sys.modules["my_module"]
    navprobe("train", *flags, "--seed", 1, "--out", "new")
    with pytest.warns(UserWarning, match="code of the network .* has changed"):
        train(out="edited", resume=True, network="my_module:Mine", stop_at_spl=1)
    train(out="new", resume=True, network="my_module:Mine", stop_at_spl=1)
    assert compare_runs(["edited", "new"]).table.condition.nunique() == 2


HASHED = """
from torch import nn
import functools, torch, types
RATE, settings = 0.1, types.SimpleNamespace(size=3, seed=0)
ACTS, LEAKY = {torch.sin, torch.cos}, nn.LeakyReLU(0.7)
@functools.cache
def cached():
    return ACTS, LEAKY, "kept"
class Block(nn.Module):
    @staticmethod
    def act(x):
        return [y.relu() for y in x]
def make(weight):
    class Mine(nn.Module):
        def __init__(self, units=8):  # a comment
            super().__init__()
            self.block = Block(), weight, lambda: RATE * settings.size, cached()
    return Mine
found, block = make(1.5), "a"
"""


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("relu", "tanh", True),
        ("0.1", "0.2", True),
        ("=3", "=4", True),
        ("=8", "=9", True),
        ("1.5", "2.5", True),
        ("cos", "exp", True),
        ("0.7", "0.8", True),
        ("kept", "lost", True),
        ("seed=0", "seed=1", False),
        ("a comment", "another\n", False),
        ('"a"', '"b"', False),  # a global that only shares its name with an attribute
    ],
)
def test_the_hash_of_a_class_follows_all_that_it_uses_and_nothing_else(old, new, changes):
    def hashed(source):
        exec(source, names := {"__name__": "notebook"})
        return code_hash(names["found"])

    assert (hashed(HASHED) != hashed(HASHED.replace(old, new))) == changes


def test_weights_that_a_network_loads_and_freezes_stay():
    donor = A3C(small_env(), seed=1, workers=1).learn(2048).policy.network

    class Borrowing(SiameseNetwork):
        def __init__(self, spec):
            super().__init__(spec)
            self.load_state_dict(donor.state_dict())
            self.siamese.requires_grad_(False)

    agent = A3C(small_env(), network=Borrowing, seed=0, workers=1)
    torch.testing.assert_close(agent.policy.network.state_dict(), donor.state_dict())
    after = agent.learn(2048).policy.network.state_dict()
    moved = {name for name, values in donor.state_dict().items() if not values.equal(after[name])}
    assert moved == {name for name in after if not name.startswith("siamese")}


def test_a_mask_from_numpy_and_an_infinite_buffer_are_the_same_when_loaded():
    class Masked(Plain):
        def __init__(self, spec):
            super().__init__(spec)
            self.mask = torch.tensor(np.random.rand(64) < 0.5)
            self.register_buffer("never", torch.tensor(-np.inf))

    (agent := A3C(small_env(), network=Masked)).save("agent")
    assert A3C.load("agent", network=Masked).policy.network.mask.equal(agent.policy.network.mask)


def test_a_layer_that_serves_the_goal_first_is_probed_on_the_view():
    class Twice(Network):
        def __init__(self, spec):
            super().__init__(spec, width=16)
            self.encode = nn.Linear(16, 8)

        def forward(self, step):
            goal = self.encode(step.goal)
            return {"code": (code := self.encode(step.view)), "both": code + goal}

    agent = A3C(small_env(), network=Twice)
    by_module, by_name = (
        ProbeMonitor(agent, small_env(), layer).activity()["points"][layer]
        for layer in ("encode", "code")
    )
    assert (by_module == by_name).all()


def test_a_run_refuses_a_swap_that_it_could_not_open_again():
    class Swap(BaseCallback):
        def _on_step(self):
            self.model.policy.network.body[1] = nn.LeakyReLU(0.5)
            return True

    with pytest.raises(InputError, match="network of your own"):
        train(network=Plain, env_kwargs={"grid": 3}, steps=1, workers=1, callback=Swap())


def test_a_sweep_takes_classes_and_its_comparison_says_which_had_more_than_reward():
    base = {"steps": 512, "analysis": "none", "no_probes": True, "env_kwargs": {"grid": 3}}
    runs = sweep({"base": base, "grid": {"network": [Plain, Sparse]}}, "out")
    assert [run.results["beyond_reward"] for run in runs] == [[], ["extra loss"]]
    conditions = compare_runs(runs).summary.condition.unique()
    assert ["extra loss" in name for name in conditions] == [False, True]


def test_sb3_trains_a_users_network_but_refuses_a_loss_that_it_would_drop():
    env = small_batch(8, observation="index")
    model = make_baseline("a2c", env, network=Plain, seed=0)
    before = weights(model.policy.features_extractor.network.body)
    assert not torch.equal(before, weights(model.learn(64).policy.features_extractor.network.body))
    for network in (Sparse, "gru"):
        with pytest.raises(InputError, match="only A3C"):
            make_baseline("a2c", env, network=network)


def test_width_and_depth_are_settings(tmp_path):
    navprobe("train", *BARE, *words("--network-kwargs width=24 depth=2 --steps 1 --out run"))
    assert load_run("run").representation("fusion2").features.shape[1] == 24
    settings = json.loads((tmp_path / "run" / "settings.json").read_bytes())["settings"]
    assert settings["network_kwargs"] == {"width": 24, "depth": 2}


def along_the_batch(self, step):
    return nn.GRU(64, 8)(step.view + step.goal)[0]


def state_last(self, step):
    return {"code": step.view + step.goal, "memory": step.view + step.memory}


def in_place(self, step):
    return step.view.add_(step.goal)


def keeping(self, step):
    self.kept = step.view.mean()
    return step.view + step.goal


@pytest.mark.parametrize(
    "forward",
    [
        lambda _, step: step.view + step.goal + np.random.default_rng().random(),
        lambda _, step: {"goal": step.goal, "last": step.view + step.goal.detach()},
    ],
    ids=["noise", "stop-gradient"],
)
def test_an_unusual_but_sound_network_trains(forward):
    agent = A3C(small_env(), network=network_with(forward=forward), workers=1)
    assert not weights(agent.policy).equal(weights(agent.learn(1).policy))


def network_with(**members):
    return type("Mine", (Plain,), members)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": nn.Linear}, "subclass of navprobe.agents.Network"),
        ({"network": Network}, "write forward"),
        ({"network": "grew"}, "unknown network"),
        ({"network": "nowhere:Mine"}, "importing nowhere fails"),
        ({"network_kwargs": {"widht": 3}}, "did you mean 'width'"),
        ({"network_kwargs": {"width": 10**6}}, "width must be"),
        ({"network": network_with(forward=lambda _, step: step.view.mean(0))}, r"\(batch, units\)"),
        ({"network": network_with(forward=along_the_batch)}, "depends on the other envs"),
        ({"network": network_with(forward=state_last, memory_size=64)}, "return 'code' last"),
        ({"network": network_with(forward=in_place)}, "backward pass fails.*inplace"),
        ({"network": network_with(forward=keeping, extra_loss=lambda s, _: s.kept)}, "self.kept"),
        ({"network": network_with(extra_loss=lambda _, r: r.valid.sum() / 2)}, "no gradient"),
        ({"aux": lambda: None}, r"MyLoss\(sizes\)"),
        ({"network": network_with(memory_size=4)}, "memory_size"),
        ({"network": network_with(extra_loss=lambda _, r: r.actions)}, "one number"),
        ({"network": network_with(extra_loss=lambda _, r: r.activity["no"])}, "KeyError"),
    ],
)
def test_a_mistake_in_a_network_is_named(options, message):
    with pytest.raises(InputError, match=message):
        A3C(small_env(), workers=1, **options).learn(1)


def test_the_example_is_short_and_learns():
    example = ROOT / "docs" / "examples" / "own_network.py"
    assert len(example.read_text(encoding="utf-8").splitlines()) < 40
    agent = A3C(small_env(), network=f"{example}:Bottleneck", seed=0, workers=1).learn(400_000)
    assert evaluate(agent).scores["spl"] > 0.9

"""The reduced first layer must act and learn as the dense one does, on changed views too."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from navprobe.agents import A3C
from navprobe.envs import edits, point_scene

WORLD = point_scene(grid=4)
EDITED = edits.remove_landmarks(WORLD, "near")
SEEN, UNSEEN = (torch.tensor(scene.features).repeat(1, 4) for scene in (WORLD, EDITED))


def agent_in(scene, **settings):
    env = gym.make("NavProbe/Scene-v0", scene=scene, observation="index")
    return A3C(env, seed=0, network_kwargs={"width": 64}, **settings)


def layer_of(**settings):
    return agent_in(WORLD, **settings).policy.network.siamese


@pytest.mark.parametrize("newest", [True, False])
def test_it_starts_as_a_dense_layer_of_uniform_weights_on_any_view(newest):
    layer = layer_of(init_newest_view=newest)
    dense = layer.dense_weight().detach()
    drawn = dense.view(64, 4, -1)[:, -1] / layer.bounds[-1]
    assert (drawn.abs().max(), drawn.std()) == pytest.approx((1, 3**-0.5), abs=0.01)
    assert dense.view(64, 4, -1)[:, 0].any() != newest
    for views in (SEEN, UNSEEN):
        plain = (views - layer.mean.repeat(4)) * layer.scale @ dense.T
        torch.testing.assert_close(layer(views), plain, atol=1e-3, rtol=1e-3)
    states = torch.randint(len(WORLD), (50, 4), generator=torch.Generator().manual_seed(0))
    with layer.visiting(agent_in(EDITED).policy.network.siamese.table):
        stacked = torch.tensor(EDITED.features)[states].flatten(1)
        torch.testing.assert_close(layer(states, True), layer(stacked), atol=1e-3, rtol=1e-3)
    assert layer.inputs.shape == (len(WORLD), 1, len(WORLD))


def test_adam_moves_it_as_it_moves_the_dense_layer_on_views_that_neither_has_seen():
    def changes(layer):
        before, generator = layer(UNSEEN).detach(), torch.Generator().manual_seed(0)
        optimizer = torch.optim.Adam(layer.parameters(), 1e-3, betas=(0.5, 0.99))
        for _ in range(100):
            optimizer.zero_grad()
            layer(SEEN).backward(torch.randn(len(SEEN), 64, generator=generator))
            optimizer.step()
        return (layer(UNSEEN).detach() - before).flatten()

    reduced, dense = changes(layer_of()), changes(layer_of(reduce=False))
    assert np.corrcoef(reduced, dense)[0, 1] > 0.98
    assert reduced.norm() / dense.norm() == pytest.approx(1, abs=0.1)


def test_stored_weights_act_as_they_did_and_older_ones_ignore_what_lies_outside_their_basis():
    first, second = layer_of(), layer_of()
    second.seed += 1
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(UNSEEN), second(UNSEEN))
    older = {k: v for k, v in first.state_dict().items() if k not in ("emphasis", "bounds", "seed")}
    second.load_state_dict(older)
    inputs = (torch.tensor(EDITED.features) - first.mean) * first.scale @ first.basis
    torch.testing.assert_close(second(UNSEEN), inputs @ first.weight.sum(dim=1))
    assert not torch.allclose(first(UNSEEN), second(UNSEEN), atol=0.1)

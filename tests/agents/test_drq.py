import copy
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import tiny
from small_agents import filled
from torch.nn import functional

import hucc
from hucc.agents.dqn import DqnLearner
from hucc.core.spaces import Spaces, unbounded
from hucc.models.cnn import Cnn
from hucc.replay.writers import NStep
from hucc.training.prefetcher import DeviceBatch


def plain_q(weights, pixels):
    """DrQ's network, with TensorFlow's "same" padding for 84 x 84 written out."""
    x, (*convolutions, w4, b4, w5, b5) = pixels / 255, weights
    layers = zip(
        convolutions[::2], convolutions[1::2], (4, 2, 1), [(2, 2), (1, 2), (1, 1)], strict=True
    )
    for weight, bias, stride, zeros in layers:
        x = functional.conv2d(functional.pad(x, zeros * 2), weight, bias, stride).relu()
    assert x.shape[1:] == (64, 11, 11)
    scores = (x.flatten(1) @ w4.T + b4).relu() @ w5.T + b5
    return scores[:, :1] + scores[:, 1:] - scores[:, 1:].mean(1, keepdim=True)


def plainly_augmented(images):
    tops, lefts = (torch.randint(9, (len(images),)) for _ in range(2))
    padded = functional.pad(images.float(), (4, 4, 4, 4), "replicate")
    crops = [
        each[:, y : y + 84, x : x + 84] for each, y, x in zip(padded, tops, lefts, strict=True)
    ]
    return torch.stack(crops) * (1 + 0.05 * torch.randn(len(images), 1, 1, 1).clamp(-2, 2))


def test_the_preset_makes_the_updates_of_plain_drq():
    config = hucc.compose("experiment=atari100k_drq", "device=cpu", "replay.capacity=2000")
    with hucc.setup_training(config) as setup:
        assert setup.agent.writer() == NStep(10, 0.99)
        online = list(setup.model["q"].parameters())
        before = [each.detach().clone() for each in online]
        weights = [each.clone().requires_grad_() for each in before]
        adam = torch.optim.Adam(weights, 1e-4, eps=1.5e-4)
        for seed in range(3):
            torch.manual_seed(seed)
            pixels = torch.randint(256, (2, 4, 4, 84, 84), dtype=torch.uint8)
            action, reward = torch.randint(18, (4,)), torch.tensor([0, 0.5, -3, 2])
            discount = torch.tensor([0.99**10, 0, 0.99**3, 0.99**10])
            data = {"obs": pixels, "action": action, "reward": reward, "discount": discount}
            torch.manual_seed(seed)
            errors = setup.learn(DeviceBatch(data, torch.ones(4), None)).priorities

            torch.manual_seed(seed)
            now, later = plainly_augmented(pixels.flatten(0, 1)).chunk(2)
            target = reward + discount * plain_q(weights, later).detach().amax(1)
            q = plain_q(weights, now)[range(4), action]
            adam.zero_grad()
            functional.smooth_l1_loss(q, target).backward()
            adam.step()
            assert errors.tolist() == pytest.approx((target - q).abs().tolist(), abs=1e-5)
    for ours, theirs, first in zip(online, weights, before, strict=True):
        assert (ours - theirs).norm() < 0.01 * (theirs - first).norm()


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (4, 2), (2, 3), (8, 4)])
def test_same_padding_follows_tensorflows_rule(kernel, stride):
    image = Box(0, 255, (1, 7, 10), np.uint8)
    (tower,) = Cnn(Spaces(image, unbounded(1)), [(1, kernel, stride)], [], "first", "same").towers
    for parameter in tower.parameters():
        torch.nn.init.constant_(parameter, parameter.dim() > 1)  # it counts the pixels in a window
    counts = []
    for side in 7, 10:
        windows = math.ceil(side / stride)
        before = max((windows - 1) * stride + kernel - side, 0) // 2
        starts = np.arange(windows) * stride - before
        counts.append((starts + kernel).clip(max=side) - starts.clip(min=0))
    assert tower(torch.ones(1, 1, 7, 10))[0, 0].tolist() == np.outer(*counts).tolist()


def test_a_target_without_lag_follows_edits_and_never_overwrites_the_online_network():
    with hucc.setup_training(tiny(agent={"target_interval": 1}, model={"hidden": []})) as setup:
        learner, inputs = setup.learner, torch.ones(1, 4)
        older = copy.deepcopy(learner.state_dict())
        learner.online.layers[0] = torch.nn.Linear(4, 3)
        expected = learner.online(inputs)
        learner.load_state_dict(older)
        assert torch.equal(learner.online(inputs), expected)
        assert torch.equal(learner.target(inputs), expected)
        assert not learner.target(inputs).requires_grad


@pytest.mark.parametrize("kind", ["dqn", "apex", "r2d2"])
def test_evaluations_take_a_random_action_with_their_own_epsilon(kind):
    with hucc.setup_training(tiny(agent={"kind": kind, "eval_epsilon": 0.2})) as setup:
        torch.manual_seed(0)
        share = setup.policy(np.zeros((4000, 4), np.float32)).mean()
    assert min(share, 1 - share) == pytest.approx(0.1, abs=0.015)


class Soft(DqnLearner):
    def move_targets(self):
        for slow, fast in zip(self.target.parameters(), self.online.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.25)


def test_a_variant_that_moves_the_target_itself_has_a_target_of_its_own():
    agent = {"kind": "dqn", "target_interval": 1, "learner": f"{__name__}:Soft"}
    with filled({"agent": agent, "optim": {"lr": 0.1}}) as (setup, batch):
        online, target = setup.learner.online.layers[-1], setup.learner.target.layers[-1]
        before = online.bias.detach().clone()
        setup.learn(batch)
        torch.testing.assert_close(target.bias, 0.75 * before + 0.25 * online.bias.detach())

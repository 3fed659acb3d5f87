import pytest
import torch
from torch.nn import functional

import hucc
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

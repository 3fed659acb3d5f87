"""Compares SAC's updates per second with those of variants whose losses use other operations.

Each is a whole run of `pendulum_sac` on one core, with one update on a batch of 256 per step.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch
from common import print_table
from torch import Tensor, distributions
from torch.nn import functional

import hucc
from hucc.agents.sac import SacLearner
from hucc.core.tensors import Tensors
from hucc_launch.folders.metrics import read_metrics


class Sort(SacLearner):
    """A trimmed loss: each critic ignores its 16 largest errors."""

    capturable = True

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        errors = (q - target).square().sort(1).values
        return functional.pad(errors[:, :-16], (0, 16))


class WithFeatures(SacLearner):
    """Adds a loss on 32 random features of each item's errors."""

    capturable = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.projection = torch.randn(2, 32)

    def transform(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        features = ((q - target).T @ self.projection).tanh()
        extra = (self.transform(features) - features).square().mean(1)
        return super().critic_loss(q, target) + 0.01 * extra


class GroupNorm(WithFeatures):
    capturable = True

    def transform(self, features: Tensor) -> Tensor:
        return functional.group_norm(features, 4)


class Attention(WithFeatures):
    """Each item attends to its group of 16."""

    capturable = True

    def transform(self, features: Tensor) -> Tensor:
        tokens = features.view(-1, 1, 16, 32)
        return functional.scaled_dot_product_attention(tokens, tokens, tokens).view(-1, 32)


class BetaWeights(SacLearner):
    """Mixes the critics with random weights, which torch draws."""

    capturable = True

    def policy_loss(self, q: Tensor, log_prob: Tensor) -> Tensor:
        share = distributions.Beta(torch.full_like(log_prob, 2), 2).sample()
        return self.temperature * log_prob - torch.lerp(q[0], q[1], share)


class Everyday(SacLearner):
    """Has torch's AdamW, an assertion, and a metric from `item()`."""

    capturable = True

    def __init__(self, agent: Any, model: Any, optimizers: Any) -> None:
        own = {name: torch.optim.AdamW(model[name].parameters()) for name in optimizers}
        super().__init__(agent, model, own)

    def update(self, data: Tensors, weights: Tensor) -> hucc.Update:
        assert data["reward"].isfinite().all()
        update = super().update(data, weights)
        return update._replace(metrics={**update.metrics, "reward": data["reward"].mean().item()})


VARIANTS = {
    "`sort`": Sort,
    "GroupNorm": GroupNorm,
    "attention": Attention,
    "a Beta distribution": BetaWeights,
    "AdamW, `assert` and `item()`": Everyday,
}


def updates_per_second(learner: type | None, updates: int) -> float:
    settings = (
        "experiment=pendulum_sac device=cpu model.hidden=[64,64] learner.threads=1 "
        "actors.envs_per_thread=1 replay.samples_per_insert=256 replay.warmup=256 "
        f"agent.random_steps=256 eval.episodes=1 eval.interval=null max_steps={256 + updates}"
    ).split()
    if learner:
        settings.append(f"agent.learner=variant_rates:{learner.__name__}")
    with tempfile.TemporaryDirectory() as folder:
        hucc.train(hucc.compose(*settings), folder)
        last = read_metrics(Path(folder))[-1]
    return float(last["train/updates"] / last["time"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=10_000)
    options = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    sides = {"built in": None, **VARIANTS}
    # The sides take turns, so that drift in the machine's speed affects them equally.
    rounds = [
        [updates_per_second(each, options.updates) for each in sides.values()]
        for _ in range(options.rounds)
    ]
    rates = [statistics.median(each) for each in zip(*rounds, strict=True)]
    rows = [
        [name, f"{x:,.0f}", f"{x / rates[0]:.0%}"] for name, x in zip(sides, rates, strict=True)
    ]
    print_table(["SAC's loss", "Updates a second", "Share"], rows, "variants")


if __name__ == "__main__":
    main()

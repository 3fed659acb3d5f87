"""Training time until CartPole-v1 scores 475, beside Stable-Baselines3's DQN.

Neither side's time includes set-up or evaluation. hucc runs its preset, which stops at a stricter
score, and its saved policy is then scored in Gymnasium. The peer stops as soon as ten episodes
average 475; if it never does, its whole budget counts as its time.
"""

import argparse
import statistics
import tempfile
import time
from typing import NamedTuple

import torch
from common import print_table, score
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

import hucc

ENV, GOAL = "CartPole-v1", 475
ZOO_STEPS = 50_000
ZOO_SETTINGS = {  # RL Baselines3 Zoo's, for DQN on CartPole-v1
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}


class Outcome(NamedTuple):
    seconds: float
    steps: int
    score: float


class StopAtGoal(BaseCallback):  # type: ignore[misc]
    """Evaluates after each burst of updates, so that it misses no moment at which the peer wins."""

    def __init__(self) -> None:
        super().__init__()
        self.evaluating_s, self.score = 0.0, 0.0

    def _on_rollout_start(self) -> None:
        start = time.perf_counter()
        self.score = score(lambda obs: self.model.predict(obs, deterministic=True)[0], ENV, 10, 0)
        self.evaluating_s += time.perf_counter() - start

    def _on_step(self) -> bool:
        return self.score < GOAL


def train_peer(seed: int, torch_threads: int) -> Outcome:
    torch.set_num_threads(torch_threads)
    model, stop = DQN("MlpPolicy", ENV, seed=seed, device="cpu", **ZOO_SETTINGS), StopAtGoal()
    start = time.perf_counter()
    model.learn(ZOO_STEPS, callback=stop)
    return Outcome(time.perf_counter() - start - stop.evaluating_s, model.num_timesteps, stop.score)


def quickest_peer_threads() -> int:
    def seconds(threads: int) -> float:
        torch.set_num_threads(threads)
        model, start = DQN("MlpPolicy", ENV, device="cpu", **ZOO_SETTINGS), time.perf_counter()
        model.learn(4000)
        return time.perf_counter() - start

    seconds(1)  # warms up
    return min((1, 2), key=seconds)


def train_hucc(seed: int) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        config = hucc.compose("experiment=cartpole_apex", "device=cpu", f"seed={seed}")
        result = hucc.train(config, folder)
        final = score(hucc.load_policy(folder), ENV, episodes=100, seed=10_000)
    return Outcome(result["time"], int(result["step"]), final)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds, threads = range(parser.parse_args().seeds), quickest_peer_threads()
    pairs = [(train_hucc(seed), train_peer(seed, threads)) for seed in seeds]

    def cells(outcome: Outcome) -> list[str]:
        return [f"{outcome.seconds:.1f}", f"{outcome.steps:,}", f"{outcome.score:.0f}"]

    print_table(
        ["Seed", "hucc: seconds", "steps", "score", "SB3 DQN: seconds", "steps", "score"],
        [[seed, *cells(ours), *cells(theirs)] for seed, (ours, theirs) in enumerate(pairs)],
    )
    ours, theirs = (statistics.median(pair[side].seconds for pair in pairs) for side in (0, 1))
    print(f"Medians: hucc {ours:.2f} s, SB3 {theirs:.1f} s ({threads} torch threads).")
    print(f"hucc is {theirs / ours:.1f} times as fast.")


if __name__ == "__main__":
    main()

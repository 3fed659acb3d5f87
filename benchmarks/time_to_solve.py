"""Compares the time to score 475 on CartPole-v1 with the PPO of rejax and of Stable-Baselines3.

Training time includes neither set-up, compilation nor evaluation, but hucc's includes its capture.
hucc runs its preset until a stricter score, and its saved policy is then scored in
Gymnasium. A peer stops as soon as ten episodes average 475. If that never happens, the time for its
whole budget counts.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from common import headline, print_table
from limits import mlp_flops, share_of_arithmetic
from processes import hucc_command, peer_command, timed
from scoring import score
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import hucc
from hucc_launch.folders.metrics import read_metrics

ENV, GOAL = "CartPole-v1", 475
# The budgets and settings are RL Baselines3 Zoo's for this env.
ZOO_STEPS = 100_000
PPO_ENVS = 8
PPO_SETTINGS = {
    "n_steps": 32,
    "batch_size": 256,
    "gae_lambda": 0.8,
    "gamma": 0.98,
    "n_epochs": 20,
    "learning_rate": lambda left: 1e-3 * left,
    "clip_range": lambda left: 0.2 * left,
}


class Outcome(NamedTuple):
    seconds: float
    steps: int
    score: float


class StopAtGoal(BaseCallback):  # type: ignore[misc]
    """Evaluates after each burst of updates, so that the peer stops as soon as it can."""

    def __init__(self) -> None:
        super().__init__()
        self.evaluating_s, self.score = 0.0, 0.0

    def _on_rollout_start(self) -> None:
        start = time.perf_counter()
        self.score = score(lambda obs: self.model.predict(obs, deterministic=True)[0], ENV, 10, 0)
        self.evaluating_s += time.perf_counter() - start

    def _on_step(self) -> bool:
        return self.score < GOAL


def build_peer(seed: int, torch_threads: int) -> Any:
    torch.set_num_threads(torch_threads)
    return PPO("MlpPolicy", make_vec_env(ENV, PPO_ENVS), seed=seed, device="cpu", **PPO_SETTINGS)


def train_peer(seed: int, torch_threads: int) -> Outcome:
    model, stop = build_peer(seed, torch_threads), StopAtGoal()
    start = time.perf_counter()
    model.learn(ZOO_STEPS, callback=stop)
    return Outcome(time.perf_counter() - start - stop.evaluating_s, model.num_timesteps, stop.score)


def quickest_threads() -> int:
    def seconds(threads: int) -> float:
        model, start = build_peer(0, threads), time.perf_counter()
        model.learn(2500)
        return time.perf_counter() - start

    seconds(1)  # warms up
    return min((1, 2), key=seconds)


def train_hucc(seed: int) -> tuple[Outcome, float]:
    """Also returns the seconds of the whole command, as `train_rejax` does."""
    with tempfile.TemporaryDirectory() as folder:
        settings = "experiment=cartpole_apex", "stop_at_return=500", "device=cpu", f"seed={seed}"
        whole_s, _ = timed(hucc_command("train", *settings, f"hydra.run.dir={folder}"))
        last = read_metrics(Path(folder))[-1]
        final = score(hucc.load_policy(folder), ENV, episodes=100, seed=10_000)
    return Outcome(last["time"], int(last["step"]), final), whole_s


def train_rejax(seed: int) -> tuple[Outcome, float]:
    whole_s, found = timed(peer_command("rejax", "cartpole", seed), cores=[0])
    return Outcome(**found), whole_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    threads = quickest_threads()
    rounds = [
        [train_hucc(seed), train_rejax(seed), (train_peer(seed, threads), 0.0)]
        for seed in range(parser.parse_args().seeds)
    ]
    print_table(
        ["Seed", "hucc: seconds, steps, score", "rejax's PPO", "Stable-Baselines3's PPO"],
        [
            [seed, *(f"{each.seconds:.2f}; {each.steps:,}; {each.score:.0f}" for each, _ in sides)]
            for seed, sides in enumerate(rounds)
        ],
        "solving",
    )
    (ours, our_whole), (theirs, their_whole), _ = (
        (statistics.median(each.seconds for each, _ in side), statistics.median(s for _, s in side))
        for side in zip(*rounds, strict=True)
    )
    # Each step costs 11 network passes: one to act, and five for each of its two samples.
    speed = statistics.median(own.steps / own.seconds for (own, _), *_ in rounds)
    headline(
        "Solving CartPole",
        f"{ours:.2f} s; whole command {our_whole:.1f} s",
        f"rejax: {theirs:.2f} s; {their_whole:.1f} s",
        theirs / ours,
        share_of_arithmetic(speed * 11 * mlp_flops([4, 64, 64, 3]), 2),
    )


if __name__ == "__main__":
    main()

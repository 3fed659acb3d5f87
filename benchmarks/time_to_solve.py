"""Compares the training time to score 475 on CartPole-v1 with Stable-Baselines3's DQN and PPO.

Neither side's time includes set-up or evaluation. hucc runs its preset, which stops at a stricter
score, and its saved policy is then scored in Gymnasium. A peer stops as soon as ten episodes
average 475. If that never happens, the time for its whole budget counts.
"""

import argparse
import statistics
import tempfile
import time
from typing import Any, NamedTuple

import torch
from common import headline, print_table
from limits import mlp_flops, share_of_arithmetic
from scoring import score
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import hucc

ENV, GOAL = "CartPole-v1", 475
# The budgets and settings are RL Baselines3 Zoo's for this env.
ZOO_STEPS = {"DQN": 50_000, "PPO": 100_000}
DQN_SETTINGS = {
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


def build_peer(name: str, seed: int, torch_threads: int) -> Any:
    torch.set_num_threads(torch_threads)
    if name == "DQN":
        return DQN("MlpPolicy", ENV, seed=seed, device="cpu", **DQN_SETTINGS)
    return PPO("MlpPolicy", make_vec_env(ENV, PPO_ENVS), seed=seed, device="cpu", **PPO_SETTINGS)


def train_peer(name: str, seed: int, torch_threads: int) -> Outcome:
    model, stop = build_peer(name, seed, torch_threads), StopAtGoal()
    start = time.perf_counter()
    model.learn(ZOO_STEPS[name], callback=stop)
    return Outcome(time.perf_counter() - start - stop.evaluating_s, model.num_timesteps, stop.score)


def quickest_threads(name: str) -> int:
    def seconds(threads: int) -> float:
        model, start = build_peer(name, 0, threads), time.perf_counter()
        model.learn(2500)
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
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    threads = {name: quickest_threads(name) for name in ZOO_STEPS}
    rounds = [
        [train_hucc(seed), *(train_peer(name, seed, threads[name]) for name in threads)]
        for seed in seeds
    ]
    print_table(
        ["Seed", "hucc: seconds, steps, score", *(f"SB3 {name}" for name in threads)],
        [
            [seed, *(f"{each.seconds:.2f}; {each.steps:,}; {each.score:.0f}" for each in sides)]
            for seed, sides in enumerate(rounds)
        ],
        "solving",
    )
    ours, *peers = (
        statistics.median(each.seconds for each in side) for side in zip(*rounds, strict=True)
    )
    # Each step costs 11 network passes: one to act, and five for each of its two samples.
    speed = statistics.median(own.steps / own.seconds for own, *_ in rounds)
    share = share_of_arithmetic(speed * 11 * mlp_flops([4, 64, 64, 3]), 2)
    for name, theirs in zip(threads, peers, strict=True):
        peer = f"Stable-Baselines3: {theirs:.1f} s"
        headline(f"Solving CartPole, beside {name}", f"{ours:.2f} s", peer, theirs / ours, share)


if __name__ == "__main__":
    main()

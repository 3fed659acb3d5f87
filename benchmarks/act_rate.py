"""`bench_cartpole` beside the fastest Python pipelines, each at its best settings.

A peer does a little less than hucc: it makes one-step items, where hucc makes three-step items.
Both compute priorities from the Q-values that they acted on.
"""

import statistics
from collections.abc import Callable
from typing import Any

import cpprb
import envpool
import gymnasium
import numpy as np
import torch
from common import print_table, rate
from torch import nn

import hucc
from hucc.bench import measure_act_rate

CAPACITY = 2**20
FIELDS = {"obs": {"shape": 4}, "next_obs": {"shape": 4}, "act": {}, "rew": {}, "done": {}}
ROUNDS = 3
PEERS: dict[str, Callable[[int], Any]] = {
    "Gymnasium's NumPy vector env": lambda size: gymnasium.make_vec(
        "CartPole-v1", size, vectorization_mode="vector_entry_point"
    ),
    "EnvPool": lambda size: envpool.make_gymnasium("CartPole-v1", num_envs=size),
}


class Pipeline:
    """Envs, a 2x64 MLP in torch, epsilon-greedy actions, and cpprb's prioritized replay."""

    def __init__(self, envs: Any, size: int) -> None:
        self.envs, self.size, self.rows = envs, size, np.arange(size)
        self.network = nn.Sequential(
            nn.Linear(4, 64), nn.ReLU(True), nn.Linear(64, 64), nn.ReLU(True), nn.Linear(64, 2)
        )
        self.replay = cpprb.PrioritizedReplayBuffer(CAPACITY, FIELDS, alpha=0.6)
        self.rng = np.random.default_rng(0)
        self.epsilon = 0.4 ** np.linspace(1, 8, size)
        self.observation, _ = envs.reset()
        self.q = self.q_values(self.observation)

    @torch.inference_mode()
    def q_values(self, observation: Any) -> Any:
        return self.network(torch.from_numpy(observation)).numpy()

    def step(self) -> None:
        draw = self.rng.random(self.size)
        greedy = self.q[:, 1] > self.q[:, 0]  # quicker than argmax
        action = np.where(draw < self.epsilon, draw < self.epsilon / 2, greedy).astype(np.int32)
        following, reward, terminated, _, _ = self.envs.step(action)
        q = self.q_values(following)
        target = reward + 0.99 * ~terminated * np.maximum(q[:, 0], q[:, 1])
        self.replay.add(
            obs=self.observation,
            next_obs=following,
            act=action,
            rew=reward,
            done=terminated,
            priorities=np.abs(target - self.q[self.rows, action]),
        )
        self.observation, self.q = following, q


def peer_rate(name: str, size: int, torch_threads: int, seconds: float) -> float:
    torch.set_num_threads(torch_threads)
    return size * rate(Pipeline(PEERS[name](size), size).step, seconds)


def best_setting(name: str) -> tuple[int, int]:
    settings = [(1 << power, threads) for power in range(8, 17) for threads in (1, 2)]
    rates = {(size, threads): peer_rate(name, size, threads, 0.7) for size, threads in settings}
    return max(rates, key=rates.__getitem__)


def main() -> None:
    settings = {name: best_setting(name) for name in PEERS}
    configs = [hucc.compose("experiment=bench_cartpole", f"actors.threads={n}") for n in (1, 2)]
    peers: dict[str, list[float]] = {name: [] for name in PEERS}
    ours: list[list[dict[str, float]]] = [[], []]
    for _ in range(ROUNDS):  # in turn, so that the machine's drift falls on all alike
        for name, setting in settings.items():
            peers[name].append(peer_rate(name, *setting, seconds=2))
        for config, results in zip(configs, ours, strict=True):
            results.append(measure_act_rate(config, window_s=0.5))

    def median(threads: int, key: str) -> float:
        return statistics.median(result[key] for result in ours[threads - 1])

    rates = {
        f"{name}, torch and cpprb ({size:,} envs, torch threads {threads})": statistics.median(
            peers[name]
        )
        for name, (size, threads) in settings.items()
    }
    best = max(rates.values())
    rates["hucc, one thread"] = median(1, "act_rate")
    rates["hucc, one thread, while another samples"] = median(1, "act_rate_sampling")
    rates["hucc, two threads"] = median(2, "act_rate")
    print_table(
        ["Pipeline", "Steps a second", "Times the best peer"],
        [(name, f"{value / 1e6:.2f}M", f"{value / best:.1f}") for name, value in rates.items()],
    )
    kept = median(1, "act_rate_sampling") / median(1, "act_rate")
    print(f"One thread keeps {kept:.0%} of its rate while another samples.")


if __name__ == "__main__":
    main()

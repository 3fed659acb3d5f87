"""Compares the acting rate of `bench_cartpole` with the fastest Python pipelines.

Each peer runs at its best settings. A peer does a little less work than hucc, because it makes
one-step items instead of three-step items. Both compute priorities from the Q-values that they
acted on.
"""

import itertools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cpprb
import envpool
import gymnasium
import numpy as np
import torch
from common import headline, print_table, rate
from limits import build_library, mlp_flops, share_of_arithmetic
from torch import nn

import hucc
from hucc.tools.bench import measure_act_rate

CAPACITY = 2**20
FIELDS = {"obs": {"shape": 4}, "next_obs": {"shape": 4}, "act": {}, "rew": {}, "done": {}}
ROUNDS, PRECISIONS = 5, ("float32", "bfloat16")
PEERS: dict[str, Callable[[int], Any]] = {
    "Gymnasium's NumPy vector env": lambda size: gymnasium.make_vec(
        "CartPole-v1", size, vectorization_mode="vector_entry_point"
    ),
    "EnvPool": lambda size: envpool.make_gymnasium("CartPole-v1", num_envs=size),
}


class Pipeline:
    """Envs, a 2x64 MLP in torch, epsilon-greedy actions, and cpprb's prioritized replay."""

    def __init__(self, envs: Any, size: int, precision: str) -> None:
        self.dtype = getattr(torch, precision)
        self.envs, self.size, self.rows = envs, size, np.arange(size)
        self.network = nn.Sequential(
            nn.Linear(4, 64), nn.ReLU(True), nn.Linear(64, 64), nn.ReLU(True), nn.Linear(64, 2)
        ).to(self.dtype)
        self.replay = cpprb.PrioritizedReplayBuffer(CAPACITY, FIELDS, alpha=0.6)
        self.rng = np.random.default_rng(0)
        self.epsilon = 0.4 ** np.linspace(1, 8, size)
        self.observation, _ = envs.reset()
        self.q = self.q_values(self.observation)

    @torch.inference_mode()
    def q_values(self, observation: Any) -> Any:
        return self.network(torch.from_numpy(observation).to(self.dtype)).float().numpy()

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


class Peer(NamedTuple):
    name: str
    precision: str
    size: int
    torch_threads: int

    def rate(self, seconds: float = 1) -> float:
        torch.set_num_threads(self.torch_threads)
        pipeline = Pipeline(PEERS[self.name](self.size), self.size, self.precision)
        return self.size * rate(pipeline.step, seconds)

    def __str__(self) -> str:
        setting = f"{self.size:,} envs, torch threads {self.torch_threads}"
        return f"{self.name}, torch in {self.precision} and cpprb ({setting})"


def fastest_peer(name: str, precision: str) -> Peer:
    settings = itertools.product((1 << power for power in range(9, 17)), (1, 2))
    ranked = sorted((Peer(name, precision, *each) for each in settings), key=lambda p: p.rate(0.4))
    return max(ranked[-4:], key=lambda peer: peer.rate(2))  # one short timing is too noisy


def main() -> None:
    gym, pool = PEERS
    peers = [*(fastest_peer(gym, each) for each in PRECISIONS), fastest_peer(pool, "float32")]
    one, two = "hucc, one thread", "hucc, two threads"
    rates: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        library = f"env.library={build_library('cartpole', Path(folder))}"
        ours = {
            one: ["actors.threads=1"],
            two: [],
            f"{two}, CartPole through `env=native`": ["env=native", library],
            f"{two}, `actors.precision=bfloat16`": ["actors.precision=bfloat16"],
        }
        for _ in range(ROUNDS):  # interleaved, so that drift in speed affects all sides equally
            for peer in peers:
                rates.setdefault(str(peer), []).append(peer.rate())
            for name, settings in ours.items():
                found = measure_act_rate(hucc.compose("experiment=bench_cartpole", *settings), 0.3)
                rates.setdefault(name, []).append(found["act_rate"])
                if name == one:
                    sampling = rates.setdefault(f"{one}, while another samples", [])
                    sampling.append(found["act_rate_sampling"])
    medians = {name: statistics.median(found) for name, found in rates.items()}
    best = max(medians[str(peer)] for peer in peers)
    print_table(
        ["Pipeline", "Steps a second", "Times the best peer"],
        [(name, f"{value / 1e6:.2f}M", f"{value / best:.1f}") for name, value in medians.items()],
        "acting",
    )
    headline(
        "Acting in CartPole",
        f"{medians[two] / 1e6:.1f}M steps/s",
        f"Gymnasium, torch and cpprb: {best / 1e6:.1f}M",
        medians[two] / best,
        share_of_arithmetic(medians[two] * mlp_flops([4, 64, 64, 3]), 2),
    )


if __name__ == "__main__":
    main()

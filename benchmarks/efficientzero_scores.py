"""What EfficientZero learns beside Ape-X at the same number of steps, scored on new episodes."""

import argparse
import tempfile
import time

from common import print_table, score

import hucc
from hucc.config import Config

PEERS = {"catch": "env=catch", "cartpole": "experiment=cartpole_apex"}


def outcome(config: Config) -> tuple[str, int, float]:
    """The mean return, the steps that training took, and its minutes with its evaluations."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        steps = int(hucc.train(config, folder)["step"])
        minutes, policy = (time.perf_counter() - start) / 60, hucc.load_policy(folder)
    if config.env.kind == "cartpole":
        return f"{score(policy, 'CartPole-v1', 100, seed=10**6):.1f}", steps, minutes
    episodes = hucc.collect(policy.clone("actors.envs_per_thread=1000"), 1000)
    return f"{episodes['episode.return'].mean():.3f}", steps, minutes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=PEERS)
    parser.add_argument("seeds", type=int, nargs="*", default=[0, 1, 2])
    options = parser.parse_args()
    rows = []
    for seed in options.seeds:
        preset = f"experiment={options.task}_efficientzero"
        ours, steps, minutes = outcome(hucc.compose(preset, f"seed={seed}"))
        peer = hucc.compose(PEERS[options.task], f"seed={seed}", f"max_steps={steps}")
        rows.append([seed, ours, f"{steps:,}", f"{minutes:.1f}", outcome(peer)[0]])
    print_table(["Seed", "EfficientZero", "Steps", "Minutes", "Ape-X"], rows)


if __name__ == "__main__":
    main()

"""Scores the examples cloning, TD3+BC and IQL on a half-trained HalfCheetah policy's episodes."""

import argparse
import sys
from pathlib import Path

import numpy as np
from common import print_table

import hucc

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "offline"
GRADIENT_STEPS_PER_UPDATE = {"cloning": 1, "td3_bc": 2, "iql": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs; what it has is not made again")
    parser.add_argument("--gradient-steps", type=int, default=80_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--precision", default="float32")
    options, rows = parser.parse_args(), []
    sys.path.insert(0, str(EXAMPLES))
    if not (dataset := options.folder / "half.npz").exists():
        hucc.train(hucc.compose("experiment=mujoco_sac", "max_steps=5e4"), options.folder / "half")
        policy = hucc.load_policy(options.folder / "half").clone("actors.envs_per_thread=10")
        hucc.collect(policy, 200, dataset, explore=True)
    print(f"The dataset's mean return is {np.load(dataset)['episode.return'].mean():,.0f}.")
    for name, per_update in GRADIENT_STEPS_PER_UPDATE.items():
        updates, results = options.gradient_steps // per_update, []
        for seed in options.seeds:
            settings = (
                *(f"experiment={name}", "env=mujoco", f"replay.dataset='{dataset}'"),
                *(f"seed={seed}", f"max_steps={updates}", f"eval.interval={updates // 4}"),
                *("eval.episodes=20", "eval.envs=20", "learner.graph=true", "learner.threads=1"),
                f"learner.precision={options.precision}",
            )
            config = hucc.compose(*settings, config_dir=EXAMPLES / "conf")
            results.append(hucc.train(config, options.folder / name / str(seed)))
        scores, seconds = ([each[key] for each in results] for key in ("eval/return", "time"))
        each_seed = ", ".join(f"{score:,.0f}" for score in scores)
        rows.append([name, f"{np.mean(scores):,.0f}", each_seed, f"{np.mean(seconds):.0f}"])
    print_table(["Agent", "Mean return", "Seeds", "Seconds a seed"], rows)


if __name__ == "__main__":
    main()

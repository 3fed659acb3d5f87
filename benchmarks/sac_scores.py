"""Trains a SAC preset, and scores it with `load_policy` in Gymnasium's own env."""

import argparse
import tempfile

from common import print_table
from scoring import score

import hucc

PRESETS = {"pendulum_sac": ("Pendulum-v1", 100), "halfcheetah_sac": ("HalfCheetah-v5", 10)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("--seeds", type=int, default=5)
    options, rows = parser.parse_args(), []
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            result = hucc.train(
                hucc.compose(f"experiment={options.preset}", f"seed={seed}"), folder
            )
            final = score(hucc.load_policy(folder), *PRESETS[options.preset], seed=10_000)
        rows.append([seed, f"{result['step']:,}", f"{result['time']:.0f}", f"{final:,.0f}"])
    print_table(["Seed", "Steps", "Seconds", "Score"], rows)


if __name__ == "__main__":
    main()

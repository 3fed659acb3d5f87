"""Runs a sweep of 16 configs x 3 seeds of CartPole, with and without pruning."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from common import print_table

HUCC = str(Path(sys.executable).with_name("hucc"))
SWEEP = [
    "optim.lr=1e-5,3e-4,1e-2,3e-1",
    "agent.n_step=1,3,10,30",
    "seed=0,1,2",
    "max_steps=36000",
    "eval.interval=1000",
    "deterministic=true",  # so that the two sweeps differ by the pruning alone
]


def sweep(folder: Path, prune: bool) -> tuple[int, list[dict[str, Any]]]:
    """Runs the sweep, and returns its total steps and its report."""
    options = [f"hydra.sweep.dir={folder}", f"hydra.launcher.prune={prune}"]
    subprocess.run([HUCC, "train", "-m", *SWEEP, *options], check=True, stdout=subprocess.DEVNULL)
    runs, report = (
        json.loads(subprocess.check_output([HUCC, command, folder, "--json"]))
        for command in ("status", "report")
    )
    return sum(run["step"] for run in runs), report


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
        results = {name: sweep(folder / name, name == "pruned") for name in ("pruned", "full")}
    rows = []
    for name, (steps, (best, *_)) in results.items():
        config = " ".join(f"{key}={value}" for key, value in best["config"].items())
        score = f"{best['mean']:.0f} ({best['ci_low']:.0f} to {best['ci_high']:.0f})"
        rows.append([name, f"{steps:,}", f"{steps / results['full'][0]:.0%}", config, score])
    print_table(
        ["Sweep", "Steps", "Share", "Best config", "Its mean, and 95% interval"], rows, "pruning"
    )


if __name__ == "__main__":
    main()

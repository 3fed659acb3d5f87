"""Times a sweep of 24 SAC runs on Pendulum, from the command to the report.

The peer is Stable-Baselines3 under Hydra's stock local submitit launcher. Both sides have the same
networks, steps, updates and batches. The peer evaluates once, and hucc four times. hucc's policies
are scored afterwards, on the same episodes as the peer's.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

from common import headline, print_table
from limits import sac_flops, share_of_arithmetic
from scoring import score

import hucc
from hucc_launch.common.machine import usable_cpus
from hucc_launch.folders.run_folder import RunFolder

RATES, GAMMAS, SEEDS = "1e-3,2e-3,3e-3,5e-3", "0.95,0.98", "seed=0,1,2"
UPDATES = 24 * (20_000 - 1000) // 4
Scores = dict[tuple[float, float], list[float]]


def timed(*command: str | Path) -> float:
    start = time.perf_counter()
    here = Path(__file__).parent  # so that the peer's jobs can import scoring.py
    subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL, cwd=here)
    return time.perf_counter() - start


def our_sweep(folder: Path) -> tuple[float, Scores]:
    grid = f"optim.lr={RATES}", f"agent.gamma={GAMMAS}", SEEDS, f"hydra.sweep.dir={folder}"
    seconds = timed("-m", "hucc", "train", "-m", "experiment=pendulum_sac", "device=cpu", *grid)
    seconds += timed("-m", "hucc", "report", folder)
    scores: Scores = defaultdict(list)
    for record in folder.glob("*/run.json"):
        config = RunFolder(record.parent).config()
        found = score(hucc.load_policy(record.parent), "Pendulum-v1", 100, 10_000)
        scores[config["optim"]["lr"], config["agent"]["gamma"]].append(found)
    return seconds, scores


def peer_sweep(folder: Path) -> tuple[float, Scores]:
    grid = f"lr={RATES}", f"gamma={GAMMAS}", SEEDS, f"hydra.sweep.dir={folder}"
    app = "sb3_app.py"
    seconds = timed(app, "-m", "hydra/launcher=submitit_local", *grid)
    scores: Scores = defaultdict(list)
    for result in folder.glob("*/result.json"):
        rate, gamma, found = json.loads(result.read_text())
        scores[rate, gamma].append(found)
    return seconds, scores


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours_s, ours = our_sweep(Path(folder, "ours"))
        print(f"hucc took {ours_s:.0f} s", flush=True)
        theirs_s, theirs = peer_sweep(Path(folder, "theirs"))
    rows = [[*key, f"{mean(ours[key]):.0f}", f"{mean(theirs[key]):.0f}"] for key in sorted(ours)]
    overall = (f"{mean(map(mean, side.values())):.0f}" for side in (ours, theirs))
    header = ["Learning rate", "Gamma", "hucc: mean score", "Stable-Baselines3"]
    print_table(header, [*rows, ["all", "", *overall]], "sweep")
    headline(
        "A sweep of 24 SAC runs",
        f"{ours_s:.0f} s",
        f"Stable-Baselines3 and submitit: {theirs_s:.0f} s",
        theirs_s / ours_s,
        share_of_arithmetic(UPDATES * sac_flops(64) / ours_s, usable_cpus()),
    )


if __name__ == "__main__":
    main()

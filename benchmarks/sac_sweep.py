"""Times a sweep of 24 SAC runs on Pendulum, from the command to the results.

The peer is rejax, with a process on each core that compiles once and then makes its share of the
runs. Both sides have the same networks, steps, updates and batches. The peer evaluates once and
saves nothing, while hucc evaluates four times and writes run folders and a report.
"""

import itertools
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

from common import headline, print_table
from limits import sac_flops, share_of_arithmetic
from processes import hucc_command, peer_command, timed

from hucc_launch.common.machine import usable_cpus
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.folders.run_folder import RunFolder

GRID = {"optim.lr": (1e-3, 2e-3, 3e-3, 5e-3), "agent.gamma": (0.95, 0.98), "seed": (0, 1, 2)}
UPDATES = 24 * (20_000 - 1000) // 4
Scores = dict[tuple[float, float], list[float]]


def our_sweep(folder: Path) -> tuple[float, Scores]:
    grid = [f"{key}={','.join(map(str, values))}" for key, values in GRID.items()]
    settings = "experiment=pendulum_sac", "device=cpu", f"hydra.sweep.dir={folder}"
    seconds, _ = timed(hucc_command("train", "-m", *settings, *grid))
    seconds += timed(hucc_command("report", folder))[0]
    scores: Scores = defaultdict(list)
    for run in (record.parent for record in folder.glob("*/run.json")):
        config, last = RunFolder(run).config(), read_metrics(run)[-1]
        scores[config["optim"]["lr"], config["agent"]["gamma"]].append(last["eval/return"])
    return seconds, scores


def peer_sweep() -> tuple[float, Scores]:
    runs, cores = (
        [",".join(map(str, run)) for run in itertools.product(*GRID.values())],
        usable_cpus(),
    )
    commands = [peer_command("rejax", "sweep", *runs[core::cores]) for core in range(cores)]
    start = time.perf_counter()
    with ThreadPoolExecutor(cores) as threads:
        results = list(threads.map(timed, commands, ([core] for core in range(cores))))
    seconds = time.perf_counter() - start
    scores: Scores = defaultdict(list)
    for run, score in (item for _, found in results for item in found.items()):
        rate, gamma, _ = map(float, run.split(","))
        scores[rate, gamma].append(score)
    return seconds, scores


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours_s, ours = our_sweep(Path(folder, "sweep"))
    theirs_s, theirs = peer_sweep()
    rows = [[*key, f"{mean(ours[key]):.0f}", f"{mean(theirs[key]):.0f}"] for key in sorted(ours)]
    overall = (f"{mean(map(mean, side.values())):.0f}" for side in (ours, theirs))
    header = ["Learning rate", "Gamma", "hucc: mean score", "rejax"]
    print_table(header, [*rows, ["all", "", *overall]], "sweep")
    headline(
        "A sweep of 24 SAC runs",
        f"whole command {ours_s:.0f} s",
        f"rejax: {theirs_s:.0f} s",
        theirs_s / ours_s,
        share_of_arithmetic(UPDATES * sac_flops(64) / ours_s, usable_cpus()),
    )


if __name__ == "__main__":
    main()

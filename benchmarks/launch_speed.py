"""Times submitting 1,000 runs against Hydra's stock submitit launcher, and times `hucc status`.

The status is timed on up to 10,000 runs. This script starts a private SLURM, so it needs root. The
jobs are submitted on hold, and never run.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cluster import private_slurm
from common import headline, print_table

ROOT = Path(__file__).parents[1]
HUCC = str(Path(sys.executable).with_name("hucc"))
RUNS, STATUS_RUNS, ROUNDS = 1000, (1000, 2500, 5000, 10_000), 3
HOLD = "+hydra.launcher.additional_parameters.hold=true"


def queued() -> int:
    return subprocess.check_output(["squeue", "-h", "-r", "-o", "%i"]).count(b"\n")


def submit(launcher: list[str], runs: int, folder: Path) -> float:
    """Returns the seconds until every job is queued, without waiting for the jobs to run."""
    sweep = [f"seed=range({runs // 10})", "agent.n_step=range(1,11)", f"hydra.sweep.dir={folder}"]
    command = [sys.executable, str(ROOT / "train.py"), "-m", *launcher, *sweep, HOLD]
    subprocess.run(["scancel", "--me"], check=True)
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while queued() < runs:
            assert not process.poll(), "the submission failed"
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        if "hydra/sweeper=basic" in launcher:
            process.kill()
    return seconds


def finish_half(folder: Path) -> None:
    """Marks half of the runs as done, and gives each of those 500 lines of metrics."""
    row = {"time": 1.0, "train/loss": 0.1, "train/episode_return": 20.0, "eval/return": 9.0}
    metrics = "".join(json.dumps({"step": step} | row) + "\n" for step in range(500))
    for record in sorted(folder.glob("*/run.json"))[::2]:
        done = {"state": "done", "attempts": 1, "objective": {"metric": "eval/return"}}
        record.write_text(json.dumps(json.loads(record.read_text()) | done))
        (record.parent / "metrics.jsonl").write_text(metrics)


def status_seconds(*arguments: str | Path) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run([HUCC, "status", *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(ROUNDS))


def main() -> None:
    ours, stock = ["hydra/launcher=slurm"], ["hydra/launcher=submitit_slurm", "hydra/sweeper=basic"]
    with tempfile.TemporaryDirectory() as name, private_slurm(Path(name) / "slurm"):
        folder = Path(name)
        theirs_s = submit(stock, RUNS, folder / "stock")
        ours_s = statistics.median(submit(ours, RUNS, folder / f"try{i}") for i in range(ROUNDS))
        cells = f"{ours_s:.1f} s", f"the stock submitit launcher: {theirs_s:.0f} s"
        headline(f"Submitting {RUNS:,} runs", *cells, theirs_s / ours_s)
        rows = []
        for runs in STATUS_RUNS:
            submit(ours, runs, sweep := folder / str(runs))
            finish_half(sweep)
            seconds = (status_seconds(sweep), status_seconds(sweep, "--json"))
            rows.append([f"{runs:,}", *(f"{each:.2f}" for each in seconds)])
        print_table(["Runs", "`hucc status`, seconds", "with `--json`"], rows, "status")


if __name__ == "__main__":
    main()

"""Counts the system calls on a sweep's files: by a running job, and by each poll of `hucc wait`.

Every call on a path or a descriptor in the sweep folder counts, `read` and `close` included.
This script needs strace, and root for a private SLURM.
"""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cluster import private_slurm
from common import print_table

from hucc_launch.folders.metrics import last_row

COHORT, RUNG, WINDOW_S = 500, 40, 30
POLLED_RUNS, POLLS = (1000, 10_000), 6
APP = """\
import os, time, hydra
from hucc_launch import log_metrics

@hydra.main(version_base="1.3")
def main(cfg):
    open("pids.txt", "w").write(f"{os.getpid()} {os.getppid()}")
    for step in range(10_000):
        log_metrics(step, {"score": 1})
        time.sleep(1)

main()
"""


def submit(sweep: Path, runs: int, *keys: str) -> None:
    """Submits the runs on hold."""
    subprocess.run(["scancel", "--me"], check=True)
    sweep.with_name("app.py").write_text(APP)
    command = [sys.executable, "app.py", "-m", "hydra/launcher=hucc_slurm", "hydra/sweeper=hucc"]
    command += [f"+x=range({runs})", f"hydra.sweep.dir={sweep}", "hydra.launcher.mem_gb=0.5"]
    command += ["+hydra.launcher.additional_parameters.hold=true"]
    command += [f"hydra.launcher.{key}" for key in keys]
    subprocess.run(command, cwd=sweep.parent, check=True, stdout=subprocess.DEVNULL)


def job_calls(sweep: Path, *keys: str) -> list[str]:
    """Starts one run, which logs once a second. Its competitors seem to run, but have no score."""
    submit(sweep, COHORT, "metric=score", "maximize=true", *keys)
    for file in sweep.glob("*/run.json"):
        if (record := json.loads(file.read_bytes()))["number"]:
            file.write_text(json.dumps(record | {"state": "running"}))
        else:
            run = file.parent
    array = min(subprocess.check_output(["squeue", "-h", "-o", "%F"], text=True).split(), key=int)
    subprocess.run(["scontrol", "release", f"{array}_0"], check=True)

    def calls_from(step: int, seconds: int) -> int:
        while last_row(run).get("step", 0) < step:
            time.sleep(0.1)
        pids = sweep.with_name("pids.txt").read_text()  # the run and its supervisor
        log = sweep.with_name("trace")
        trace = ["strace", "-f", "-y", "-qq", "-o", str(log), "-p", pids]
        subprocess.run(["timeout", str(seconds), *trace], check=False)
        return sum(str(sweep) in line for line in log.read_text().splitlines())

    before, at, after = (
        calls_from(2, WINDOW_S),
        calls_from(RUNG - 2, 10),
        calls_from(RUNG + 10, WINDOW_S),
    )
    return [f"{before / WINDOW_S:.1f}", f"{at:,}", f"{after / WINDOW_S:.1f}"]


def poll_calls(sweep: Path, runs: int) -> list[str]:
    """Each poll starts one squeue, so the forks divide the trace into polls."""
    submit(sweep, runs)
    (log := sweep.with_name("trace")).write_text("")
    command = ["strace", "-y", "-o", str(log), str(Path(sys.executable).with_name("hucc"))]
    with subprocess.Popen(
        [*command, "wait", sweep], stdout=subprocess.DEVNULL, process_group=0
    ) as waiting:
        while len(parts := re.split(r"(?m)^vfork\(", log.read_text())) < POLLS + 2:
            assert waiting.poll() is None, "`hucc wait` has ended"
            time.sleep(2)
        os.killpg(waiting.pid, signal.SIGKILL)
    first, *later = (sum(str(sweep) in line for line in part.splitlines()) for part in parts[:-1])
    return [f"{runs:,}", f"{first:,}", f"{statistics.median(later):.0f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as name, private_slurm(Path(name) / "slurm"):
        (folder := Path(name, "project")).mkdir()
        rows = [
            ["off", *job_calls(folder / "plain")],
            ["on", *job_calls(folder / "pruned", "prune=true", f"prune_at=[{RUNG}]")],
        ]
        header = ["Pruning", "Calls a second", "Calls in the 10 s around the rung"]
        print_table([*header, "Calls a second, waiting for scores"], rows, "job-calls")
        rows = [poll_calls(folder / str(runs), runs) for runs in POLLED_RUNS]
        print_table(["Queued runs", "Calls at the start", "Calls a poll"], rows, "poll-calls")


if __name__ == "__main__":
    main()

"""Measures how busy a search keeps its workers on SLURM, and the time to propose a trial.

It then runs a search under preemptions, requeues and kill -9s, and checks that each run is done
once. This script needs root.
"""

import argparse
import dataclasses
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from chaos import BLOWS, strike
from cluster import private_slurm
from common import print_table
from processes import hucc_command

from hucc_launch.folders.metrics import read_metrics
from hucc_launch.folders.record import Proposal, Stage, State
from hucc_launch.folders.run_folder import RunFolder, find_runs
from hucc_launch.jobs.snapshot import BOOT
from hucc_launch.jobs.status import survey
from hucc_launch.search.definition import SearchFolder, searches_in

APP = Path(__file__).with_name("search_app.py")
WORKERS, TRIALS, SEEDS, FRESH, MANY = 4, 60, 2, 5, 2000
SPACE = "hydra/sweeper=hucc", "x=interval(0,1)", "y=interval(-1,1)"
SCORE = "hydra.launcher.metric=score", "hydra.launcher.maximize=true"


def launch(sweep: Path, *overrides: str) -> None:
    command = [sys.executable, APP, "-m", *SPACE, *SCORE, *overrides, f"hydra.sweep.dir={sweep}"]
    subprocess.run(list(map(str, command)), cwd=sweep.parent, check=True, stdout=subprocess.DEVNULL)


def submit(sweep: Path, seconds: str) -> SearchFolder:
    keys = "search=tpe", f"samples={TRIALS}", f"confirm={FRESH}"
    slurm = "hydra/launcher=hucc_slurm", f"hydra.launcher.workers={WORKERS}"
    launch(sweep, *slurm, *(f"hydra.sweeper.{k}" for k in keys), f"seed=range({SEEDS})", seconds)
    return searches_in([sweep])[0]


def busy_share(sweep: Path) -> list[str]:
    """A worker counts as busy while its run is inside the app's task."""
    search, start = submit(sweep, "seconds=tag(log,interval(2,20))"), time.time()
    while not search.ending():
        time.sleep(0.5)
    lines = (path.read_text().split() for path in sweep.glob("*/attempts.txt"))
    spans = [(float(words[0]), float(words[1])) for words in lines]
    busy, seconds = sum(end - begun for begun, end in spans), time.time() - start
    fields = ["sacct", "-X", "-n", "-o", "ElapsedRaw", "--duplicates"]
    time.sleep(5)
    held = sum(map(int, subprocess.check_output(fields, text=True).split()))
    return [
        f"{len(spans)}",
        f"{seconds:.0f}",
        f"{busy / held:.1%}",
        f"{busy / WORKERS / seconds:.1%}",
    ]


def disturbed(sweep: Path) -> list[str]:
    search, rng, blows = submit(sweep, "seconds=2"), random.Random(0), Counter[str]()
    done_after: dict[Path, int] = {}
    while not search.ending():
        time.sleep(rng.uniform(2, 6))
        runs = survey(find_runs(sweep)).runs
        for run in (each for each in runs if each.state is State.DONE):
            done_after.setdefault(run.folder.path, run.record.attempts)
        if running := [run for run in runs if run.state is State.RUNNING]:
            blow = rng.choice(BLOWS)
            blows[blow] += strike(blow, rng.choice(running))
    folders = find_runs(sweep)
    sound = sum(
        (record := run.record()).state is State.DONE
        and done_after.get(run.path, record.attempts) == record.attempts
        and [row["step"] for row in read_metrics(run.path)] == list(range(1, 11))
        for run in folders
    )
    best = json.loads(subprocess.check_output(hucc_command("report", sweep, "--json")))[0]
    counts = "; ".join(f"{count} x {blow}" for blow, count in blows.items())
    winner = f"x = {best['config']['x']:.2f}, on {best['confirmed']['seeds']} fresh seeds"
    return [counts, f"{sound} of {TRIALS * SEEDS + 3 * FRESH}", str(len(folders)), winner]


def proposal_seconds(sweep: Path, method: str) -> list[str]:
    """Times the requests of a worker to its proposer, in a folder of finished trials."""
    launch(
        sweep,
        "hydra/launcher=hucc_local",
        f"hydra.sweeper.search={method}",
        "hydra.sweeper.samples=1",
        "seed=0,1",
    )
    (folder,), rng = searches_in([sweep]), random.Random(0)
    search, array, model = folder.read(), folder.arrays()[0], find_runs(sweep)[0].record()
    while survey([], searching=[array]).workers[array].live:  # it would take the further trials
        time.sleep(0.1)
    search.samples = 2 * MANY
    folder.write(search)

    def finish(run: RunFolder, proposal: Proposal) -> None:
        run.path.mkdir(exist_ok=True)
        run.write_record(dataclasses.replace(model, search=proposal), durable=False)
        x, y = (float(line[2:]) for line in proposal.config)
        score = rng.gauss(-abs(x - 0.3) - y**2, 0.05)
        (run.path / "metrics.jsonl").write_text(json.dumps({"step": 10, "score": score}) + "\n")

    for trial in range(1, MANY):
        config = f"x={rng.random():.6f}", f"y={rng.uniform(-1, 1):.6f}"
        for proposal in search.proposals(Stage.TRIAL, trial, config):
            finish(RunFolder(sweep / f"{trial}-{proposal.seeds[0]}"), proposal)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    module = [array.snapshot / BOOT, "hucc_launch.submitting.proposer", array.path]
    command, times = [sys.executable, *map(str, module), str(theirs.fileno())], []
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    with (
        subprocess.Popen(command, pass_fds=[theirs.fileno()], cwd=sweep.parent, env=variables),
        ours,
    ):
        for _ in range(11):
            start = time.perf_counter()
            ours.send(b"next")
            assert json.loads(ours.recv(4096)) == {"queued": SEEDS}
            times.append(time.perf_counter() - start)
            for entry in array.queue.entries():
                run = RunFolder(sweep / str(array.queue.take(0, entry)))
                proposed = run.record().search
                assert proposed
                finish(run, proposed)
    return [
        method,
        f"{statistics.median(times[1:]):.2f}",
        f"{max(times[1:]):.2f}",
        f"{times[0]:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["proposing", "busy", "disturbed"])
    parts = parser.parse_args().parts
    with tempfile.TemporaryDirectory() as name:
        if "proposing" in parts:
            rows = [proposal_seconds(Path(name, method), method) for method in ("tpe", "gp")]
            header = ["Sampler", "Median seconds", "Longest", "A worker's first, with its imports"]
            print_table(header, rows, "proposing")
        if "busy" in parts:
            with private_slurm(Path(name, "one")):
                row = busy_share(Path(name, "busy"))
            header = [
                "Runs",
                "Seconds",
                "Busy, of the time that jobs held",
                "Of four workers throughout",
            ]
            print_table(header, [row], "busy")
        if "disturbed" in parts:
            with private_slurm(Path(name, "two")):
                row = disturbed(Path(name, "disturbed"))
            print_table(["Disruptions", "Done once", "Run folders", "Winner"], [row], "disturbed")


if __name__ == "__main__":
    main()

"""Trains deterministic runs on a private SLURM, under random preemptions, requeues and kill -9s.

Half of the runs are of Ape-X, a quarter are of PPO, and a quarter are the trials of a search, which
then confirms its winner. A disruption (a "blow") counts only if it hits a run that is training.
Afterwards every run is repeated undisturbed, and the two results are compared. It needs root.
"""

import argparse
import fcntl
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from common import print_table
from hydra.core.hydra_config import HydraConfig
from processes import hucc_command

import hucc
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.folders.record import State
from hucc_launch.folders.run_folder import RunFolder, find_runs
from hucc_launch.jobs.status import RunStatus, survey

SETTINGS = (
    "hydra/launcher=slurm deterministic=true device=cpu max_steps=12000 actors.threads=2 "
    "eval.interval=1000 log.interval=250 checkpoint.interval_s=0.5 eval.function=chaos:nap"
)
APEX = "replay.capacity=4000 replay.batch_size=64 replay.samples_per_insert=2"
SEARCH = "optim.lr=tag(log,interval(1e-4,1e-2)) hydra.sweeper.search=tpe hydra.sweeper.confirm=2"
LAUNCHER = "cpus_per_task=1", "max_retries=50"
BLOWS = "preemption", "requeue", "kill -9 of the run", "kill -9 of its supervisor"
WARM_BLOW = "kill -9 of its warm parent"
_held: list[IO[bytes]] = []


def nap(policy: Any, envs: Any, config: Any) -> dict[str, float]:
    """Evaluates slowly without using the CPU, and records if two processes train the same run."""
    if folder := os.environ.get("CHAOS_FOLDER"):
        if not _held:
            name = Path(HydraConfig.get().runtime.output_dir).name
            _held.append(Path(folder, f"{name}.lock").open("ab"))  # noqa: SIM115
            try:
                fcntl.flock(_held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                Path(folder, f"{name}.twice").touch()
        time.sleep(0.4)
    return {"eval/return": float(policy(envs.reset(seed=0)).mean())}


def process_of(run: RunFolder) -> tuple[int, int, int] | None:
    """Returns the ids of a running run's process, its parent and its supervisor."""
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (entry / "fd/1").readlink() == run.output:
                supervisor = parent_of(int(entry.name))
                if b"warm_parent" in Path(f"/proc/{supervisor}/cmdline").read_bytes():
                    supervisor = parent_of(supervisor)
                return int(entry.name), parent_of(int(entry.name)), supervisor
    return None


def parent_of(process: int) -> int:
    return int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])


def strike(blow: str, run: RunStatus) -> bool:
    if not (run.job and run.job.name and (processes := process_of(run.folder))):
        return False
    if blow == "requeue":
        return (
            subprocess.run(["scontrol", "requeue", run.job.name], capture_output=True).returncode
            == 0
        )
    if blow == "preemption":  # SLURM chooses the victim, so these are counted from its log
        spare = subprocess.check_output(["sinfo", "-h", "-p", "main", "-o", "%C"], text=True)
        cpus = f"--cpus-per-task={min(8, int(spare.split('/')[1]) + 1)}"
        urgent = ["sbatch", "-Q", "-p", "high", cpus, "-o", "/dev/null", "--wrap", "true"]
        return subprocess.run(urgent, check=True).returncode == 0
    with suppress(ProcessLookupError):
        os.kill(processes[[BLOWS[2], WARM_BLOW, BLOWS[3]].index(blow)], signal.SIGKILL)
        return True
    return False


def submit(parent: Path, runs: int, workers: int | None) -> list[Path]:
    """Submits the sweeps, and returns their folders."""
    sweeps = {
        "apex": f"{APEX} seed=range({runs // 2})",
        "ppo": f"agent=ppo seed=range({runs // 4})",
        "search": f"{APEX} {SEARCH} hydra.sweeper.samples={runs // 4}",
    }
    launcher = [f"hydra.launcher.{each}" for each in (*LAUNCHER, f"workers={workers or 'null'}")]
    for name, settings in sweeps.items():
        overrides = *f"{SETTINGS} {settings}".split(), *launcher, f"hydra.sweep.dir={parent / name}"
        subprocess.run(
            hucc_command("train", "-m", *overrides),
            cwd=Path(__file__).parent,
            env=os.environ | {"CHAOS_FOLDER": str(parent.parent)},
            check=True,
        )
    return [parent / name for name in sweeps]


def disturb(
    parent: Path, waits: Sequence[subprocess.Popen[bytes]], per_run: float, kinds: list[str]
) -> tuple[Counter[str], dict[Path, int]]:
    """Disrupts runs at random until every `hucc wait` has ended.

    Returns the number of disruptions of each kind, and each run's number of attempts when it was
    first seen to be done.
    """
    rng, blows, is_over = random.Random(0), Counter[str](), False
    finished: dict[Path, int] = {}
    struck: set[tuple[Path, int]] = set()
    while not is_over:
        time.sleep(rng.uniform(0.3, 1.5))
        is_over = all(wait.poll() is not None for wait in waits)
        found = survey([run for run in find_runs(parent) if run.path not in finished]).runs
        finished |= {r.folder.path: r.record.attempts for r in found if r.state is State.DONE}
        if failed := [run for run in found if run.record.state in (State.FAILED, State.CANCELLED)]:
            raise SystemExit(f"{failed[0].folder.path}: {failed[0].error}")
        training = [
            run
            for run in found
            if run.state is State.RUNNING
            and (run.folder.path, run.record.attempts) not in struck
            and is_training(run.folder)
        ]
        if training and blows.total() < per_run * (len(finished) + 15):
            blow, victim = rng.choice(kinds), rng.choice(training)
            if strike(blow, victim):
                blows[blow] += 1
                struck.add((victim.folder.path, victim.record.attempts * (blow != BLOWS[0])))
    return blows, finished


def is_training(run: RunFolder) -> bool:
    attempt = run.output.read_text().rpartition("--- attempt")[2]
    has_begun = "sampling" in attempt or "rollouts" in attempt
    return has_begun and "Done" not in attempt and "Interrupted" not in attempt


def faults_of(run: Path) -> list[str]:
    import torch
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def results(folder: Path) -> list[dict[str, Any]]:
        rows = read_metrics(folder)
        return [{k: v for k, v in r.items() if not k.startswith(("time", "speed"))} for r in rows]

    with tempfile.TemporaryDirectory() as name:
        hucc.train(RunFolder(run).config(), name)
        ours, theirs = (hucc.load_policy(each).model.parameters() for each in (run, name))
        expected = results(Path(name))
    logging.getLogger("tensorboard").disabled = True  # TensorBoard warns at every resume
    events = EventAccumulator(str(run / "tb")).Reload().Scalars("train/updates")
    sound = {
        "weights": all(map(torch.equal, ours, theirs)),
        "metrics": results(run) == expected,
        "events": [event.step for event in events] == [row["step"] for row in expected],
    }
    return [name for name, is_sound in sound.items() if not is_sound]


def main() -> None:
    from cluster import private_slurm

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--blows", type=int, default=210)
    parser.add_argument("--workers", type=int, help="shares the runs among this many warm workers")
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="chaos"))
    parent, start = folder / "sweeps", time.monotonic()
    kinds = [*BLOWS, WARM_BLOW] if options.workers else [*BLOWS]
    print(f"Working in {folder}", flush=True)
    with private_slurm(folder / "slurm"):
        waits = [
            subprocess.Popen(hucc_command("wait", sweep), stdout=subprocess.DEVNULL)
            for sweep in submit(parent, options.runs, options.workers)
        ]
        try:
            blows, finished = disturb(parent, waits, options.blows / options.runs, kinds)
        finally:
            for wait in waits:
                wait.kill()
        while subprocess.check_output(["squeue", "-h"]):  # a requeued job may still be waiting
            time.sleep(1)
    minutes = (time.monotonic() - start) / 60
    blows[BLOWS[0]] = (folder / "slurm/log/slurmctld.log").read_text().count("preempted JobId")
    records = {path: RunFolder(path).record() for path in finished}
    again = sum(records[path].attempts > attempts for path, attempts in finished.items())
    with ProcessPoolExecutor() as pool:
        faults = Counter(fault for found in pool.map(faults_of, finished) for fault in found)
    wrong = {
        "Runs not done": len(find_runs(parent)) - len(finished),
        "Runs started again once done, or by two processes": again + len([*folder.glob("*.twice")]),
        "Runs whose weights differ from an undisturbed one's": faults["weights"],
        "Runs with any other line of metrics, times aside": faults["metrics"],
        "Runs with a step missing or twice in TensorBoard": faults["events"],
    }
    rows = {
        "Runs done": sum(record.state is State.DONE for record in records.values()),
        "Starts": sum(record.attempts for record in records.values()),
        **{f"Blows: {blow}": blows[blow] for blow in kinds},
        **wrong,
        "Minutes": round(minutes),
    }
    print_table(["Count", ""], rows.items(), "" if options.workers else "chaos")
    sys.exit(any(wrong.values()) or any(wait.returncode for wait in waits))


if __name__ == "__main__":
    main()

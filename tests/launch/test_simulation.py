"""Ten thousand runs go through the real state machine, while everything fails at random."""

import errno
import gc
import itertools
import os
import random
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from hucc_launch.folders import attempts
from hucc_launch.planning.composer import Composer
from hucc_launch.submitting import submission

SEARCH = "x=interval(-5,5)", "seed=0,1", "hydra.sweeper.samples=25", "hydra.sweeper.confirm=2"


def grid(runs, *others):
    return [f"x=range({runs // 4})", "seed=range(4)", *others]


# A sweep's overrides, its launcher keys, and the number of its runs: 10,000 in all.
SWEEPS = {
    "jobs": (grid(400), {}, 400),
    "packs": (grid(1000, "steps=3"), {"runs_per_job": 8, "max_parallel": 96}, 1000),
    "workers": (grid(3000), {"workers": 8, "runs_per_job": 16}, 3000),
    "many workers": (grid(3500), {"workers": 40, "runs_per_job": 16}, 3500),
    "time limits": (grid(44, "steps=80"), {"runs_per_job": 2, "timeout_min": 1}, 44),
    "requeues": (grid(1000, "steps=6"), {"workers": 12, "runs_per_job": 8, "timeout_min": 1}, 1000),
    "retries": (grid(1000, "steps=2"), {"workers": 4, "runs_per_job": 16, "max_retries": 1}, 1000),
    "search": ([*SEARCH, "hydra.sweeper.max_hours=99", "steps=12"], {"workers": 4}, 56),
}
SEED = int(os.environ.get("HUCC_SIMULATION_SEED", 0))
BAD = {3.0, 7.0}  # the values of x at which the app raises


class SubmitterKilledError(BaseException):
    pass


class Chaos:
    def __init__(self, cluster, monkeypatch, seed):
        self.cluster, self.rng, self.blows = cluster, random.Random(seed), Counter()
        self.struck = set()  # the runs that may fail through no fault of their own
        self.last_ticket, tickets = None, itertools.count()  # at which the submitter is killed
        self.is_deadly, self._silent_until = True, 0
        cluster.size, cluster.bad, cluster.each_second = 16, BAD, self._strike
        cluster.max_array_size = self.rng.choice([100, 1001])
        cluster.max_submit = self.rng.choice([None, 60])
        cluster.has_accounting, cluster.forgets_after_s = (
            self.rng.random() < 0.5,
            self.rng.choice([0, 300]),
        )
        real_open, give_ticket = Path.open, submission.give_ticket

        def open_file(path, mode="r", buffering=-1, *others, **more):
            if (mode, buffering) == ("rb", 0) and cluster.is_faulty:
                if self._happens("failed read", 0.01):
                    raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(path))
                if not cluster.is_busy and self.rng.random() < 0.001:
                    cluster.sleep(1)  # jobs move on in the middle of a command
            return real_open(path, mode, buffering, *others, **more)

        def give_ticket_or_die(*arguments):
            if not cluster.is_busy and next(tickets) == self.last_ticket:
                raise SubmitterKilledError
            give_ticket(*arguments)

        monkeypatch.setattr(Path, "open", open_file)
        monkeypatch.setattr(submission, "give_ticket", give_ticket_or_die)

    def _happens(self, blow, chance):
        has_happened = self.rng.random() < chance
        self.blows[blow] += has_happened
        return has_happened

    def _strike(self):
        cluster = self.cluster
        if self._happens("silence", 0.005):
            self._silent_until = cluster.now + 20
        cluster.is_silent = cluster.now < self._silent_until
        for job in cluster.running:
            runs, requeue = [p for p in job.processes if p.code is None], self.rng.random() < 0.7
            if self._happens("preemption", 0.01 if self.blows["preemption"] else 0.5):
                cluster.preempt(job, requeue)
            elif self._happens("warning", 0.003):
                cluster.warn(job)
            elif not self.is_deadly:
                continue
            elif runs and self._happens("killed run", 0.005):
                (run := self.rng.choice(runs)).die()
                self.struck.add(run.path)
            elif self._happens("lost node", 0.005):
                self.struck.update(run.path for run in runs)
                self._strike_job(job)
                cluster.lose_node(job, requeue)
            elif self._happens("killed supervisor", 0.002):
                self._strike_job(job)
                cluster.kill_supervisor(job)

    def _strike_job(self, job):
        self.struck.update(work.run.path for work in job.worker._array.held_by(job.task))


@pytest.fixture
def in_memory(simulated, monkeypatch):
    """Spares the time of Hydra, of the garbage collector, and of a disk."""
    # A repeated command gets the configs that the first one has composed.
    composed, compose = {}, Composer.compose

    def compose_once(composer, overrides):
        if (key := tuple(overrides)) not in composed:
            composed[key] = compose(composer, overrides)
        return composed[key]

    monkeypatch.setattr(Composer, "compose", compose_once)
    monkeypatch.setattr(attempts, "_RESERVE_BYTES", 1)
    gc.disable()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        simulated.sweep = Path(folder, "sweep")
        yield simulated
    gc.enable()


def until_answered(command):
    """A user repeats a command that was killed, or that SLURM has not answered."""
    while True:
        try:
            done = command()
        except SubmitterKilledError:
            continue
        if not (done.returncode and "no answer" in done.output):
            return done


@pytest.mark.parametrize(("overrides", "keys", "count"), SWEEPS.values(), ids=SWEEPS)
def test_no_run_is_lost_done_twice_or_left_waiting(in_memory, monkeypatch, overrides, keys, count):
    simulated, cluster = in_memory, in_memory.cluster
    chaos = Chaos(cluster, monkeypatch, SEED * 7919 + count)
    cluster.node_of = lambda job: f"n{job.task % 8}"

    def command(name, *arguments):
        def call():
            cluster.sleep(chaos.rng.uniform(0, 10))
            if name == "launch":
                return simulated.launch(*overrides, check=False, name="app", **keys)
            return simulated.hucc(name, *arguments, check=False)

        return until_answered(call)

    chaos.last_ticket = chaos.rng.randrange(2 * count)
    assert command("launch").returncode == 0
    chaos.last_ticket = None
    repeats = [["launch"], ["retry", "launch"], ["cancel", "launch"], ["cancel", "retry"]]
    for name in chaos.rng.choice(repeats if count <= 1000 else [["launch"], ["retry"]]):
        assert command(name).returncode == 0

    if "workers" in keys:
        cluster.broken["n1"] = RuntimeError("this node is broken")

    # One `wait` brings every run to its end. A run fails only if it has raised, or was struck.
    for _ in range(2):
        waited = command("wait")
        with cluster.without_faults():
            cluster.run_until(lambda: not cluster.is_silent)
            runs = simulated.status()
        assert {run["state"] for run in runs} <= {"done", "failed"}, waited.output
        failed = {Path(run["dir"]): run for run in runs if run["state"] == "failed"}
        raised = {path for path, run in failed.items() if "is no good" in run["error"]}
        assert {failed[path]["cause"] for path in raised} <= {"config"}
        unlucky = failed.keys() - raised
        assert {failed[path]["cause"] for path in unlucky} <= {"cluster"}
        assert unlucky <= chaos.struck, [failed[path]["error"] for path in unlucky - chaos.struck]
        if not unlucky:
            break
        chaos.is_deadly = False  # preemptions and failed reads go on
        assert command("retry").returncode == 0

    is_search = "hydra.sweeper.confirm=2" in overrides
    assert (len(runs), len(failed)) == (count, 0 if is_search else 4 * len(BAD))
    assert waited.returncode == (0 if is_search else 1)
    done = {Path(run["dir"]) for run in runs if run["state"] == "done"}
    assert Counter(path for path, _ in cluster.finished.elements()) == dict.fromkeys(done, 1)
    cluster.run_until_idle()
    assert min(chaos.blows[blow] for blow in ("preemption", "failed read")) > 0

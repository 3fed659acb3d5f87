"""A cluster in this process, with its own clock, for the launcher's real state machine to run on.

Only the edges are made up: SLURM's commands, the batch script, a run's process, and time. The
commands, the workers, the supervisor and all that reads or writes a file are the real ones. Time
passes whenever a command sleeps, a second at a time.
"""

import contextlib
import itertools
import os
import re
import signal
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import LockedError, is_locked
from hucc_launch.common.signals import StopRequest
from hucc_launch.folders.metrics import RESULT, MetricsFile, log_result
from hucc_launch.jobs.array import MAX_KILLS, JobArray, Work
from hucc_launch.jobs.followers import followers
from hucc_launch.jobs.scheduler import NoAnswerError, SchedulerError
from hucc_launch.running import starts
from hucc_launch.running.job import Worker
from hucc_launch.running.judging import Judging
from hucc_launch.slurm import commands
from hucc_launch.slurm.script import NOT_REQUEUED
from hucc_launch.submitting.proposer import Proposer
from hucc_launch.submitting.waker import wake_followers

KILL_WAIT_S = 30


class RunProcess:
    """The app counts to `steps`, a step a second. It saves when it is told to stop, if it `polls`.

    It raises at its first step if x is among the cluster's `bad`, and counts on for as long as x is
    among its `held`. It returns its score, and logs that at each step if the command has a metric.
    """

    def __init__(self, cluster, work):
        self.cluster, self.work, self.path = cluster, work, work.run.path
        self.code = self.attempt = None
        self.node = os.environ["SLURMD_NODENAME"]
        self.is_told_to_stop = False

    def poll(self):
        return self.code

    def send_signal(self, number):
        polls = self.attempt and self.settings.get("polls") != "false"
        if number == signal.SIGKILL or (number == signal.SIGTERM and not polls):
            self.die(number)
        elif polls:
            self.is_told_to_stop = True

    def step(self):
        cluster = self.cluster
        if self.code is not None:
            return
        if not self.attempt:
            self._begin()
        elif error := cluster.broken.get(self.node):
            self._end(error, code=1)
        elif self.x in cluster.bad:
            self._end(cluster.error or ValueError(f"x={self.x:g} is no good"), code=1)
        elif self.is_told_to_stop:
            if cluster.saves:
                cluster.saved[self.path] = self.count
            self._end(KeyboardInterrupt())
        else:
            self._count()

    def _count(self):
        cluster, judging = self.cluster, self.cluster.judgings.get(self.path)
        self.count += 1
        score = cluster.score(self)
        if self.metric not in (None, RESULT):
            with contextlib.closing(MetricsFile(self.path, self.count - 1)) as file:
                file.write(self.count, {"score": score})
        if self.count >= self.steps and self.x not in cluster.held:
            if self.metric in (None, RESULT):
                log_result(self.path, score)
            cluster.saved[self.path] = self.count
            cluster.finished[self.path, self.steps] += 1
            self._end(None)
        elif judging and judging.stops_at(self.count):
            self.is_told_to_stop = True

    def die(self, number=signal.SIGKILL):
        """Ends without a word. The attempt's own record of its end is undone."""
        if self.code is None and self.attempt:
            with self.cluster.without_faults():
                record = self.path / "run.json"
                before = record.read_bytes()
                self._end(KeyboardInterrupt())
                record.write_bytes(before)
        if self.code is None or self.attempt:
            self.code, self.attempt = -number, None

    def _begin(self):
        self.cluster.judgings.pop(self.path, None)
        attempt = starts.launched_attempt(self.work, [], lambda: {"from": [self.first]})
        try:
            record = attempt.__enter__()
        except LockedError:
            self.code = 0
            return
        self.attempt = attempt
        if not record:
            attempt.__exit__(None, None, None)
            self.code, self.attempt = 0, None
            return
        assert self.path not in self.cluster.executing, f"{self.path} runs twice at once"
        self.cluster.executing[self.path] = self
        self.cluster.starts[self.path] += 1
        self.settings = dict(line.split("=", 1) for line in record.overrides)
        self.x, self.y, self.seed = (float(self.settings.get(k, 0)) for k in ("x", "y", "seed"))
        self.steps = int(self.settings.get("steps", 1))
        self.metric = record.objective and record.objective.metric
        forked_at = record.search.step if record.search else 0
        self.first = self.count = self.cluster.saved.get(self.path, forked_at)

    def _end(self, error, code=0):
        del self.cluster.executing[self.path]
        self.attempt.__exit__(error and type(error), error, None)
        self.code = code


class SteppedJudging(Judging):
    """Asks the real judge at each step, in place of a thread and a signal."""

    def __enter__(self):
        return self

    def stops_at(self, step):
        if step >= self._judge.next_rung:
            self.verdict = self._judge.decide(step)
        return self.verdict is not None


class Proposals:
    """Calls the real proposer, in place of asking its process."""

    channel = None

    def __init__(self, array, task):
        self._array, self._task, self._proposer, self._deaths = array, task, None, 0

    def ask(self):
        pass

    def answer(self):
        if is_locked(self._array.sweep_dir / ".hucc" / "lock"):
            return None
        try:
            self._proposer = self._proposer or Proposer(self._array, self._task)
            has_runs, self._deaths = bool(self._proposer.propose()), 0
        except (LaunchError, OSError):  # its process ends, and another is started
            has_runs, self._proposer, self._deaths = None, None, self._deaths + 1
            if self._deaths > MAX_KILLS:
                raise
        return has_runs


class Waker:
    """Calls the real waker, in place of starting its process. That takes a second."""

    def __init__(self, array):
        self.array, self.is_due, self._has_started = array, False, False

    def step(self):
        later = followers(self.array.sweep_dir)
        if self._has_started and not any(is_locked(each / ".hucc" / "lock") for each in later):
            self._has_started = self.is_due = False
            wake_followers(self.array)
        self._has_started = self.is_due = self.is_due and bool(later)
        return self._has_started


@dataclass
class Job:
    number: int
    task: int
    script: Path
    share: int
    after: list
    state: str = "PENDING"
    reason: str = "None"
    ended_at: float = 0
    # While it runs.
    node: str = None
    worker: Worker = None
    stop: StopRequest = None
    processes: list = field(default_factory=list)
    started_at: float = 0
    then: str = None  # the state that it gets at its end, once SLURM has told it to stop
    kill_at: float = None

    @property
    def name(self):
        return f"{self.number}_{self.task}"

    def say(self, text):
        with (self.script.parent / f"{self.task}.log").open("a") as log:
            log.write(f"{text}\n")


class Cluster:
    def __init__(self, monkeypatch, task):
        self.now, self.task = 0.0, task
        self.jobs, self.live, self.calls = [], [], Counter()
        # The site.
        self.size, self.max_array_size, self.max_submit = 8, 1001, None
        self.has_accounting, self.forgets_after_s, self.is_silent = True, 300, False
        self.start_error = None  # what a job prints as it fails, before it gets to the launcher
        self.node_of = lambda job: "n1"
        self.broken = {}  # what every run raises, by the node's name
        # The app, and what its runs have really done.
        self.bad, self.held, self.error, self.saves = set(), set(), None, True
        self.score, self.judgings = lambda run: -((run.x - 2) ** 2), {}
        self.saved, self.executing, self.starts, self.finished = {}, {}, Counter(), Counter()
        self.each_second = lambda: None
        self.is_busy = False  # whether the cluster's own code is running, and not a command's
        self.is_faulty, self.deadline = True, 100_000
        self._numbers, self._thread = itertools.count(1), threading.get_ident()
        self._real_sleep, self._ticked = time.sleep, 0
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(time, "sleep", self.sleep)
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        monkeypatch.setattr(commands, "_call", self.call)
        monkeypatch.setattr(commands, "require_sbatch", lambda: None)
        monkeypatch.setattr(starts, "Judging", self._judging)
        monkeypatch.setenv("HUCC_TASK_RANK", "0")
        monkeypatch.setenv("SLURMD_NODENAME", "n1")

    def _judging(self, judge):
        self.judgings[judge.run.path] = SteppedJudging(judge)
        return self.judgings[judge.run.path]

    # Time.

    def sleep(self, seconds):
        if threading.get_ident() != self._thread:
            return self._real_sleep(seconds)
        if self.is_busy:  # a job's pause holds up no other job
            self.now += 1e-3 if seconds < 0.05 else seconds
            return None
        until = self.now + seconds
        while self._ticked + 1 <= until:
            self.now = max(self.now, self._ticked + 1)
            self._tick()
            self._ticked = self.now
        self.now = max(self.now, until)
        assert self.now < self.deadline, "something waits for ever"
        return None

    def run_until(self, condition):
        while not condition():
            self.sleep(1)

    def run_until_idle(self):
        self.run_until(lambda: not self.live)

    @contextlib.contextmanager
    def without_faults(self):
        before, self.is_faulty = self.is_faulty, False
        yield
        self.is_faulty = before

    @property
    def running(self):
        return [job for job in self.live if job.worker]

    def _tick(self):
        self.is_busy = True
        try:
            self.each_second()
            for job in self.running:
                self._step(job)
            self._start_jobs()
        finally:
            self.is_busy = False

    # Jobs.

    def _start_jobs(self):
        running = Counter(job.number for job in self.running)
        live = {job.number for job in self.live}
        for job in [*self.live]:
            if running.total() >= self.size:
                return
            is_free = running[job.number] < job.share and live.isdisjoint(job.after)
            if not job.worker and job.reason == "None" and is_free:
                running[job.number] += 1
                self._start(job)

    def _start(self, job):
        def start(array, task, run, environment, warm):
            job.processes.append(RunProcess(self, Work(array, task, run)))
            return job.processes[-1]

        array = JobArray(job.script.parent)
        os.environ["SLURMD_NODENAME"] = job.node = self.node_of(job)
        job.say(f"hucc: starting on {job.node}")
        array.requeue_marker(job.task).unlink(missing_ok=True)
        if self.start_error:
            job.say(self.start_error)
            self.end(job, "FAILED")
            return
        job.state, job.stop, job.started_at = "RUNNING", StopRequest(), self.now
        job.then = job.kill_at = None
        starter = type("Starter", (), {"start": staticmethod(start)})
        job.worker = Worker(
            [array], job.task, "", starter, job.stop, lambda a: Proposals(a, self.task), Waker
        )
        job.limit_s = 60 * max(1, array.options.timeout_min)

    def _step(self, job):
        os.environ["SLURMD_NODENAME"] = job.node
        if job.kill_at is not None and self.now >= job.kill_at:
            return self.end(job, job.then)
        if not job.then and self.now - job.started_at > job.limit_s:
            self.stop(job, "TIMEOUT", "DUE TO TIME LIMIT ")
        with (
            (job.script.parent / f"{job.task}.log").open("a") as log,
            contextlib.redirect_stdout(log),
        ):
            job.processes = [process for process in job.processes if process.code is None]
            for process in job.processes:
                process.step()
            if job.worker.supervisor.step():
                return None
            code = job.worker.finish()
        # What the batch script does.
        if job.then in (None, "TIMEOUT") and (job.script.parent / f"{job.task}.requeue").exists():
            if not self.is_silent:
                return self.end(job, "PENDING")
            job.say(NOT_REQUEUED)
        return self.end(job, job.then or ("FAILED" if code else "COMPLETED"))

    def end(self, job, state):
        """Ends a job and its runs at once. PENDING means that it is requeued."""
        for process in job.processes:
            process.die()
        job.worker, job.processes, job.state, job.ended_at = None, [], state, self.now
        self.live.remove(job)
        if state == "PENDING":
            self.live.append(job)

    def stop(self, job, then, why=""):
        """Sends TERM, and KILL later."""
        if not job.worker:
            return self.end(job, then)
        if not job.then or then == "CANCELLED":
            job.say(f"slurmstepd: error: *** JOB {job.number} ON n1 CANCELLED AT 12:00 {why}***")
            job.then, job.kill_at = then, self.now + KILL_WAIT_S
            job.stop.take(signal.SIGTERM)
        return None

    def preempt(self, job, requeue=True):
        self.stop(job, "PENDING" if requeue else "PREEMPTED", "DUE TO PREEMPTION ")

    def release(self):
        for job in self.live:
            job.reason = "None"

    def warn(self, job):
        job.stop.take(signal.SIGUSR2)

    def lose_node(self, job, requeue=True):
        is_cancelled = job.then == "CANCELLED"
        if not requeue:
            job.say("slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 12:00 DUE TO NODE FAILURE ***")
        self.end(job, "CANCELLED" if is_cancelled else "PENDING" if requeue else "NODE_FAIL")

    def kill_supervisor(self, job):
        job.say("hucc: the job's step ended with code 137")
        restarts = int(re.search(r"seq 0 (\d+)", job.script.read_text())[1])
        self.end(job, job.then or ("PENDING" if restarts else "FAILED"))

    # SLURM's commands.

    def call(self, name, *arguments, unset=()):
        self.calls[name] += 1
        flags = dict(each[2:].partition("=")[::2] for each in arguments if each.startswith("--"))
        if self.is_silent and name != "sbatch":
            raise NoAnswerError(f"{name} got no answer from SLURM.")
        answer = getattr(self, f"_{name}")(flags, [each for each in arguments if each[:2] != "--"])
        if self.is_silent:  # although it has taken the job
            raise NoAnswerError("sbatch got no answer from SLURM.")
        return answer

    def _sbatch(self, flags, arguments):
        ranges, _, share = flags["array"].partition("%")
        tasks, script = _numbers(ranges), Path(arguments[0])
        if self.max_submit and len(self.live) + len(tasks) > self.max_submit:
            raise SchedulerError("sbatch failed: QOSMaxSubmitJobPerUserLimit")
        after = [int(each) for each in re.findall(r":(\d+)", flags.get("dependency", ""))]
        number = next(self._numbers)
        reason = "JobHeldUser" if "#SBATCH --hold" in script.read_text() else "None"
        jobs = [Job(number, task, script, int(share), after, reason=reason) for task in tasks]
        self.jobs += jobs
        self.live += jobs
        return f"{number}\n"

    def _squeue(self, flags, arguments):
        def is_remembered(job):
            is_live = job.state in ("PENDING", "RUNNING")
            return is_live or self.now - job.ended_at < self.forgets_after_s

        jobs = filter(is_remembered, self.jobs)
        return "".join(f"{j.number}|{j.task}|{j.state}|{j.reason}|{j.script}\n" for j in jobs)

    def _sacct(self, flags, arguments):
        if not self.has_accounting:
            raise SchedulerError("sacct failed: Slurm accounting storage is disabled")
        numbers = set(map(int, flags["jobs"].split(",")))
        return "".join(f"{job.name}|{job.state}\n" for job in self.jobs if job.number in numbers)

    def _scancel(self, flags, arguments):
        for name in arguments:
            number, _, ranges = name.partition("_")
            tasks = set(_numbers(ranges.strip("[]")))
            for job in [each for each in self.live if each.number == int(number)]:
                if job.task in tasks:
                    self.stop(job, "CANCELLED")
        return ""

    def _scontrol(self, flags, arguments):
        return f"MaxArraySize = {self.max_array_size}" if "config" in arguments else ""


def _numbers(ranges):
    ends = (part.split("-") for part in ranges.split(","))
    return [number for each in ends for number in range(int(each[0]), int(each[-1]) + 1)]

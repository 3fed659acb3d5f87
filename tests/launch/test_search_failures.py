"""Which failures count against a config, when they stop a search, and how it then goes on."""

import errno
import math
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest

from hucc_launch.common import machine
from hucc_launch.folders.record import Cause, Stage, State
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import Search, SearchFolder
from hucc_launch.search.failures import streak
from hucc_launch.search.finalists import finalists
from hucc_launch.search.history import Outcome, Trial
from hucc_launch.search.samplers import values_of
from hucc_launch.search.space import Dimension

SPACE = [Dimension("x", (), 0.0, 100.0)]
SEARCH = Search("name", "token", "tpe", 99, [], SPACE, [("seed=0",)])
FOLDER = SearchFolder(Sweep(Path("nowhere")), "name")
RANDOM = "x=interval(-5,5)", "hydra.sweeper.max_hours=9"
POPULATION = "x=interval(-5,5)", "hydra.sweeper.search=pbt", "hydra.sweeper.pbt_interval=5"
LOST = "its node was lost"


def trial(x, *results):
    """Each seed has a score, or an error."""
    (proposal,) = SEARCH.proposals(Stage.TRIAL, 0, (f"x={x}",))

    def outcome(result):
        if not isinstance(result, str):
            return Outcome("", proposal, State.DONE, score=result)
        cause = Cause.CLUSTER if result == LOST else Cause.CONFIG
        return Outcome("", proposal, State.FAILED, result, cause=cause)

    return Trial(0, proposal.config, list(map(outcome, results)))


def chosen(*trials):
    return [int(each.config[0][2:]) for each in finalists(FOLDER.sweep, trials, SPACE)]


def test_the_clusters_failures_are_left_out_of_what_a_search_learns_and_confirms():
    trials = [trial(10, 9, LOST), trial(20, 5, 7), trial(30, LOST, LOST), trial(40, 0, 0)]
    trials.append(trial(50, 99, "ValueError"))
    learnt = {each.config: value for each, value in values_of(trials)}
    assert list(learnt.values())[:3] == [9, 6, 0]
    assert ("x=30",) not in learnt
    assert learnt["x=50",] < 0
    assert chosen(*trials) == [10, 20, 40]


def test_a_finalist_has_rivals_that_differ_from_it():
    assert chosen(trial(50, 9), trial(51, 8), trial(49, 7), trial(60, 6)) == [50, 51, 60]
    assert chosen(trial(50, 9), trial(70, 8), trial(49, 7), trial(60, 6)) == [50, 70, 49]
    assert chosen(trial(10, 1, 1), trial(20, 9, "nan"), trial(30, "nan", "nan")) == [10, 20]


def trials_until_stopped(results):
    trials = []
    for result in results:
        trials.append(trial(len(trials), result))
        if streak(FOLDER, trials, "token"):
            return len(trials)
    return None


def test_a_streak_stops_a_search_at_any_time():
    same = [f"KeyError: row {n}" for n in range(30)]
    assert trials_until_stopped(same) == 5
    assert trials_until_stopped([1] * 20 + same) == 25
    assert trials_until_stopped([1, "nan"] * 10 + same) == 25
    assert trials_until_stopped([1] * 20 + ["KeyError", "ValueError"] * 9) == 30
    assert trials_until_stopped([1] * 20 + [LOST] * 9) == 25


def test_a_space_of_which_half_fails_rarely_stops_a_search():
    """A fixed streak of five would stop four in five of these."""
    rng = random.Random(0)
    searches = ([1, 1, *(rng.choice([1, "nan"]) for _ in range(98))] for _ in range(60))
    assert sum(bool(trials_until_stopped(each)) for each in searches) <= 4


def follow_the_advice(simulated, said):
    (advice,) = re.findall(r"`hucc\S* (retry .*?)`", said)
    command, folder, *arguments = shlex.split(advice)
    simulated.hucc(command, *arguments, on=folder)
    simulated.hucc("wait")


@pytest.mark.parametrize("keys", [{}, {"prune": "true", "prune_at": "[2]", "prune_keep": 0.9}])
@pytest.mark.parametrize("good_trials", [0, 6])
def test_a_search_that_nan_has_stopped_goes_on_as_it_says(simulated, keys, good_trials):
    cluster = simulated.cluster
    cluster.score = lambda run: 1 if len(cluster.starts) <= good_trials else math.nan
    command = *RANDOM, "steps=5", "hydra.sweeper.samples=14", "hydra.sweeper.confirm=2"
    done = simulated.launch(*command, workers=1, metric="score", wait="true", check=False, **keys)
    assert (done.returncode, len(simulated.status())) == (1, good_trials + 5)
    cluster.score, cluster.saved = lambda run: 1, {}
    follow_the_advice(simulated, done.output)
    assert simulated.column("score") == [1] * (14 + 3 * 2)
    assert len(list(simulated.sweep.glob("*/.discarded/*/metrics.jsonl"))) == 5


def test_a_diverged_trial_of_a_search_that_goes_on_is_not_retried(simulated):
    simulated.cluster.score = lambda run: math.nan if run.x > 2 else 1
    simulated.launch(*RANDOM, "hydra.sweeper.samples=8", metric="score", wait="true")
    assert None in simulated.column("score")
    assert "Retrying 0 runs" in simulated.hucc("retry", "--code", "today").output


def test_a_lone_worker_on_a_broken_node_stops_its_search_and_is_named(simulated):
    simulated.cluster.broken["n1"] = RuntimeError("no libfoo")
    done = simulated.launch(*RANDOM, "hydra.sweeper.samples=9", workers=1, wait="true", check=False)
    assert "no libfoo. That has happened only on n1" in done.output
    simulated.cluster.broken = {}
    follow_the_advice(simulated, done.output)
    assert simulated.column("state") == ["done"] * 9


def test_a_trial_that_the_cluster_keeps_failing_is_listed_and_can_be_retried(simulated):
    cluster = simulated.cluster
    cluster.bad, cluster.error = {1}, RuntimeError("CUDA error: uncorrectable ECC error")
    done = simulated.launch("x=0,1,3", "hydra.sweeper.confirm=2", wait="true", check=False)
    assert done.returncode == 1
    assert "1 run failed because of the cluster" in done.output
    assert "1 lost to the cluster" in simulated.hucc("status").output
    cluster.bad = set()
    simulated.hucc("retry")
    simulated.hucc("wait")
    assert simulated.column("state") == ["done"] * (3 + 3 * 2)


def test_a_member_that_cannot_be_copied_names_the_disk_and_keeps_its_place(simulated, monkeypatch):
    def fill(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    command = *POPULATION, "hydra.sweeper.samples=2", "steps=12"
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copy2", fill)
        done = simulated.launch(*command, metric="score", wait="true", check=False)
    assert done.returncode == 1
    assert "No space left on device" in done.output
    assert set(simulated.column("cause")) - {None} == {"cluster"}
    assert len(simulated.status()) == 2
    assert not list(simulated.sweep.rglob("*.partial"))
    simulated.hucc("retry")
    simulated.hucc("wait")
    assert simulated.column("state").count("done") == 2


def test_a_full_disk_is_named_although_the_apps_error_hides_it(simulated, monkeypatch):
    simulated.cluster.bad, simulated.cluster.error = {0}, RuntimeError("file write failed")
    monkeypatch.setattr(machine, "_FULL_BYTES", math.inf)
    said = simulated.launch("x=0", wait="true", check=False).output
    assert simulated.column("error") == ["the disk is full: RuntimeError: file write failed"]
    assert simulated.column("cause") == ["cluster"]
    assert f"The disk is full at {simulated.sweep}" in said

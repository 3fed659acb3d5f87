"""Runs that follow the runs of an earlier sweep."""

import json
import os
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import wait_until
from simulated_project import AppRules

from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.stages import followed
from hucc_launch.jobs.array import known_array
from hucc_launch.jobs.scheduler import SchedulerError


class Chain:
    """Sweeps by name. It fails the test if a run ever executes before the one that it follows."""

    def __init__(self, project):
        self.project, self.cluster, self.root = project, project.cluster, project.sweep.parent
        self.cluster.each_second = self.check_order

    def check_order(self):
        for path in self.cluster.executing:
            for earlier in followed(RunFolder(path)).values():
                assert earlier.record().state == "done"

    def at(self, name):
        self.project.sweep = self.root / name
        return self.project

    def pairs(self, name):
        """The overrides of each run, with those of the run that it follows."""
        runs = [RunFolder(Path(each)) for each in self.at(name).column("dir")]
        return {_text(run): _text(*followed(run).values()) for run in runs}

    def states(self, name):
        return self.at(name).column("state")


def _text(run):
    return " ".join(line for line in run.record().overrides if not line.startswith("steps"))


@pytest.fixture
def chain(simulated):
    return Chain(simulated)


@pytest.mark.parametrize("keys", [{}, {"workers": 2}, {"runs_per_job": 2}])
def test_three_stages_run_in_order_with_nobody_present(chain, keys):
    chain.at("a").launch("seed=0,1,2", "steps=9", **keys)
    jobs = len(chain.cluster.jobs)
    said = chain.at("b").launch("seed=0,1,2", "x=1,2", "steps=9", after="a", **keys).output
    chain.at("c").launch("seed=2,0", "x=2", after="b", **keys)
    assert "6 runs will wait" in said
    assert len(chain.cluster.jobs) == jobs
    ids = chain.at("c").column("id")
    for name in "ab":
        chain.cluster.run_until(lambda: any(p.parent.name == name for p in chain.cluster.executing))  # noqa: B023
        chain.cluster.sleep(2)
        chain.cluster.preempt(next(j for j in chain.cluster.running if j.script.parts[-5] == name))
    chain.cluster.run_until_idle()
    assert chain.states("b") + chain.states("c") == ["done"] * 8
    assert set(chain.cluster.finished.values()) == {1}
    assert chain.pairs("c") == {"seed=2 x=2": "seed=2 x=2", "seed=0 x=2": "seed=0 x=2"}
    assert "2 already done" in chain.at("c").launch("seed=2,0", "x=2", after="b", **keys).output
    assert chain.at("c").column("id") == ids
    assert [row["seeds"] for row in chain.at("b").report()] == [3, 3]


def test_no_variables_value_is_written_while_runs_wait(chain, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2-of-both")
    chain.at("a").launch()
    monkeypatch.setenv("OTHER_TOKEN", "hunter2-of-one")
    said = chain.at("b").launch(after="a").output
    assert "not this command's OTHER_TOKEN." in said
    assert chain.states("b") == ["pending"]
    files = [path for path in chain.root.glob("[ab]/**/*") if path.is_file()]
    assert any(b"OTHER_TOKEN" in path.read_bytes() for path in files)
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize("name", ["PYTHONPATH", "DATA"])
def test_a_variable_that_matters_must_be_that_of_every_unfinished_stage(chain, monkeypatch, name):
    monkeypatch.setenv(name, "/one")
    chain.at("a").launch()
    monkeypatch.setenv(name, "/two")
    chain.at("b").launch(f"hydra.launcher.setup=['export {name}=/two']", after="a")
    reads = "+data=${oc.env:DATA,none}"
    for after in "ab":
        refused = chain.at("c").launch(reads, after=after, check=False)
        assert refused.returncode
        assert f"differs from that sweep's in {name}." in refused.output
    assert not list(chain.project.sweep.glob("*/run.json"))
    chain.cluster.run_until_idle()
    chain.at("c").launch(reads, after="b")


def test_a_later_job_gets_the_gpus_and_threads_of_its_own_command(chain, monkeypatch):
    seen, sbatch = [], chain.cluster._sbatch
    names = "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"

    def noting(*arguments):
        seen.append([os.environ.get(name) for name in names])
        return sbatch(*arguments)

    monkeypatch.delenv(names[0], raising=False)
    monkeypatch.setenv(names[1], "3")
    chain.at("a").launch()
    chain.at("b").launch(after="a")
    for name in names:
        monkeypatch.setenv(name, "7")
    monkeypatch.setattr(chain.cluster, "_sbatch", noting)
    chain.cluster.run_until_idle()
    assert seen == [[None, "3"]]


def test_best_says_how_to_follow_the_earlier_stage_again(chain):
    chain.at("a").launch("x=0,1")
    chain.at("b").launch("y=1", "+hydra.launcher.after_where.x=1", after="a")
    chain.cluster.run_until_idle()
    needed = f"hydra.launcher.after={chain.root / 'a'} +hydra.launcher.after_where.x=1"
    assert needed in chain.at("b").hucc("best").output


def test_a_run_waits_only_for_its_own_earlier_run(chain):
    chain.cluster.held = {1}
    chain.at("a").launch("x=0,1")
    chain.at("b").launch("x=0,1", after="a", runs_per_job=2)
    chain.cluster.sleep(30)
    first, second = chain.at("b").status()
    assert (first["state"], second["state"]) == ("done", "pending")
    assert second["note"] == f"waiting for {chain.at('a').column('dir')[1]}"
    assert len(chain.cluster.live) == 1


def test_matching_is_by_the_commands_keys_or_else_refused(chain):
    chain.at("a").launch("x=0,1", "seed=0,1")
    later = chain.at("b")
    for overrides, expected in [
        (["seed=0"], "differ in x (0, 1)"),
        (["seed=0,7", "x=1"], "no run of the matching config with seed=7"),
        (["x=5"], "no run with x=5"),
        (["+hydra.launcher.after_where.z=1"], "have no z"),
    ]:
        refused = later.launch(*overrides, after="a", check=False)
        assert refused.returncode
        assert expected in refused.output
    assert "is no sweep" in later.launch(after="typo", check=False).output
    assert "needs an earlier sweep" in later.launch("+from=${after:}", check=False).output
    assert "1 run will wait" in later.launch("x=1", after="a", dry_run=True).output
    assert not later.sweep.exists()
    assert not (chain.root / "a/.hucc/followers").exists()
    for x in (0, 1):
        later.launch("x=5", "seed=0,1", f"+hydra.launcher.after_where.x={x}", after="a")
    chain.cluster.run_until_idle()
    assert len(set(later.column("id"))) == 4
    assert [row["seeds"] for row in later.report()] == [2, 2]


def test_the_task_is_matched_even_where_the_command_does_not_set_it(chain):
    chain.project.configure(game="pong")
    chain.at("a").launch("game=pong,go")
    chain.at("b").launch("y=1", after="a")
    assert chain.pairs("b") == {"y=1": "game=pong"}


def test_a_longer_earlier_run_makes_a_new_later_one(chain):
    for steps in (1, 3):
        chain.at("a").launch(f"steps={steps}")
        assert "1 new" in chain.at("b").launch("x=1", after="a").output
        chain.cluster.run_until_idle()
    assert chain.states("b") == ["done", "done"]
    assert len(chain.at("b").report()) == 2


def test_a_run_that_still_waits_follows_a_raised_budget(chain):
    chain.at("a").launch("steps=1")
    chain.at("b").launch("x=1", after="a")
    chain.at("a").launch("steps=3")
    chain.cluster.run_until_idle()
    assert "1 already done" in chain.at("b").launch("x=1", after="a").output


def test_an_apps_own_key_names_the_sweep(chain, monkeypatch):
    seen = []
    monkeypatch.setattr(AppRules, "stage_keys", ("start",))
    monkeypatch.setattr(AppRules, "validate_after", lambda _, c, earlier: seen.append(earlier) or c)
    chain.project.configure(start=None)
    chain.at("a").launch("seed=0,1", "steps=5")
    chain.at("b").launch("seed=0,1", "start=a")
    assert seen == [{"start": Path(each)} for each in chain.at("a").column("dir")]
    chain.cluster.run_until_idle()
    assert [row["seeds"] for row in chain.at("b").report()] == [2]


@pytest.mark.parametrize(
    ("fault", "retried"), [("failed: ValueError: x=1 is no good", "c"), ("was cancelled", "a")]
)
def test_an_earlier_stages_fault_is_shown_and_retry_goes_on_from_it(chain, fault, retried):
    chain.cluster.bad = {1}
    chain.at("a").launch("x=1", "seed=0,1")
    chain.at("b").launch("seed=0,1", after="a")
    chain.at("c").launch("seed=0,1", after="b")
    if "cancelled" in fault:
        chain.at("a").hucc("cancel")
    waited = chain.at("c").hucc("wait", check=False)
    assert waited.returncode
    for said in (waited, chain.at("c").hucc("status"), chain.at("c").hucc("report", check=False)):
        assert any(f"{each}, {fault}" in said.output for each in chain.at("a").column("dir"))
    chain.cluster.bad = set()
    chain.at(retried).hucc("retry")
    chain.cluster.run_until_idle()
    assert chain.states("c") == ["done", "done"]


def test_a_cancelled_later_run_stays_cancelled(chain):
    chain.at("a").launch()
    chain.at("b").launch(after="a")
    assert "Cancelled 1 run" in chain.at("b").hucc("cancel").output
    chain.cluster.run_until_idle()
    assert chain.states("a") + chain.states("b") == ["done", "cancelled"]
    chain.at("b").hucc("retry")
    chain.at("b").hucc("wait")


@pytest.mark.parametrize("remedy", ["wait", "repeat", "retry"])
@pytest.mark.parametrize("gap", ["no sbatch", "killed"])
def test_a_gap_between_the_stages_is_mended(chain, monkeypatch, gap, remedy):
    cluster, sbatch = chain.cluster, chain.cluster._sbatch

    def only_from_login_node(*arguments):
        if cluster.is_busy:
            raise SchedulerError("sbatch failed: Access/permission denied")
        return sbatch(*arguments)

    chain.at("a").launch()
    chain.at("b").launch(after="a")
    if gap == "killed":
        cluster.run_until(lambda: cluster.finished)
        cluster.lose_node(cluster.running[0], requeue=False)
    else:
        monkeypatch.setattr(cluster, "_sbatch", only_from_login_node)
    cluster.run_until_idle()
    assert chain.states("b") == ["pending"]
    chain.at("b").launch(after="a") if remedy == "repeat" else chain.at("b").hucc(remedy)
    cluster.run_until_idle()
    assert (chain.states("b"), chain.at("b").starts()) == (["done"], [1])


def test_a_requeued_job_starts_the_runs_that_it_had_no_time_to(chain):
    chain.at("a").launch()
    chain.at("b").launch(after="a")
    chain.cluster.run_until(lambda: chain.cluster.finished)
    chain.cluster.lose_node(chain.cluster.running[0])
    chain.cluster.run_until_idle()
    assert chain.states("b") == ["done"]


@pytest.mark.parametrize("waits", [False, True])
def test_a_search_follows_a_sweep(chain, waits):
    search = ["hydra.sweeper.search=tpe", "hydra.sweeper.samples=4", "y=interval(0,1)", "seed=0,1"]
    chain.at("a").launch("seed=0,1", "steps=70")
    chain.at("b").launch(*search, after="a", workers=2, wait=waits)
    chain.cluster.run_until_idle()
    assert chain.states("b") == ["done"] * 8
    assert all(later.endswith(earlier) for later, earlier in chain.pairs("b").items())


def test_a_confirmations_seeds_must_be_in_the_earlier_sweep(chain):
    command = ["y=0,1", "seed=0", "hydra.sweeper.confirm=2"]
    chain.at("a").launch("seed=0")
    assert "with seed=1000" in chain.at("b").launch(*command, after="a", check=False).output
    chain.at("a").launch("seed=1000,1001")
    chain.at("b").launch(*command, after="a")
    chain.cluster.run_until_idle()
    assert chain.states("b") == ["done"] * 6


def test_configs_with_other_seeds_are_not_taken_for_one(chain):
    chain.at("a").launch("x=0", "seed=0")
    chain.at("a").launch("x=1", "seed=1")
    refused = chain.at("b").launch("seed=0,1", after="a", check=False)
    assert "differ in x (0, 1). Give" in refused.output


def test_a_confirmation_is_followed_and_a_pruned_run_is_shown_as_the_cause(chain):
    chain.at("a").launch("x=1,2", "seed=0", "steps=40", "hydra.sweeper.confirm=2")
    chain.cluster.run_until(
        lambda: len(chain.cluster.executing) and len(chain.cluster.finished) == 2
    )
    chain.at("b").launch("x=2", "seed=1000,1001", after="a")
    assert chain.at("b").hucc("debug", on=chain.at("b").column("dir")[0], check=False).returncode
    chain.at("p").launch("x=0,1,2", "steps=18", prune=True, metric="score")
    chain.at("q").launch("x=0,2", after="p")
    chain.cluster.run_until_idle()
    assert chain.states("b") + chain.states("q") == ["done", "done", "pending", "done"]
    assert "was pruned" in chain.at("q").hucc("wait", check=False).output


def test_clean_leaves_the_runs_that_a_later_stage_needs(chain):
    chain.at("a").launch("seed=0,1", wait=True)
    for run in map(RunFolder, map(Path, chain.at("a").column("dir"))):
        with run.editing() as record:
            record.code["hucc"] = "1"
    chain.at("b").launch("seed=0", after="a")
    assert "Leaving 1 run alone, which" in chain.at("a").hucc("clean", "--yes").output


def test_stages_that_were_moved_together_go_on(chain):
    chain.cluster.bad = {1}
    chain.at("old/a").launch("x=1")
    chain.at("old/b").launch(after="old/a")
    chain.cluster.run_until_idle()
    shutil.move(chain.root / "old", chain.root / "new")
    known_array.cache_clear()
    chain.cluster.bad = set()
    chain.at("new/b").hucc("retry")
    chain.cluster.run_until_idle()
    assert "1 already done" in chain.at("new/b").launch(after="new/a").output


@pytest.mark.parametrize("seed", range(3))
def test_a_chain_survives_random_faults(chain, seed):
    draw, cluster = random.Random(seed), chain.cluster
    cluster.size, cluster.max_submit = 3, draw.choice([None, 4])

    def disturb():
        chain.check_order()
        if cluster.running and draw.random() < 0.12:
            fault = draw.choice([cluster.preempt, cluster.lose_node])
            fault(draw.choice(cluster.running), requeue=draw.random() < 0.7)

    cluster.each_second = disturb
    for name, after in zip("abc", ["null", "a", "b"], strict=True):
        keys = draw.choice([{}, {"workers": 2}, {"runs_per_job": 2}])
        chain.at(name).launch("seed=0,1,2", "steps=4", after=after, **keys)
        cluster.sleep(draw.randrange(8))
    while chain.at("c").hucc("wait", check=False).returncode:
        assert "node was lost" in chain.at("c").hucc("status").output
        chain.at("c").hucc("retry")
    assert Counter(path.parent.name for path, _ in cluster.finished) == dict.fromkeys("abc", 3)
    assert set(cluster.finished.values()) == {1}


APP = """
import os, pathlib, time, hydra

@hydra.main(".", "config", version_base="1.3")
def main(cfg):
    stage, own = cfg.stage, hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
    pathlib.Path(own, "gpu").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    while pathlib.Path(f"hold-{stage}").exists():
        time.sleep(0.05)
    before = pathlib.Path(cfg.start).read_text() if "start" in cfg else ""
    pathlib.Path(own, "model").write_text(f"{before}{stage}{cfg.seed}")

main()
"""


def _submit_two_stages(project, seeds, **keys):
    project.write("app.py", APP)
    project.write("hold-a")
    first = project.sweep
    project.launch(f"+seed=range({seeds})", "+stage=a", wait=False)
    project.sweep = first.with_name("later 100%")
    overrides = f"+seed=range({seeds})", "+stage=b", "+start=${after:}/model"
    project.launch(*overrides, after=json.dumps(str(first)), wait=False, **keys)


def _files(project, name):
    paths = (Path(each, name) for each in project.column("dir"))
    return [path.read_text() for path in paths if path.exists()]


def test_on_slurm_a_run_gets_its_earlier_folder(remote):
    _submit_two_stages(remote, 1)
    remote.remove("hold-a")
    remote.until(lambda run: run["state"] == "done")
    assert _files(remote, "model") == ["a0b0"]


def test_local_runs_that_have_waited_share_the_machines_slots_and_gpus(local):
    local.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    local.write("hold-b")
    _submit_two_stages(local, 3, max_parallel=2)
    local.remove("hold-a")
    wait_until(lambda: sorted(_files(local, "gpu")) == ["0", "1"], 120)
    local.until(lambda run: run["state"] == "running" or "is done" in run["note"])
    local.remove("hold-b")
    local.until(lambda run: run["state"] == "done")
    assert _files(local, "model") == ["a0b0", "a1b1", "a2b2"]

"""Adaptive search, confirmation and population-based training, on apps with known answers."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest
from apps import write_app
from helpers import background, record, wait_until

import hucc
from hucc.checkpoints.store import read_newest_intact
from hucc_launch.folders.metrics import read_metrics

# The best x is 2. Seeds below 1000 add a bonus, so fresh seeds must score exactly 10 lower.
BOWL = """\
folder = Path(hydra.core.hydra_config.HydraConfig.get().runtime.output_dir)
(folder / "pid").write_text(str(os.getpid()))
while Path("hold").exists() and not should_stop():
    time.sleep(0.05)
score = -((cfg.x - 2) ** 2) + 10 * (cfg.seed < 1000) + cfg.seed % 2 * 1e-3
if should_stop():
    return None
log_metrics(1, {"score": score})
with (folder / "ends").open("a") as file:
    file.write("x")
return score
"""
BOWL_CONFIG = "{'x': 0.0, 'seed': 0}"
# The best x moves from 0 to 1 over the run, and each step pays for being near it.
MOVING = """\
saved = Path(hydra.core.hydra_config.HydraConfig.get().runtime.output_dir) / "state.txt"
step, total = map(float, saved.read_text().split()) if cfg.loads and saved.exists() else (0, 0)
while step < cfg.steps and not should_stop():
    step += 1
    total += 1 - 2 * abs(cfg.x - step / cfg.steps)
    log_metrics(step, {"score": total})
saved.write_text(f"{step} {total}")
"""
SPACE = "hydra/sweeper=hucc", "x=interval(-5,5)", "seed=0,1"
PBT = "hydra/sweeper=hucc", "hydra.sweeper.search=pbt", "x=interval(0,1)"
SCORED = {"metric": "score", "wait": "true"}
WARM = {"warm_start": "true"}
HIGHEST = WARM | {"maximize": "true"}


def keys(**values):
    return [f"hydra.sweeper.{key}={value}" for key, value in values.items()]


def report(project):
    return json.loads(project.hucc("report", "--json").stdout)


def records(project):
    return [record(Path(folder)) for folder in project.column("dir")]


def ends(project):
    return Counter(len(Path(folder, "ends").read_text()) for folder in project.column("dir"))


@pytest.fixture
def bowl(simulated):
    """The same scores as BOWL's."""
    simulated.cluster.score = lambda r: -((r.x - 2) ** 2) + 10 * (r.seed < 1000) + r.seed % 2 * 1e-3
    return simulated


def test_a_search_finds_the_best_confirms_it_and_continues_with_more_samples(bowl):
    bowl.launch("x=1.5,7", "seed=0", **SCORED)  # 7 is out of range
    search = *SPACE, *keys(search="tpe", confirm=2)
    said = bowl.launch(*search, *keys(samples=16), **SCORED).output
    assert "1 of the trials is already here" in said
    rows = bowl.report()
    assert len(rows) == 17
    assert [row["seeds"] for row in rows if row["config"]["x"] != 7] == [2] * 16
    assert [bool(row["confirmed"]) for row in rows] == [True] * 3 + [False] * 14
    assert abs(rows[0]["config"]["x"] - 2) <= 0.5
    assert rows[0]["confirmed"]["mean"] == pytest.approx(rows[0]["mean"] - 10)
    assert rows[0]["confirmed"]["seeds"] == 2
    assert min(row["mean"] for row in rows[:3]) >= max(row["mean"] for row in rows[3:])
    assert f"python app.py x={rows[0]['config']['x']} seed=1000" in bowl.hucc("report").output
    assert "16 of 16 trials" in bowl.hucc("status").output

    assert "nothing more to run" in bowl.launch(*search, *keys(samples=16), **SCORED).output
    bowl.launch(*search, *keys(samples=18), **SCORED)
    assert len(bowl.report()) == 19
    assert set(bowl.starts()) == {1}


@pytest.mark.slow
def test_a_grid_is_confirmed_on_what_the_task_returns(local):
    write_app(local, BOWL, BOWL_CONFIG)
    local.launch("x=0,1", **WARM)  # these have not logged what they returned
    grid = "hydra/sweeper=hucc", "x=0,1,3.5,4,5", *keys(confirm=2)
    said = local.launch(*grid, maximize="false", **WARM).stdout
    assert "lowest value that the task returns" in said
    rows = report(local)
    assert [row["config"]["x"] for row in rows if row["confirmed"]] == [5, 0, 4]
    assert (rows[0]["mean"], rows[0]["confirmed"]["mean"]) == pytest.approx((1, -9 + 5e-4))
    assert [row["tied"] for row in rows] == [True, False, False, None, None]


def test_a_new_metric_or_direction_applies_to_the_finished_trials(bowl):
    bowl.configure(seed=1000)
    search = "x=choice(0,1,2,3.5,5)", *keys(samples=5, max_hours=1)
    bowl.launch(*search, metric="Loss", maximize="true", wait="true", check=False)
    said = bowl.launch(*search, *keys(confirm=2), maximize="false", **SCORED).output
    assert "now apply to 5 earlier runs" in said
    assert "seeds 2000 to 2001" in said
    assert [row["config"]["x"] for row in bowl.report() if row["confirmed"]] == [5, 0, 3.5]


def test_failed_trials_count_as_bad_and_a_search_of_only_failures_stops(bowl):
    bowl.cluster.bad, bowl.cluster.error = range(-1, 99), ValueError("x is too large")
    bowl.launch("x=int(interval(-9,9))", *keys(search="tpe", samples=10), **SCORED)
    assert set(bowl.column("state")) == {"done", "failed"}
    assert bowl.hucc("wait").returncode == 0
    bowl.sweep = bowl.sweep.with_name("hopeless")
    search = "x=int(interval(0,98))", *keys(search="tpe", samples=50)
    done = bowl.launch(*search, workers=2, wait="true", check=False)
    assert done.returncode == 1
    assert "trials failed, most of them with: ValueError: x is too large" in done.output
    assert len(bowl.status()) < 10


def assert_only_invalid_configs_failed(project):
    """The simulated app refuses x * y > 1. Returns each run's overrides and state."""
    runs = project.status()
    for run in runs:
        values = dict(line.split("=") for line in run["overrides"])
        is_invalid = float(values["x"]) * float(values["y"]) > 1
        assert (run["state"] == "failed") == is_invalid
        if is_invalid:
            assert run["error"] == "its config is invalid: x * y should be at most 1."
            assert (run["cause"], run["attempts"]) == ("config", 0)
    return sorted((run["overrides"], run["state"]) for run in runs)


def test_the_command_and_a_worker_treat_an_invalid_config_alike(simulated):
    search = "x=interval(-3,3)", "y=interval(-3,3)", *keys(samples=12, max_hours=9, seed=2)
    found, drawn_by_command = [], []
    for workers in (1, 12):
        simulated.sweep = simulated.sweep.with_name(f"with {workers}")
        simulated.launch(*search, workers=workers)
        drawn_by_command.append(len(simulated.status()))
        simulated.hucc("wait")
        found.append(assert_only_invalid_configs_failed(simulated))
        assert "nothing more to run" in simulated.launch(*search).output
    assert drawn_by_command[0] < 4 < drawn_by_command[1] == len(found[0]) == 12
    assert found[0] == found[1]
    assert sum(state == "failed" for _, state in found[0]) >= 3


def test_an_invalid_member_or_fork_fails_and_another_takes_its_place(simulated):
    simulated.cluster.score = lambda run: run.x * run.y  # which draws the forks to the border
    space = "x=interval(0,1.4)", "y=interval(0,1.4)", "steps=40"
    command = *space, *keys(search="pbt", samples=8, pbt_interval=5, seed=3)
    simulated.launch(*command, metric="score")
    assert "failed" in simulated.column("state")
    simulated.hucc("wait")
    runs = assert_only_invalid_configs_failed(simulated)
    assert any(run["state"] == "failed" and run["search"]["parent"] for run in records(simulated))
    assert sum(state == "done" for _, state in runs) == 8
    assert "nothing more to run" in simulated.launch(*command, metric="score").output


def test_cancel_and_kills_lose_no_trial_and_run_none_twice(bowl):
    cluster, command = bowl.cluster, (*SPACE, "steps=9", *keys(search="tpe", samples=5, confirm=2))
    bowl.launch(*command, workers=2)
    bowl.until_running(2)
    next(iter(cluster.executing.values())).die()
    bowl.until_running(2)
    bowl.hucc("cancel")
    assert bowl.hucc("wait", check=False).returncode == 1
    assert (bowl.column("state"), sorted(bowl.starts())) == (["cancelled"] * 2, [1, 2])
    bowl.launch(*command, workers=2, wait="true")
    assert Counter(cluster.finished.values()) == {1: 5 * 2 + 3 * 2}


@pytest.mark.slow
def test_cancelling_a_local_search_ends_its_command_which_then_continues_it(local):
    write_app(local, BOWL, BOWL_CONFIG)
    command = local.command(*SPACE, *keys(samples=3, max_hours=1), max_parallel=2, **HIGHEST)
    local.write("hold")
    with background(*command, cwd=local.folder, env=local.env) as process:
        wait_until(lambda: len(list(local.sweep.glob("*/pid"))) == 2)
        local.hucc("cancel")
        assert process.wait(60) == 1
    assert local.column("state") == ["cancelled"] * 2
    local.remove("hold")
    local.run(*command)
    assert ends(local) == {1: 3 * 2}


def test_workers_finish_a_search_alone_through_preemption_and_kills(remote):
    write_app(remote, BOWL, BOWL_CONFIG)
    remote.write("hold")
    remote.launch(
        *SPACE, *keys(search="tpe", samples=5, confirm=2), metric="score", workers=2, **HIGHEST
    )
    wait_until(lambda: len([p for p in remote.sweep.glob("*/pid") if p.read_text()]) == 2)
    remote.run("scontrol", "requeue", remote.queue()[0])
    script = f"running.job 1 .* {remote.sweep}/.hucc/jobs/0001$"
    found = remote.run("pgrep", "-f", f"^[^ ]*python.*{script}").stdout
    os.kill(int(found), signal.SIGKILL)
    remote.remove("hold")
    wait_until(lambda: list(remote.sweep.glob(".hucc/searches/*/ended.json")), 240, poll_s=0.5)
    assert ends(remote) == {1: 5 * 2 + 3 * 2}
    assert report(remote)[0]["confirmed"]["seeds"] == 2
    assert remote.hucc("wait").returncode == 0


@pytest.mark.slow
def test_a_population_follows_a_moving_optimum_and_its_forks_name_their_parents(local):
    write_app(local, MOVING, "{'x': 0.0, 'steps': 70, 'loads': True}")
    command = *PBT, *keys(samples=6, pbt_interval=10)
    local.launch(*command, metric="score", budget_keys="[steps]", **HIGHEST)
    runs = dict(zip(local.column("id"), records(local), strict=True))
    forks = {name: run["search"] for name, run in runs.items() if run["search"]["parent"]}
    assert Counter(run["state"] for run in runs.values()) == {"done": 6, "pruned": len(forks)}
    for name, role in forks.items():
        own, parents = (read_metrics(local.sweep / each) for each in (name, role["parent"]))
        assert own[: role["step"]] == parents[: role["step"]]
        assert [row["step"] for row in own] == list(range(1, len(own) + 1))
    assert len(forks) > 3
    assert "from step 0: x=" in local.hucc("report").stdout
    assert not list(local.sweep.glob(".hucc/searches/*/populations/*/*/*.copy"))
    assert " new" not in local.launch(*command, metric="score", budget_keys="[steps]").stdout
    frame = hucc.load_results(local.sweep)
    for name, role in forks.items():
        assert (frame[frame["run"] == str(local.sweep / name)]["step"] > role["step"]).all()
    narrow = *PBT[:2], "x=interval(0,1e-9)", *command[3:]
    refused = local.launch(*narrow, metric="score", budget_keys="[steps]", check=False)
    assert "outside this command's ranges" in refused.stderr


@pytest.mark.slow
def test_an_app_that_does_not_load_its_state_cannot_join_a_population(local):
    write_app(local, MOVING, "{'x': 0.0, 'steps': 40, 'loads': False}")
    options = {"metric": "score", "budget_keys": "[steps]", "check": False} | HIGHEST
    local.launch(*PBT, *keys(samples=2, pbt_interval=20), **options)
    assert any("must save its state" in (error or "") for error in local.column("error"))


def test_a_population_of_ppo_goes_through_a_preemption_and_its_forks_get_their_state(remote):
    ppo = "agent=ppo agent.steps=16 optim.lr_schedule=1 max_steps=4096 eval.interval=256"
    launcher = "workers=2", "cpus_per_task=1", "metric=eval/episode_length", "maximize=true"
    remote.train(
        *ppo.split(),
        "optim.lr=tag(log,interval(1e-5,1e-1))",
        "eval.episodes=20",
        *keys(search="pbt", samples=4, pbt_interval=1024),
        *(f"hydra.launcher.{key}" for key in launcher),
    )
    array = remote.queue("%F")[0]
    wait_until(lambda: any(remote.column("step")), 240, poll_s=0.2)
    remote.preempt()
    wait_until(lambda: list(remote.sweep.glob(".hucc/searches/*/ended.json")), 600, poll_s=1)
    history = remote.run("sacct", "--duplicates", "-X", "-o", "State%20", "-j", array)
    assert "PREEMPTED" in history.stdout
    assert set(remote.column("metric")) == {"eval/episode_length"}

    done = [Path(run["dir"]) for run in remote.status() if run["state"] == "done"]
    assert len(done) == 4
    for folder in done:
        steps = [row["step"] for row in read_metrics(folder) if "eval/return" in row]
        assert steps == list(range(256, 4097, 256))
    forks = [folder for folder in done if record(folder)["search"]["parent"]]
    assert forks
    for fork in forks:
        state = read_newest_intact(fork)
        (optimizer,) = state["optimizers"].values()
        assert optimizer["param_groups"][0]["lr"] == state["config"]["optim"]["lr"]
        # A rollout has 4 envs and 16 updates. A run that is replaced can stop between two updates.
        of_whole_rollouts = state["step"] // (4 * 16) * 16
        assert optimizer["state"][0]["step"] == state["counters"]["updates"] >= of_whole_rollouts
        resumed = f"Resuming from step {record(fork)['search']['step']:,}"
        assert resumed in (fork / "train.log").read_text()

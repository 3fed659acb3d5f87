"""Sweeps of real processes on this machine, with an app that is not hucc."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import yaml
from helpers import background, wait_until

from hucc_launch.folders.metrics import read_metrics

pytestmark = pytest.mark.slow


def test_a_larger_budget_continues_with_todays_code_and_says_so(local):
    assert "other code" not in local.launch("x=0,1", budget_keys="[steps]").stdout
    assert "other code" not in local.launch("x=0,1", budget_keys="[steps]").stdout
    local.edit("parts.py", '"first"', '"second"')
    output = local.launch("x=1", "steps=5", budget_keys="[steps]").stdout
    assert "2 earlier runs here came from other code. Changed since: parts.py" in output
    assert local.column("step") == [2, 5]
    assert [row["step"] for row in read_metrics(Path(local.column("dir")[1]))] == [1, 2, 3, 4, 5]


def test_runs_that_raise_or_crash_are_restarted_and_spare_the_rest_of_their_job(local):
    for x, fault in enumerate(("raise", "allocate", "crash"), 1):
        local.write(f"fault-{x}", fault)
    keys = {"runs_per_job": 4, "cpus_per_task": 4, "max_retries": 1}
    assert local.launch("x=range(4)", check=False, **keys).returncode == 1
    assert local.column("attempts") == [1, 2, 2, 2]
    errors = [None, "ValueError: x=1 is no good", "out of memory: MemoryError", "killed by SIGSEGV"]
    assert (local.column("error"), local.column("cause")) == (errors, [None, *["config"] * 3])
    assert local.hucc("logs", on=local.column("dir")[1]).stdout.count("Traceback") == 2
    firsts = [starts[0] for starts in local.starts()]
    assert len({start["pid"] for start in firsts}) == 4
    assert {start["OMP_NUM_THREADS"] for start in firsts} == {"1"}


def test_retry_keeps_the_frozen_code_or_takes_todays(local):
    local.write("fault-0", "raise")
    local.launch(check=False)
    local.edit("parts.py", '"first"', '"second"')
    assert local.hucc("retry", check=False).returncode == 1
    local.remove("fault-0")
    plan = local.sweep / ".hucc/jobs/0002/plan.json"
    recorded = json.loads(plan.read_text())  # as if another install of hucc had submitted it
    recorded["sources"]["packages"]["hucc_launch"] = [str(local.folder / "gone" / "hucc_launch")]
    plan.write_text(json.dumps(recorded))
    local.hucc("retry", "--code", "today", "workers=2")
    assert [start["version"] for start in local.starts()[0]] == ["first", "first", "second"]


def test_a_kill_a_cancel_or_a_deleted_folder_ends_only_its_own_run(local):
    local.write("hold")
    local.launch("x=range(4)", runs_per_job=4, wait="false")
    _, cancelled, deleted, _ = local.until_working()
    os.kill(local.starts()[0][0]["pid"], signal.SIGKILL)
    local.hucc("cancel", on=cancelled["dir"])
    Path(deleted["dir"]).rename(local.folder / "gone")
    log = next(local.sweep.glob(".hucc/jobs/*/0.log"))
    wait_until(lambda: "was deleted or moved" in log.read_text())
    assert local.column("state") == ["failed", "cancelled", "running"]
    local.remove("hold")
    assert local.hucc("wait", check=False).returncode == 1
    killed, cancelled, spared = local.status()
    assert (killed["error"], killed["cause"]) == ("killed by SIGKILL", "cluster")
    assert Path(cancelled["dir"], "count.txt").read_text() == str(cancelled["step"])
    assert (spared["state"], local.column("attempts")) == ("done", [1, 1, 1])


def test_each_run_has_its_own_time_limit(local):
    local.write("hold")
    keys = {"timeout_min": 0.12, "signal_delay_s": 3, "max_num_timeout": 1, "max_parallel": 2}
    local.launch("polls=true,false", check=False, **keys)
    polling, deaf = local.status()
    assert (local.column("state"), local.column("attempts")) == (["failed"] * 2, [2, 1])
    assert polling["error"] == "time limit: reached 2 times, and max_num_timeout is 1"
    steps = [row["step"] for row in read_metrics(Path(polling["dir"]))]
    assert steps == list(range(1, polling["step"] + 1))
    assert "time limit: it neither finished nor saved" in deaf["error"]


def test_optuna_gets_real_values_and_a_searched_seed_a_warning(local):
    if not (own_install := Path(sys.prefix, "hydra-optuna")).exists():
        pytest.skip("needs `make install`")
    local.env["PYTHONPATH"] = str(own_install)
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=2"]
    done = local.launch(*search, "hydra.sweeper.sampler.seed=0", "x=interval(0,5)", "+seed=0,1")
    assert "+seed=0,1: Optuna's sweeper tunes the seed" in done.stderr
    best = yaml.safe_load((local.sweep / "optimization_results.yaml").read_text())
    assert best["best_value"] == min(local.column("score")) == (best["best_params"]["x"] - 2) ** 2
    assert len(local.status()) == 4


def test_ctrl_c_saves_a_local_sweep_and_the_same_command_goes_on(local):
    local.write("hold")
    command = local.command("x=0,1,2", max_parallel=2)
    with background(*command, cwd=local.folder, env=local.env) as process:
        wait_until(lambda: len(list(local.sweep.glob("*/metrics.jsonl"))) == 2)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert local.column("state") == ["preempted", "preempted", "pending"]
    local.remove("hold")
    assert "3 to resume" in local.run(*command).stdout
    assert local.column("attempts") == [2, 2, 1]


def test_debug_opens_pdb_in_the_frozen_code_and_touches_nothing(local):
    local.write("fault-3", "raise")
    local.launch("x=3", check=False)
    local.edit("parts.py", '"first"', '"second"')
    folder = Path(local.column("dir")[0])
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for code, version in (("frozen", "first"), ("today", "second")):
        asked = {"input": "p cfg.x * 111, VERSION\nq\n", "check": False}
        assert (
            f"(333, '{version}')" in local.hucc("debug", "--code", code, on=folder, **asked).stdout
        )
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before

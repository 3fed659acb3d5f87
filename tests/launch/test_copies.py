"""Sweep folders that were copied, moved or shared."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import HUCC
from projects import HOLD

pytestmark = pytest.mark.slow


def records(folder):
    return {file.parent.name: file.read_text() for file in folder.glob("*/run.json")}


def test_a_copy_leaves_the_originals_jobs_alone(simulated):
    simulated.launch("x=1,2", HOLD)
    original, before, cluster = simulated.sweep, records(simulated.sweep), simulated.cluster
    copy = Path(shutil.copytree(original, original.with_name("copy")))
    assert f"submitted from {original}" in simulated.hucc("cancel", on=copy, check=False).output
    assert f"its job belongs to {original}" in simulated.hucc("status", "--json", on=copy).output
    assert (len(cluster.live), records(copy)) == (2, before)
    simulated.hucc("retry", "additional_parameters={}", "wait=true", on=copy)
    assert set(cluster.starts) == {copy / run_id for run_id in before}
    assert (len(cluster.live), records(original)) == (2, before)


def test_a_copy_of_a_queued_sweep_continues_on_a_machine_without_slurm(local):
    laptop = local.env | {"PATH": str(Path(HUCC).parent)}
    for name, answer in {"sbatch": "7", "squeue": "", "scontrol": ""}.items():
        local.shim(name, f"echo {answer}")
    local.scheduler = "slurm"
    local.launch("x=1,2")
    original, before = local.sweep, records(local.sweep)
    local.sweep = Path(shutil.copytree(original, original.with_name("copy")))
    local.env, local.scheduler = laptop, "local"
    assert "sbatch" in local.hucc("retry", check=False).stderr
    assert records(local.sweep) == before
    local.launch("x=1,2")
    assert (local.column("state"), records(original)) == (["done"] * 2, before)


def test_a_copy_without_its_hidden_folder_is_read_and_continued(local):
    local.write("fault-2", "raise")
    local.launch("x=1,2", metric="score", check=False)
    shutil.rmtree(local.sweep / ".hucc")
    before = records(local.sweep)
    assert local.column("state") == ["done", "failed"]
    local.hucc("report")
    assert "lacks the sweep's hidden .hucc folder" in local.hucc("retry", check=False).stderr
    assert records(local.sweep) == before
    local.remove("fault-2")
    local.launch("x=1,2", metric="score")
    assert (local.column("state"), local.column("attempts")) == (["done"] * 2, [1, 2])


def test_a_project_that_has_moved_is_named_and_no_record_changes(local):
    local.write("fault-0", "raise")
    local.launch(check=False)
    before, old = records(local.sweep), local.folder
    local.folder = old.rename(old.with_name("moved"))
    assert f"{old}, which no longer exists" in local.hucc("retry", check=False).stderr
    assert records(local.sweep) == before
    local.remove("fault-0")
    local.launch()
    assert local.column("state") == ["done"]


@pytest.mark.parametrize("closed", ["run.json", "."])
def test_a_run_that_cannot_be_read_is_shown_with_the_reason(local, closed):
    local.launch("x=1,2", metric="score")
    hidden = Path(local.column("dir")[0])
    (hidden / closed).chmod(0)
    # Root ignores file modes unless it gives up that right.
    rights = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    try:
        shown = local.run(*rights, HUCC, "status", local.sweep, "--json").stdout
        assert "cannot be read (Permission denied)" in shown
        assert hidden.name in shown
        others = [[HUCC, name, local.sweep] for name in ("report", "clean", "retry", "wait")]
        for command in (*others, [sys.executable, *local.command("x=1,2")[1:]]):
            assert "Traceback" not in local.run(*rights, *command, check=False).stderr
    finally:
        (hidden / closed).chmod(0o700)
    assert local.column("attempts") == [1, 1]

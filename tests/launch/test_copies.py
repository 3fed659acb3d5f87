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


def test_a_copy_leaves_the_originals_jobs_alone_and_continues_without_slurm(remote):
    remote.launch("x=1,2", HOLD)
    original, before = remote.sweep, records(remote.sweep)
    copy = Path(shutil.copytree(original, original.with_name("copy")))
    refused = remote.hucc("cancel", on=copy, check=False)
    assert f"submitted from {original}" in refused.stderr
    assert f"its job belongs to {original}" in remote.hucc("status", "--json", on=copy).stdout
    assert (len(remote.queue()), records(copy)) == (2, before)

    laptop = remote.env | {"PATH": str(Path(HUCC).parent)}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"env": laptop, "sweep": copy}.items():
            patch.setattr(remote, name, value)
        assert "sbatch" in remote.hucc("retry", check=False).stderr
        assert records(copy) == before
        patch.setattr(remote, "scheduler", "local")
        remote.launch("x=1,2")
        assert remote.column("state") == ["done"] * 2
    assert (len(remote.queue()), records(original)) == (2, before)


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

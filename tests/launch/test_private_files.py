"""Frozen code and batch scripts are no more readable than their sources."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from apps import write_app
from helpers import HUCC
from privacy import TOKEN, files_with

from hucc_launch.common.files import is_public
from hucc_launch.jobs.snapshot import Snapshot
from hucc_launch.jobs.sources import Sources

# Root, less its right to ignore file modes.
STRANGER = "setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"


@pytest.fixture
def public():
    """A folder that every user may read, unlike pytest's."""
    earlier = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()
    os.umask(earlier)


def write(path, mode):
    path.parent.mkdir(exist_ok=True)
    path.write_text(TOKEN)
    path.chmod(mode)
    return path


def test_a_file_is_public_only_if_the_folders_above_its_target_are(public):
    assert is_public(write(public / "open" / "a.py", 0o644))
    assert not is_public(write(public / "open" / "b.py", 0o640))
    (public / "link.py").symlink_to(write(public / "closed" / "c.py", 0o644))
    assert is_public(public / "link.py")
    (public / "closed").chmod(0o750)
    assert not is_public(public / "link.py")


def test_each_frozen_file_is_created_with_its_sources_privacy(public, monkeypatch):
    root = public / "project"
    modes = {"app.py": 0o644, "run.sh": 0o755, "own.yaml": 0o600, "keys/a.sh": 0o755}
    for name, mode in modes.items():
        write(root / name, mode)
    (root / "keys").chmod(0o700)
    snapshot = Snapshot(Sources([str(root)], {}, None, []), max_mb=1)
    monkeypatch.setattr(os, "chmod", pytest.fail)
    snapshot.write(public / "code")
    monkeypatch.undo()
    frozen = public / "code" / snapshot.name
    copies = {name: frozen / f"tree{root}" / name for name in (*modes, "keys")}
    assert {name: path.stat().st_mode & 0o777 for name, path in copies.items()} == {
        "app.py": 0o644,
        "run.sh": 0o755,
        "own.yaml": 0o600,
        "keys": 0o700,
        "keys/a.sh": 0o700,
    }
    assert is_public(copies["app.py"])
    assert not is_public(frozen / "manifest.json")  # it has each file's hash


@pytest.mark.parametrize(("place", "shared_mode"), [("lab/sweep", 0o640), ("sweep", 0o600)])
def test_a_group_may_read_a_copy_if_nobody_else_can_enter_the_sweep(public, place, shared_mode):
    modes = {"app.py": 0o644, "group.yaml": 0o640, "own.yaml": 0o600}
    for name, mode in modes.items():
        write(public / "lab" / name, mode)
    (public / "lab").chmod(0o750)
    snapshot = Snapshot(Sources([str(public / "lab")], {}, None, []), 1, public / place)
    snapshot.write(public / place)
    copies = public / place / snapshot.name / f"tree{public}" / "lab"
    found = [(copies / name).stat().st_mode & 0o777 for name in modes]
    assert found == [shared_mode, shared_mode, 0o600]


def test_hydras_own_files_do_not_show_a_private_configs_setup(local):
    config = {"hydra": {"launcher": {"setup": [f"export KEY={TOKEN}"]}}}
    write_app(local, "pass", repr(config))
    local.launch("hydra/sweeper=basic")
    assert TOKEN in next(local.sweep.glob("*/.hydra/hydra.yaml")).read_text()
    assert not files_with([TOKEN], local.sweep)


def test_an_error_from_a_private_setup_does_not_quote_its_variables(
    simulated, tmp_path, monkeypatch
):
    profile = {"setup": [f"export KEY='{TOKEN}'", "log-in $KEY"]}
    (path := tmp_path / "profile.yaml").write_text(json.dumps(profile))
    monkeypatch.setenv("HUCC_PROFILE", str(path))
    simulated.cluster.start_error = f"log-in: {TOKEN} has expired"
    simulated.launch(wait="true", check=False)
    assert simulated.column("error") == ["the job did not start: log-in: $KEY has expired"]


def test_a_private_profile_reaches_no_public_file_and_a_colleague_still_reads_the_sweep(
    remote, tmp_path
):
    lines = ["set -x", f"export KEY={TOKEN}"]
    profile = {"setup": lines, "comment": TOKEN, "srun_args": [f"--export=ALL,B={TOKEN}"]}
    (path := tmp_path / "profile.yaml").write_text(json.dumps(profile))
    remote.env["HUCC_PROFILE"] = str(path)
    remote.write("fault-1", "raise")
    remote.launch("x=0,1", wait=True, check=False)
    path.write_text("{}")
    (remote.folder / "fault-1").unlink()
    remote.hucc("retry", "wait=true")
    assert remote.column("state") == ["done", "done"]
    assert f"export KEY={TOKEN}" in (remote.sweep / ".hucc/jobs/0002/0.log").read_text()
    assert not files_with([TOKEN], remote.sweep)

    remote.run("chown", "-R", "nobody", remote.sweep)
    assert "2 done" in remote.run(*STRANGER, HUCC, "status", remote.sweep).stdout
    report = remote.run(*STRANGER, HUCC, "report", remote.sweep, "--json")
    assert [row["config"] for row in json.loads(report.stdout)] == [{"x": 0}, {"x": 1}]
    refused = remote.run(*STRANGER, HUCC, "debug", remote.column("dir")[0], check=False)
    assert "only the user who submitted it may read" in refused.stderr

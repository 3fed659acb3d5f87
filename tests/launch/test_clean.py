"""`hucc clean` deletes what hucc wrote and no longer needs, and nothing else."""

import shutil

import numpy as np
import pytest
from helpers import tiny
from made_up import add_run

import hucc
from hucc.cli import main
from hucc_launch.folders.checkpoints import checkpoint_files, delete


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run with two checkpoints and a replay."""
    folder = tmp_path_factory.mktemp("finished")
    for steps in (300, 400):
        hucc.train(tiny(max_steps=steps, deterministic=True), folder)
    return folder


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_another_apps_run_is_left_alone_whatever_its_files_are_named(finished, tmp_path, capsys):
    run = add_run(tmp_path, "a", {"seed": 0}, [(1, 1)])
    shutil.copytree(finished / "checkpoints", run / "checkpoints")
    for step in (250, 1000):
        np.savez(run / "checkpoints" / f"{step}.npz", weights=step)
    before = files_in(run)
    main(["clean", str(tmp_path), "--all", "--yes"])
    assert files_in(run) == before
    assert "Leaving 1 run alone" in capsys.readouterr().out


def test_a_users_files_in_a_run_of_huccs_are_kept(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    folder, (older, newest) = run / "checkpoints", checkpoint_files(run)
    damaged = shutil.copy(older, folder / f"{older.name}.damaged")
    spare = {older, damaged, *files_in(folder / "replay")}
    assert len(spare) > 2
    for name in ("300.npz", "9000.npz", "000000000000100.npz", f"{older.stem}-kept.npz"):
        shutil.copy(older, folder / name)
    np.savez(folder / "000000000009999.npz", weights=1)
    for name in ("replay_analysis.csv", "notes.damaged", "replay/notes.txt", "replays/1.npz"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    before = files_in(run)
    main(["clean", str(run), "--yes"])
    assert files_in(run) == before - spare
    assert newest.exists()


def test_a_replay_on_another_disk_is_emptied_and_stays_linked(finished, tmp_path):
    disk = shutil.copytree(finished / "checkpoints" / "replay", tmp_path / "disk")
    (link := tmp_path / "replay").symlink_to(disk)
    delete(link)
    assert link.readlink() == disk
    assert not files_in(disk)

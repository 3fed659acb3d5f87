"""Disks, files and clocks that fail a run."""

import errno
import json
import os
import random
import shutil
import subprocess
import time
import zipfile
from unittest import mock

import pytest
from helpers import HUCC, record, run, same_weights, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hucc
from hucc.checkpoints.store import choose_checkpoint, read_checkpoint
from hucc.cli import main
from hucc.core.array_files import write_state
from hucc_launch.common.errors import explaining_disk_errors
from hucc_launch.folders.checkpoints import checkpoint_files
from hucc_launch.folders.metrics import read_metrics

CONFIG = tiny(deterministic=True, max_steps=3000)


@pytest.fixture(scope="module")
def _runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    hucc.train(CONFIG, folder / "whole")
    for steps in (1000, 1504):
        hucc.train(CONFIG.with_changes({"max_steps": steps}), folder / "begun")
    return folder


@pytest.fixture
def begun(_runs, tmp_path):
    """A run with two checkpoints."""
    return shutil.copytree(_runs / "begun", tmp_path / "begun")


@pytest.fixture
def whole(_runs):
    return _runs / "whole"


def chunks(checkpoint):
    rings = read_checkpoint(checkpoint, "replay_rings")["replay_rings"]
    return [checkpoint.parent / "replay" / chunk["file"] for chunk in rings["steps"]["chunks"]]


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip,
        lambda newest: os.truncate(newest, 5000),
        lambda newest: newest.write_bytes(b""),
        lambda newest: flip(chunks(newest)[-1]),
        lambda newest: chunks(newest)[-1].unlink(),
    ],
    ids=["a bit", "cut short", "empty", "a bit of its replay", "a chunk missing"],
)
@pytest.mark.slow
def test_a_run_falls_back_from_a_damaged_checkpoint_and_says_so(begun, whole, damage):
    newest = checkpoint_files(begun)[-1]
    damage(newest)
    hucc.train(CONFIG, begun)
    assert "Falling back to step 1,008." in (begun / "train.log").read_text()
    assert newest.with_suffix(".npz.damaged").exists()
    assert same_weights(begun, whole)
    steps = [row["step"] for row in read_metrics(begun)]
    assert steps == sorted(set(steps))


def test_a_chunk_that_both_checkpoints_need_costs_only_the_replay(begun):
    flip(chunks(checkpoint_files(begun)[0])[0])
    assert hucc.train(CONFIG, begun)["step"] >= 3000
    assert "to step 1,504, without the replay" in (begun / "train.log").read_text()


def test_a_damaged_replay_does_not_send_a_run_back_to_a_checkpoint_that_has_none(tmp_path):
    for steps, keeps in ((496, False), (1008, True), (1504, True)):
        checkpoint = {"keep": None, "keep_replay": keeps}
        hucc.train(CONFIG.with_changes({"max_steps": steps, "checkpoint": checkpoint}), tmp_path)
    *_, older, newest = checkpoint_files(tmp_path)
    flip(min({*chunks(older)} & {*chunks(newest)}))
    assert choose_checkpoint(tmp_path) == newest


def test_a_passing_fault_of_the_disk_is_not_taken_for_damage(begun, monkeypatch):
    before = set(begun.rglob("*"))
    stale = mock.Mock(side_effect=OSError(errno.ESTALE, "Stale file handle"))
    monkeypatch.setattr(zipfile.ZipFile, "testzip", stale)
    with pytest.raises(hucc.HuccError, match=r"Stale file handle\. Try again"):
        hucc.train(CONFIG, begun)
    assert set(begun.rglob("*")) == before


def test_cleaning_spares_the_newest_sound_checkpoint(begun):
    paths = checkpoint_files(begun)
    flip(paths[-1])
    main(["clean", str(begun), "--yes"])
    assert checkpoint_files(begun) == paths


def test_training_replaces_no_sweep_no_finished_metrics_and_no_users_file(begun):
    shutil.rmtree(begun / "checkpoints")
    (begun.parent / "sweep.json").write_text('{"format": 1}')
    (mine := begun / "mine").mkdir()
    (mine / "config.yaml").write_text("my: notes")
    refusals = {
        begun: "replace its metrics",
        begun.parent: "a sweep",
        mine: "would overwrite its config.yaml",
    }
    for folder, message in refusals.items():
        with pytest.raises(hucc.HuccError, match=message):
            hucc.train(CONFIG, folder)


@pytest.mark.slow
def test_a_run_that_has_lost_its_record_and_config_is_shown_and_resumes(begun, whole, capsys):
    os.truncate(begun / "metrics.jsonl", (begun / "metrics.jsonl").stat().st_size - 20)
    main(["report", str(begun)])
    assert "metrics.jsonl that is cut short" in capsys.readouterr().out
    for name in ("run.json", "config.yaml"):
        (begun / name).unlink()
    main(["status", str(begun)])
    assert "run.json was deleted" in capsys.readouterr().out
    run(HUCC, "train", f"hydra.run.dir={begun}", "max_steps=3000")
    assert same_weights(begun, whole)


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOENT])
def test_an_apps_own_error_is_not_blamed_on_the_folder(tmp_path, code):
    error = OSError(code, "its own", *[tmp_path / "never.pt"] * (code == errno.ENOENT))
    with pytest.raises(OSError, match="its own"), explaining_disk_errors(tmp_path):
        raise error


@pytest.mark.slow
def test_no_changed_byte_changes_what_is_loaded_unnoticed(begun, caplog):
    older, newest = checkpoint_files(begun)
    content, rng = newest.read_bytes(), random.Random(0)
    expected = repr(read_checkpoint(newest))
    # Headers and the directory at the end have no checksum of their own.
    for place in [*rng.sample(range(-3000, 40), 50), *rng.sample(range(len(content)), 20)]:
        changed = bytearray(content)
        changed[place] ^= 1 << rng.randrange(8)
        newest.write_bytes(changed)
        assert choose_checkpoint(begun) == older or repr(read_checkpoint(newest)) == expected
    assert caplog.text.count("Falling back") > 30


def test_a_reader_falls_back_and_changes_nothing(begun, caplog):
    older, newest = checkpoint_files(begun)
    os.truncate(newest, 100)
    assert same_weights(begun, older)
    assert f"{newest} cannot be read" in caplog.text
    assert checkpoint_files(begun) == [older, newest]


def test_a_run_with_no_sound_checkpoint_is_left_alone(begun, tmp_path):
    for path in (paths := checkpoint_files(begun)):
        flip(path)
    with pytest.raises(hucc.HuccError, match=r"CRC.* no intact checkpoint.* to start again"):
        hucc.train(CONFIG, begun)
    assert checkpoint_files(begun) == paths
    with pytest.raises(hucc.HuccError, match="has no checkpoint"):
        hucc.load_policy(tmp_path)


@pytest.mark.parametrize(("keep", "left"), [(1, 1), (3, 3), (None, 5)])
@pytest.mark.slow
def test_old_checkpoints_are_pruned_by_a_setting(tmp_path, keep, left):
    for steps in range(160, 801, 160):
        hucc.train(tiny(max_steps=steps, deterministic=True, checkpoint={"keep": keep}), tmp_path)
    assert [int(path.stem) for path in checkpoint_files(tmp_path)] == [*range(0, 801, 160)][-left:]
    kept = checkpoint_files(tmp_path)
    hucc.train(tiny(max_steps=960, deterministic=True, checkpoint={"keep": 1}), tmp_path)
    assert checkpoint_files(tmp_path)[:-1] == kept[keep is not None :]


def test_a_newer_format_is_refused_and_not_taken_for_damage(begun):
    newest = checkpoint_files(begun)[-1]
    write_state(newest, {"format": 2})
    for use in (lambda: hucc.load_policy(begun), lambda: hucc.train(CONFIG, begun)):
        with pytest.raises(hucc.HuccError, match=r"npz has format 2, newer than 1\. Upgrade"):
            use()
    assert newest.exists()
    for path in (begun / "run.json", begun.parent / "sweep.json"):
        path.write_text(json.dumps({"format": 2}))
        for command in ("status", "report", "wait", "retry", "clean"):
            with pytest.raises(SystemExit, match=f"{path.name} has format 2, newer than 1"):
                main([command, str(begun.parent)])


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if run("mount", "-t", "tmpfs", "-o", "size=2m", "none", disk, check=False).returncode:
        pytest.skip("needs root, to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("room", [40_000, 64_000, 150_000], ids=["log", "metrics", "checkpoint"])
@pytest.mark.slow
def test_a_full_disk_is_named_and_loses_nothing_that_was_saved(small_disk, begun, whole, room):
    folder = shutil.copytree(begun, small_disk / "run")
    (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
    done = run(HUCC, "train", f"hydra.run.dir={folder}", "max_steps=3000", check=False)
    assert f"error: cannot write in {folder}: No space left on device." in done.stderr
    assert "Traceback" not in done.stderr
    assert record(folder)["state"] == "failed"
    assert "No space left" in record(folder)["error"]
    assert same_weights(folder, begun)
    (small_disk / "ballast").unlink()
    hucc.train(CONFIG, folder)
    assert same_weights(folder, whole)


def test_a_read_only_folder_can_be_read_and_says_why_it_cannot_be_trained(
    small_disk, begun, capsys
):
    folder = shutil.copytree(begun, small_disk / "run")
    run("mount", "-o", "remount,ro", small_disk)
    for command in ("status", "report", "eval", "logs"):
        main([command, str(folder)])
        assert capsys.readouterr().out
    with pytest.raises(hucc.HuccError, match=f"cannot write in {folder}: Read-only file system"):
        hucc.train(CONFIG, folder)
    for place in ([f"hydra.run.dir={folder}/new"], ["-m", f"hydra.sweep.dir={small_disk}/new"]):
        said = run(HUCC, "train", *place, check=False).stderr
        assert said.startswith("error: cannot write in")
        assert said.count("\n") == 1


def test_a_run_whose_folder_is_deleted_ends_and_does_not_bring_it_back(tmp_path):
    def evaluate(*_):
        shutil.rmtree(tmp_path / "run")
        return {"eval/return": 0}

    with hucc.setup_training(CONFIG) as setup:
        setup.evaluate = evaluate
        with pytest.raises(hucc.HuccError, match="was deleted or moved"):
            hucc.train(setup, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_tensorboard_has_the_scores_from_after_the_final_updates(tmp_path):
    with hucc.setup_training(tiny(max_steps=1000, final_updates=3)) as setup:
        scores = iter([1, 2])
        setup.evaluate = lambda *_: {"eval/return": next(scores)}
        hucc.train(setup, tmp_path)
    events = EventAccumulator(str(tmp_path / "tb")).Reload().Scalars("eval/return")
    assert [event.value for event in events] == [1, 2]
    assert events[-1].step == read_metrics(tmp_path)[-1]["step"]


def test_a_resume_on_a_node_whose_clock_is_behind(begun, monkeypatch):
    checkpoint_files(begun)[-1].unlink()
    tomorrow, now = time.time() + 86_400, time.time
    for path in begun.rglob("*"):
        os.utime(path, (tomorrow, tomorrow))
    monkeypatch.setattr(time, "time", lambda: now() - 86_400)
    hucc.train(CONFIG, begun)
    rows, board = read_metrics(begun), EventAccumulator(str(begun / "tb")).Reload()
    assert [event.step for event in board.Scalars("train/updates")] == [row["step"] for row in rows]
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    assert rows[-1]["time"] < 3600

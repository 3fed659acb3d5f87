import pytest
from helpers import record, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hucc
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.results.series import Curves

CONFIG = tiny(
    max_steps=320,
    final_updates=60,
    deterministic=True,
    log={"interval": 16},
    eval={"interval": 40},
    checkpoint={"keep_evaluated": True},
)
FINAL_STEPS = [320 + updates for updates in (16, 32, 40, 48, 60)]


def losses(folder):
    return {row["step"]: row["train/loss"] for row in read_metrics(folder) if "train/loss" in row}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    hucc.train(CONFIG, folder := tmp_path_factory.mktemp("whole"))
    return folder


def test_every_reader_gets_the_curve(whole):
    curve = losses(whole)
    assert [step for step in curve if step > 320] == FINAL_STEPS
    events = EventAccumulator(str(whole / "tb")).Reload().Scalars("train/loss")
    assert {event.step: event.value for event in events} == pytest.approx(curve)
    assert Curves(whole).points("train/loss")[0].tolist() == list(curve)
    assert hucc.load_results(whole)["step"].tolist()[-5:] == FINAL_STEPS
    assert Curves(whole).points("eval/return")[0].tolist()[-3:] == [320, 360, 380]
    assert all((whole / "checkpoints" / f"eval-{step}.npz").exists() for step in (320, 360, 380))


def test_the_curve_survives_a_resume(whole, tmp_path):
    class Crash(hucc.Callback):
        def on_evaluation(self, run, scores):
            if read_metrics(run.folder)[-1]["step"] == 360:
                raise RuntimeError("crashed")

    with pytest.raises(hucc.HuccError, match="crashed"):
        hucc.train(CONFIG, tmp_path, callbacks=[Crash()])
    hucc.train(CONFIG, tmp_path)
    assert losses(tmp_path) == pytest.approx(losses(whole), rel=1e-3)
    assert (tmp_path / "checkpoints" / "eval-360.npz").exists()


def test_later_steps_are_logged_after_the_final_updates(tmp_path):
    hucc.train(CONFIG, tmp_path)
    before = read_metrics(tmp_path)
    assert hucc.train(CONFIG.with_changes({"max_steps": 352}), tmp_path)["step"] == 352
    after = read_metrics(tmp_path)
    assert after[: len(before)] == before
    assert (after[-1]["step"], after[-1]["train/final_updates"]) == (352 + 120, 120)


def test_more_of_them_are_refused_once_the_replay_is_dropped(tmp_path):
    config = CONFIG.with_changes({"checkpoint": {"keep_replay": False}})
    hucc.train(config, tmp_path)
    with pytest.raises(hucc.ConfigError, match=r"^final_updates: .* has dropped the replay"):
        hucc.train(config.with_changes({"final_updates": 61}), tmp_path)
    assert record(tmp_path)["state"] == "done"

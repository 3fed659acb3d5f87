import json
import sys
import time

import numpy as np
import pytest
import yaml
from helpers import fill, record, run, same_weights, tiny, toy_env, unbounded
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import Counting

import hucc
from hucc.core.errors import ActorError, DivergedError, EvaluationError
from hucc.core.seeding import derive_seed
from hucc.evaluation.scoring import play_episodes
from hucc.replay.batch import Batch
from hucc_launch.folders.metrics import MetricsFile, read_metrics
from hucc_launch.folders.run_folder import RunFolder

CLOCK = {"kind": "toy_agent:ClockConfig"}


def test_a_finished_run_leaves_a_whole_folder(tmp_path):
    config = tiny()
    result = hucc.train(config, tmp_path)
    assert yaml.safe_load((tmp_path / "config.yaml").read_text()) == config.to_dict()
    assert record(tmp_path).items() >= {"format": 1, "state": "done", "attempts": 1}.items()
    assert "Done at 2,000 env steps" in (tmp_path / "train.log").read_text()

    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    for name in ("step", "time"):
        assert (np.diff([row[name] for row in rows]) > 0).all()
    assert rows[-1].items() >= result.items()
    assert all(row["train/episode_return"] == row["train/episode_length"] for row in rows[:1])
    board = EventAccumulator(str(tmp_path / "tb")).Reload().Scalars("eval/return")
    scored = [(row["step"], row["eval/return"]) for row in rows if "eval/return" in row]
    assert [(event.step, event.value) for event in board] == scored
    assert len(scored) == 2


def test_the_last_score_is_that_of_the_saved_weights(tmp_path):
    config = tiny(max_steps=1e9, max_time_s=0.5, eval={"interval": None, "episodes": 50})
    result = hucc.train(config, tmp_path)
    assert result["time"] >= 0.5
    scores = play_episodes(hucc.load_policy(tmp_path), config.env.build(10), config)
    assert result.items() >= scores.items()


def test_every_eval_env_plays_its_share_of_seeded_episodes():
    config = tiny(env=toy_env("Counting"), eval={"episodes": 7, "envs": 3})
    with hucc.setup_training(config) as setup:
        scores = play_episodes(setup.policy, setup.eval_envs, config)
    seeds = [(derive_seed(0, "eval", i // 3 * 3) + i % 3) % 2**31 for i in range(7)]
    lengths = np.array([Counting.length_of(Counting().reset(seed=s)[0][0]) for s in seeds])
    assert scores["eval/episode_length"] == pytest.approx(lengths.mean())
    assert scores["eval/return"] == pytest.approx((lengths * (lengths + 1) / 2).mean())


def test_an_endless_evaluation_episode_is_cut(tmp_path):
    config = tiny(env={"kind": "gym", "id": "CliffWalking-v1"}, eval={"max_episode_steps": 9})
    assert hucc.train(config.with_changes({"max_steps": 1}), tmp_path)["eval/episode_length"] == 9


def test_the_config_can_replace_the_evaluation(tmp_path):
    result = hucc.train(tiny(eval={"function": "toy_agent:count_envs", "envs": 3}), tmp_path)
    assert (result["eval/return"], result["eval/training"]) == (3, False)


def test_a_replaced_evaluation_stops_the_run_and_takes_none_of_its_time(tmp_path):
    scores, evaluating_s = iter([1, 5, 7]), []

    def evaluate(policy, envs, config):
        start = time.monotonic()
        time.sleep(0.2)
        evaluating_s.append(time.monotonic() - start)
        return {"eval/return": next(scores)}

    with hucc.setup_training(tiny(max_steps=1e6, stop_at_return=5)) as setup:
        setup.evaluate = evaluate
        start = time.monotonic()
        result = hucc.train(setup, tmp_path)
        assert result["time"] + sum(evaluating_s) < time.monotonic() - start
        assert setup.model.training
        with pytest.raises(hucc.HuccError, match="has been trained or closed"):
            hucc.train(setup, tmp_path)
    assert result["eval/return"] == 5


def test_a_users_agent_trains_towards_its_own_objective_and_keeps_state(tmp_path):
    result = hucc.train(tiny(agent=CLOCK, max_steps=1e6, stop_at_return=499), tmp_path)
    assert result["step"] < 2000  # lower is better, so the first evaluation ends it
    policy, observations = hucc.load_policy(tmp_path), np.zeros((2, 4))
    assert [policy(observations).tolist() for _ in range(3)] == [[0, 0], [1, 1], [0, 0]]
    policy.reset([True, False])
    assert policy(observations).tolist() == [0, 1]
    policy.reset()
    assert policy(observations).tolist() == [0, 0]
    with pytest.raises(ValueError, match="leading axis"):
        policy(np.zeros(4))


def test_only_the_seed_changes_a_deterministic_run(tmp_path):
    config = tiny(deterministic=True, actors={"threads": 3})
    hucc.train(config, tmp_path / "a")
    watched = {
        "eval": {"interval": 300},
        "checkpoint": {"interval_s": 0.02},
        "log": {"interval": 7},
    }
    hucc.train(config.with_changes(watched), tmp_path / "b")
    hucc.train(config.with_changes({"seed": 1}), tmp_path / "c")
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert not same_weights(tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, "actor 0 failed while stepping its envs: ValueError: the gearbox fell off"),
        ("raise", 2, "ValueError: the gearbox fell off"),
        ("crash", 1, r"worker process \d+ died with signal SIGKILL"),
        ("nan", 0, "an env gave a reward that is NaN"),
        ("shape", 0, r"the shape \(1,\), but its observation space says \(2,\)"),
    ],
)
@pytest.mark.slow
def test_a_faulty_env_ends_the_run_with_its_cause(tmp_path, fault, workers, message, deterministic):
    config = tiny(env=toy_env("Faulty", workers, fault=fault), deterministic=deterministic)
    with pytest.raises(ActorError, match=message) as raised:
        hucc.train(config, tmp_path)
    assert record(tmp_path)["state"] == "failed"
    assert str(raised.value) in record(tmp_path)["error"]
    assert str(raised.value) in (tmp_path / "train.log").read_text()
    assert hucc.load_policy(tmp_path)  # what was learnt is saved


@pytest.mark.parametrize(
    ("evaluate", "message"),
    [
        (lambda *_: 1 / 0, "the evaluation failed: ZeroDivisionError"),
        (lambda *_: 1.0, "should return metrics by name"),
        (lambda *_: {"score": 1}, "should return eval/return"),
    ],
)
def test_a_faulty_evaluation_loses_no_training(tmp_path, evaluate, message):
    config = tiny(deterministic=True)
    with hucc.setup_training(config) as setup:
        setup.evaluate = evaluate
        with pytest.raises(EvaluationError, match=message):
            hucc.train(setup, tmp_path / "broken")
    for name in ("broken", "whole"):
        hucc.train(config, tmp_path / name)
    assert "Resuming from step 1,008" in (tmp_path / "broken" / "train.log").read_text()
    assert same_weights(tmp_path / "broken", tmp_path / "whole")


def test_an_env_that_the_signal_breaks_does_not_cost_the_checkpoint(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        hucc.train(tiny(env=toy_env("Faulty", fault="interrupt")), tmp_path)
    assert record(tmp_path)["state"] == "preempted"
    assert hucc.load_policy(tmp_path)


def test_a_loss_that_turns_nan_is_named_and_the_last_good_checkpoint_stays(tmp_path, monkeypatch):
    hucc.train(tiny(), tmp_path)
    before = sorted(tmp_path.glob("checkpoints/*.npz"))
    with hucc.setup_training(tiny(max_steps=4000)) as setup:
        update = setup.learner.update
        monkeypatch.setattr(setup.source.actors.weights, "publish", lambda: None)
        monkeypatch.setattr(
            setup.learner, "update", lambda data, weights: update(data, weights * np.nan)
        )
        with pytest.raises(DivergedError, match=r"train/loss became NaN at step 2,\d+"):
            hucc.train(setup, tmp_path)
    assert sorted(tmp_path.glob("checkpoints/*.npz")) == before
    assert "NaN" in record(tmp_path)["error"]


def test_a_folder_has_one_owner(tmp_path):
    with RunFolder(tmp_path).owned(), pytest.raises(Exception, match="in use by another process"):
        hucc.train(tiny(), tmp_path)


def test_metrics_show_each_step_once_whatever_a_crash_left(tmp_path):
    lines = '{"step": 1, "a": 1}\n{"step": 2, "a": 2}\n{"step": 3, "a": 3}\n{"step": 4, "a'
    (tmp_path / "metrics.jsonl").write_text(lines)
    file = MetricsFile(tmp_path, resume_step=2)
    file.write(2, {"é": 5})
    file.write(3, {"a": np.nan})
    file.close()
    expected = [{"step": 1, "a": 1}, {"step": 2, "a": 2, "é": 5}, {"step": 3, "a": None}]
    assert read_metrics(tmp_path) == expected


def test_the_learning_rate_ramps_up_and_drops():
    optim = {"lr": 0.8, "q": {"lr_ramp": 4, "lr_drops": [5, 7], "lr_drop_factor": 0.25}}
    with hucc.setup_training(unbounded(optim=optim)) as setup:
        fill(setup, 200)
        batch, rates = Batch.of(setup.source.replay.sample(8)), []
        for updates in (0, 1, 3, 4, 5, 7, 1):
            setup.learn(setup.prefetcher.load(batch), updates)
            rates.append(setup.optimizers["q"].param_groups[0]["lr"])
    assert rates == pytest.approx([0.2, 0.4, 0.8, 0.8, 0.2, 0.05, 0.4])


@pytest.mark.parametrize("deterministic", [True, False])
def test_final_updates_follow_the_last_step_and_are_not_repeated(tmp_path, deterministic):
    config = tiny(max_steps=800, final_updates=100, deterministic=deterministic)
    for _ in range(2):
        assert hucc.train(config, tmp_path)["step"] == 800
        assert 130 <= read_metrics(tmp_path)[-1]["train/updates"] <= 138  # 37 were due


def test_beta_rises_to_one():
    replay = {"alpha": 1, "beta": 0.2, "beta_updates": 10, "capacity": 64, "warmup": 64}
    with hucc.setup_training(unbounded(replay=replay, deterministic=True)) as setup:
        fill(setup, 64)
        for updates, beta in ((0, 0.28), (4, 0.6), (50, 1)):
            setup.source.feedback(np.int64([]), hucc.Update({}), updates + 1)
            ids = np.arange(*setup.source.replay.items.bounds())
            setup.source.replay.update_priorities(ids, np.float32(1 + ids % 2))
            assert Batch.of(setup.source.replay.sample(999)).weights.min() == pytest.approx(
                0.5**beta, 1e-4
            )


@pytest.mark.slow
def test_training_with_adam_never_imports_torchs_compiler(tmp_path):
    code = "import hucc, sys; hucc.train({'max_steps': 1100}, '.'); print(*sys.modules)"
    assert "torch._dynamo" not in run(sys.executable, "-c", code, cwd=tmp_path).stdout.split()

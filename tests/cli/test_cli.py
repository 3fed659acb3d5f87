import contextlib
import json
import os
import pty
import sys

import pytest
from helpers import HUCC, ROOT, background, environment, record, run, tiny

import hucc
from hucc.cli import COMMANDS, main
from hucc_launch.folders.metrics import read_metrics

QUICK = ["max_steps=1500", "eval.episodes=2"]


@pytest.mark.slow
def test_train_takes_odd_paths_and_a_users_preset_and_then_more_steps(tmp_path):
    folder, preset = tmp_path / "données d'été" / "run 1", tmp_path / "conf/experiment/mine.yaml"
    preset.parent.mkdir(parents=True)
    preset.write_text("\ufeff# @package _global_\nmax_steps: 1.6e3\nseed: 7\n")
    arguments = ["experiment=mine", "--config-dir", "conf", f"hydra.run.dir={folder}"]
    output = run(sys.executable, ROOT / "train.py", *arguments, cwd=tmp_path, preload=None).stdout
    assert "Done at 1,600 env steps" in output
    assert "\x1b" not in output
    run(HUCC, "train", f"hydra.run.dir={folder}", "max_steps=3200", cwd=tmp_path)
    assert read_metrics(folder)[-1]["step"] == 3200
    assert "seed: 7" in (folder / "config.yaml").read_text()


@pytest.mark.slow
def test_a_gym_run_resumes_in_worker_processes(tmp_path):
    hucc.train(tiny(env={"kind": "gym", "id": "CartPole-v1"}, max_steps=100), tmp_path)
    run(HUCC, "train", f"hydra.run.dir={tmp_path}", "env.workers=1", "max_steps=200")
    assert "workers: 1" in (tmp_path / "config.yaml").read_text()


def test_a_terminal_gets_a_live_display(tmp_path):
    output = bytearray()
    terminal, screen = pty.openpty()
    command = HUCC, "train", *QUICK, f"hydra.run.dir={tmp_path}"
    env = environment(TERM="xterm", COLUMNS="100")
    with background(*command, env=env, stdin=screen, stdout=screen) as process:
        os.close(screen)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(terminal, 4096):
                output += chunk
        os.close(terminal)
        assert process.wait() == 0
    assert "━" in output.decode()
    assert "1,504 / 1,500 env steps" in output.decode()


def test_a_bad_setting_gets_a_short_message_and_leaves_no_folder(tmp_path):
    done = run(HUCC, "train", "agent.gamma=2", f"hydra.run.dir={tmp_path}/run", check=False)
    assert done.returncode == 1
    assert "agent.gamma: should be less than or equal to 1, not 2" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_local_sweep_survives_a_bad_run_and_is_reported(tmp_path, capsys):
    sweep = ["-m", *QUICK, "env=gym", "env.id=CartPole-v1,toys:Aiming-v0,Acrobot-v1", "seed=0,1"]
    done = run(HUCC, "train", *sweep, f"hydra.sweep.dir={tmp_path}", check=False)
    assert done.returncode == 1
    runs = sorted(
        (path.parent for path in tmp_path.glob("*/run.json")),
        key=lambda each: record(each)["number"],
    )
    assert [record(each)["state"] for each in runs] == ["done"] * 2 + ["failed"] * 2 + ["done"] * 2

    main(["report", str(tmp_path), "--json"])
    rows = json.loads(capsys.readouterr().out)
    assert [row["config"]["env.id"] for row in rows] == [
        "CartPole-v1",
        "Acrobot-v1",
        "toys:Aiming-v0",
    ]
    assert [row["seeds"] for row in rows] == [2, 2, 0]
    assert rows[0]["mean"] == sum(read_metrics(each)[-1]["eval/return"] for each in runs[:2]) / 2


def test_eval_repeats_the_runs_last_score_or_plays_other_episodes(tmp_path, capsys):
    result = hucc.train(tiny(), tmp_path)

    def scores(*options):
        main(["eval", str(tmp_path), "--json", *options])
        return json.loads(capsys.readouterr().out)

    assert (scores()["step"], scores()["eval/return"]) == (2000, result["eval/return"])
    many, other = scores("--episodes", "1e2"), scores("--episodes", "100", "--seed", "9")
    assert many["episodes"] == 100
    assert many != other
    with pytest.raises(SystemExit, match=r"has no checkpoint|does not exist"):
        main(["eval", str(tmp_path / "tb")])


def test_bench_measures_one_setting_or_a_table(capsys):
    common = ["bench", "experiment=bench_cartpole", "replay.capacity=2000", "--window-s", "0.03"]
    main([*common, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert min(result["act_rate"], result["act_rate_sampling"], result["sample_rate"]) > 0
    assert result["insert_rate"] == pytest.approx(result["act_rate"], rel=0.5)
    assert 0 < result["replay_size"] <= 2000

    main([*common, "actors.threads=1,2", "actors.envs_per_thread=8,24"])
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[2:]]
    assert rows == [["1", "8"], ["1", "24"], ["2", "8"], ["2", "24"]]


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
@pytest.mark.slow
def test_every_command_has_help(command):
    assert "hucc" in run(HUCC, *command, "--help").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "invalid choice: 'trian'. Did you mean train?"),
        ("status . --jsno", "Did you mean --json?"),
        ("train --multirn", "Did you mean --multirun?"),
        ("train --max_steps=10", "Write a setting as max_steps=VALUE."),
        ("train -m hydra.run.dir=x", "For a sweep, set hydra.sweep.dir."),
        ("train hydra.run.dir=file", "File exists. Name a folder."),
        ("train agent.gamma=2", "should be less than or equal to 1, not 2."),
        ("train -m hydra.launcher.max_retries=-1e1", "max_retries: should be 0 or more."),
    ],
)
@pytest.mark.slow
def test_a_slip_gets_one_line(tmp_path, command, message):
    (tmp_path / "file").touch()
    done = run(HUCC, *command.split(), cwd=tmp_path, check=False)
    assert done.returncode
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert line.endswith(message)


def test_a_cycle_of_interpolations_is_refused_without_a_traceback(tmp_path):
    done = run(HUCC, "train", "seed=${max_steps}", "max_steps=${seed}", cwd=tmp_path, check=False)
    assert done.stderr.startswith("error: seed: its interpolations refer to each other")

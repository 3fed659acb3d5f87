"""hucc's own runs under the launcher."""

import re
import sys
from pathlib import Path

import pytest
import yaml
from helpers import HUCC, SUPPORT, build_car, same_weights, wait_until, without_flock
from offline_toys import cartpole_dataset
from projects import HOLD

import hucc
from hucc.cli import main
from hucc_launch.folders.metrics import read_metrics

pytestmark = pytest.mark.slow

DETERMINISTIC = ["deterministic=true", "device=cpu", "replay.capacity=5000", "eval.interval=null"]
# A run that mostly sleeps in its evaluations, which leave the weights alone.
SLOW = [*DETERMINISTIC, "eval.interval=500", "eval.function=nap:nap"]
NAP = "import time\ndef nap(*_):\n    time.sleep(0.5)\n    return {'eval/return': 0}"


@pytest.mark.timeout(600)
def test_a_run_that_suffers_every_interruption_ends_as_an_unbroken_one(remote, tmp_path):
    remote.write("nap.py", NAP)
    remote.train(*SLOW, "max_steps=1e9")
    job = remote.until_working(attempts=1)[0]["job"]
    remote.preempt()
    wait_until(lambda: f"{job} PENDING" in remote.queue("%i %T"), poll_s=0.5)
    remote.run("scontrol", "update", f"jobid={job}", "partition=grace")
    remote.until_working(attempts=2)
    remote.preempt()
    remote.until_working(attempts=3)
    remote.run("scontrol", "requeue", job)
    remote.until_working(attempts=4)
    remote.hucc("cancel")
    remote.hucc("retry", "timeout_min=1", "signal_delay_s=42")
    remote.until_working(attempts=5)
    remote.until(lambda run: run["state"] == "preempted")
    remote.until_working(attempts=6)
    remote.hucc("cancel")

    (run,) = remote.status()
    budget = f"max_steps={run['step'] + 3000}"
    remote.train(*SLOW, budget, "hydra.launcher.wait=true")
    hucc.train(hucc.compose(*DETERMINISTIC, budget), tmp_path / "unbroken")
    assert same_weights(run["dir"], tmp_path / "unbroken")
    log = Path(run["dir"], "train.log").read_text()
    saved = re.findall(r"Interrupted and saved at ([\d,]+)", log)
    assert len(saved) == 6
    assert re.findall(r"Resuming from step ([\d,]+)\.", log) == saved  # not one step was lost


def test_a_finished_run_drops_its_replay_and_clean_frees_one_that_was_kept(local):
    local.train("max_steps=2000", "seed=0")
    local.train("max_steps=2000", "seed=1", "checkpoint.keep_replay=true")
    dropped, kept = (Path(each) / "checkpoints" / "replay" for each in local.column("dir"))
    assert not dropped.exists()
    assert re.search(r"\d+ kB in 1 run", local.hucc("clean").stdout)
    assert any(kept.iterdir())
    local.hucc("clean", "--yes")
    assert not kept.exists()

    assert "2 new" in local.train("max_steps=4000", "seed=0,1").stdout
    assert local.column("step") == [2000, 2000, 4000, 4000]
    for run in local.status():
        assert (run["state"], run["attempts"]) == ("done", 1)
        assert run["score"] == read_metrics(Path(run["dir"]))[-1]["eval/return"]
        assert run["peak_memory_mb"] > 100
        assert "starts cold" not in Path(run["dir"], "output.log").read_text()


def test_a_sweep_from_before_a_key_existed_is_not_run_again(local):
    local.train("max_steps=1100")
    folder = Path(local.column("dir")[0])
    config = yaml.safe_load((folder / "config.yaml").read_text())
    del config["agent"]["double"]
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    folder.rename(folder.with_name("0123456789ab"))  # as that config's hash was another
    assert "1 already done" in local.train("max_steps=1100").stdout
    assert "1 new" in local.train("agent.double=false", "hydra.launcher.dry_run=true").stdout


def test_a_users_env_is_frozen_for_worker_processes_too(remote):
    code = "import gymnasium\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
    code += (
        "class Mine(CartPoleEnv): pass\ngymnasium.register('Mine-v0', Mine, max_episode_steps=9)\n"
    )
    remote.write("mine.py", code)
    held = "+hydra.launcher.additional_parameters.hold=true"
    remote.train("env=gym", "env.id=mine:Mine-v0", "env.workers=1", "max_steps=1100", held)
    remote.write("mine.py", "raise ImportError('edited')")
    remote.release()
    remote.hucc("wait")


def test_a_dry_run_tells_all_submits_nothing_and_imports_no_torch(local):
    overrides = [
        "hydra/launcher=slurm",
        "seed=range(8)",
        "device=cuda",
        "replay.capacity=1e6",
        "max_steps=1e7",
    ]
    keys = [
        f"hydra.launcher.{each}" for each in ("dry_run=true", "runs_per_job=4", "timeout_min=90")
    ]
    done = local.run(sys.executable, "-X", "importtime", HUCC, "train", "-m", *overrides, *keys)
    for fact in (
        "8 new",
        "2 jobs of 4 runs, 8 CPUs, 1 GPU, 90 min",
        "GPU-hours: 3.0",
        "Disk: about 1.0 GB",
        "#SBATCH --gres=gpu:1",
        "#SBATCH --signal=USR2@90",
    ):
        assert fact in done.stdout
    assert "torch" not in done.stderr
    assert not (local.folder / "multirun").exists()


def test_the_doctor_finds_what_works_and_what_does_not(remote, tmp_path):
    def findings(*keys):
        lines = remote.run(HUCC, "doctor", *keys, check=False).stdout.splitlines()
        return dict(line.split()[:2] for line in lines if re.match(r"\w+ +(ok|FAILED|-) ", line))

    assert findings() == dict.fromkeys(["folder", "locks", "package", "signal"], "ok") | {
        "GPU": "-"
    }
    assert not list(remote.folder.glob("hucc-doctor-*"))
    lacking = findings("gres=gpu:1", f"setup=['export LD_PRELOAD={without_flock(tmp_path)}']")
    assert lacking["GPU"] == lacking["locks"] == "FAILED"  # the cluster's GPUs are pretend
    assert findings("python=/no/python") == {"folder": "ok", "package": "FAILED"}


def test_a_preempted_team_with_memory_ends_as_an_unbroken_one(remote, tmp_path):
    small = "env=hanabi env.colors=2 agent=r2d2 replay.batch_size=8 replay.samples_per_insert=1"
    settings = [*DETERMINISTIC, *small.split()]
    remote.train(*settings, "max_steps=1e9")
    remote.until_working(attempts=1)
    remote.preempt()
    remote.until_working(attempts=2)
    remote.hucc("cancel")
    (run,) = remote.status()
    config = hucc.compose(*settings, f"max_steps={run['step'] + 3000}")
    for folder in (run["dir"], tmp_path / "unbroken"):
        hucc.train(config, folder)
    assert same_weights(run["dir"], tmp_path / "unbroken")
    assert read_metrics(tmp_path / "unbroken")[-1]["train/updates"] > 100


def test_a_compiled_env_is_frozen_even_in_a_build_folder(remote):
    library = build_car(remote.folder / "build" / "car.so", ("{-1, car", "{-2, car"))
    remote.write("build/CMakeCache.txt")
    remote.train(
        "env=native",
        "env.library=build/car.so",
        "max_steps=32",
        "agent.n_step=1",
        "replay.warmup=1",
        HOLD,
    )
    build_car(library)
    remote.release()
    remote.hucc("wait")
    assert remote.column("score") == [-400]


def test_a_sweep_over_kinds_gives_policies_that_load_and_export(local, tmp_path):
    local.write("own_classes.py", (SUPPORT / "own_classes.py").read_text())
    local.train(
        *("experiment=cartpole_dqn", "model.kind=mlp,own_classes:Net", "optim.kind=RAdam"),
        *("max_steps=200", "replay.warmup=128", "eval.episodes=1", "hydra.launcher.wait=true"),
    )
    folders = {hucc.load_policy(each).config.model.kind: each for each in local.column("dir")}
    assert hucc.load_policy(folders["mlp"]).config.model.hidden == (120, 84)
    policy = hucc.load_policy(folders["own_classes:Net"])
    assert policy.model["q"].network.first.weight.shape == (12, 4)
    main(["export", folders["own_classes:Net"], "--onnx", str(path := tmp_path / "policy.onnx")])
    assert path.exists()  # so its actions have been compared with the policy's


def test_an_offline_sweep_runs_frozen_code_on_a_dataset_in_its_project(remote):
    path = cartpole_dataset(remote.folder)
    remote.write("offline_toys.py", (SUPPORT / "offline_toys.py").read_text())
    settings = "agent.learner=offline_toys:Fading", "max_steps=20", "eval.episodes=1"
    remote.train(f"replay.dataset={path.name}", *settings, HOLD)
    remote.write("offline_toys.py", "raise ImportError")
    remote.release()
    remote.hucc("wait")
    (run,) = remote.status()
    assert read_metrics(Path(run["dir"]))[-1]["train/updates"] == run["step"] == 20
    assert not list(Path(remote.sweep).rglob(path.name))

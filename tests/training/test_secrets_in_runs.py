"""Values that hucc's own config reads from the environment reach the run, and nothing else."""

import json
import shutil

import pytest
import yaml
from helpers import HUCC, environment, isolated, record, run
from privacy import OTHER, TOKEN, files_with

import hucc
from hucc.cli import main
from hucc_launch.folders.run_folder import RunFolder

RATE = "0.00123457"
SMALL = (
    *("device=cpu", "max_steps=300", "replay.warmup=100", "replay.capacity=500"),
    *("replay.batch_size=16", "replay.samples_per_insert=1", "eval.episodes=2"),
    *("actors.envs_per_thread=2", "env=gym", "env.id=locked:Locked-v0"),
)
KEY = "+env.args.key=${oc.env:TOKEN}"
LOCKED = f"""
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

def make(key, **others):
    if key[::-1] not in {[TOKEN[::-1], OTHER[::-1]]}:
        raise ValueError(f"the server refused {{key}}")
    return CartPoleEnv(**others)

gymnasium.register("Locked-v0", make, max_episode_steps=20)
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("code")).joinpath("locked.py").write_text(LOCKED)
    return folder


@pytest.fixture(autouse=True)
def variables(code, monkeypatch):
    monkeypatch.syspath_prepend(code)
    for name, value in {"TOKEN": TOKEN, "OTHER": OTHER, "RATE": RATE}.items():
        monkeypatch.setenv(name, value)


def test_a_run_from_python_is_resumed_evaluated_and_collected_without_a_trace(
    tmp_path, monkeypatch
):
    config = hucc.compose(*SMALL, KEY, "optim.lr=${oc.env:RATE}", "+optim.q.eps=1e-5")
    assert (config.env.args["key"], config.optim.lr) == (TOKEN, float(RATE))
    hucc.train(config.with_changes({"checkpoint": {"keep_best": True}}), folder := tmp_path / "run")
    saved = yaml.safe_load((folder / "config.yaml").read_text())
    assert saved["optim"]["q"]["lr"] == saved["optim"]["lr"] == "${oc.env:RATE}"

    monkeypatch.setenv("TOKEN", OTHER)
    with pytest.raises(hucc.ConfigError, match="key, which is read from the environment, has chan"):
        hucc.train(hucc.compose(*SMALL, KEY), folder)
    monkeypatch.delenv("TOKEN")
    monkeypatch.delenv("RATE")
    assert hucc.train(RunFolder(folder).config() | {"max_steps": 400}, folder)["step"] >= 400
    policy = hucc.load_policy(folder)
    assert (policy.config.env.args["key"], policy.config.optim.lr) == (TOKEN, float(RATE))
    hucc.collect(policy.clone("seed=1"), 1, tmp_path / "data.npz")
    main(["eval", str(folder / "checkpoints" / "best.npz")])
    assert not files_with([TOKEN], tmp_path)
    assert files_with([RATE], tmp_path) == [*folder.glob("checkpoints/0*.npz")]  # in the optimiser


def test_a_shared_checkpoint_needs_the_variable_only_to_build_its_env(tmp_path, monkeypatch):
    hucc.train(hucc.compose(*SMALL, KEY), tmp_path / "run")
    shared = shutil.copy(max(tmp_path.glob("run/checkpoints/*.npz")), tmp_path / "shared.npz")
    monkeypatch.delenv("TOKEN")
    assert hucc.load_policy(shared)([[0, 0, 0, 0]]).shape == (1,)
    with pytest.raises(hucc.ConfigError, match=r"env.args.key: .* \$\{oc.env:TOKEN\}.* Set the"):
        hucc.collect(shared, 1)
    monkeypatch.setenv("TOKEN", OTHER)
    assert hucc.load_policy(shared).config.env.args["key"] == OTHER
    assert OTHER not in str(hucc.collect(shared, 1)["about"])


def test_errors_name_the_variable_and_not_its_value(tmp_path, monkeypatch):
    with pytest.raises(hucc.ConfigError, match=r"^optim.lr: should be a number, not '\$TOKEN'"):
        hucc.compose("optim.lr=${oc.env:TOKEN}")
    monkeypatch.setenv("TOKEN", "an-expired-token")
    with pytest.raises(hucc.ConfigError, match=r"refused \$TOKEN"):
        hucc.train(hucc.compose(*SMALL, KEY), tmp_path)
    assert "refused $TOKEN" in record(tmp_path)["error"]
    assert not files_with(["an-expired-token"], tmp_path)


@pytest.mark.slow
def test_a_value_that_looks_like_an_interpolation_survives_a_resume(tmp_path, code):
    env = environment(PYTHONPATH=str(code), MODE="a${b}")
    folder = f"hydra.run.dir={tmp_path}"
    run(HUCC, "train", *SMALL, KEY, "+env.args.render_mode=${oc.env:MODE}", folder, env=env)
    del env["MODE"]
    run(HUCC, "train", folder, "max_steps=310", env=env)
    assert hucc.load_policy(tmp_path).config.env.args["render_mode"] == "a${b}"


@pytest.mark.slow
def test_no_output_of_a_sweep_has_the_token(tmp_path, code):
    (out := tmp_path / "out").mkdir()
    store = {"MLFLOW_TRACKING_URI": f"file://{out}/mlruns", "MLFLOW_ALLOW_FILE_STORE": "true"}
    env = environment(PYTHONPATH=str(code), WANDB_MODE="offline", HOME=str(tmp_path), **store)
    printed = []

    def command(*arguments):
        done = run(*isolated(), HUCC, *arguments, cwd=out, env=env)
        printed.append(done.stdout + done.stderr)
        return done.stdout

    shown = "visdom.enabled=true", "visdom.offline=true", "hydra.output_subdir=.hydra"
    command("train", "-m", *SMALL, *shown, KEY + ",${oc.env:OTHER}", "hydra.sweep.dir=sweep")
    command("train", *SMALL, KEY, "seed=1", "hydra.run.dir=single")
    del env["TOKEN"], env["OTHER"]
    command("train", "hydra.run.dir=single", "max_steps=310")
    first = json.loads(command("status", "sweep", "--json"))[0]["dir"]
    command("export", first, "--onnx=policy.onnx")
    command("collect", first, "--out=data.npz", "--episodes=1")
    files = [f"--{kind}=report.{kind}" for kind in ("html", "csv", "latex")]
    rows = json.loads(command("report", "sweep", "--json", *files))
    labels = {row["config"]["env.args.key"] for row in rows}
    assert {label.partition("#")[0] for label in labels} == {"TOKEN", "OTHER"}
    assert RunFolder(out / "single").shown_settings()["env.args.key"] in labels
    for tracker in ("mlflow", "wandb"):
        command("sync", "sweep", "--to", tracker, "--project", "paper")

    (out / "printed").write_text("".join(printed))
    for path in (path for tracker in ("mlruns", "wandb") for path in (out / tracker).rglob("*")):
        if path.is_file():
            path.chmod(0o644)  # a tracker may have no value, whatever its files' modes
    assert not files_with([TOKEN, OTHER], out)
    with_label = {path.parent.name for path in files_with(labels, out)}
    assert {"tb", "params"} <= with_label

"""What every agent and every preset must do."""

import json
import signal
from contextlib import closing

import gymnasium
import pytest
from helpers import HUCC, ROOT, record, run, same_weights

import hucc
from hucc.cli import main
from hucc.config.groups import AGENTS
from hucc_launch.folders.metrics import read_metrics

SMALL = (
    "device=cpu deterministic=true max_steps=600 model.hidden=[8] actors.threads=2 "
    "actors.envs_per_thread=2 eval.interval=300 eval.episodes=2 eval.envs=2 log.interval=100"
)
REPLAY = "replay.capacity=400 replay.warmup=32 replay.batch_size=8 replay.samples_per_insert=1"
SETTINGS = {
    "apex": "experiment=cartpole_apex",
    "r2d2": "experiment=cartpole_r2d2 agent.length=4 agent.burn_in=2 agent.lstm_width=8",
    "sac": "experiment=pendulum_sac agent.random_steps=50",
    "skills": "experiment=pointmass_pretrain agent.random_steps=50",
    "hsd3": "experiment=pointmass_hsd3 agent.skills={skills}",
    "rebel": "experiment=liars_dice_rebel env.faces=2 agent.iterations=8 agent.eval_iterations=8",
    "efficientzero": "experiment=catch_efficientzero agent.simulations=3 "
    "agent.random_steps=50 agent.lstm_width=8 agent.state_width=8 agent.projection=[8] "
    "agent.predictor=[8] agent.unroll=2",
    "ppo": "experiment=cartpole_ppo agent.steps=16",
    "dqn": "agent=dqn",
    "td3": "agent=td3 env=pendulum agent.random_steps=50",
    "xqc": "agent=xqc env=pendulum agent.random_steps=50 model.q.hidden=[8] agent.atoms=11",
}
PRESETS = sorted(path.stem for path in ROOT.glob("conf/experiment/*.yaml"))


def small(agent, skills):
    settings = f"{SETTINGS[agent]} {SMALL} {REPLAY if AGENTS[agent].has_replay else ''}"
    return [each.format(skills=skills) for each in settings.split()]


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    hucc.train(hucc.compose(*small("skills", None)), folder)
    return folder


def interrupted(config, folder, updates):
    with hucc.setup_training(config) as setup:
        source, resume, progress = setup.source, setup.source.resume, []

        def counted():  # replacing the update itself would keep it from being captured
            if source.stores:
                progress.append(source.replay.sampled / source.settings.batch_size)
            else:  # this stops it in the middle of a rollout
                progress.append(source.actors.progress.steps / 30)
            if progress[-1] - progress[0] >= updates:
                signal.raise_signal(signal.SIGINT)
            resume()

        source.resume = counted
        with pytest.raises(KeyboardInterrupt):
            hucc.train(setup, folder)


def printed(capsys, *command):
    capsys.readouterr()
    main([*map(str, command), "--json"])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.slow
def test_an_agent_trains_resumes_acts_sweeps_and_is_reported(agent, skills, tmp_path, capsys):
    overrides, folder, sweep = small(agent, skills), tmp_path / "run", tmp_path / "sweep"
    config = hucc.compose(*overrides)
    assert config.agent.kind == agent
    for _ in range(2):
        interrupted(config, folder, updates=3)
        assert record(folder)["state"] == "preempted"
    result, rows = hucc.train(config, folder), read_metrics(folder)
    metric, steps = record(folder)["objective"]["metric"], [row["step"] for row in rows]
    assert steps == sorted(set(steps))
    assert rows[-1]["train/updates"] > 8
    assert printed(capsys, "eval", folder)[metric] == pytest.approx(result[metric])

    policy = hucc.load_policy(folder)
    with closing(config.env.build(3)) as envs:
        policy.reset()
        actions = policy(envs.reset(seed=0))
        assert actions in gymnasium.vector.utils.batch_space(envs.spaces.action, 3)
        envs.step(actions)

    run(HUCC, "train", "-m", *overrides, "seed=0,1", f"hydra.sweep.dir={sweep}")
    unbroken, other = (each["dir"] for each in printed(capsys, "status", sweep))
    assert same_weights(folder, unbroken)
    assert not same_weights(folder, other)
    (standing,) = printed(capsys, "report", sweep)
    assert standing["seeds"] == 2
    assert result[metric] in standing["scores"]


def a_few_steps(preset, folder):
    """With the preset's own env, networks and losses."""
    overrides = [f"experiment={preset}"]
    if preset.endswith("hsd3"):
        skills = a_few_steps(preset.replace("hsd3", "pretrain"), folder / "skills")
        overrides.append(f"agent.skills={skills}")
    if preset.startswith("fetch"):  # whose package needs an older MuJoCo
        overrides += ["env.id=goal_toys:Walk-v0", "+env.args.is_discrete=false"]
    config = hucc.compose(*overrides)
    quicker = {"simulations": 2, "iterations": 4, "eval_iterations": 4, "block": 4, "length": 4}
    quicker |= {"burn_in": 0, "goal_steps": 4, "random_steps": 30, "steps": 16}
    changes = {
        "device": "cpu",
        "deterministic": True,
        "max_steps": 100,
        "final_updates": 0,
        "agent": {key: value for key, value in quicker.items() if hasattr(config.agent, key)},
        "replay": {"capacity": 200, "warmup": 4, "batch_size": 4, "samples_per_insert": 0.1},
        "actors": {"threads": 1, "threads_per_device": None, "envs_per_thread": 2},
        "eval": {"episodes": 1, "envs": 1, "max_episode_steps": 3},
        "checkpoint": {"keep_replay": False},
    }
    hucc.train(config.with_changes(changes), folder / "run")
    return folder / "run"


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.slow
def test_a_preset_takes_a_few_steps(preset, tmp_path):
    last = read_metrics(a_few_steps(preset, tmp_path))[-1]
    assert last["step"] >= 100
    assert last["train/updates"] > 0

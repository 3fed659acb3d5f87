import pytest
from helpers import HUCC, ROOT, record, run

import hucc
from hucc.config import parse_config

EZ = "agent=efficientzero"
GYM = "env=gym env.id=CartPole-v1"


@pytest.mark.parametrize(
    ("off", "on", "setting"),
    [
        ("agent=ppo", "agent=dqn", "replay.batch_size=256"),
        ("agent=ppo", "agent=dqn", "replay=uniform"),
        ("agent=ppo", "agent=dqn", "final_updates=5"),
        ("agent=ppo", "agent=dqn", "actors.sync_interval=2"),
        ("agent=ppo", "agent=ppo agent.lstm_width=8", "agent.lstm_layers=2"),
        ("agent=ppo", "agent=ppo env=pendulum", "agent.initial_log_std=-1"),
        ("replay=uniform", "", "replay.beta=0.5"),
        ("agent=dqn", "agent=dqn replay.alpha=0.5", "replay.beta_updates=100"),
        ("agent=r2d2 replay=uniform", "agent=r2d2", "agent.priority_max=0.5"),
        ("agent=r2d2", "agent=r2d2 env=hanabi", "agent.vdn=false"),
        ("actors.envs_per_thread=1", "", "agent.epsilon_spread=7"),
        ("actors.threads_per_device=2", "", "actors.threads=3"),
        ("deterministic=true", "", "replay.prefetch=4"),
        ("", "optim.lr_drops=[5]", "optim.lr_drop_factor=0"),
        (GYM, f"{GYM} env.vectorized=true", "env.autoreset_mode=disabled"),
        ("model.hidden=[]", "", "model.activation=tanh"),
        ("", "video.enabled=true", "video.interval_s=0"),
        ("", "visdom.enabled=true", "visdom.offline=true"),
        ("visdom.enabled=true visdom.offline=true", "visdom.enabled=true", "visdom.port=1"),
        ("agent=sac agent.temperature_lr=0", "agent=sac", "agent.target_entropy=-2"),
        ("agent=td3 agent.target_noise=0", "agent=td3", "agent.target_noise_clip=1"),
        ("agent=rebel", "agent=rebel agent.policy_network=true", "agent.policy_bits=32"),
        ("agent=rebel", "", "replay.alpha=0.9"),
        (EZ, f"{EZ} agent.search=gumbel", "agent.candidates=4"),
        (f"{EZ} agent.search=gumbel", EZ, "agent.noise_alpha=1"),
        (f"{EZ} agent.consistency=false", EZ, "agent.projection=[8]"),
        (f"{EZ} agent.value_prefix=false", EZ, "agent.lstm_width=8"),
        (f"{EZ} agent.offpolicy_correction=false", EZ, "agent.offpolicy_steps=10"),
        (f"{EZ} model=resnet", EZ, "agent.state_width=8"),
    ],
)
def test_a_key_is_refused_only_where_it_has_no_effect(off, on, setting):
    with pytest.raises(hucc.ConfigError, match=f"^{setting.partition('=')[0]}: has no effect"):
        hucc.compose(*off.split(), setting)
    hucc.compose(*on.split(), setting)


@pytest.mark.parametrize(
    "overrides",
    [
        "replay.alpha=0 replay.beta=0",
        "agent=ppo final_updates=0",
        "experiment=pendulum_sac agent=ppo",
        "experiment=hanabi_sad replay.alpha=0",
        "experiment=cartpole_efficientzero agent.offpolicy_correction=false",
    ],
)
def test_turning_a_part_off_is_allowed_whatever_the_preset_says_of_it(overrides):
    assert hucc.compose(*overrides.split()).max_steps


def test_a_key_inside_a_dict_is_refused():
    with pytest.raises(hucc.ConfigError, match=r"^video\.interval_s: has no effect"):
        hucc.compose("video={interval_s:5}")


def test_a_preset_may_not_give_ppo_a_replay(tmp_path):
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\ndefaults: [{override /agent: ppo}]\nreplay: {batch_size: 64}"
    (tmp_path / "experiment" / "mine.yaml").write_text(text)
    with pytest.raises(hucc.ConfigError, match=r"^replay\.batch_size: has no effect"):
        hucc.compose("experiment=mine", config_dir=tmp_path)


def test_a_dict_may_list_an_unused_key_only_with_its_default(tmp_path):
    whole = hucc.compose("agent=ppo").to_dict()
    hucc.setup_training(whole).close()
    whole["replay"]["warmup"] = 5
    for start in (hucc.setup_training, lambda settings: hucc.train(settings, tmp_path / "run")):
        with pytest.raises(hucc.ConfigError, match=r"^replay\.warmup: has no effect"):
            start(whole)
    assert not (tmp_path / "run").exists()


def test_an_agent_with_rollouts_that_does_not_say_so_is_refused_a_replay(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "pqn")
    config = hucc.compose("experiment=pqn", config_dir=ROOT / "examples" / "pqn" / "conf")
    monkeypatch.setattr(type(config.agent), "has_replay", True)
    with pytest.raises(hucc.ConfigError, match=r"^replay\.warmup: .*has_replay = False"):
        hucc.setup_training(config.with_changes({"replay": {"warmup": 5}}))


@pytest.mark.slow
def test_a_stored_run_resumes_with_or_without_the_unused_key_that_it_began_with(tmp_path):
    stored = {"agent": {"kind": "ppo"}, "max_steps": 512, "replay": {"batch_size": 8}}
    hucc.train(parse_config(stored), tmp_path)
    hucc.train(stored, tmp_path)
    command = HUCC, "train", "agent=ppo", "max_steps=512", f"hydra.run.dir={tmp_path}"
    run(*command, "replay.batch_size=8")
    assert "has no effect" in run(*command, "replay.batch_size=9", check=False).stderr
    hucc.train(hucc.compose("agent=ppo", "max_steps=512"), tmp_path)
    assert record(tmp_path)["attempts"] == 4

import contextlib
import logging
import sys

import hydra
import numpy as np
import pytest
import torch
from helpers import ROOT, run, tiny

import hucc
import hucc.setup
from hucc.config import parse_config
from hucc.core.devices import resolve_device, spare_devices
from hucc_launch.folders.run_folder import RunFolder

GROUP_FILES = sorted(ROOT.glob("conf/*/*.yaml"))
CLOCK = {"kind": "toy_agent:ClockConfig"}


@pytest.mark.parametrize("path", GROUP_FILES, ids=lambda path: f"{path.parent.name}={path.stem}")
@pytest.mark.slow
def test_every_option_composes_and_survives_being_written_down(path, tmp_path):
    needs = {"gym": ["env.id=Acrobot-v1"], "envpool": ["env.id=Acrobot-v1"]}.get(path.stem, [])
    if path.stem == "native":
        needs = ["env.library=mine.so"]
    if path.stem == "skills":
        needs = ["agent.goals.groups=[{name:x,ranges:[[0,1]]}]"]
    if path.stem.endswith("hsd3"):
        RunFolder(tmp_path).write_config(hucc.compose("experiment=walker_pretrain").to_dict())
        (tmp_path / "checkpoints").mkdir()
        (tmp_path / "checkpoints" / f"{1:015d}.npz").touch()
        needs = [f"agent.skills='{tmp_path}'"]
    config = hucc.compose(f"{path.parent.name}={path.stem}", *needs)
    assert parse_config(config.to_dict()) == config


def test_an_empty_dict_means_hydras_defaults():
    assert parse_config({}) == hucc.compose()


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1000000", "1.0e+6", "'1e6'"])
def test_counts_take_any_spelling(text):
    config = hucc.compose(f"max_steps={text}", f"replay.capacity={text}")
    assert config.max_steps == config.replay.capacity == 1_000_000
    assert type(config.max_steps) is int


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("max_steps=1.5", "max_steps: should be a whole number, not 1.5"),
        ("max_steps=true", "max_steps: should be a number, not True"),
        ("max_steps=lots", "max_steps: should be a number, not 'lots'"),
        ("max_steps=inf", "max_steps: should be a finite number"),
        ("agent.gamma=1.5", "agent.gamma: should be less than or equal to 1, not 1.5"),
        ("agent.gamma=nan", "agent.gamma: should be"),
        ("actors.threads=0", "actors.threads: should be greater than or equal to 1, not 0"),
        ("actors.threads=1e6", "actors.threads: should be less than or equal to 1024"),
        (
            "actors.devices=[gpu]",
            "actors.devices.0: should be auto, cpu, cuda, cuda:N, mps or spare",
        ),
        ("model.hidden=[64,0]", "model.hidden.1: should be greater"),
        ("inference=fast", "inference: should be 'auto', 'compiled' or 'torch'"),
        ("+agent.gama=0.9", "agent.gama: is not a setting. Did you mean gamma?"),
        ("+eval.episode=3", "eval.episode: is not a setting. Did you mean episodes?"),
        ("agent.gama=0.9", r"^agent.gama: is not a setting. Did you mean agent.gamma\?$"),
        ("agnet.gamma=0.9", "Did you mean agent.gamma"),
        ("env.id=Acrobot-v1", "env.id: is not a setting of env=cartpole, but of env=gym, "),
        ("optim.momentum=0.9", "but of optim=sgd"),
        ("agent.polyak=0.1", "polyak: is not a setting of agent=apex, but of .*agent=sac"),
        ("model.q.layer_nrom=true", "model.q.layer_nrom: is not a setting. Did you mean layer_n"),
        ("agent.colour=1", "agent.colour: is not a setting. --help lists"),
        ("agent.lr=0.1", "Did you mean optim.lr"),
        ("lr=0.1", "Did you mean optim.lr"),
        ("max_step=1", "Did you mean max_steps"),
        ("agnet=sac", "Did you mean agent"),
        ("experimnt=pendulum_sac", "Did you mean experiment"),
        ("hydra/lancher=slurm", "Did you mean hydra/launcher"),
        ("env=gym env.args.g=1", r"To add it, write \+env.args.g=VALUE"),
        ("agent=apx", r"^agent: there is no 'apx'. Did you mean apex\?$"),
        ("experiment=cartpole_apx", "Did you mean cartpole_apex"),
        ("replay.capacity=500", "replay.warmup: 1,000 is more than replay.capacity, 500"),
        ("actors.threads=1000 actors.envs_per_thread=1e4", "10,000,000 envs, and the limit is"),
        ("model.hidden=[65536,65536]", "model.hidden: should have at most"),
        ("seed=" + "[" * 30, "seed: an override has at most"),
        ("agent.kind=apx", "agent.kind: there is no 'apx'. Did you mean apex?"),
        ("agent.kind=os:system", "agent.kind: os:system should be a subclass of AgentConfig"),
        ("agent.kind=nowhere:Agent", "agent.kind: cannot load nowhere:Agent"),
        ("env=gym", "env.id: is required"),
        ("seed=${nothing}", "seed: Interpolation key 'nothing' not found"),
        ("replay.capacity=10", "replay.batch_size: .* is more than replay.capacity, 10"),
        ("deterministic=true replay.samples_per_insert=null", "replay.samples_per_insert: cannot"),
        ("+model.q.hidden=x", "model.q.hidden: should be"),
        ("+model.pi.hidden=[3]", "model.pi: the agent has no such module. Choose from: q."),
        ("+optim.q.x.lr=1", "optim.q.x: the agent has no such module"),
        ("eval.function=json", "eval.function: should have the form module:name"),
        ("env=gym env.id=CartPol-v1", "env.id: cannot make CartPol-v1. Did you mean CartPole-v1"),
        ("env=gym env.id=nowhere:Env-v0", "env.id: cannot make nowhere:Env-v0"),
        ("env=gym env.id=CartPole-v1 +env.args.gravity=1", "env.args: .*gravity"),
        ("env=gym env.id=CartPole-v1 env.wrappers=[{kind:ClipRewrd}]", "Did you mean ClipReward"),
        ("env=gym env.id=Pendulum-v1", "agent: apex needs Discrete actions"),
    ],
)
@pytest.mark.slow
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.setup_training(hucc.compose(*overrides.split()))


def test_an_envs_arguments_are_written_down_as_they_were_given():
    args = {"limit": float("inf"), "size": np.int64(3), "shape": (np.float32(1), 2)}
    env = parse_config({"env": {"id": "Acrobot-v1", "args": args}}).to_dict()["env"]
    assert (env["kind"], env["args"]) == ("gym", {"limit": np.inf, "size": 3, "shape": [1, 2]})
    wrappers = [{"kind": "TransformReward", "func": abs}]
    with pytest.raises(hucc.ConfigError, match=r"env.wrappers.func: should be numbers, text"):
        parse_config({"env": {"id": "Acrobot-v1", "wrappers": wrappers}})


def test_the_remedy_for_continuous_actions_works():
    wrappers = "env.wrappers=[{kind:DiscretizeAction,bins:5}]"
    with hucc.setup_training(hucc.compose("env=gym", "env.id=Pendulum-v1", wrappers)) as setup:
        assert setup.agent.spaces.action.n == 5


@pytest.mark.parametrize("name", ["mine.yaml", "mine.yml"])
def test_a_users_preset_may_have_a_bom_crlf_and_an_accented_folder(tmp_path, name):
    preset = tmp_path / "mes expériences" / "experiment" / name
    preset.parent.mkdir(parents=True)
    preset.write_bytes(b"\xef\xbb\xbf# @package _global_\r\nmax_steps: 1e3\r\n")
    for given in ("mine", name):
        assert hucc.compose(f"experiment={given}", config_dir=preset.parents[1]).max_steps == 1000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Résumé\n---\n# @package _global_\nseed: 7", None),
        ("seed: 7", "must start with `# @package _global_`"),
        ("# @package _global_\neval:\n\tenvs: 7", r"(?s)mine.yaml should be YAML.*line 3"),
        ("seed: 7\n" + "#" * 300_000, "mine.yaml: is over 256 kB"),
        ("a: " + "[" * 25 + "]" * 25, "mine.yaml: is over the limit of .* 20 levels"),
        ("a: " + "[" * 900 + "]" * 900, "mine.yaml is nested too deeply"),
        ("a: &a [*a]", "mine.yaml should be YAML.*recursive"),
        (
            "k0: &k0 [1]\n" + "".join(f"k{i + 1}: &k{i + 1} [{f'*k{i},' * 9}]\n" for i in range(9)),
            "mine.yaml: is over the limit of 10,000 values",
        ),
    ],
    ids=lambda text: str(text)[:20],
)
def test_a_preset_as_people_write_it_works_or_says_why(tmp_path, text, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(text)
    with pytest.raises(hucc.ConfigError, match=message) if message else contextlib.nullcontext():
        assert hucc.compose("experiment=mine", config_dir=tmp_path).seed == 7


def test_validating_imports_no_torch():
    code = "import hucc, sys; hucc.compose('experiment=cartpole_apex'); print(list(sys.modules))"
    assert "'torch'" not in run(sys.executable, "-c", code).stdout


def test_setup_takes_hydras_own_config_and_logs_what_it_built(caplog):
    with hydra.initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        hucc.compose()  # leaves the caller's Hydra as it was
        cfg = hydra.compose("config", ["actors.threads=2", "eval.envs=3", "device=cpu"])
    with caplog.at_level(logging.INFO), hucc.setup.setup_training(cfg) as setup:
        assert ([len(envs) for envs in setup.envs], len(setup.eval_envs)) == ([16, 16], 3)
    for fact in ("Mlp(4 > 64 > 64 > 3", "device cpu", "threads 2", "capacity 100,000", "alpha 0.6"):
        assert fact in caplog.text


def test_models_and_optimisers_nest_and_inherit_settings():
    model = {"hidden": [5], "hi": {"activation": "tanh", "inner": {"q": {"hidden": [7, 7]}}}}
    optim = {"lr": 0.1, "hi": {"inner": {"lr": 0.2}}, "lo": {"kind": "rmsprop", "lr": 0.3}}
    config = tiny(agent=CLOCK, model=model, optim=optim)
    assert parse_config(config.to_dict()) == config
    with hucc.setup_training(config) as setup:
        model, optimizers = setup.model, setup.optimizers
    assert repr(model["lo"]) == "Mlp(4 > 5 > 1, relu)"
    assert repr(model["hi"]["pi"]) == "Mlp(4 > 5 > 1, tanh)"
    assert repr(model["hi"]["inner"]["q"]) == "Mlp(4 > 7 > 7 > 1, tanh)"
    assert optimizers["hi"]["pi"].defaults["lr"] == 0.1
    assert optimizers["hi"]["inner"]["q"].defaults["lr"] == 0.2
    assert isinstance(optimizers["lo"], torch.optim.RMSprop)
    assert optimizers["lo"].param_groups[0]["params"][0] is model["lo"].layers[0].weight


def test_gradients_are_clipped_before_a_step():
    weight = torch.nn.Parameter(torch.zeros(2))
    weight.grad = torch.tensor([30.0, 40.0])
    tiny(optim={"max_grad_norm": 5}).optim.build([weight]).step()
    assert weight.grad.tolist() == pytest.approx([3, 4])


def test_missing_cuda_warns_on_a_laptop_and_fails_in_a_job_with_gpus(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_device("auto").type == "cpu"
    assert not caplog.text
    assert resolve_device("cuda").type == "cpu"
    assert "Falling back to the CPU" in caplog.text
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(hucc.ConfigError, match=r"device: .* this job was given GPUs"):
        resolve_device("cuda")


def test_actors_take_the_gpus_that_the_learner_leaves(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert [device.index for device in spare_devices(resolve_device("cuda:1"))] == [0, 2]
    with pytest.raises(hucc.ConfigError, match="there is no cuda:3"):
        resolve_device("cuda:3")


def test_a_module_with_another_optimiser_needs_its_own_rate():
    with pytest.raises(hucc.ConfigError, match=r"set optim\.q\.lr=0\.0003"):
        hucc.compose("agent=xqc", "env=pendulum", "optim.q.kind=adamw")
    config = hucc.compose("agent=xqc", "env=pendulum", "optim.q.kind=adamw", "optim.q.lr=0.5")
    assert config.optim.at("q").lr == 0.5


def test_a_dotted_class_is_told_its_form():
    with pytest.raises(hucc.ConfigError, match="as mine:Gated"):
        hucc.compose("model.kind=mine.Gated")

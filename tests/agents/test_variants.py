"""Subclasses of the built-in agents and learners. Each override is used, or else refused."""

import importlib
import inspect
import re

import pytest
import torch
from helpers import ROOT, fill, stored, tiny, toy_env
from small_agents import AGENTS, filled

import hucc
from hucc.agents.sac import SacLearner
from hucc.config.groups import AGENTS as CONFIGS

SAC = AGENTS["sac"]
BUILT_IN = [name for name in CONFIGS if name != "skills"]


def variant(monkeypatch, base, **members):
    monkeypatch.setitem(globals(), "Mine", type("Mine", (base,), members))
    return f"{__name__}:Mine"


def counting(calls, base, name):
    return lambda *arguments: calls.add(name) or getattr(base, name)(*arguments)


@pytest.mark.parametrize("agent", BUILT_IN)
def test_every_public_method_of_a_learner_is_called_and_documented(agent, settings, monkeypatch):
    base, calls = tiny(**settings).agent.learner_class(), set()
    names = {name for name, _ in inspect.getmembers(base, inspect.isfunction) if name[0] != "_"}
    names -= {"state_dict", "load_state_dict", "inherited_state", "running_averages", "every"}
    names -= {"reset", "log_metric", "observation", "add_network", "add_target", "minimize"}
    names -= {"move_targets"} if base.move_targets is hucc.Learner.move_targets else set()
    names -= {"flat_observation", "action_log_prob"}
    names -= {"joint_predictions"} if agent != "xqc" else set()
    names -= {"rollout_targets"} if agent != "ppo" else set()
    mine = variant(monkeypatch, base, **{name: counting(calls, base, name) for name in names})
    with filled(settings, agent={"learner": mine}) as (setup, batch):
        setup.learn(batch)
    assert calls == names
    row = re.search(rf"\| `{base.__name__}`.*", (ROOT / "docs" / "variants.md").read_text())[0]
    row += (ROOT / "docs" / "sac.md").read_text() if agent in ("sac", "td3", "xqc") else ""
    assert [name for name in names - {"update"} if not re.search(rf"[`.]{name}\(", row)] == []


class Robust(SacLearner):
    capturable, scale = True, 1

    def critic_loss(self, q, target):
        return self.scale * (q - target).abs()


def test_a_variant_is_captured_and_takes_its_arguments(tmp_path):
    agent = SAC["agent"] | {"learner": f"{__name__}:Robust", "learner_args": {"scale": 0}}
    with hucc.setup_training(tiny(env=SAC["env"], agent=agent)) as setup:
        before = [each.clone() for each in setup.model["q"].parameters()]
        hucc.train(setup, tmp_path)
        assert all(map(torch.equal, before, setup.model["q"].parameters()))
    assert "sac, with the learner" in repr(setup)
    assert "update    captured" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize(
    ("members", "more", "message"),
    [
        ({"critic_los": abs}, {}, "critic_los, which nothing calls. The methods to override are"),
        ({"td_loss": lambda self: 0}, {}, "td_loss, which nothing calls"),
        ({"act": lambda self: 0}, {}, "a method of the agent"),
        ({"tau": 1}, {"learner_args": {"tao": 2}}, r"learner_args.tao: .* Did you mean tau"),
        ({}, {"learner": "hucc.agents.dqn:DqnLearner"}, "subclass of hucc.agents.sac.SacLearner"),
        ({}, {"learner": None, "learner_args": {"a": 1}}, "are for a class in agent.learner"),
        ({"critic_loss": lambda _, q, target: q.mean()}, {}, r"shape \[2, 32\], not \[\]"),
        ({"critic_target": lambda _, data: data["reward"][:, None]}, {}, r"not \[32, 1\]"),
    ],
)
def test_an_override_that_would_be_lost_is_refused(monkeypatch, members, more, message):
    agent = {"learner": variant(monkeypatch, SacLearner, **members)} | more
    with pytest.raises(hucc.ConfigError, match=message), filled(SAC, agent=agent) as (setup, batch):
        setup.learn(batch)


def test_a_users_own_agent_has_only_the_keys_of_its_class(monkeypatch):
    fields = {name: object for name in tiny().agent.to_dict() if "learner" not in name}
    members = {"__annotations__": fields, "__module__": __name__, "build": lambda *_: None}
    kind = f"agent.kind={variant(monkeypatch, hucc.AgentConfig, **members)}"
    with pytest.raises(hucc.ConfigError, match=r"agent\.learner: is not a setting"):
        hucc.compose(kind)


def test_a_learners_module_may_have_any_file_name(monkeypatch, tmp_path):
    code = "from hucc.agents.sac import SacLearner\nclass Mine(SacLearner): pass"
    (tmp_path / "2-losses.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    agent = tiny(agent={"kind": "sac", "learner": "2-losses:Mine"}).agent
    assert agent.learner_class().__name__ == "Mine"


def test_a_loss_that_the_settings_turn_off_is_refused(monkeypatch):
    config = tiny(agent={"kind": "efficientzero", "consistency": False}).agent
    mine = variant(monkeypatch, config.learner_class(), consistency_loss=lambda *_: 0)
    with pytest.raises(hucc.ConfigError, match=r"Set agent\.consistency=true"):
        config.model_copy(update={"learner": mine}).learner_class()


def with_agent(monkeypatch, settings, **members):
    """The settings of a subclass of the agent that has these members."""
    config = tiny(**settings).agent
    package = importlib.import_module(type(config).__module__.removesuffix(".config"))
    base = getattr(package, type(config).__name__.removesuffix("Config"))
    mine = type("MyAgent", (base,), {name: make(base) for name, make in members.items()})
    kind = variant(
        monkeypatch, type(config), __module__=__name__, build=lambda *given: mine(*given)
    )
    return settings | {"agent": config.to_dict() | {"kind": kind}}


@pytest.mark.parametrize("agent", [*(name for name in BUILT_IN if name != "rebel"), "team"])
def test_an_agents_act_is_used(agent, settings, monkeypatch):
    calls = set()
    mine = with_agent(monkeypatch, settings, act=lambda base: counting(calls, base, "act"))
    with filled(mine) as (setup, batch):
        assert setup.learn(batch).metrics["loss"].isfinite().all()
    assert calls == {"act"}


def test_rebel_refuses_an_act_and_so_does_a_setup_that_is_built(monkeypatch, tmp_path):
    mine = with_agent(monkeypatch, AGENTS["rebel"], act=lambda base: lambda *_: None)
    with pytest.raises(hucc.ConfigError, match="overrides act"):
        hucc.setup_training(tiny(**mine))
    with hucc.setup_training(tiny()) as setup:
        setup.agent.act = setup.agent.greedy
        with pytest.raises(hucc.HuccError, match="would not call it"):
            hucc.train(setup, tmp_path)


@pytest.mark.parametrize("in_torch", [False, True])
def test_epsilon_falls_for_all_envs_and_only_legal_actions_are_taken(monkeypatch, in_torch):
    epsilon = {"kind": "steps", "values": [1, 0], "at": [0, 800]}
    settings = {"env": toy_env("Matching"), "agent": {"kind": "dqn", "epsilon": epsilon}}
    if in_torch:
        settings = with_agent(monkeypatch, settings, act=lambda b: counting(set(), b, "act"))
    config = tiny(deterministic=True, replay={"capacity": 9999, "warmup": 9999}, **settings)
    with hucc.setup_training(config) as setup:
        setup.model["q"].layers[-1].bias.detach()[:] = torch.tensor([30, 20, 10])
        setup.source.actors.weights.publish()
        fill(setup, 1600)
        items, masks, _ = stored(setup.source.replay, "obs.action_mask")
    is_greedy = items["action"] - 5 == masks.argmax(1)
    assert 0.44 < is_greedy[:800].mean() < 0.56
    assert is_greedy[800:].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "settings"),
    [
        ("munchausen", "agent=dqn agent.learner=munchausen:Munchausen +agent.learner_args.tau=0.1"),
        ("pqn", "experiment=pqn agent.steps=16"),
    ],
)
def test_an_example_learns_is_captured_and_uses_public_names(
    folder, settings, monkeypatch, tmp_path
):
    monkeypatch.syspath_prepend(path := ROOT / "examples" / folder)
    more = "env=gym env.id=toys:Secretive-v0 +env.args.key=bit max_steps=3000 optim.lr=3e-3"
    config = hucc.compose(*f"{settings} {more}".split(), config_dir=ROOT / "examples/pqn/conf")
    assert hucc.train(config, tmp_path)["eval/return"] == 1
    assert "captured:" in (tmp_path / "train.log").read_text()
    assert not re.search(
        r"\._[a-z]|from hucc\.(?!agents\.\w+ )", (path / f"{folder}.py").read_text()
    )

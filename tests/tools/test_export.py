"""An exported policy in ONNX Runtime, against `load_policy`, on the observations of its env."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from helpers import tiny, toy_env
from small_agents import AGENTS
from unusual_envs import env_of

import hucc
from hucc.cli import main
from hucc.core.spaces import Layout
from hucc.evaluation.policy import Policy

STACK = {"kind": "frame_stack", "depth": 2}
BRIEF = {"max_steps": 64, "replay": {"warmup": 32}, "eval": {"episodes": 1, "max_episode_steps": 2}}
CHANGES = {
    "apex": {"env": {"wrappers": [{"kind": "select", "indices": [3, 0, 2]}, STACK, "normalize"]}},
    "dqn": {"env": env_of("Controls", args={"mask": "observation"}, wrappers=["time", "flatten"])},
    "cnn": {"env": toy_env("Spot"), "model": {"convolutions": [[2, 3, 2]]}},
    "td3": {"env": {"wrappers": ["rescale_action"]}},
    "ppo": {"env": env_of("Controls", args={"steers": True}, mask_from_info=True)},
}
EVERY = [
    "apex",
    "dqn",
    "cnn",
    "r2d2",
    "team",
    "sac",
    "td3",
    "xqc",
    "encoder",
    "ppo",
    "recurrent_ppo",
    "skills",
    "hsd3",
]


@pytest.mark.parametrize("agent", EVERY)
def test_the_model_acts_as_the_policy_does(agent, settings, tmp_path, capsys):
    import onnx
    import onnxruntime

    config = tiny(**settings).with_changes(CHANGES.get(agent, {})).with_changes(BRIEF)
    hucc.train(config.with_changes({"learner": {"graph": False}}), tmp_path)
    main(["export", str(tmp_path), "--onnx", str(path := tmp_path / "a b" / "é.onnx")])
    assert "output  action" in capsys.readouterr().out
    model = onnx.load(path)
    assert (model.ir_version, model.opset_import[0].version) == (8, 18)  # ONNX Runtime 1.14's
    assert b"site-packages" not in path.read_bytes()
    session, policy = onnxruntime.InferenceSession(path), hucc.load_policy(tmp_path)
    names = [each.name for each in session.get_inputs()]
    outputs = [each.name for each in session.get_outputs()]
    if agent == "sac":
        assert (names, outputs) == (["obs"], ["action"])
    dtypes = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    state = {
        each.name: np.zeros((3, *each.shape[1:]), dtypes[each.type])
        for each in session.get_inputs()
        if each.name.startswith("state.")
    }
    assert bool(state) == (agent in ("apex", "dqn", "r2d2", "team", "recurrent_ppo", "hsd3"))

    with closing(config.env.build(3)) as envs:
        if agent == "skills":  # its model takes the goal, where load_policy draws one
            trained = policy._trained
            policy, envs = Policy(trained.agent, trained.model), trained.wrapping.wrap(envs, False)
        observation, action = Layout(envs.spaces.observation), Layout(envs.spaces.action, "action")
        seen = envs.reset(0)
        for _ in range(40):
            given = observation.flatten(seen) | state
            results = session.run(None, {name: given[name] for name in names})
            results, expected = dict(zip(outputs, results, strict=True)), policy(seen)
            for name, rows in action.flatten(expected).items():
                np.testing.assert_allclose(results[name], rows, atol=1e-4, strict=True)
            seen, _, terminated, truncated, _ = envs.step(expected)
            policy.reset(ended := terminated | truncated)
            state = {name: results[f"next_{name}"] for name in state}
            for rows in state.values():
                rows[ended] = 0


def test_an_lstm_is_exported_although_torch_2_11_misshapes_its_state(tmp_path, monkeypatch):
    from torch.export import _patches

    def layer(*arguments, **keywords):
        output, state = right(*arguments, **keywords)
        traced.append(True)
        return output, tuple(each.reshape(1, *each.shape[-2:]) for each in state)

    right, traced = _patches.one_layer_while_loop_lstm, []
    monkeypatch.setattr(_patches, "one_layer_while_loop_lstm", layer)
    hucc.train(tiny(**AGENTS["r2d2"]).with_changes(BRIEF), tmp_path)
    main(["export", str(tmp_path), "--onnx", str(path := tmp_path / "policy.onnx")])
    assert traced
    assert path.exists()  # so its actions have been compared with the policy's


class Fickle(torch.nn.Linear):
    """Its first outputs are not its later ones, which an exporter cannot see."""

    calls = 0

    def forward(self, x):
        Fickle.calls += 1
        return super().forward(x) * (-1) ** Fickle.calls


class FickleConfig(hucc.ModelConfig):
    def build(self, spaces):
        return Fickle(spaces.observation.shape[0], spaces.action.shape[0])


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        (AGENTS["efficientzero"], "agent=efficientzero acts by search"),
        ({"model": {"kind": f"{__name__}:FickleConfig"}}, "% of the model's actions equal the pol"),
    ],
)
def test_a_policy_that_cannot_be_exported_writes_nothing(changes, fault, tmp_path):
    hucc.train(tiny(**changes).with_changes(BRIEF | {"max_steps": 16}), tmp_path)
    with pytest.raises(SystemExit, match=fault):
        main(["export", str(tmp_path), "--onnx", str(tmp_path / "policy.onnx")])
    assert not list(tmp_path.glob("*onnx*"))


class Halved(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation / 2


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def test_gymnasiums_wrappers_are_named_unless_they_leave_the_policy_alone(tmp_path):
    rescale = {"kind": "RescaleAction", "min_action": 0, "max_action": 100}
    harmless = {"kind": "TimeLimit", "max_episode_steps": 9}, f"{__name__}:Doubled"
    wrappers = [*harmless, rescale, f"{__name__}:Halved"]
    env = {"kind": "gym", "id": "Pendulum-v1", "wrappers": wrappers}
    hucc.train(tiny(env=env, agent={"kind": "sac"}).with_changes(BRIEF), tmp_path)
    command = ["export", str(tmp_path), "--onnx", str(tmp_path / "policy.onnx")]
    with pytest.raises(SystemExit, match=rf"lack RescaleAction, {__name__}:Halved of.*rescale_act"):
        main(command)
    assert not list(tmp_path.glob("*onnx*"))
    main([*command, "--without-gym-wrappers"])
    assert (tmp_path / "policy.onnx").exists()


def test_the_model_leaves_out_the_evaluations_epsilon(tmp_path):
    import onnx

    hucc.train(tiny(agent={"eval_epsilon": 0.5}).with_changes(BRIEF), tmp_path)
    main(["export", str(tmp_path), "--onnx", str(path := tmp_path / "model.onnx")])
    assert [node for node in onnx.load(path).graph.node if "Random" in node.op_type] == []

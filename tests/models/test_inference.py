import contextlib
import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from helpers import needs_hardware, tiny
from torch import nn
from toys import Matching

import hucc
from hucc import _native
from hucc.agents.parts.q_values import QHead, best_action, value_of
from hucc.core.spaces import Layout, Spaces
from hucc.models.inference import Inference, InferenceOptions, Weights
from hucc.models.mlp import Mlp
from hucc.training.precision import check_actor_precision

CPU = torch.device("cpu")


def box(*shape):
    return spaces.Box(-3, 3, shape)


def sample(space, rows):
    """Flat arrays for the core, and nested tensors for torch."""
    layout, batched = Layout(space), batch_space(space, rows)
    batched.seed(rows)
    flat = {
        k: np.array(v, layout.fields[k].dtype) for k, v in layout.flatten(batched.sample()).items()
    }
    return flat, layout.nest({name: torch.from_numpy(array) for name, array in flat.items()})


def compiled(mlp, precision="float32"):
    model = nn.ModuleDict({"q": mlp})
    weights, io = Weights(model), Spaces(mlp.encoder.layout.space, box(mlp.widths[-1]))
    options = InferenceOptions("compiled", [], 64, CPU, precision=precision)
    return Inference(model, weights.locker, options, _native.Progress()).network(
        0, "q", io
    ), weights


@pytest.mark.parametrize(
    ("activation", "norm"), [("relu", 0), ("tanh", 0), ("gelu", 0), ("gelu", 1), ("relu", 1)]
)
@pytest.mark.parametrize(
    ("observation", "hidden", "outputs"),
    [
        (box(4), [64, 64], 3),
        (box(1), [], 1),
        (box(7), [13, 1, 66], 5),
        (box(3, 5), [257, 31], 18),
        (spaces.Discrete(11, start=-3), [6], 2),
        (spaces.Box(-9, 9, (2,), np.int16), [5], 2),
        (Matching.observation_space, [33], 4),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, spaces.Space) else str(value),
)
def test_compiled_equals_torch(activation, norm, observation, hidden, outputs):
    torch.manual_seed(0)
    mlp = Mlp(Spaces(observation, box(outputs)), hidden, activation, layer_norm=norm)
    for parameter in mlp.norms.parameters() if norm else ():
        parameter.data.normal_()
    function, _ = compiled(mlp)
    for rows in (1, 2, 7, 8, 9, 23, 24, 25, 63, 64, 65, 301):
        flat, nested = sample(observation, rows)
        expected = mlp(nested).detach().numpy()
        np.testing.assert_allclose(
            function(flat)["output"], expected, rtol=1e-5, atol=2e-5 if norm else 2e-6
        )


def test_compiled_gelu_is_right_everywhere():
    mlp = Mlp(Spaces(box(1), box(1)), [1], "gelu")
    for name, parameter in mlp.named_parameters():
        parameter.data.fill_("weight" in name)
    x = np.r_[np.linspace(-9, 9, 10_001), -1e30, 1e30, np.nan].astype(np.float32)[:, None]
    expected = nn.functional.gelu(torch.from_numpy(x).double())
    found = compiled(mlp)[0]({"obs": x})["output"]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@needs_hardware(_native.bfloat16_instruction_set(), "a CPU with quick bfloat16")
@pytest.mark.parametrize("hidden", [[64, 64], [33, 67, 35]])
def test_compiled_bfloat16_rounds_the_wide_layers_operands_and_nothing_else(hidden):
    torch.manual_seed(0)
    mlp = Mlp(Spaces(box(4), box(3)), hidden, "relu")
    function, weights = compiled(mlp, "bfloat16")
    for rows in (1, 17, 64, 130):
        mlp.layers[1].weight.data.normal_(std=0.2)
        weights.publish()
        flat, x = sample(box(4), rows)
        exact, x = mlp(x).detach(), mlp.layers[0](x).relu()
        for layer in mlp.layers[1:-1]:
            x = (x.bfloat16().float() @ layer.weight.bfloat16().float().T + layer.bias).relu()
        found = torch.from_numpy(function(flat)["output"])
        error = (found - mlp.layers[-1](x)).abs()
        assert error.median() < 1e-6 < 1e-5 < (found - exact).abs().median()
        assert error.max() < 3e-3  # a sum may land on the other side of a rounding


def test_the_encoding_equals_gymnasiums_flatten():
    space = spaces.Dict(a=spaces.MultiDiscrete([2, 3], start=[1, -1]), b=spaces.Tuple([box(2, 2)]))
    flat, nested = sample(space, 1)
    single = Layout(space).nest({name: rows[0] for name, rows in flat.items()})
    encoded = Mlp(Spaces(space, box(1)), [], "relu").encoder(nested)
    np.testing.assert_array_equal(encoded[0], spaces.flatten(space, single))


def test_a_category_outside_its_space_is_an_error():
    function, _ = compiled(Mlp(Spaces(spaces.Discrete(3), box(1)), [], "relu"))
    for value in (-1, 3):
        with pytest.raises(ValueError, match="'obs' holds a value outside its space"):
            function({"obs": np.array([value])})


@pytest.mark.parametrize("mode", ["compiled", "torch"])
def test_actors_see_new_weights_only_once_they_are_published(mode):
    io = Spaces(box(1), box(1))
    model = nn.ModuleDict({"q": Mlp(io, [], "relu")})
    weights = Weights(model)
    function = Inference(model, weights.locker, InferenceOptions(mode, [], 8, CPU)).network(
        0, "q", io
    )
    zero, bias = {"obs": np.zeros((1, 1), np.float32)}, model["q"].layers[0].bias
    before = bias.item()
    bias.data.fill_(42)
    assert function(zero)["output"].item() == before
    weights.publish()
    assert function(zero)["output"].item() == 42


class Probe(nn.Module):
    """`describe` tells which copy ran, in which mode, on how many rows."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))

    def describe(self, observation):
        row = [id(self) % 2**24, self.training, len(observation)]
        return torch.cat([observation, torch.tensor([row]).expand(len(observation), 3)], 1)


def probes(threads, devices, max_batch, copies=1):
    model = nn.ModuleDict({"a": nn.ModuleDict({"probe": Probe()})})
    options = InferenceOptions("auto", devices, max_batch, CPU, copies)
    inference, io = Inference(model, Weights(model).locker, options), Spaces(box(1), box(4))
    return model, [
        inference.network(thread, "a.probe", io, "describe") for thread in range(threads)
    ]


@pytest.mark.parametrize(("devices", "copies"), [(2, 1), (1, 2)])
def test_threads_take_devices_and_copies_in_turn_in_eval_mode(devices, copies):
    model, functions = probes(5, [CPU] * devices, 8, copies)
    rows = [function({"obs": np.zeros((1, 1), np.float32)})["output"][0] for function in functions]
    copies = [row[1] for row in rows]
    assert copies[0] == copies[2] == copies[4] != copies[1] == copies[3]
    assert id(model["a"]["probe"]) % 2**24 not in copies
    assert not any(row[2] for row in rows)
    assert model.training


@pytest.mark.parametrize(
    ("precision", "third"), [("float16", 1365 / 4096), ("bfloat16", 171 / 512)]
)
def test_half_precision_rounds_as_its_format_does(precision, third):
    io = Spaces(box(1), box(1))
    model = nn.ModuleDict({"q": Mlp(io, [], "relu")})
    model["q"].layers[0].load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    options = InferenceOptions("torch", [], 8, CPU, precision=precision)
    function = Inference(model, Weights(model).locker, options).network(0, "q", io)
    assert function({"obs": np.full((1, 1), 1 / 3, np.float32)})["output"].item() == third


def test_a_batch_runner_merges_threads_up_to_its_largest_batch():
    _, functions = probes(6, [], max_batch=5)
    results = {}

    def request(thread):
        inputs = {"obs": np.full((2, 1), thread, np.float32)}
        results[thread] = np.concatenate([functions[thread](inputs)["output"] for _ in range(300)])

    threads = [threading.Thread(target=request, args=(index,)) for index in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all((results[thread][:, 0] == thread).all() for thread in range(6))
    assert max(rows[:, 3].max() for rows in results.values()) == 4


def test_inference_says_what_it_chose_and_compiled_refuses_what_it_cannot_run():
    uncovered = {"kind": "toy_agent:DropoutConfig"}
    with hucc.setup_training(tiny()) as setup:
        assert f"q: compiled ({_native.instruction_sets()[0]})" in repr(setup)
    with hucc.setup_training(tiny(model=uncovered)) as setup:
        assert "q: torch on cpu, because Undeclared is not declared" in repr(setup)
    with pytest.raises(hucc.ConfigError, match=r"inference: .* Set inference=auto"):
        hucc.setup_training(tiny(model=uncovered, inference="compiled"))


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_precision_that_the_kernels_lack_is_refused(precision, monkeypatch):
    monkeypatch.setattr(_native, "bfloat16_instruction_set", lambda: None)
    config = tiny(actors={"precision": precision})
    with pytest.raises(hucc.ConfigError, match=f"actors.precision: .* no {precision}.*=torch"):
        hucc.setup_training(config)
    with hucc.setup_training(config.with_changes({"inference": "torch"})) as setup:
        assert f"torch on cpu in {precision}" in repr(setup)


def test_bfloat16_is_refused_if_the_kernels_would_use_it_in_no_layer(monkeypatch):
    monkeypatch.setattr(_native, "bfloat16_instruction_set", lambda: "portable")
    config = tiny(actors={"precision": "bfloat16"}, model={"hidden": [32, 32]})
    with hucc.setup_training(config) as setup:
        assert f"q: compiled ({_native.instruction_sets()[0]}) in bfloat16" in repr(setup)
    with pytest.raises(hucc.ConfigError, match="no bfloat16 in layers of fewer than 32"):
        hucc.setup_training(config.with_changes({"model": {"hidden": [31, 64]}}))


@pytest.mark.parametrize("part", ["actors", "learner"])
def test_a_precision_that_autocast_would_ignore_is_refused(part, monkeypatch):
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda *given: autocast(*given, enabled=False))
    with pytest.raises(hucc.ConfigError, match=f"{part}.precision: torch has no bfloat16 on cpu"):
        hucc.setup_training(tiny(inference="torch", **{part: {"precision": "bfloat16"}}))


@pytest.mark.parametrize(
    ("overrides", "is_refused"),
    [
        ("", True),
        ("agent=ppo model=d2rl actors.devices=[cpu]", True),
        ("actors=ray", True),
        ("inference=compiled model=cnn", True),
        ("inference=torch", False),
        ("model=cnn", False),
        ("agent=efficientzero", False),
        ("actors.devices=[cuda:1]", False),
        ("actors=ray actors.ray.gpus=0.5", False),
        ("actors.precision=bfloat16", False),
    ],
)
def test_float16_in_the_kernels_is_refused_from_the_config_alone(overrides, is_refused):
    config = hucc.compose("actors.precision=float16", *overrides.split())
    refusal = pytest.raises(hucc.ConfigError, match=r"actors.precision: .* no float16")
    with refusal if is_refused else contextlib.nullcontext():
        check_actor_precision(config)


@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
def test_compiled_epsilon_greedy_agrees_with_the_learners_q_values(dueling, epsilon):
    env, rows = Matching(), 6000
    head = QHead.of(
        Spaces(env.observation_space, env.action_space), tiny(agent={"dueling": dueling}).agent
    )
    mlp = Mlp(Spaces(env.observation_space, box(3 + dueling)), [8], "tanh")
    policy = _native.EpsilonGreedy(compiled(mlp)[0], dueling, 5, head.mask_field)
    flat, nested = sample(env.observation_space, rows)
    flat["obs.action_mask"][:] = np.random.default_rng(0).permuted([[0, 1, 1]] * rows, axis=1)

    decided = policy(flat | {"epsilon": np.full(rows, epsilon, np.float32)})
    q = np.where(flat["obs.action_mask"], head.q_values(mlp, nested).detach(), -np.inf)
    action = decided["action"] - 5
    np.testing.assert_allclose(decided["value"], q.max(1), atol=1e-5)
    np.testing.assert_allclose(decided["action_value"], q[np.arange(rows), action], atol=1e-5)
    assert (action != q.argmax(1)).mean() == pytest.approx(epsilon / 2, abs=0.02)  # two are legal


@pytest.mark.parametrize("dueling", [False, True])
def test_a_last_observation_with_no_legal_action_has_the_learners_value(dueling):
    head = QHead.of(
        Spaces(Matching.observation_space, Matching.action_space),
        tiny(agent={"dueling": dueling}).agent,
    )
    mlp = Mlp(Spaces(Matching.observation_space, box(3 + dueling)), [], "relu")
    flat, nested = sample(Matching.observation_space, 4)
    flat["obs.action_mask"][:] = 0
    policy = _native.EpsilonGreedy(compiled(mlp)[0], dueling, 5, head.mask_field)
    q = head.q_values(mlp, nested).detach()
    expected = value_of(q, best_action(q, head.mask(nested)))
    decided = policy(flat | {"epsilon": np.ones(4, np.float32)})
    np.testing.assert_allclose(decided["value"], expected, atol=1e-5)

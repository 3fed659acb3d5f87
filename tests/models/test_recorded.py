"""Actors and evaluations that run records of networks and of `act`."""

import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import tiny
from scipy import stats
from torch import nn

import hucc
from hucc import _native
from hucc.agents.acting import policy_function
from hucc.agents.dqn import Dqn, DqnConfig
from hucc.core.schedules import Schedule, steps_so_far
from hucc.core.spaces import Field, Layout, Spaces
from hucc.evaluation.policy import RecordedPolicy, fastest_form
from hucc.models.inference import Inference, InferenceOptions, Weights
from hucc.models.recorded import Computation

CPU, BOX = torch.device("cpu"), spaces.Box(-3, 3, (5,))


class Residual(nn.Module):
    capturable = True

    def __init__(self):
        super().__init__()
        self.first, self.inner, self.norm = nn.Linear(5, 40), nn.Linear(40, 40), nn.LayerNorm(40)
        self.last = nn.Parameter(torch.randn(5, 40).T)  # it is not contiguous
        self.gain = torch.ones(5)  # nor is this in the state dict

    def forward(self, x):
        x = self.first(x)
        weight = self.last * self.gain
        y = (x + self.inner(self.norm(x)).relu()) @ weight
        weight += 1  # after it has been read, so it cannot be computed once for all calls
        return y + x @ weight


def inference_for(module, envs=20, progress=None):
    model = nn.ModuleDict({"q": module})
    weights, options = (
        Weights(model),
        InferenceOptions("auto", [], 64, CPU, max_steps=1000, envs=envs),
    )
    return Inference(model, weights.locker, options, progress or _native.Progress()), weights


def function_of(call, progress=None, envs=20):
    """Returns `call(module, obs)` as a function, and what the log says of it."""
    inference, _ = inference_for(Residual(), envs, progress)
    outputs = {"output": Field((5,), "float32")}

    class Owner:
        capturable = True

        def run(self, module, inputs):
            return {"output": call(module, inputs["obs"])}

    computation = Computation("f", "q", Owner().run, Layout(BOX), lambda _: {}, outputs, [Owner()])
    return inference.function(0, computation), "".join(inference.choices)


def rows_of(count):
    return {"obs": np.random.default_rng(count).normal(size=(count, 5)).astype(np.float32)}


@pytest.mark.parametrize("envs", [1, 20, 300])
def test_a_record_follows_published_weights_for_any_number_of_rows(envs):
    inference, weights = inference_for(module := Residual(), envs)
    function = inference.network(0, "q", Spaces(BOX, BOX))
    assert isinstance(function, _native.RecordedFunction)
    for count in (1, 2, 5, 6, 19, 20, 21, 75, 301):
        rows = rows_of(count)
        before = function(rows)["output"]
        for tensor in (*module.parameters(), module.gain):
            tensor.data.normal_(std=0.3)
        np.testing.assert_array_equal(function(rows)["output"], before)
        weights.publish()
        expected = module(torch.from_numpy(rows["obs"])).detach()
        np.testing.assert_allclose(function(rows)["output"], expected, atol=2e-5, rtol=1e-5)


def test_a_record_follows_a_module_that_two_networks_share():
    shared = Residual()
    model = nn.ModuleDict({"first": nn.Sequential(shared), "second": nn.Sequential(shared)})
    weights, options = Weights(model), InferenceOptions("compiled", [], 64, CPU)
    function = Inference(model, weights.locker, options).network(0, "second", Spaces(BOX, BOX))
    shared.gain.normal_()
    weights.publish()
    expected = shared(torch.from_numpy(rows_of(3)["obs"])).detach()
    np.testing.assert_allclose(function(rows_of(3))["output"], expected, atol=2e-5, rtol=1e-5)


def test_a_module_may_keep_a_tensor_that_autograd_has_computed():
    module = Residual()
    module.gain = module.first.bias[:5].exp()
    function = inference_for(module)[0].network(0, "q", Spaces(BOX, BOX))
    expected = module(torch.from_numpy(rows_of(3)["obs"])).detach()
    np.testing.assert_allclose(function(rows_of(3))["output"], expected, atol=2e-5, rtol=1e-5)


def test_threads_share_the_weights_and_each_call_sees_one_version():
    inference, weights = inference_for(layer := nn.Linear(5, 5), envs=4)
    functions = [inference.network(thread, "q", Spaces(BOX, BOX)) for thread in range(3)]
    seen = [[] for _ in functions]

    def publish(version):
        layer.load_state_dict({"weight": torch.eye(5), "bias": torch.full((5,), version)})
        weights.publish()

    def act(thread):
        rows = {"obs": np.full((400, 5), 1000 * thread, np.float32)}
        while not seen[thread] or seen[thread][-1][0] < 200:
            seen[thread].append(np.unique(functions[thread](rows)["output"] - 1000 * thread))

    publish(0)
    threads = [threading.Thread(target=act, args=(each,), daemon=True) for each in range(3)]
    for thread in threads:
        thread.start()
    for version in range(201):
        publish(version)
    for thread, versions in zip(threads, seen, strict=True):
        thread.join(30)
        assert {len(each) for each in versions} == {1}
        assert (np.diff(np.concatenate(versions)) >= 0).all()
        assert versions[-1] == 200


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (torch.randn_like, stats.norm()),
        (lambda x: torch.empty_like(x).normal_(2, 3), stats.norm(2, 3)),
        (torch.rand_like, stats.uniform()),
        (lambda x: torch.empty_like(x).uniform_(-1, 3), stats.uniform(-1, 4)),
        (lambda x: torch.empty_like(x).exponential_(4), stats.expon(0, 0.25)),
        (lambda x: torch.randint(7, x.shape) + torch.rand_like(x), stats.uniform(0, 7)),
        (lambda x: torch.randint(-2, 3, x.shape) + torch.rand_like(x), stats.uniform(-2, 5)),
        (
            lambda x: torch.empty_like(x).bernoulli_(0.25) - torch.rand_like(x),
            stats.rv_histogram(([3, 1], [-1, 0, 1]), density=True),
        ),
    ],
)
def test_noise_comes_from_the_callers_generator(draw, distribution):
    state = torch.get_rng_state()
    with torch.random.fork_rng():
        function, choice = function_of(lambda _, x: draw(x))
    first, again, other = (function(rows_of(2000), seed)["output"] for seed in (1, 1, 2))
    assert "compiled" in choice
    assert torch.equal(torch.get_rng_state(), state)
    assert (first == again).all()
    assert (first != other).mean() > 0.99
    assert stats.kstest(first.ravel(), distribution.cdf).pvalue > 0.001


def test_recording_leaves_torchs_generator_alone():
    inference, _ = inference_for(nn.Sequential(nn.Linear(5, 5), nn.Dropout()))
    state = torch.get_rng_state()
    inference.network(0, "q", Spaces(BOX, BOX))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_record_follows_schedules_and_the_steps():
    schedule, progress = Schedule(values=(1, 3)), _native.Progress()
    function, choice = function_of(lambda _, x: x * schedule.now() + steps_so_far(), progress)
    assert "compiled" in choice
    for steps, expected in ((0, 1), (250, 251.5), (1750, 2003)):
        progress.add_steps(steps)
        assert (function({"obs": np.ones((3, 5), np.float32)})["output"] == expected).all()


def test_changing_a_schedules_value_in_place_leaves_the_schedule_alone():
    schedule = Schedule(values=(1, 3))

    def call(_, x):
        scale = schedule.now()
        scale *= 10
        return x * scale + schedule.now()

    function, choice = function_of(call)
    assert "compiled" in choice
    assert (function({"obs": np.ones((3, 5), np.float32)})["output"] == 11).all()


def counts(module, x):
    module.calls = getattr(module, "calls", 0) + 1
    return x


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda _, x: x if x.sum() > 0 else -x, "in Python"),
        (lambda _, x: x * np.random.rand(), "does not do the same in each call"),
        (lambda _, x: x * (np.random.rand() < 2), "a generator that is not torch's"),
        (counts, "changes an attribute"),
        (lambda module, x: x + module.gain.add_(1), "changes a tensor"),
        (lambda _, x: torch.empty_like(x).cauchy_(), "only torch can draw"),
    ],
)
def test_what_a_record_could_not_repeat_runs_in_torch(call, reason):
    function, choice = function_of(call)
    assert isinstance(function, _native.BatchRunner)
    assert "f: torch on cpu, because" in choice
    assert reason in choice


def test_undeclared_code_and_hooks_never_see_made_up_inputs():
    calls = []

    class Undeclared(Residual):
        def forward(self, x):
            calls.append(x)
            return x

    hooked = Residual()
    hooked.inner.register_forward_hook(lambda *given: calls.append(given))
    line = "`capturable = True` to the class Undeclared"
    for module, reason in ((Undeclared(), line), (hooked, "q.inner has a hook")):
        inference, _ = inference_for(module)
        inference.network(0, "q", Spaces(BOX, BOX))
        assert reason in "".join(inference.choices)
        assert not calls


class Boltzmann(Dqn):
    capturable = True

    def act(self, model, observation, state):
        logits = model["q"](observation) / self.config.epsilon.now()
        return hucc.Decision(torch.distributions.Categorical(logits=logits).sample())


class BoltzmannConfig(DqnConfig):
    def build(self, spaces):
        return Boltzmann(self, spaces)


def test_a_declared_act_explores_as_it_says():
    settings = f"agent.kind={__name__}:BoltzmannConfig", "agent.epsilon=0.1", "inference=compiled"
    with hucc.setup_training(hucc.compose("agent=dqn", *settings)) as setup:
        assert "act: compiled" in repr(setup)
        policy = policy_function(setup.agent, Inference.of(setup.model, 64, "compiled"), 0)
        chance = (setup.model["q"](torch.ones(1, 4)) / 0.1).softmax(1)[0, 1].item()
    actions = policy({"obs": np.ones((5000, 4), np.float32)})["action"]
    assert stats.binomtest(actions.sum(), len(actions), chance).pvalue > 0.001


@pytest.mark.parametrize(
    "settings", ["agent=apex", "agent=ppo", "agent=sac env=pendulum", "agent=r2d2 env=tiny_hanabi"]
)
def test_an_evaluation_plays_as_torch_does(settings):
    with hucc.setup_training(hucc.compose(*settings.split())) as setup:
        policy, envs = setup.policy, setup.config.env.build(7)
        recorded, observation = fastest_form(policy, 7), envs.reset(0)
        assert isinstance(recorded, RecordedPolicy)
        for _ in range(12):
            action = policy(observation)
            np.testing.assert_allclose(recorded(observation), action, atol=1e-5)
            observation = envs.step(action)[0]


def test_an_undeclared_network_is_evaluated_in_torch():
    with hucc.setup_training(tiny(model={"kind": "toy_agent:DropoutConfig"})) as setup:
        policy = setup.policy
        assert fastest_form(policy, 4) is policy

"""Actors and target networks follow weights that are reassigned, and layers that are replaced."""

import copy
import functools
import pickle
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import stored, tiny
from small_agents import AGENTS, first_batch
from torch import nn
from torch.nn.utils import parameters_to_vector, prune, vector_to_parameters

import hucc
from hucc.agents.acting import policy_function
from hucc.agents.dqn import DqnLearner
from hucc.agents.parts.epsilon_greedy import EpsilonGreedy
from hucc.agents.parts.q_values import QHead
from hucc.agents.parts.target_network import TargetNetwork
from hucc.agents.sac import Sac, SacLearner
from hucc.checkpoints.store import read_checkpoint
from hucc.evaluation.policy import fastest_form
from hucc.models.inference import Inference
from hucc_launch.folders.checkpoints import newest_checkpoint

FIRST, SECOND = torch.tensor([100.0, 0]), torch.tensor([0, 100.0])  # biases that choose an action


class Flipped(nn.Linear):
    def forward(self, x):
        return super().forward(x).flip(-1)


def biased(layer, bias):
    layer.bias.data.copy_(bias)
    return layer


def through_a_vector(net):
    vector = parameters_to_vector(net.parameters()).detach()
    vector_to_parameters(torch.cat([vector[:-2], SECOND]), net.parameters())


def widen(net):
    net.layers[0], net.layers[1] = nn.Linear(4, 20), biased(nn.Linear(20, 2), SECOND)


# Each makes a network that preferred action 0 prefer action 1.
EDITS = {
    "in place": lambda net: biased(net.layers[1], SECOND),
    "data": lambda net: setattr(net.layers[1].bias, "data", SECOND.clone()),
    "vector": through_a_vector,
    "assign": lambda net: net.load_state_dict(
        net.state_dict() | {"layers.1.bias": SECOND.clone()}, assign=True
    ),
    "parameter": lambda net: setattr(net.layers[1], "bias", nn.Parameter(SECOND.clone())),
    "layer": lambda net: net.layers.__setitem__(1, biased(nn.Linear(8, 2), SECOND)),
    "class": lambda net: net.layers.__setitem__(1, biased(Flipped(8, 2), FIRST)),
    "shape": widen,
    "forward": lambda net: setattr(net.layers[1], "forward", lambda x: x[:, :2] + SECOND),
}


class Still(DqnLearner):
    """Copies its target network, and learns nothing."""

    edit = None
    edit_at = 0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        biased(self.online.layers[1], FIRST)
        self.copy, self.calls = TargetNetwork(self.online), 0
        if self.edit and not self.edit_at:
            EDITS[self.edit](self.online)

    def update(self, data, weights):
        self.calls += 1
        if self.edit and self.calls == self.edit_at:
            EDITS[self.edit](self.online)
        self.copy.copy_from_online()
        return hucc.Update({})


def greedy_dqn(edit=None, edit_at=0, **changes):
    agent = {"kind": "dqn", "epsilon": 0, "learner": f"{__name__}:Still"}
    return tiny(
        agent=agent | {"learner_args": {"edit": edit, "edit_at": edit_at}},
        model={"hidden": [8]},
        max_steps=800,
        eval={"interval": 300, "episodes": 1},
        learner={"graph": False},
        deterministic=True,
    ).with_changes(changes)


class Editing(hucc.Callback):
    def __init__(self, edit):
        self.edits = [edit]

    def on_evaluation(self, run, scores):
        if self.edits:
            self.edits.pop()(run.setup.model)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize(
    ("when", "changes"),
    [
        ("before training", {}),
        ("in __init__", {"inference": "torch"}),
        ("in an update", {"inference": "torch"}),
        ("in a callback", {"deterministic": False}),
    ],
    ids=["before training", "in __init__", "in an update", "in a callback"],
)
def test_actors_and_a_target_network_follow_an_edit(tmp_path, edit, when, changes):
    by_learner = {"in __init__": (edit, 0), "in an update": (edit, 6)}.get(when, ())
    callbacks = [Editing(lambda model: EDITS[edit](model["q"]))] if when == "in a callback" else []
    with hucc.setup_training(greedy_dqn(*by_learner, **changes)) as setup:
        target = setup.learner.copy.network
        if when == "before training":
            EDITS[edit](setup.model["q"])
        hucc.train(setup, tmp_path, callbacks=callbacks)
        actions = stored(setup.source.replay)[0]["action"]
    assert actions[-100:].all()
    assert actions[:100].all() == (when in ("before training", "in __init__"))
    seen = torch.randn(5, 4)
    assert torch.equal(target(seen), setup.model["q"](seen))


def test_actors_follow_a_hook_but_never_call_it_during_an_update(tmp_path):
    callers = []

    def flip(layer, inputs, output):
        callers.append(threading.current_thread())
        return output.flip(-1)

    def update(data, weights):
        callers.clear()
        for _ in range(20):
            setup.model["q"](setup.agent.layout.at(data, 0))
            threading.Event().wait(1e-4)
        assert callers == 20 * [threading.current_thread()]
        return hucc.Update({})

    with hucc.setup_training(greedy_dqn(deterministic=False)) as setup:
        setup.learner.update = update
        setup.model["q"].layers[1].register_forward_hook(flip)
        hucc.train(setup, tmp_path)
        assert stored(setup.source.replay)[0]["action"].all()


def test_rebuilt_actors_continue_their_episodes(tmp_path):
    class Same(nn.Linear):
        pass

    def edit(model):
        model["q"].layers[1].__class__ = Same

    found = []
    for callbacks in ([], [Editing(edit)]):
        config = greedy_dqn(agent={"epsilon": 0.5, "n_step": 3}, inference="torch")
        with hucc.setup_training(config) as setup:
            hucc.train(setup, tmp_path / str(len(found)), callbacks=callbacks)
            found.append(stored(setup.source.replay))
    np.testing.assert_equal(*found)


def test_ppo_collects_its_next_rollout_with_a_replaced_layer(tmp_path):
    def edit(model):
        layer = biased(Flipped(64, 2), FIRST).requires_grad_(False)
        model["actor_critic"]["pi"].layers[2] = layer

    with hucc.setup_training(tiny(**AGENTS["ppo"], max_steps=1500)) as setup:
        hucc.train(setup, tmp_path, callbacks=[Editing(edit)])
        assert "actor_critic.pi: torch on cpu, because Flipped is not" in repr(setup)
        assert first_batch(setup).data["action"].all()


@pytest.mark.parametrize("agent", ["team", "td3", "rebel", "efficientzero", "recurrent_ppo"])
def test_other_agents_actors_are_rebuilt_in_mid_run(tmp_path, agent):
    threads = set()

    def edit(model):
        layer = next(each for each in model.modules() if type(each) is nn.Linear)
        layer.register_forward_hook(lambda *_: threads.add(threading.current_thread().name))

    config = tiny(**AGENTS[agent], max_steps=700, eval={"interval": 300, "episodes": 1})
    hucc.train(config, tmp_path, callbacks=[Editing(edit)])
    assert any(name.startswith("Dummy") for name in threads)  # Python's name for a C++ thread


def test_a_run_with_a_replaced_layer_resumes_exactly(tmp_path):
    config = tiny(**AGENTS["ppo"], deterministic=True, learner={"graph": False})
    for name, budgets in (("whole", [600]), ("resumed", [300, 600])):
        for steps in budgets:
            with hucc.setup_training(config.with_changes({"max_steps": steps})) as setup:
                setup.model["actor_critic"]["pi"].layers[2].__class__ = Flipped
                hucc.train(setup, tmp_path / name)
    files = (newest_checkpoint(tmp_path / name) for name in ("whole", "resumed"))
    torch.testing.assert_close(*(read_checkpoint(each, "model") for each in files), rtol=0, atol=0)


class Shrinking(SacLearner):
    capturable = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.every(20, self.shrink)

    def shrink(self):
        for parameter in self.model.parameters():
            parameter.data = parameter.data / 2
        self.critics.activation = "relu" if self.critics.activation == "tanh" else "tanh"


def test_a_captured_update_follows_edits_between_updates_as_torch_does(tmp_path):
    config = tiny(**AGENTS["sac"], max_steps=1400, deterministic=True, optim={"eps": 1e-3})
    config = config.with_changes({"agent": {"learner": f"{__name__}:Shrinking", "polyak": 0.9}})
    found = []
    for graph in (True, False):
        with hucc.setup_training(config.with_changes({"learner": {"graph": graph}})) as setup:
            hucc.train(setup, tmp_path / str(graph))
            target = setup.learner.target_critics
            assert target.activation == setup.model["q"].activation != config.model.activation
            found.append((target.state_dict(), setup.source.actors.weights.locker.latest()[1]))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


class Tempered(nn.Linear):
    capturable = True

    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.temperature = 1.0

    def forward(self, x):
        return super().forward(x) / self.temperature


class Cooling(DqnLearner):
    capturable = True

    def __init__(self, agent, model, optimizers):
        model["q"].layers[1] = Tempered(8, 2).requires_grad_(False)
        super().__init__(agent, model, optimizers)
        self.every(8, self.cool)

    def cool(self):
        self.online.layers[1].temperature *= 0.5


def test_an_update_stays_captured_when_an_action_changes_a_layers_number(tmp_path):
    agent = {"kind": "dqn", "learner": f"{__name__}:Cooling"}
    config = tiny(agent=agent, model={"hidden": [8]}, max_steps=800, learner={"graph": True})
    with hucc.setup_training(config) as setup:
        hucc.train(setup, tmp_path)
        layers = setup.learner.online.layers[1], setup.learner.target.layers[1]
        assert layers[0].temperature == layers[1].temperature < 0.5


def test_a_network_that_the_learner_still_holds_cannot_be_replaced(tmp_path):
    with hucc.setup_training(greedy_dqn()) as setup:
        setup.model["q"] = copy.deepcopy(setup.model["q"])
        with pytest.raises(hucc.HuccError, match=r"q was replaced, but Still\.\w+ still refers"):
            hucc.train(setup, tmp_path)


def test_actors_follow_a_replaced_network_that_the_learner_looks_up(tmp_path):
    config = tiny(**AGENTS["sac"], max_steps=400, optim={"lr": 0}, deterministic=True)
    with hucc.setup_training(config) as setup:
        setup.model["pi"] = biased(nn.Linear(3, 2), torch.tensor([100.0, -100]))
        setup.optimizers["pi"] = torch.optim.SGD(setup.model["pi"].parameters(), 0)
        hucc.train(setup, tmp_path)
        assert (stored(setup.source.replay)[0]["action"][100:] == 2).all()


def test_compiled_inference_refuses_an_edit_that_it_cannot_follow(tmp_path):
    with pytest.raises(hucc.ConfigError, match="inference: q cannot be compiled, because"):
        hucc.train(greedy_dqn("class", 6, inference="compiled"), tmp_path)


def test_a_soft_update_keeps_the_older_values_of_layers_that_stay():
    online = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1), nn.Linear(1, 1))
    online[1].weight = online[0].weight
    nn.init.zeros_(online[0].weight)
    target = TargetNetwork(online)
    online[0].weight.data = torch.ones(1, 1)
    target.move_toward_online(0.5)
    assert target.network[1].weight == 0.5  # a shared weight moves once

    online[1].weight, online[2] = nn.Parameter(torch.full((1, 1), 2.5)), Flipped(1, 3)
    target.move_toward_online(0.5)
    assert [target.network[i].weight.item() for i in range(2)] == [1, 1.5]
    assert type(target.network[2]) is Flipped
    assert torch.equal(target.network[2].weight, online[2].weight)
    assert not any(each.requires_grad for each in target.network.parameters())


def test_a_target_network_follows_pruning_and_refuses_an_edit_of_its_own():
    target = TargetNetwork(online := nn.Sequential(nn.Linear(4, 4)))
    prune.l1_unstructured(online[0], "weight", 0.5)
    target.copy_from_online()
    assert torch.equal(target.network(torch.eye(4)), online(torch.eye(4)))
    target.network[0] = nn.Linear(4, 5)
    with pytest.raises(hucc.HuccError, match="Edit only the online network"):
        target.copy_from_online()


@pytest.mark.parametrize("owner", [QHead, EpsilonGreedy])
def test_a_compiled_policy_steps_aside_for_a_patched_helper(owner, monkeypatch):
    second = SECOND.expand(3, 2)
    if owner is QHead:
        monkeypatch.setattr(QHead, "q_of", lambda *_: second)
    else:
        monkeypatch.setattr(EpsilonGreedy, "q_values", lambda *_: (second, None, {}))
    with hucc.setup_training(greedy_dqn()) as setup:
        policy = policy_function(setup.agent, Inference.of(setup.model, 3), 0)
        assert policy({"obs": np.zeros((3, 4), np.float32)})["action"].all()
        assert fastest_form(policy := setup.policy, 3) is policy


def test_a_compiled_policy_steps_aside_for_an_act_that_is_assigned_on_the_class(monkeypatch):
    monkeypatch.setattr(Sac, "act", Sac.greedy)
    with hucc.setup_training(tiny(**AGENTS["sac"])) as setup:
        policy = policy_function(setup.agent, Inference.of(setup.model, 3), 0)
        assert np.ptp(policy({"obs": np.zeros((3, 3), np.float32)})["action"]) == 0


class PicklingRay:
    """Runs Ray's workers in this process, and gives them only what can be pickled."""

    exceptions = None

    def remote(self, **options):
        def start(kind, config):
            worker = kind(config)
            return SimpleNamespace(worker=worker, ship=SimpleNamespace(remote=worker.ship))

        return lambda kind: SimpleNamespace(remote=functools.partial(start, kind))

    def put(self, value):
        return pickle.loads(pickle.dumps(value))

    def get(self, value, timeout):
        return value

    def kill(self, handle):
        handle.worker._worker._setup.close()


@pytest.fixture
def on_ray(monkeypatch):
    monkeypatch.setattr("hucc.training.ray.actors.connected", lambda *_: nullcontext(PicklingRay()))
    actors = {"ray": {"workers": 1, "shipment": 20}, "envs_per_thread": 4}
    return greedy_dqn(deterministic=False, actors=actors)


@pytest.mark.parametrize("edit", ["data", "class", "shape"])
def test_rays_workers_follow_an_edit(tmp_path, on_ray, edit):
    with hucc.setup_training(on_ray) as setup:
        hucc.train(setup, tmp_path, callbacks=[Editing(lambda model: EDITS[edit](model["q"]))])
        actions = stored(setup.source.replay)[0]["action"]
    assert not actions[:100].any()
    assert actions[-100:].all()


class Shifted(nn.Linear):
    def forward(self, x):
        return super().forward(x) + self.shift


def test_rays_workers_follow_a_tensor_that_no_state_dict_holds(tmp_path, on_ray):
    with hucc.setup_training(on_ray) as setup:
        layer = setup.model["q"].layers[-1]
        layer.__class__, layer.shift = Shifted, torch.zeros(2)
        hucc.train(setup, tmp_path, callbacks=[Editing(lambda _: layer.shift[1].fill_(1000))])
        actions = stored(setup.source.replay)[0]["action"]
    assert not actions[:100].any()
    assert actions[-100:].all()


def test_an_edit_that_cannot_be_sent_to_rays_workers_fails_the_run(tmp_path, on_ray):
    with hucc.setup_training(on_ray) as setup:
        EDITS["forward"](setup.model["q"])
        with pytest.raises(hucc.HuccError, match="cannot be sent to Ray's workers"):
            hucc.train(setup, tmp_path)

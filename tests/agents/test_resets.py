"""`Learner.reset`."""

import copy

import pytest
import torch
from helpers import same_weights, tiny
from small_agents import AGENTS, filled
from torch import nn

import hucc
from hucc.agents.dqn import DqnLearner
from hucc.agents.ppo import PpoLearner
from hucc.agents.sac import SacLearner
from hucc.checkpoints.store import read_checkpoint
from hucc.models.adam import Adam
from hucc.models.restarting import restart_optimizer
from hucc.training.updates.updater import Updater
from hucc_launch.folders.checkpoints import newest_checkpoint

SAC = AGENTS["sac"] | {"model": {"hidden": [8, 8]}}


def changed_by(action, module):
    before = copy.deepcopy(module.state_dict())
    places = [each.data_ptr() for each in module.parameters()]
    action()
    assert places == [each.data_ptr() for each in module.parameters()]
    return {name for name, each in module.state_dict().items() if not each.equal(before[name])}


@pytest.mark.parametrize("name", ["q", "q.layers.2", "pi"])
def test_only_the_named_module_its_moments_and_its_target_start_afresh(name):
    with filled(SAC) as (setup, batch):
        for number in range(3):
            setup.learn(batch, number)
        model, learner, noise = setup.model, setup.learner, torch.get_rng_state()
        old_target = copy.deepcopy(learner.target_critics.state_dict())
        inside = {key for key in model.state_dict() if key.startswith(f"{name}.")}
        assert changed_by(lambda: learner.reset(name), model) == inside
        assert torch.get_rng_state().equal(noise)
        for key, each in learner.target_critics.state_dict().items():
            is_reset = f"q.{key}" in inside
            assert each.equal(model["q"].state_dict()[key] if is_reset else old_target[key])
        for key, parameter in model.named_parameters():
            state = setup.optimizers[key.partition(".")[0]].state[parameter]
            assert state["step"] == (0 if key in inside else 3)
            assert bool(state["exp_avg_sq"].any()) != (key in inside)
        assert changed_by(lambda: learner.reset(name), model) == inside  # and not to the same


@pytest.mark.parametrize(
    "build",
    [
        lambda weights: Adam(weights, 0.1),
        lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
        lambda weights: torch.optim.RMSprop(weights, centered=True, momentum=0.5),
        lambda weights: torch.optim.Adagrad(weights, initial_accumulator_value=0.3),
        *(getattr(torch.optim, name) for name in ("AdamW", "NAdam", "ASGD", "Rprop", "Adafactor")),
    ],
)
def test_a_restarted_optimiser_steps_like_a_new_one_and_leaves_the_rest(build):
    def steps(optimizer):
        for factor in (1, -2, 3):
            for each in optimizer.param_groups[0]["params"]:
                each.grad = factor * each.detach().sin()
            optimizer.step()

    first, second, kept = (nn.Parameter(torch.tensor([1.0, -2.0])) for _ in range(3))
    steps(both := build([first, second]))
    steps(alone := build([kept]))
    restart_optimizer(both, [first])
    anew = nn.Parameter(first.detach().clone())
    for optimizer in (both, alone, build([anew])):
        steps(optimizer)
    torch.testing.assert_close((first, second), (anew, kept))


class Unusual(nn.Module):
    """Its `__init__` alone knows its initial weights."""

    def __init__(self, outputs):
        super().__init__()
        self.gain, self.norm = nn.Parameter(torch.full((4,), 7.0)), nn.BatchNorm1d(4)
        self.head = nn.Linear(4, outputs)
        nn.init.orthogonal_(self.head.weight, 3)

    def forward(self, observation):
        return self.head(self.norm(self.gain * observation))


class UnusualConfig(hucc.ModelConfig):
    def build(self, spaces):
        return Unusual(spaces.action.shape[0])


def test_a_network_gets_the_initialisation_that_it_was_built_with():
    with filled(AGENTS["dqn"] | {"model": {"kind": f"{__name__}:UnusualConfig"}}) as (setup, batch):
        setup.learn(batch)
        setup.learner.reset("q")
        q = setup.model["q"]
        torch.testing.assert_close(q.head.weight @ q.head.weight.T, 9 * torch.eye(2))
        assert (q.gain == 7).all()
        assert (q.norm.running_var == 1).all()
        assert q.norm.num_batches_tracked == 0
    with filled(AGENTS["ppo"]) as (setup, _):
        head = setup.model["actor_critic"]["pi"].layers[-1]
        assert changed_by(lambda: setup.learner.reset("actor_critic"), head) == {"weight"}
        torch.testing.assert_close(head.weight @ head.weight.T, 1e-4 * torch.eye(2))


@pytest.mark.parametrize("agent", ["xqc"])
def test_unit_weights_batch_norm_and_the_temperature_start_afresh(settings):
    with filled(settings) as (setup, batch):
        learner, first = setup.learner, setup.learner.temperature
        for number in range(3):
            setup.learn(batch, number)
        assert learner.temperature != first
        for name in ("q", "temperature"):
            learner.reset(name)
        assert learner.temperature == first
        assert learner.state_dict()["temperature_optimizer"]["state"][0]["step"] == 0
        for layer in (*learner.critics.modules(), *learner.target_critics.modules()):
            if isinstance(layer, nn.Linear):
                assert layer.weight.norm(dim=1).tolist() == pytest.approx([1] * len(layer.weight))
            elif isinstance(layer, nn.BatchNorm1d):
                assert (layer.running_var == 1).all()


class Holder(DqnLearner):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.head, self.unusual, self.relu = nn.Linear(2, 2), Unusual(2), nn.ReLU()
        self.slow_head = self.add_target(self.head, polyak=0.5)
        self.head_optimizer = torch.optim.Adam(self.head.parameters())
        self.add_network("extra", self.agent.spaces.observation, 1)


def test_the_learners_own_modules_start_afresh_or_are_refused():
    with filled({"agent": {"kind": "dqn", "learner": f"{__name__}:Holder"}}) as (setup, _):
        learner = setup.learner
        learner.head(torch.ones(2)).sum().backward()
        learner.head_optimizer.step()
        assert changed_by(lambda: learner.reset("head"), learner.head) == {"weight", "bias"}
        assert learner.slow_head.weight.equal(learner.head.weight)
        assert not learner.head_optimizer.state[learner.head.weight]["exp_avg"].any()
        assert changed_by(lambda: learner.reset("extra"), learner.extra)

        def refused(name, message):
            with pytest.raises(hucc.ConfigError, match=message):
                learner.reset(name)

        assert not changed_by(lambda: refused("unusual", "nothing gives gain"), learner.unusual)
        refused("relu", "has no weights")
        refused("critic", r"Holder.reset\('critic'\).* from: q, extra, head, unusual, relu\.")
        refused("q.layers.9", "from: q.layers, q.layers.0, q.layers.1")


@pytest.mark.parametrize("agent", ["hsd3"])
def test_pretrained_skills_are_not_reset(settings):
    with filled(settings) as (setup, _), pytest.raises(hucc.ConfigError, match=r"agent\.skills"):
        setup.learner.reset("lo")


@pytest.mark.parametrize("agent", ["efficientzero"])
def test_reanalysis_gets_the_new_network(settings):
    with filled(settings) as (setup, _):
        setup.learner.reset("network")
        for name in ("target", "recent"):
            state = setup.learner.state_dict()[name]
            torch.testing.assert_close(state, setup.model["network"].state_dict())


class Resetting(SacLearner):
    capturable = True
    name = "q"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.every(30, lambda: self.reset(self.name))

    def policy_loss(self, q, log_prob):
        return super().policy_loss(q, log_prob) * (self.batch["discount"] > 0)


def resetting(name):
    variant = {"learner": f"{__name__}:Resetting", "learner_args": {"name": name}}
    return SAC | {"agent": SAC["agent"] | variant, "optim": {"eps": 1e-3}}


@pytest.mark.parametrize("name", ["q", "q.layers.2"])
def test_the_record_stays_in_use_and_agrees_with_torch(name):
    states = []
    for graph in ("auto", False):
        with filled(resetting(name), learner={"graph": graph}) as (setup, batch):
            updater = Updater(setup)
            for number in range(100):
                torch.manual_seed(number)
                updater.update(batch, number)
            updater.check()
            assert updater.captured_updates >= (90 if graph else 0)
            states.append([setup.model.state_dict(), setup.learner.target_critics.state_dict()])
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)


def test_a_run_with_resets_resumes_exactly(tmp_path):
    config = tiny(**resetting("q.layers.2"), deterministic=True, max_steps=2000)
    hucc.train(config, tmp_path / "whole")
    hucc.train(config.with_changes({"max_steps": 1000}), tmp_path / "halves")
    hucc.train(config, tmp_path / "halves")
    assert same_weights(tmp_path / "whole", tmp_path / "halves")
    assert "torch, because" not in (tmp_path / "halves" / "train.log").read_text()


class Watching(PpoLearner):
    """Resets the policy after each rollout's only update."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.every(1, lambda: self.reset("actor_critic.pi"))

    def extra_loss(self, data):
        torch.testing.assert_close(self.evaluate_actions(data)[0], data["log_prob"])
        return data["reward"]


def test_the_actors_get_the_new_weights(tmp_path):
    agent = AGENTS["ppo"]["agent"] | {"epochs": 1, "learner": f"{__name__}:Watching"}
    config = tiny(agent=agent, optim={"lr": 0.1}, max_steps=500, eval={"interval": None})
    with hucc.setup_training(config) as setup:
        hucc.train(setup, tmp_path)
        assert setup.learner.updates > 2


class Misspelling(DqnLearner):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.every(6, lambda: self.reset("qq"))


def test_a_run_is_saved_just_before_an_action_first_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("hucc.training.loop._WORTH_SAVING_S", 0)
    agent = {"kind": "dqn", "learner": f"{__name__}:Misspelling"}
    config = tiny(agent=agent, deterministic=True)
    with pytest.raises(hucc.ConfigError, match=r"reset\('qq'\): there is no such module"):
        hucc.train(config, tmp_path)
    assert read_checkpoint(newest_checkpoint(tmp_path))["learner"]["updates"] == 6

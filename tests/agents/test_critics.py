"""The value heads, the temperature, and the public steps of SAC and TD3."""

import math

import pytest
import torch
from helpers import ROOT
from small_agents import assert_captured_updates_agree, filled, first_batch
from torch import nn, tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import hucc
from hucc.agents.parts import CategoricalHead, QuantileHead, Temperature
from hucc.agents.sac import SacLearner
from hucc.agents.td3 import Td3Learner
from hucc.core.schedules import Clock
from hucc.training.updates.updater import Updater

CPU = torch.device("cpu")


def on_pendulum(kind="sac", learner=None, **agent):
    learner = learner and f"{__name__}:{learner.__name__}"
    agent = {"kind": kind, "random_steps": 50, "learner": learner, **agent}
    return {"env": {"kind": "pendulum"}, "agent": agent}


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.2, 0.3, 0.5]),  # every atom lands on itself
        (0.5, 0.5, [0, 0.2 + 0.15, 0.15 + 0.5]),  # to 0, 0.5 and 1
        (-0.25, 0, [0.25, 0.75, 0]),
        (9, 1, [0, 0, 1]),
        (-9, 1, [1, 0, 0]),
    ],
)
def test_a_categorical_target_splits_each_atom_between_its_neighbours(reward, discount, expected):
    later = tensor([[0.2, 0.3, 0.5]]).log()
    target = CategoricalHead(3, -1, 1, CPU).target(tensor([reward]), tensor([discount]), later)
    assert target[0].tolist() == pytest.approx(expected)


def test_the_lowest_critic_gives_its_whole_distribution():
    q = tensor([[[0.0, 10.0], [1.0, 1.0]], [[4.0, 5.0], [-5.0, 9.0]]])
    assert QuantileHead(2, CPU).lowest(q).tolist() == [[4, 5], [1, 1]]


def test_the_quantile_loss_weighs_each_error_by_its_side():
    loss = QuantileHead(2, CPU).loss(tensor([[[0.0, 2.0]]]), tensor([[0.5, 4.0]]))
    # The levels are 1/4 and 3/4, and the errors 0.5 and 4, then -1.5 and 2.
    assert loss.tolist() == [[(0.25 * 0.125 + 0.25 * 3.5 + 0.25 * 1 + 0.75 * 1.5) / 4]]


def test_the_temperatures_rate_follows_its_schedule():
    schedule, clock = hucc.Schedule(values=(1, 0), at=(0, 100)), Clock(1000)
    temperature = Temperature(0.5, 0.1, CPU, schedule=schedule)
    plain = tensor([math.log(0.5)])
    optimizer = torch.optim.Adam([plain])
    for clock.steps, excess in ((0, 2.0), (50, -1.0), (90, 0.5)):
        with clock.in_use():
            temperature.fit(tensor([excess]))
        plain.grad, optimizer.param_groups[0]["lr"] = tensor([excess]), 0.1 - clock.steps / 1000
        optimizer.step()
    torch.testing.assert_close(temperature.value, plain.exp())


def test_the_log_density_of_a_given_action_is_torchs():
    with filled(on_pendulum(log_std_range=[-3, -1])) as (setup, batch):
        now, action = batch.data["obs"][0, :3], tensor([[-0.9], [0.2], [1.0]])
        mean, log_std = setup.model["pi"](now).chunk(2, 1)
        policy = TransformedDistribution(Normal(mean, log_std.clamp(-3, -1).exp()), TanhTransform())
        expected = policy.log_prob(action.clamp(max=0.999))[:, 0]
        found = setup.learner.action_log_prob(now, action)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


class Watching(Td3Learner):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.seen = []

    def critic_loss(self, q, target):
        self.seen.append((self.batch["reward"], (q - target).abs().sum(0).detach()))
        return super().critic_loss(q, target)

    def policy_loss(self, q):
        self.seen.append((self.policy_action, self.taken_action, len(q)))
        return super().policy_loss(q)


def test_a_delayed_update_deals_out_its_rows_and_shows_them_to_the_losses():
    with filled(on_pendulum("td3", Watching, policy_delay=3, critics=5)) as (setup, batch):
        action = setup.model["pi"](batch.data["obs"][0, 2::3]).tanh()
        priorities = setup.learn(batch).priorities
        *steps, (policy_action, taken_action, critics) = setup.learner.seen
    assert (len(steps), critics) == (3, 5)
    for first, (reward, errors) in enumerate(steps):
        assert torch.equal(reward, batch.data["reward"][first::3])
        torch.testing.assert_close(priorities[first::3], errors)
    assert policy_action.requires_grad
    torch.testing.assert_close(policy_action, action)
    torch.testing.assert_close(taken_action, batch.data["action"][2::3] / 2)


class Tqc(SacLearner):
    capturable = True

    def combine_critics(self, q):
        return q.permute(1, 0, 2).flatten(1).sort(1).values[:, : -2 * len(q)]

    def policy_loss(self, q, log_prob):
        return self.temperature * log_prob - q.mean(0)


class Redq(SacLearner):
    capturable = True

    def combine_critics(self, q):
        return q[torch.randperm(len(q))[:2]].amin(0)


def test_truncated_quantiles_make_the_target():
    settings = on_pendulum(learner=Tqc, critics=3, critic_head="quantile", atoms=4)
    with filled(settings) as (setup, batch), torch.no_grad():
        learner, data, later = setup.learner, batch.data, batch.data["obs"][1]
        torch.manual_seed(0)
        target = learner.critic_target(data)
        torch.manual_seed(0)
        action, log_prob = learner.sample_action(later)
        quantiles = learner.target_critics({"observation": later, "action": action})
    for row in (0, 5):
        kept = tensor(sorted(quantiles[:, row].flatten().tolist())[:6]) - 0.1 * log_prob[row]
        torch.testing.assert_close(target[row], data["reward"][row] + data["discount"][row] * kept)


@pytest.mark.parametrize(
    "settings",
    [
        on_pendulum(learner=Tqc, critics=3, critic_head="quantile", atoms=4),
        on_pendulum(learner=Redq, critics=4, policy_delay=2),
        on_pendulum("td3", critic_head="categorical", atoms=5, joint_batch=True, critics=1),
    ],
    ids=["tqc", "redq", "td3"],
)
def test_other_critics_are_captured(settings):
    assert_captured_updates_agree(settings, updates=5)


class Averaging(SacLearner):
    def critic_target(self, data):
        return self.critic_head.target_value(super().critic_target(data))


@pytest.mark.parametrize("head", ["categorical", "quantile"])
def test_a_scalar_target_is_refused_for_a_distribution(head):
    with (
        filled(on_pendulum(learner=Averaging, critic_head=head, atoms=7)) as (setup, batch),
        pytest.raises(hucc.ConfigError, match=r"Averaging.critic_target: .* shape \[\d+, 7\]"),
    ):
        setup.learn(batch)


@pytest.mark.parametrize("keys", [["atoms=5"], ["value_range=[0,1]", "critic_head=quantile"]])
def test_a_key_of_another_head_is_refused(keys):
    with pytest.raises(hucc.ConfigError, match=r"has no effect, because agent\.critic_head"):
        hucc.compose("agent=sac", "env=pendulum", *(f"agent.{key}" for key in keys))


def test_crossq_bootstraps_from_its_own_critics_and_is_captured(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/crossq")
    monkeypatch.chdir(ROOT / "examples/crossq")
    small = "env=pendulum", "model.hidden=[8]", "model.q.hidden=[8]", "model.warmup=2"
    config = hucc.compose("experiment=crossq", *small, config_dir="conf").to_dict()
    settings = {name: config[name] for name in ("env", "agent", "model")}
    with filled(settings) as (setup, batch):
        for parameter in setup.learner.target_critics.parameters():
            parameter.fill_(torch.nan)
        before = setup.model["q"][0].state_dict()
        before = {name: each.clone() for name, each in before.items()}
        assert setup.learn(batch).priorities.isfinite().all()
        after = setup.model["q"][0].state_dict()
        assert not any(
            torch.equal(before[name], after[name]) for name in before if "weight" in name
        )
    assert_captured_updates_agree(settings, updates=5)


class OwnTarget(SacLearner):
    def critic_target(self, data):
        later = self.observation(data, 1)
        q = self.q_values(self.target_critics, later, self.sample_action(later)[0])
        return data["reward"] + data["discount"] * q.amin(0)


BATCH_NORM = {"model": {"kind": "batch_norm_mlp", "hidden": [8]}}


def test_a_target_that_a_variant_reads_in_eval_mode_follows_the_critics_statistics():
    settings = on_pendulum(learner=OwnTarget, joint_batch=True, polyak=0.5) | BATCH_NORM
    with filled(settings) as (setup, batch):
        setup.learn(batch)
        online = setup.learner.critics[0].norms[0].running_mean
        assert online.abs().min() > 0
        torch.testing.assert_close(
            setup.learner.target_critics[0].norms[0].running_mean, online / 2
        )


class Shifting(SacLearner):
    def policy_loss(self, q, log_prob):
        (slope,) = torch.autograd.grad(q.sum(), self.policy_action, retain_graph=True)
        self.log_metric("net_share", slope.sum().abs() / slope.abs().sum())
        return super().policy_loss(q, log_prob)


def test_batch_norm_does_not_hide_a_shift_of_all_actions_without_a_joint_batch():
    with filled(on_pendulum(learner=Shifting) | BATCH_NORM) as (setup, batch):
        assert setup.learn(batch).metrics["net_share"] > 1e-3


class Unsplit(SacLearner):
    def update(self, data, weights):
        return hucc.Update({}, self.fit_critics(data, weights))


def test_an_update_that_ignores_the_policys_delay_is_refused():
    with (
        filled(on_pendulum(learner=Unsplit, policy_delay=3)) as (setup, batch),
        pytest.raises(hucc.ConfigError, match=r"agent\.policy_delay: Unsplit\.update gets 3"),
    ):
        setup.learn(batch)


class Biased(nn.Sequential):
    """Each BatchNorm cancels the bias before it, whose gradient is then only rounding error."""

    capturable = True

    def __init__(self, inputs, outputs):
        first = nn.BatchNorm1d(inputs), nn.Linear(inputs, 64), nn.BatchNorm1d(64), nn.ReLU()
        second = nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU()
        super().__init__(*first, *second, nn.Linear(64, outputs))


def test_steps_on_rounding_errors_are_no_mismatch_of_the_record():
    settings = on_pendulum("xqc") | {"model": {"kind": f"{__name__}:Biased"}, "seed": 1}
    changes = {"learner": {"graph": True}, "replay": {"batch_size": 64}, "optim": {"lr": 1e-3}}
    with filled(settings, **changes) as (setup, _):
        updater = Updater(setup)
        for number in range(18):
            updater.update(setup.prefetcher.load(first_batch(setup)), number)
        updater.check()
        assert updater.captured_updates == 15

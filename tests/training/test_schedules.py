import numpy as np
import pytest
import torch
from helpers import tiny

import hucc
from hucc import _native
from hucc.agents.dqn import DqnLearner
from hucc_launch.folders.metrics import read_metrics

CASES = [
    ({"values": [1, 0]}, {0: 1, 25: 0.75, 100: 0, 200: 0}),
    ({"values": [1, 0.2], "at": [0.1, 0.5]}, {0: 1, 30: 0.6, 60: 0.2}),
    ({"kind": "cosine", "values": [0, 4, 0], "at": [0, 30, 60]}, {10: 1, 30: 4, 40: 3, 99: 0}),
    ({"kind": "steps", "values": [3, 2]}, {0: 3, 49: 3, 50: 2}),
    (0.3, {0: 0.3, 99: 0.3}),
]


@pytest.mark.parametrize(("given", "expected"), CASES)
def test_values_by_hand_in_python_and_in_the_core(given, expected):
    schedule = hucc.Schedule.parse(given)
    assert hucc.Schedule.parse(schedule.to_dict()) == schedule
    assert {step: schedule.value_at(step, 100) for step in expected} == pytest.approx(expected)

    fields = {"obs": hucc.Field((), "float32"), "x": hucc.Field((), "float32")}
    echo = _native.BatchRunner(fields, {"y": fields["x"]}, 1, lambda i, o: o["y"].fill(i["x"][0]))
    for step, value in expected.items():
        (progress := _native.Progress()).add_steps(step)
        parts = schedule.kind, schedule.points(100), schedule.values, progress
        found = _native.ScheduledInput(echo, "x", *parts)({"obs": np.zeros(1, np.float32)})
        assert found["y"] == pytest.approx([value])


@pytest.mark.parametrize(
    "bad", ["2", "fast", "{values:[]}", "{at:[0.5,0.1]}", "{at:[0]}", "{kind:exponential}"]
)
def test_a_bad_schedule_is_refused_by_key(bad):
    with pytest.raises(hucc.ConfigError, match=r"^agent\.epsilon"):
        hucc.compose("agent=dqn", f"agent.epsilon={bad}")


class Reporting(DqnLearner):
    weight = hucc.Schedule(values=(1,))

    def update(self, data, weights):
        doubled = self.weight.now()
        doubled *= 2  # which must not change the schedule
        return hucc.Update(super().update(data, weights).metrics | {"weight": self.weight.now()})


def test_a_captured_update_follows_a_users_schedule(tmp_path):
    agent = {"kind": "dqn", "learner": f"{__name__}:Reporting"}
    agent["learner_args"] = {"weight": {"values": [0, 2000]}}
    hucc.train(tiny(agent=agent, deterministic=True, learner={"graph": True}), tmp_path)
    rows = [row for row in read_metrics(tmp_path) if row["step"] > 500]
    assert [row["step"] - row["train/weight"] for row in rows] == pytest.approx([125] * 7, abs=30)


def test_a_larger_budget_says_that_it_stretches_a_schedule(tmp_path):
    config = tiny(agent={"kind": "dqn"}, max_steps=300)
    hucc.train(config, tmp_path)
    hucc.train(config.with_changes({"max_steps": 400}), tmp_path)
    assert "the schedule of agent.epsilon follows max_steps" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize("how", ["chained", "closed form", "by hand"])
def test_the_ramp_multiplies_a_users_own_rate(how):
    optim = {"kind": "sgd", "lr": 8, "momentum": 0, "max_grad_norm": None, "lr_ramp": 4}
    with hucc.setup_training(tiny(optim=optim)) as setup:
        optimizer, bias = setup.optimizers["q"], setup.model["q"].layers[0].bias
        if how == "chained":
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        elif how == "closed form":
            scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda count: 0.5**count)
        rates = []
        for count in range(5):
            setup.set_learning_rates(count)
            bias.detach().zero_()
            bias.grad = -torch.ones_like(bias)
            optimizer.step()
            rates.append(bias[0].item())
            if how == "by hand":
                optimizer.param_groups[0]["lr"] = 4 * 0.5**count
            else:
                scheduler.step()
    assert rates == [8 / 4, 4 * 2 / 4, 2 * 3 / 4, 1, 0.5]

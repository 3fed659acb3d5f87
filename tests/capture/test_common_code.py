"""What people commonly write in an update is captured as it is, and does what it does in torch."""

import math

import pytest
import torch
from helpers import same_weights
from plain_learner import Plain, how, trained
from small_agents import filled
from test_operations import captured
from torch.distributions import MultivariateNormal
from torch.nn import functional
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint

import hucc
from hucc.capture.trace import NotCapturableError
from hucc.training.updates.updater import Updater

OPTIMISERS = "Adam AdamW SGD RMSprop Adagrad Adadelta Adamax NAdam RAdam ASGD Rprop Adafactor"


def compared(prepare, updates=12, most_in_torch=4, **changes):
    """Makes updates with a record and in torch. Returns the refusal, if there was one."""
    found, refusal = [], None
    for graph in ("auto", False):
        with filled({}, learner={"graph": graph}, **changes) as (setup, batch):
            setup.learner = prepare(setup)
            updater = Updater(setup)
            results = [updater.update(batch, number).metrics for number in range(updates)]
            metrics = [{k: torch.as_tensor(v).item() * 1.0 for k, v in m.items()} for m in results]
            found.append((setup.model.state_dict(), metrics))
            if graph:
                refusal = updater.refusal
                assert refusal or updater.captured_updates >= updates - most_in_torch
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)
    return refusal


@pytest.mark.parametrize("name", OPTIMISERS.split())
def test_an_optimiser_with_its_default_arguments_follows_a_schedule(name):
    def prepare(setup):
        first, *others = setup.model["q"].parameters()
        groups = [{"params": [first], "lr": 0.02}, {"params": others}]
        setup.optimizers["q"] = getattr(torch.optim, name)(groups)
        vars(setup).pop("rate_schedules", None)
        return Plain(setup)

    assert compared(prepare, optim={"lr_ramp": 6, "lr_drops": [9]}) is None


def reporting(function):
    """Returns a learner whose update ends with `function(loss)`."""

    class Reporting(Plain):
        capturable = True

        def update(self, data, weights):
            return function(super().update(data, weights).metrics["loss"].detach())

    return Reporting


def in_a_literal(loss):
    return hucc.Update({"a": loss.item(), "b": float(loss * 2), "c": (loss > 0).sum().item()})


def with_arithmetic(loss):
    total = 0.0
    for factor in (1, 2):
        total += (loss * factor).item()
    return hucc.Update(metrics=dict(a=total / 2, b=1 - loss.item()))  # noqa: C408


def in_a_comprehension(loss):
    tensors = {"a": loss, "b": loss.sqrt()}
    metrics = {name: float(each) for name, each in tensors.items()}
    metrics["c"] = -loss.item()
    metrics.update(d=loss.item())
    return hucc.Update(metrics | {"e": 2})


@torch.no_grad()
def statistics(loss):
    return loss * 2, {"a": loss.item()}


def from_a_helper(loss):
    doubled, metrics = statistics(loss)
    update = hucc.Update({**metrics, "b": doubled})
    update.metrics["c"] = loss.item()
    return update._replace(metrics=update.metrics | {"d": float(loss)})


@pytest.mark.parametrize(
    "function", [in_a_literal, with_arithmetic, in_a_comprehension, from_a_helper]
)
def test_a_value_that_is_read_only_for_a_metric_is_captured(function):
    assert compared(reporting(function)) is None


def steers(loss):
    value = float(loss)
    return hucc.Update({"a": value, "b": 1 if value < 0.9 else 0})


def steers_from_the_metrics(loss):
    update = in_a_literal(loss)
    return update if update.metrics["b"] < 1.8 else hucc.Update({"a": 0, "b": 0, "c": 0})


def is_computed_with(loss):
    return hucc.Update({"a": math.sqrt(loss.item())})


def is_scaled_as_a_float(loss):
    return hucc.Update({"a": float(loss) * 2})


def steers_by_an_alias(loss):
    metrics = alias = {}
    metrics["a"] = float(loss)
    return hucc.Update({"b": alias["a"] < 0.9})


def is_added_to(loss):
    metrics = {"a": float(loss)}
    metrics["a"] += 1
    return hucc.Update(metrics)


class Tracker:
    def update(self, value):
        LATEST.fill_(value < 0.9)


LATEST = torch.zeros(())


def goes_to_a_tracker(loss):
    tracker = Tracker()
    tracker.update(value=loss.item())
    return hucc.Update({"a": LATEST.clone()})


def is_a_key(loss):
    return hucc.Update({"a": max([loss, 1.8 - loss], key=as_float)})


def as_float(x):
    return float(x)


def is_put_in_a_tensor(loss):
    values = torch.zeros(1)
    values[0] = float(loss)
    return hucc.Update({"a": values})


@pytest.mark.parametrize(
    "function",
    [
        steers,
        steers_from_the_metrics,
        is_computed_with,
        is_scaled_as_a_float,
        steers_by_an_alias,
        is_added_to,
        goes_to_a_tracker,
        is_a_key,
        is_put_in_a_tensor,
    ],
)
def test_any_other_use_of_a_value_runs_in_torch(function):
    assert "reads a tensor's value in Python" in compared(reporting(function), updates=4)


def asserts(x):
    assert (x < 5).all(), "too large"


def asserts_several(x):
    assert x.shape == (1,) and not x.isnan().any() and 0 <= x.max() <= 5  # noqa: PT018


def asserts_an_item(x):
    assert abs(x.item()) < 5


def asserts_a_bool(x):
    assert not (x > 5).any().item()


def asserts_finite(x):
    assert math.isfinite(float(1 / (7 - x)))


def asserts_close(x):
    assert torch.allclose(x, torch.ones(1), atol=2)


def asserts_equal(x):
    assert x.equal(x.clamp(max=5))


def asserts_each(x):
    assert all(each < 5 for each in (x, None, -x) if each is not None)


def asserts_if_given(x, limit=5):
    assert limit is None or x < limit


def raises(x):
    if x.isnan().any() or x > 5:
        raise FloatingPointError(f"it is {x}")


@pytest.mark.parametrize(
    "function",
    [
        asserts,
        asserts_several,
        asserts_an_item,
        asserts_a_bool,
        asserts_finite,
        asserts_close,
        asserts_equal,
        asserts_each,
        asserts_if_given,
        raises,
    ],
)
def test_an_assertion_fails_when_it_would_in_torch(function):
    x = torch.ones(1)
    _, program, _ = captured(lambda: function(x))
    x.fill_(2)
    program.native.run()
    x.fill_(7)
    kind = FloatingPointError if function is raises else AssertionError
    with pytest.raises(kind):
        function(x)
    with pytest.raises(kind, match=f"at .*code.py:{function.__code__.co_firstlineno + 1}"):
        program.native.run()


def test_torchs_own_check_of_a_gradient_is_repeated():
    x = torch.ones(2, requires_grad=True)
    x.grad = torch.ones(2)
    _, program, _ = captured(lambda: torch.nn.utils.clip_grad_norm_(x, 1, error_if_nonfinite=True))
    program.native.run()
    x.grad.fill_(math.inf)
    with pytest.raises(RuntimeError, match="error_if_nonfinite"):
        program.native.run()


def assigns(x, i):
    y = x * 2
    y[i], y[1:, i], y[..., i, None] = x[0].double(), 3, y[:, :1] + x[:, 1:2]
    y[i] += x[1]
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i] * x[:, i] + x[None, 1, i].sum() - x[..., i, 1:].clone().mean(),
        assigns,
        lambda x, i: torch.add(x, x.sin(), alpha=i).sub_(x, alpha=x.detach().mean()),
        lambda x, i: torch.addcdiv(x, x, x.exp(), value=i / 2).addcmul_(x, x, value=i),
        lambda x, i: x * torch.full_like(x, i) + x.new_full([4], x.detach().max()),
        lambda x, i: torch.cov(x) + torch.corrcoef(x),
        lambda x, i: sum(x[each] for each in torch.arange(3)),
        lambda x, i: functional.gaussian_nll_loss(x, x.T, x.exp()),
        lambda x, i: MultivariateNormal(x, x @ x.T + torch.eye(4)).log_prob(x.T),
        lambda x, i: checkpoint(torch.tanh, x * i, use_reentrant=False, preserve_rng_state=False),
    ],
)
def test_a_tensor_that_torch_itself_would_read_may_change(function):
    def passes():
        y = function(x, i)
        return y, torch.autograd.grad(y.square().sum(), x)[0]

    torch.manual_seed(0)
    x, i = torch.randn(4, 4, requires_grad=True), torch.tensor(1)
    expected = passes()
    found, program, _ = captured(passes)
    torch.testing.assert_close(found, expected)
    for position in (3, -2):
        x.detach().normal_(), i.fill_(position)
        program.native.run()
        torch.testing.assert_close(found, passes(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.gaussian_nll_loss(x, x, x + 1),
        lambda x: MultivariateNormal(x[0], x + 9 * torch.eye(2)),
    ],
)
def test_torchs_own_check_of_an_argument_is_repeated(function):
    x = torch.zeros(2, 2)
    _, program, _ = captured(lambda: function(x))
    program.native.run()
    x[0, 1] = -2
    for run in (lambda: function(x), program.native.run):
        with pytest.raises(ValueError, match=r"negative|matrix"):
            run()


def catches_a_bad_matrix(x, i):
    try:
        return MultivariateNormal(x[0], x)
    except ValueError:
        return None


def changes_a_constant(x, i):
    position = torch.zeros(2, dtype=torch.int64)
    first = position[0]
    position.add_(i)
    return x[first]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i].add_(1),
        lambda x, i: x[i] * x.add_(1),
        lambda x, i: x[torch.randint(2, ())],
        lambda x, i: torch.cov(x, fweights=i.expand(2)),
        lambda x, i: torch.distributions.constraints.positive_definite.check(x),
        changes_a_constant,
        catches_a_bad_matrix,
    ],
)
def test_a_view_that_moves_or_another_read_of_torchs_is_refused(function):
    x, i = torch.eye(2), torch.tensor(1)
    with pytest.raises(NotCapturableError, match=r"test_common_code.py:\d+ (reads|calls)"):
        captured(lambda: function(x, i))


@pytest.mark.parametrize("rule", [None, swa_utils.get_ema_multi_avg_fn(0.8)], ids=["swa", "ema"])
def test_an_averaged_model_follows_the_network(rule):
    class Averaging(Plain):
        capturable = True

        def __init__(self, setup):
            super().__init__(setup)
            self.average = swa_utils.AveragedModel(self.network, multi_avg_fn=rule)
            self.every(6, self.average.n_averaged.zero_)

        def update(self, data, weights):
            super().update(data, weights)
            self.average.update_parameters(self.network)
            return hucc.Update({"q": self.average(data["obs"][0]).mean()})

    assert compared(Averaging, updates=11, optim={"lr": 0.01}, most_in_torch=7) is None


def test_a_scheduler_can_step_between_updates():
    def prepare(setup):
        learner = Plain(setup)
        learner.scheduler = torch.optim.lr_scheduler.ExponentialLR(learner.optimizer, 3)
        learner.every(6, learner.scheduler.step)
        return learner

    assert compared(prepare, most_in_torch=5) is None


def has_an_alternative(x):
    assert x < 5 or x > 6


def has_a_choice(x):
    assert max(x, -x) < 5


def skips_some(x):
    assert all(each < 5 for each in (x, -x) if each > 0)


def filters(x):
    assert all(filter(None, [x > 0]))


def catches(x):
    try:
        asserts(x)
    except AssertionError:
        x.zero_()


def does_more_than_raise(x):
    if x > 5:
        x.zero_()
        raise ValueError


@pytest.mark.parametrize(
    "function",
    [has_an_alternative, has_a_choice, skips_some, filters, catches, does_more_than_raise],
)
def test_a_test_that_may_do_anything_else_is_refused(function):
    x = torch.ones(1)
    with pytest.raises(NotCapturableError, match="reads a tensor's value"):
        captured(lambda: function(x))


def test_an_assertion_fails_the_run_at_its_update(tmp_path):
    steps = torch.zeros(())

    def scale(self, loss):
        assert steps.add_(1) < 30, "thirty"
        return 1.0

    with pytest.raises(AssertionError, match=r"thirty, at .*test_common_code.py"):
        trained(tmp_path, scale, replay={"samples_per_insert": 64})
    assert how(tmp_path).startswith("captured")
    assert steps == 30


def test_a_learners_own_generator_gives_the_numbers_that_it_gives_in_torch():
    class Drawing(Plain):
        capturable = True

        def __init__(self, setup):
            super().__init__(setup)
            self.generator = torch.Generator().manual_seed(1)

        def scale(self, loss):
            own = {"generator": self.generator}
            picked = torch.rand(5, **own)[torch.randperm(5, **own)[:2]]
            return picked.sum() + torch.poisson(loss.detach() + 1, **own)

    assert compared(Drawing) is None


class Everyday(Plain):
    capturable = True

    def __init__(self, setup):
        super().__init__(setup)
        self.generator = torch.Generator().manual_seed(1)
        self.optimizer = torch.optim.AdamW(self.network.parameters())
        self.other = torch.optim.RAdam(self.network.parameters())
        self.average = swa_utils.AveragedModel(self.network)

    def scale(self, loss):
        assert loss.isfinite()
        shape = loss.detach().double().exp()
        weight = torch.distributions.Gamma(shape, shape).sample().float()
        self.average.update_parameters(self.network)
        averages = next(self.average.parameters()).detach()
        return weight + averages[torch.randint(4, (), generator=self.generator)].sum().abs()

    def update(self, data, weights):
        loss = super().update(data, weights).metrics["loss"]
        self.other.step()
        return hucc.Update({"loss": loss.item()})


def test_a_run_with_all_of_these_resumes_bit_for_bit(tmp_path):
    def prepare(setup):
        setup.learner = Everyday(setup)

    trained(tmp_path / "whole", prepare=prepare)
    for steps in (400, 600, 800):
        trained(tmp_path / "parts", prepare=prepare, max_steps=steps)
    assert how(tmp_path / "parts").count("captured") == 3
    assert same_weights(tmp_path / "whole", tmp_path / "parts")

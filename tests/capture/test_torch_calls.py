"""An operation that the core lacks is one step that calls torch."""

import random
import threading
import zlib

import pytest
import torch
from helpers import same_weights
from plain_learner import how, trained
from test_operations import captured, compare, places, strided
from torch import distributions, nn
from torch.nn import functional as F

from hucc.capture.trace import NotCapturableError
from hucc.training.updates import updater

LIBRARY = torch.library.Library("hucc_tests", "DEF")
for _schema, _kernel in {
    "add(Tensor x, Tensor y) -> Tensor": lambda x, y: x - y,
    "triple_(Tensor(a!) x) -> ()": lambda x: [x.mul_(3), None][1],
    "jitter(Tensor x) -> Tensor": lambda x: x + torch.rand(()),
    "positive(Tensor x) -> Tensor": lambda x: x[x > 0],
}.items():
    LIBRARY.impl(LIBRARY.define(_schema), _kernel, "CPU")
CUSTOM = torch.ops.hucc_tests


def changed_in_place(x, y):
    z = x.detach() * 2
    before = z + 1
    z[1:].erfinv_().nan_to_num_(0, 0, 0).clamp_(-1, 1)
    CUSTOM.triple_(z[:, 0])
    z.scatter_reduce_(1, places(y, 2), y.detach(), "amax")
    return before, z + 1, places(x, 3).logical_or_(y > 0)


def with_running_statistics(x, y):
    mean, variance = torch.zeros(x.shape[1]).double(), torch.ones(x.shape[1]).double()
    F.batch_norm(x.double(), mean, variance, training=True)
    return mean + 1, variance + 1


CASES = {
    "special": lambda x, y: ((x.abs() + 1).lgamma(), x.erfc(), torch.hypot(x, y)),
    "order": lambda x, y: (*x.median(1), *x.kthvalue(2, 2), *y.cummax(0), x.logcumsumexp(1)),
    "float64": lambda x, y: ((x.double() * y).sum(1).float(), (x.double() @ y.double().mT).float()),
    "bfloat16": lambda x, y: (x.bfloat16() * torch.tensor(2, dtype=torch.bfloat16)).float(),
    "complex": lambda x, y: torch.fft.rfft(x.detach()).abs(),
    "integers": lambda x, y: (
        3 ** places(x, 5),
        torch.bucketize(x.contiguous(), torch.arange(3.0)),
    ),
    "algebra": lambda x, y: torch.linalg.cholesky(x @ x.mT + 9 * torch.eye(x.shape[1])),
    "empty": lambda x, y: (x[:, :0].lgamma().sum(), x.erfc()),
    "out": lambda x, y: torch.erfc(x.detach(), out=torch.empty(0)),
    "foreach": lambda x, y: torch._foreach_add([x.detach(), y.detach().double()], 2),
    "known size": lambda x, y: x[0, 0, :2].repeat_interleave(torch.tensor([1, 2]), output_size=3),
    "custom": lambda x, y: CUSTOM.add(x.detach(), y.detach()),
    "in place": changed_in_place,
    "statistics": with_running_statistics,
}


@pytest.mark.parametrize("name", CASES)
def test_an_operation_and_its_gradient_equal_torchs(name):
    for seed in range(2):
        rng = random.Random(zlib.crc32(f"{name} {seed}".encode()))
        torch.manual_seed(rng.getrandbits(32))
        shape = [rng.randint(2, 9) for _ in range(3)]
        x, y = (strided(shape, rng).requires_grad_() for _ in range(2))
        compare(lambda x=x, y=y: CASES[name](x, y), [x, y], calls_torch=True)


def test_packed_sequences_are_refused():
    x, lengths = torch.ones(3, 2, 1), torch.tensor([3, 2])
    with pytest.raises(NotCapturableError, match=r"_pack_padded_sequence .* depends on the data"):
        captured(lambda: nn.utils.rnn.pack_padded_sequence(x, lengths))


def test_an_lstm_in_both_directions():
    torch.manual_seed(0)
    lstm, x = nn.LSTM(5, 7, bidirectional=True), torch.empty(4, 3, 5, requires_grad=True)
    compare(lambda: lstm(x)[0], [x, *lstm.parameters()], calls_torch=True)


def test_an_error_is_torchs_own_even_if_nothing_uses_the_result():
    x = torch.eye(2)
    _, program, _ = captured(lambda: torch.linalg.cholesky(x).shape)
    x.neg_()
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        program.native.run()
    x.neg_()
    program.native.run()


def test_a_custom_operator_whose_shape_changes_is_an_error():
    x = torch.ones(3)
    _result, program, _ = captured(lambda: CUSTOM.positive(x))
    x[1:] = 0
    with pytest.raises(RuntimeError, match=r"positive at .*py:\d+ changed its shape"):
        program.native.run()


def test_several_threads_can_run_one_program():
    x = torch.zeros(3, dtype=torch.float64)
    _, program, _ = captured(lambda: x.add_(1))
    threads = [
        threading.Thread(target=lambda: [program.native.run() for _ in range(200)], daemon=True)
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert x.tolist() == [601] * 3


def noisy(self, loss):
    weight = distributions.Beta(1 + loss.detach(), 2).sample()
    return CUSTOM.jitter(weight) + torch.rand(())


def test_a_run_draws_what_torch_would_and_neither_bursts_nor_checks_change_it(
    tmp_path, monkeypatch
):
    changes = {"replay": {"alpha": 0}, "optim": {"eps": 1e-3}}
    ours = trained(tmp_path / "bursts", noisy, **changes)
    theirs = trained(tmp_path / "torch", noisy, learner={"graph": False}, **changes)
    monkeypatch.setattr(updater.Updater, "burst", lambda *_: None)
    monkeypatch.setattr(updater, "_CHECK_INTERVAL", 0.01)
    trained(tmp_path / "single", noisy, **changes)

    assert "which calls torch for _sample_dirichlet, jitter" in how(tmp_path / "bursts")
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())
    assert same_weights(tmp_path / "bursts", tmp_path / "single")

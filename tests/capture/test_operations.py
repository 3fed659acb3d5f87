"""Each operation that a program can run, against torch, on seeded random shapes and strides.

`make sanitize` runs this file under AddressSanitizer too.
"""

import math
import random
import zlib

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional as F

from hucc import _native
from hucc.capture.lowerings import _find
from hucc.capture.lowerings.registry import LOWERINGS
from hucc.capture.noise import NoiseRows
from hucc.capture.program import build_program
from hucc.capture.recorder import Recorder
from hucc.capture.trace import NotCapturableError

CPU, POOLS = torch.device("cpu"), [_native.ThreadPool(size) for size in (1, 3)]
SPECIAL = torch.tensor([0, -0.0, 1, -1, 0.5, 2.5, -1.5, 1e-30, -1e-6, 30, -30, 88, -100, 1e10, 200])
SPECIAL = torch.cat([SPECIAL, torch.tensor([math.inf, -math.inf, math.nan])])


def names(text, *modules):
    return {n: next(getattr(m, n) for m in modules if hasattr(m, n)) for n in text.split()}


def places(x, size):
    """Indices below `size` that depend on x."""
    return (x.detach().abs() * 1000).long() % size


def unique_places(x):
    """A different index along axis 1 for each of x's rows and columns."""
    return places(x[:, :1], x.shape[1])


def in_place(x, y):
    z = x.clone()
    z[1:].mul_(y[1:]).add_(2).clamp_(-1, 3)
    z[0] = y[0]
    z[:, 0].zero_()
    return z.masked_fill_(y > 1, 7).lerp_(y, 0.3)


def assigned(x, y):
    z = x.clone()
    z[torch.arange(len(x)), unique_places(y)[:, 0, 0]] = y[:, 0]
    return z


def by_a_mask(x, y):
    z = x.clone()
    z[y > 0] = 2
    z[y[:, :, 0] > 1] = -1
    return z


def selections(x, y):
    z, rows, counts = x.clone(), y[:, :, 0] > y[:, :, 0].mean(), places(x, 9)
    counts[y > 0] -= 1
    z[~rows] += 0.5 * y[~rows] ** 2
    z[y > 9] = x[y > 9]
    losses = F.mse_loss(x[rows], y[rows]), F.huber_loss(x[rows], y[rows].detach(), "sum", 0.5)
    return z, counts, x[x > 0].log().sum(), (1 - x[rows]).abs().mean(), *losses


def moments(x, y):
    normal = distributions.Normal(x, y.exp())
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    other = distributions.Normal(y, 2.0)
    return (
        normal.log_prob(y),
        normal.entropy(),
        squashed.log_prob(y.tanh() * 0.9),
        distributions.kl_divergence(normal, other),
        distributions.Independent(normal, 1).log_prob(x * 2),
    )


def categorical(x, y):
    first, second = distributions.Categorical(logits=x), distributions.Categorical(y.softmax(-1))
    coin = distributions.Bernoulli(logits=x)
    chosen = places(y[..., 0], x.shape[-1])
    return (
        first.log_prob(chosen),
        first.entropy(),
        second.log_prob(chosen),
        coin.entropy(),
        distributions.kl_divergence(first, second),
    )


def attention(x, y):
    q, k = (torch.stack([each, each.cos()], 1) for each in (x, y))
    mask = y[0, :, :1] + y[1, :, 0] > 0.5  # some queries see no key
    return (
        F.scaled_dot_product_attention(q, k[:, :, 1:], q[:, :, 1:]),
        F.scaled_dot_product_attention(q[:, :1], k[:, :1], q[:, 1:], is_causal=True, scale=0.3),
        F.scaled_dot_product_attention(q, k, k, mask),
        F.scaled_dot_product_attention(x, y, y, mask),
    )


def with_foreach(x, y):
    tensors = [x.detach().clone(), y.detach()[0].clone()]
    torch._foreach_mul_(tensors, 2.0)
    torch._foreach_addcmul_(tensors, [y, x[0]], [y, y[0]], 0.5)
    return *tensors, *torch._foreach_norm(tensors), *torch._foreach_add(tensors, [x, y[0]], alpha=3)


UNARY = names(
    "abs neg exp expm1 exp2 tanh sigmoid erf sin cos atan sinh cosh floor ceil round trunc "
    "sign relu relu6 silu mish gelu elu selu softplus leaky_relu hardtanh logsigmoid softsign "
    "square isnan isinf isfinite nan_to_num logical_not",
    torch,
    F,
)
OF_POSITIVE = names("log log1p log2 log10 sqrt rsqrt reciprocal", torch)
BINARY = names(
    "add sub mul maximum minimum lt le gt ge eq ne logical_and logical_or logical_xor", torch
)
# Each takes two float tensors with three axes, and the same shape.
CASES = {
    **{name: lambda x, y, f=f: f(x) for name, f in UNARY.items()},
    **{name: lambda x, y, f=f: f(x.abs() + 0.1) for name, f in OF_POSITIVE.items()},
    **{name: lambda x, y, f=f: (f(x, y), f(x[0], y[:, :1])) for name, f in BINARY.items()},
    **{
        f"{name} of integers": lambda x, y, f=f: f(places(x, 9) - 4, places(y, 5).int())
        for name, f in BINARY.items()
    },
    **{
        name: lambda x, y, f=f: (f(x), f(x, 1), f(y, -1, keepdim=True), f(x, 0))
        for name, f in names("sum mean amax amin argmax argmin var std", torch).items()
    },
    "by a mask": by_a_mask,
    "selections": selections,
    "tan": lambda x, y: (x.sigmoid().logit(), x.tanh().tan(), (x.tanh() * 0.9).atanh()),
    "gelu by tanh": lambda x, y: F.gelu(x, approximate="tanh"),
    "scalars": lambda x, y: (2 - x, x / 3, 1 / (y * y + 1), x.add(y, alpha=-2), x.sub(1, alpha=3)),
    "division": lambda x, y: (x / (y.abs() + 1), torch.atan2(x, y), torch.logaddexp(x, y)),
    "rounded division": lambda x, y: [
        f(a, b)
        for a, b in ((places(x, 99) - 50, places(y, 5) * 2 - 5), ((x * 8).round().detach(), -1.5))
        for f in (
            torch.floor_divide,
            torch.remainder,
            torch.fmod,
            lambda a, b: a.div(b, rounding_mode="trunc"),
        )
    ],
    "powers": lambda x, y: (
        x**2,
        x**3,
        (y * y + 1) ** -1.5,
        0.9**x,
        (x * x + 1) ** y,
        places(x, 5) ** 2,
    ),
    "clamp": lambda x, y: (
        x.clamp(-1, 0.5),
        x.clamp(min=0),
        x.clamp_max(y),
        places(x, 9).clamp(2, 5),
    ),
    "lerp": lambda x, y: (x.lerp(y, 0.2), x.lerp(y, 0.9), x.lerp(y, y.sigmoid())),
    "addcmul": lambda x, y: (x.addcmul(y, x, value=2), x.addcdiv(x, y.abs() + 1, value=-1)),
    "xlogy": lambda x, y: torch.xlogy(x.relu().detach(), y.abs() + 0.1),
    "where": lambda x, y: (
        torch.where(x > 0, x, y),
        torch.where(y < 0, 1, 0),
        x.masked_fill(y > 0, -9),
    ),
    "bools": lambda x, y: (
        (x > 0) & (y > 0),
        (x > 0) | ~(y > 0),
        (x > 0) ^ (y > 0),
        (x > 0) * y,
        (y > 0).sum(1),
    ),
    "bits": lambda x, y: (places(x, 99) & places(y, 99), places(x, 99) | 5, ~places(x, 9) ^ 3),
    "casts": lambda x, y: (
        (x * 9).int().float(),
        places(x, 256).to(torch.uint8) + 200,
        x.double().float(),
        places(x, 3).bool(),
        places(x, 200).to(torch.uint8) / 255,
        places(x, 2).to(torch.uint8).any(1),
        places(x, 9).to(torch.int8).short(),
    ),
    "in place": in_place,
    "out": lambda x, y: torch.mul(x.detach(), y.detach(), out=torch.empty(x.shape)),
    "constants": lambda x, y: (
        x * torch.tensor(2.0).add_(y.sum()),
        x + torch.arange(x.shape[2]) + torch.linspace(0, 1, x.shape[2]),
        x.new_ones(3) + torch.ones(3) + torch.zeros(3) + x.new_full((3,), 2) + x.new_zeros(1),
        torch.full_like(x, 3) + torch.full((1,), 0.5) + torch.zeros_like(x),
    ),
    "several axes": lambda x, y: (x.sum((0, 2)), x.mean((1, 2), keepdim=True), x.amax((0, 1))),
    "extrema": lambda x, y: (
        *x.max(1),
        *x.min(2, keepdim=True),
        x.max(),
        y.min(),
        *places(x, 3).max(0),
    ),
    "products": lambda x, y: (
        (x.detach().tanh() + 1).prod(1),
        (x > 1).any(2),
        (x > -2).all(),
        x.cumsum(1),
        x.detach().tanh().cumprod(0),
    ),
    "norms": lambda x, y: (
        x.norm(),
        x.norm(1, 1),
        x.norm(math.inf, 2),
        F.normalize(x, dim=2),
        x.norm(0, 0).detach(),
    ),
    "moments": lambda x, y: (*torch.var_mean(x, (0, 1), correction=0), *torch.std_mean(x, 2)),
    "cosine": lambda x, y: F.cosine_similarity(x, y, -1),
    "softmax": lambda x, y: (
        x.softmax(1),
        x.log_softmax(-1),
        x.logsumexp((0, 2)),
        x.masked_fill(y > 9, -math.inf).softmax(0),
    ),
    "joining": lambda x, y: (
        torch.cat([x, y[:, :1]], 1),
        torch.stack([x, y], -1),
        torch.cat([x, places(y, 3)]),
    ),
    "slicing": lambda x, y: (
        x[1:, ::2],
        x[:, -1],
        *x.chunk(2, 1),
        *y.unbind(0)[:2],
        x.flatten(1),
        x.unfold(1, 2, 1),
    ),
    "repeating": lambda x, y: (x.repeat(2, 1, 3), x.repeat_interleave(2, 1), x[:, :1].expand_as(y)),
    "rearranging": lambda x, y: (
        F.pad(x, (1, 2, -1, 1), value=3),
        x.flip(0, 2),
        x.roll(2, 1),
        y.roll(1),
        x.tril(),
        x.triu(1),
    ),
    "gather": lambda x, y: (
        x.gather(1, places(y[:, :2], x.shape[1])),
        x.index_select(2, places(y[0, 0], 2)),
    ),
    "scatter": lambda x, y: (
        x.scatter(1, unique_places(y), y[:, :1]),
        x.scatter(1, unique_places(y), 2.5),
        x.scatter_add(2, places(y, x.shape[2]), y),
        x.index_add(0, places(y[:, 0, 0], 2), y, alpha=2),
        x.index_fill(1, places(y[0, 0, :1], 4) - 2, 4),
        x.index_copy(0, places(y[0, 0, :1], 2), y[:1]),
    ),
    "indexing": lambda x, y: (
        x[places(y[0], 2)],
        x[:, places(y[0, 0], 4) - 2],
        x[torch.arange(len(x)), places(y[:, 0, 0], 2)],
        x[places(y[0], 2), :, places(y[1, :1], 2)],
        (x > 0)[:, places(y[0, :, :1], 2), places(y[1, 0], 2)],
    ),
    "assigning": assigned,
    "sort": lambda x, y: (
        *x.sort(),
        *y.sort(0, descending=True),
        *x.round().sort(dim=1, descending=True, stable=True),
        *x.relu().sort(dim=1, stable=True),
        x.relu().sort(1).values,
        y.repeat(20, 1, 1).flatten().argsort(stable=True),
        x.quantile(0.3, 1),
    ),
    "attention": attention,
    "one_hot": lambda x, y: F.one_hot(places(x, 5), 5),
    "embedding": lambda x, y: (
        F.embedding(places(y, 2), x[0]),
        F.embedding(places(y, 2), x[1], padding_idx=1),
    ),
    **{
        name: lambda x, y, f=f: [f(x, y, reduction=each) for each in ("none", "mean", "sum")]
        for name, f in names("mse_loss huber_loss smooth_l1_loss l1_loss", F).items()
    },
    "losses with settings": lambda x, y: (
        F.huber_loss(x, y, delta=0.3),
        F.smooth_l1_loss(x, y, beta=2),
    ),
    "cross-entropy": lambda x, y: (
        *(
            F.cross_entropy(x[0], places(y[0, :, 0], 2), reduction=r)
            for r in ("none", "mean", "sum")
        ),
        F.cross_entropy(x[0], places(y[0, :, 0], 2), ignore_index=0, reduction="sum"),
        F.cross_entropy(x[1], y[1].softmax(1)),
        F.binary_cross_entropy_with_logits(
            x, y.sigmoid().detach(), pos_weight=y[0, 0].abs().detach()
        ),
        F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    ),
    "matrices": lambda x, y: (
        x @ y.mT,
        x[0].T @ y[1],
        x @ y[0, 0],
        x[0, 0] @ y[0, 0],
        torch.einsum("abc,abd->cd", x, y),
    ),
    "affine": lambda x, y: (
        F.linear(x, y[0], y[1, :, 0]),
        torch.addmm(y[0, :, :1], x[0], y[1].T, beta=0.5, alpha=2),
        torch.baddbmm(y[:, :, :1], x, y.mT),
    ),
    "layer norm": lambda x, y: (
        F.layer_norm(x, x.shape[1:], y[0], y[1]),
        F.layer_norm(x, x.shape[1:]),
    ),
    "normal": moments,
    "categorical": categorical,
    "foreach": with_foreach,
}


def strided(shape, rng):
    """An empty tensor whose axes are in a random order in memory, perhaps with gaps."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 2]) for _ in shape]
    base = torch.empty([shape[axis] * steps[axis] + rng.randrange(2) for axis in order])
    view = base.permute([order.index(axis) for axis in range(len(shape))])
    return view[tuple(slice(0, size * step, step) for size, step in zip(shape, steps, strict=True))]


def with_gradients(function, leaves):
    """Returns the function's results, and the gradients of a weighted sum of them."""
    results = function()
    results = [results] if isinstance(results, torch.Tensor) else [*results]
    losses = [x.flatten() @ torch.arange(x.numel()).cos() for x in results if x.requires_grad]
    gradients = torch.autograd.grad(sum(losses), leaves, allow_unused=True) if losses else ()
    return [each.detach().clone() for each in (*results, *gradients) if each is not None]


def captured(function, instruction_set=None, pool=POOLS[0]):
    """Returns what the function returned, a program that computes that again, and its trace."""
    recorder = Recorder(CPU)
    results = recorder.record(function)
    if recorder.trace.refusal:
        raise NotCapturableError(recorder.trace.refusal)
    instruction_set = instruction_set or _native.instruction_sets()[0]
    return results, build_program(recorder.trace, instruction_set, pool), recorder.trace


def compare(
    function, leaves, instruction_set=None, pool=POOLS[0], tolerance=2e-4, calls_torch=False
):
    """Records on some values, and compares with torch on others. Returns the recorded calls."""

    def refill():
        for each in leaves:
            each.detach().normal_(
                0, 1 if each.is_leaf and not isinstance(each, nn.Parameter) else 0.3
            )

    refill()
    found, program, trace = captured(
        lambda: with_gradients(function, leaves), instruction_set, pool
    )
    assert bool(program.torch_calls) == calls_torch, [e.call.name for e in program.torch_calls]
    refill()
    program.native.run()
    for own, expected in zip(found, with_gradients(function, leaves), strict=True):
        scale = expected.abs().max().item() if expected.is_floating_point() else 0
        torch.testing.assert_close(
            own, expected, rtol=tolerance, atol=tolerance * scale / 10 + 1e-6
        )
    return trace.calls


def run_case(name, instruction_set, seed):
    rng = random.Random(zlib.crc32(f"{name} {instruction_set} {seed}".encode()))
    torch.manual_seed(rng.getrandbits(32))
    shape = rng.sample([rng.randint(2, 4), rng.randint(3, 9), rng.choice([2, 17, 33, 70])], 3)
    x, y = (strided(shape, rng).requires_grad_() for _ in range(2))
    return compare(lambda: CASES[name](x, y), [x, y], instruction_set)


@pytest.mark.parametrize("name", CASES)
def test_an_operation_and_its_gradient_equal_torchs(name):
    for instruction_set in _native.instruction_sets():
        for seed in range(2):
            run_case(name, instruction_set, seed)


def test_every_lowering_is_tried():
    calls = (call for name in CASES for call in run_case(name, None, 0))
    tried = {_find(call.name, call.overload) for call in calls}
    elsewhere = (
        "mkldnn",
        "native_batch",
        "_fused",
        "_assert",
        "assert",
    )  # they have their own tests
    elsewhere += ("native_", "convolution", "max_pool", "avg_pool", "adaptive_", "_adaptive_")
    untried = [name for name, lowering in LOWERINGS.items() if lowering not in tried]
    assert [name for name in untried if not name.startswith(elsewhere)] == []


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
def test_functions_are_accurate_and_treat_special_values_as_torch_does(instruction_set):
    x = torch.cat([SPECIAL, torch.linspace(-12, 12, 999), torch.logspace(-20, 3, 99)])
    exact = UNARY | OF_POSITIVE
    for name in exact.keys() - {"gelu", "mish", "silu", "softsign", "sinh", "cosh"}:
        found, program, _ = captured(lambda name=name: exact[name](x), instruction_set)
        expected = found.clone()
        found.zero_()
        program.native.run()
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-37, equal_nan=True, msg=name)
    for descending in (False, True):
        twice = SPECIAL.repeat(2)
        found, program, _ = captured(lambda d=descending, t=twice: t.argsort(descending=d))
        expected = twice.argsort(descending=descending, stable=True)
        assert found.equal(expected)
        found.zero_()
        program.native.run()
        assert found.equal(expected)
    table = SPECIAL.expand(len(SPECIAL), -1)
    for function in (*BINARY.values(), lambda a, b: torch.stack([a, b]).argmax(0), torch.logaddexp):
        found, program, _ = captured(lambda f=function: f(table, table.T), instruction_set)
        expected = found.clone()
        program.native.run()
        torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
def test_whole_powers_and_their_logarithms_are_exact(instruction_set):
    whole = torch.arange(25.0)
    twos, tens = (
        torch.tensor([2.0**n for n in range(25)]),
        torch.tensor([10.0**n for n in range(9)]),
    )
    found, program, _ = captured(lambda: (twos.log2(), tens.log10(), whole.exp2()), instruction_set)
    program.native.run()
    torch.testing.assert_close(found, (whole, whole[:9], twos), rtol=0, atol=0)


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
@pytest.mark.parametrize("pool", POOLS, ids=len)
def test_matrix_products_of_any_size(instruction_set, pool):
    rng = random.Random(0)
    for _ in range(12):
        rows, depth, columns = (rng.choice([1, 2, 5, 8, 16, 31, 67, 130, 300]) for _ in range(3))
        a, b = (strided(s, rng).requires_grad_() for s in ((rows, depth), (depth, columns)))
        compare(lambda a=a, b=b: a @ b, [a, b], instruction_set, pool)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("uses", ["all", "outputs", "state"])
def test_an_lstm(layers, uses):
    torch.manual_seed(0)
    lstm, cell = nn.LSTM(5, 19, layers), nn.LSTMCell(19, 3)
    x, h, c = (torch.empty(s, requires_grad=True) for s in [(7, 3, 5)] + 2 * [(layers, 3, 19)])

    def function():
        y, state = lstm(x, (h, c))
        with torch.no_grad():
            again = lstm(x)[0]
        return {"all": (y, *state, *cell(y[0]), again), "outputs": y, "state": state[1]}[uses]

    compare(function, [x, h, c, *lstm.parameters()])


@pytest.mark.parametrize("shape", [(9, 4), (6, 4, 5)])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_and_its_running_statistics(shape, training):
    torch.manual_seed(0)
    norm, x = nn.BatchNorm1d(4).train(training), torch.empty(shape, requires_grad=True)

    def function():
        norm.running_mean.fill_(0.5), norm.running_var.fill_(2)
        return norm(x), norm.running_mean, norm.running_var

    compare(function, [x, *norm.parameters()])


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda p: torch.optim.Adam(p, 0.1, weight_decay=0.1, amsgrad=True, fused=True),
        lambda p: torch.optim.AdamW(p, 0.1, (0.0, 0.9), maximize=True, fused=True),
        lambda p: torch.optim.SGD(p, 0.1, 0.9, nesterov=True, weight_decay=0.1),
        lambda p: torch.optim.RMSprop(p, 0.1, centered=True, momentum=0.5, foreach=True),
    ],
)
def test_optimisers_with_torchs_own_clipping(optimizer):
    results = []
    for is_captured in (False, True):
        torch.manual_seed(0)
        network, x = nn.Linear(3, 2), torch.randn(5, 3)
        stepper = optimizer(network.parameters())

        def step(network=network, stepper=stepper, x=x):
            stepper.zero_grad()
            network(x).sin().sum().backward()
            nn.utils.clip_grad_norm_(network.parameters(), 2)
            stepper.step()

        step()
        repeat = captured(step)[1].native.run if is_captured else step() or step
        for _ in range(10):
            x.normal_()
            repeat()
        results.append(network.state_dict())
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


NOISE = {
    "randn": lambda x: (torch.randn(3, 20), torch.randn_like(x), torch.rand(5), torch.rand_like(x)),
    "integers": lambda x: (torch.randint(9, (30,)), torch.randint_like(x, 2, 9), torch.randperm(9)),
    "normal": lambda x: (torch.normal(x, x.exp()), torch.normal(x, 2), torch.normal(0, 2, (40,))),
    "layouts": lambda x: (F.dropout(x.T, 0.5), torch.randn_like(x.T), x.clone()[:, :2].normal_()),
    "dropout": lambda x: F.dropout(x, 0.3),
    "gumbel": lambda x: F.gumbel_softmax(x, hard=True),
    "Normal": lambda x: (distributions.Normal(x, 2).rsample(), distributions.Normal(x, 2).sample()),
    "Categorical": lambda x: distributions.Categorical(logits=x).sample(),
    "Bernoulli": lambda x: (distributions.Bernoulli(logits=x).sample(), x.clone().bernoulli_(0.3)),
    "Uniform": lambda x: distributions.Uniform(x, x + 1).rsample(),
    "Gamma": lambda x: (torch.rand(3), distributions.Gamma(x.exp(), 2).rsample(), torch.randn(3)),
    "Beta": lambda x: (distributions.Beta(x.exp(), 2).sample(), torch.randperm(9)),
    "Poisson": lambda x: (torch.poisson(x.exp()), torch.randn_like(x.T)),
    "unused": lambda x: (torch.poisson(x.exp()), torch.rand(5), torch.rand(5))[2],
    "several": lambda x: (x.exp().multinomial(3), distributions.Categorical(logits=x).sample([5])),
    "out": lambda x: torch.normal(x, 1.0, out=torch.empty_like(x)),
    "float64": lambda x: (torch.randn_like(x.double()), x.double().sigmoid().bernoulli()),
}


@pytest.mark.parametrize("name", NOISE)
def test_a_program_gets_the_noise_that_torch_would(name):
    x = torch.randn(50, 4)
    torch.manual_seed(1)
    expected = [NOISE[name](x) for _ in range(2)]
    torch.manual_seed(1)
    found, program, _ = captured(lambda: NOISE[name](x))
    torch.testing.assert_close(found, expected[0])
    program.draw_noise()
    program.native.run()
    torch.testing.assert_close(found, expected[1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: torch.ones(3).gather(0, x.long()),
            "index 7 is out of range .* size 3, in .*py:",
        ),
        (lambda x: torch.ones(3, 9)[x.long(), 0], "an index is out of range"),
        (lambda x: F.one_hot(x.long(), 2), "out of range"),
        (lambda x: 1 // (x.long() - 7), "divided by zero"),
        (lambda x: distributions.Normal(0, 2 - x), "a distribution got a parameter"),
        (lambda x: torch.multinomial(2 - x, 1), "finite and not negative"),
        (lambda x: torch.multinomial(torch.stack([x, 7 - x]), 1), "must not all be zero"),
        (lambda x: torch.bernoulli(x), "from 0 to 1"),
        (lambda x: torch.empty(1).bernoulli_(x), "from 0 to 1"),
        (lambda x: torch.normal(x, 2 - x), "must not be negative"),
    ],
)
def test_a_program_raises_where_torch_would(function, message):
    x = torch.ones(1)
    _result, program, _ = captured(lambda: function(x))
    program.native.run()
    x.fill_(7)
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        function(x)
    with pytest.raises(ValueError, match=message):
        program.native.run()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.sum().item(), "reads a tensor's value in Python"),
        (lambda x: x if x.sum() > 0 else -x, "reads a tensor's value in Python"),
        (lambda x: x[x > 0], "selects by a mask, so a shape depends on the data"),
        (lambda x: x.sum() / len(x[x > 0]), "selects by a mask"),
        (lambda x: (x[x > 0] * x).sum(), "selects by a mask"),
        (lambda x: x[None][:, x > 0], "calls index in Python, whose result depends on the data"),
        (lambda x: x.long().bincount(), "calls bincount, whose result's shape depends on the data"),
        (lambda x: x.clone().resize_(9), "calls resize_, which changes a tensor's size"),
        (lambda x: torch.tensor([x[0], x[1]]), "reads a list of tensors"),
        (lambda x: torch.FloatTensor([x[0], x[1]]), "reads a tensor's value"),
    ],
)
def test_a_refusal_names_the_operation_and_the_line(function, reason):
    x = torch.ones(3)
    with pytest.raises(NotCapturableError, match=reason) as refusal:
        captured(lambda: function(x))
    assert f"capture/test_operations.py:{function.__code__.co_firstlineno}" in str(refusal.value)


@pytest.mark.parametrize(
    "draws",
    [
        lambda: [torch.randn(32, 1), torch.randn(4, 12)],
        lambda: [torch.randn(32), torch.randn(20)],
        lambda: [torch.empty(16).normal_(1, 2), torch.randn(16)],
        lambda: [torch.empty(16).normal_(1, 2)],
        lambda: [torch.empty(8, 4).T.normal_().T],
        lambda: [torch.rand(16), torch.randn(16)],
    ],
)
def test_the_noise_of_many_runs_is_what_torch_draws_for_each_in_turn(draws):
    rows = NoiseRows(captured(draws)[2], 4)
    torch.manual_seed(0)
    rows.draw(3)
    after = torch.randn(1)
    torch.manual_seed(0)
    for run in range(3):
        for tensor, expected in zip(rows.tensors, draws(), strict=True):
            assert torch.equal(tensor[run], expected.flatten())
    assert torch.equal(after, torch.randn(1))

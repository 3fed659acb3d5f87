"""The core's matrix product in all its forms, against float64, on seeded random shapes and strides.

`make sanitize` runs this file under AddressSanitizer too.
"""

import math
import random

import pytest
import torch

from hucc import _native
from hucc.capture.lowerings.products import paired, product
from hucc.capture.program import assemble
from hucc.capture.rewrites.rounding import round_in_products
from hucc.capture.trace import Buffer, NotCapturableError, tensor_bytes
from hucc.capture.values import Builder, Value

POOLS = [_native.ThreadPool(size) for size in (1, 3)]
SIZES = 1, 1, 2, 3, 4, 7, 8, 13, 16, 23, 32, 48, 64, 67, 130
EPILOGUES = {
    "none": lambda x, _: x,
    "relu": lambda x, _: x.relu(),
    "tanh": lambda x, _: x.tanh(),
    "relu_backward": lambda x, y: torch.ops.aten.threshold_backward(x, y, 0),
    "tanh_backward": lambda x, y: x * (1 - y * y),
}
on_each_instruction_set = pytest.mark.parametrize("instruction_set", _native.instruction_sets())


@pytest.fixture(autouse=True)
def _seeded():
    torch.set_num_threads(1)  # on a busy machine, several threads make small operations very slow
    torch.manual_seed(0)


def value_of(builder, x):
    memory = torch.empty(0).set_(x.untyped_storage())
    buffer = Buffer(memory.nbytes, tensor_bytes(memory))
    return Value(builder, buffer, x.dtype, tuple(x.shape), x.stride(), x.storage_offset())


def matrices(shape, rng, steps=(1, 1, 1, 2)):
    """Random numbers, by rows or by columns, in storage that ends with the last of them."""
    step, gap = rng.choice(steps), rng.choice([0, 0, 3])
    by_rows = rng.random() < 0.5
    outer = shape[2 if by_rows else 1] * step + gap
    strides = (outer * max(shape[1:]), *((outer, step) if by_rows else (step, outer)))
    return torch.empty_strided(shape, strides).copy_(torch.randn(shape))


def multiply(c, a, b, start=None, epilogue="none", saved=None, *, on, pool=POOLS[0], pairs=None):
    """`pairs` has the axes of a and b along which to pair bfloat16 values."""
    builder = Builder()
    c, a, b, start, saved = (
        None if x is None else value_of(builder, x) for x in (c, a, b, start, saved)
    )
    if pairs:
        a, b = paired(a, pairs[0]), paired(b, pairs[1])
    builder.add("matrix_product", c, a, b, start, _native.Epilogue[epilogue], saved, writes=[c])
    assemble(builder.finish(), on, pool).run()


def exact(x, is_rounded=False):
    return (x.bfloat16() if is_rounded else x).double()


def assert_close(found, wanted, depth):
    torch.testing.assert_close(found.double(), wanted, rtol=1e-5, atol=2e-6 * depth, equal_nan=True)


@on_each_instruction_set
@pytest.mark.parametrize("bfloat16", [False, True])
def test_any_shape_strides_start_and_epilogue(instruction_set, bfloat16):
    rng = random.Random(bfloat16)
    for _ in range(250):
        sizes = [rng.choice(SIZES) for _ in range(3)]
        if rng.random() < 0.15:
            sizes[rng.randrange(3)] = 601
        (rows, depth, columns), batch = sizes, rng.choice([1, 1, 2])
        a, b = matrices((batch, rows, depth), rng), matrices((batch, depth, columns), rng)
        c = matrices((batch, rows, columns), rng, steps=[1])
        starts = [torch.randn(batch, 1, columns), torch.randn(rows, 1), matrices(c.shape, rng)]
        start = rng.choice([None, c, *(each.expand(c.shape) for each in starts)])
        epilogue = rng.choice(list(EPILOGUES))
        saved = matrices(c.shape, rng).tanh_() if "backward" in epilogue else None
        sums = exact(a, bfloat16) @ exact(b, bfloat16) + (0 if start is None else start)
        pairs = (2, 1) if bfloat16 else None
        multiply(c, a, b, start, epilogue, saved, on=instruction_set, pairs=pairs)
        assert_close(c, EPILOGUES[epilogue](sums, saved if saved is None else exact(saved)), depth)


@on_each_instruction_set
@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("columns", [3, 40])
@pytest.mark.parametrize("pairs", [None, (2, 1)])
def test_a_nan_or_an_infinity_spoils_only_its_own_row(instruction_set, epilogue, columns, pairs):
    a, b = torch.randn(1, 20, 35), torch.randn(1, columns, 35).mT
    a[0, 2, 0], a[0, 5, 34], a[0, 9, 7] = math.nan, math.inf, -math.inf
    c = torch.empty(1, 20, columns)
    saved = torch.randn_like(c).tanh() if "backward" in epilogue else None
    multiply(c, a, b, None, epilogue, saved, on=instruction_set, pairs=pairs)
    sums = exact(a, pairs) @ exact(b, pairs)
    assert_close(c, EPILOGUES[epilogue](sums, saved if saved is None else exact(saved)), 35)


@on_each_instruction_set
@pytest.mark.parametrize("pairs", [None, (2, 1)])
def test_leaving_out_zeros_changes_no_result(instruction_set, pairs):
    rng = random.Random(0)
    for trial in range(40):
        rows, depth = rng.randrange(33, 100), rng.choice([64, 128, 384, 640])
        columns, epilogue = rng.choice([50, 64, 200]), rng.choice(list(EPILOGUES))
        a, b = torch.randn(1, rows, depth).relu(), matrices((1, depth, columns), rng)
        a *= (torch.rand(depth) < rng.random()) * (torch.rand(rows, 1) < 0.8)
        a[..., 5] = 0
        if trial % 4 == 0:  # zero times these is NaN
            b[0, 5, rng.randrange(columns)] = rng.choice([math.nan, math.inf])
        found, dense = torch.empty(2, 1, rows, columns)
        saved = torch.randn_like(found).tanh() if "backward" in epilogue else None
        for c, left in ((found, a), (dense, a.mT.contiguous().mT)):  # only rows are searched
            multiply(c, left, b, None, epilogue, saved, on=instruction_set, pairs=pairs)
        torch.testing.assert_close(found, dense, rtol=0, atol=0, equal_nan=True)
        sums = exact(a, pairs) @ exact(b, pairs)
        wanted = EPILOGUES[epilogue](sums, saved if saved is None else exact(saved))
        assert_close(found, wanted, depth)


@on_each_instruction_set
@pytest.mark.parametrize("step", [1, 2, 3])
def test_rounding_to_bfloat16_is_torchs(instruction_set, step):
    ties = torch.tensor([1 + n / 256 for n in range(8)])
    extremes = torch.tensor([0, -0.0, 2e-38, 3.4e38, -3.4e38, math.inf, -math.inf, math.nan])
    nans = torch.tensor([0x7F800001, -1], dtype=torch.int32).view(torch.float32)
    numbers = torch.cat([ties, -ties, extremes, nans, torch.randn(102)])
    x = numbers.repeat_interleave(step)[::step].unflatten(0, (2, 64))
    for axis in (0, 1):
        builder = Builder()
        pairs = paired(value_of(builder, x), axis)
        words = torch.empty(pairs.shape, dtype=torch.int32)
        builder.bound_to(words).copy_from(pairs)
        assemble(builder.finish(), instruction_set, POOLS[0]).run()
        found = words.view(torch.bfloat16).unflatten(1, (-1, 2)).movedim(2, axis + 1).reshape(2, 64)
        torch.testing.assert_close(found, x.bfloat16(), rtol=0, atol=0, equal_nan=True)


@on_each_instruction_set
@pytest.mark.parametrize(
    "shape",
    [
        (1, 301, 300, 70),
        (1, 40, 300, 300),
        (2, 130, 130, 130),
        (1, 3000, 300, 3),
        (2, 70, 320, 450),
        (1, 32, 1000, 600),  # b is too large for the cache
        (1, 600, 16, 1000),  # and here c is
    ],
)
def test_threads_do_not_change_a_result(instruction_set, shape):
    batch, rows, depth, columns = shape
    a, b = torch.randn(batch, rows, depth).relu(), torch.randn(batch, columns, depth).mT
    bias = torch.randn(columns).expand(batch, rows, columns)
    results = [torch.empty(batch, rows, columns) for _ in POOLS]
    for c, pool in zip(results, POOLS, strict=True):
        multiply(c, a, b, bias, "relu", on=instruction_set, pool=pool)
    assert torch.equal(*results)
    assert_close(results[0], (exact(a) @ exact(b) + bias).relu(), depth)


@on_each_instruction_set
@pytest.mark.parametrize("pairs", [None, (2, 1)])
@pytest.mark.parametrize("rows", [1, 9, 32])
def test_few_rows_times_a_large_matrix(instruction_set, pairs, rows):
    a, start = torch.randn(1, rows, 1030), torch.randn(1, rows, 1001)
    for b in (torch.randn(1, 1030, 1001), torch.randn(1, 1001, 1030).mT):
        c = torch.empty_like(start)
        multiply(c, a, b, start, "relu", on=instruction_set, pairs=pairs)
        assert_close(c, (exact(a, pairs) @ exact(b, pairs) + start).relu(), 1030)


def patches_of(images, size):
    """[1, N, H', W', size, size, C], of channels-last images."""
    return images.unfold(1, size, 1).unfold(2, size, 1).permute(0, 1, 2, 4, 5, 3)[None]


@on_each_instruction_set
@pytest.mark.parametrize("pool", POOLS, ids=len)
@pytest.mark.parametrize(("channels", "filters"), [(4, 16), (32, 21), (6, 70)])
def test_several_axes_make_a_convolution(instruction_set, pool, channels, filters):
    where = {"on": instruction_set, "pool": pool}
    x, w = torch.randn(9, 10, 11, channels), torch.randn(3, 3, channels, filters)
    bias, dy = torch.randn(filters), torch.randn(1, 9, 8, 9, filters)
    inputs = [exact(each).requires_grad_() for each in (x, w)]
    sums = torch.conv2d(inputs[0].movedim(3, 1), inputs[1].permute(3, 2, 0, 1)).movedim(1, 3)[None]
    wanted_dx, wanted_dw = torch.autograd.grad(sums, inputs, exact(dy))

    y = torch.empty(1, 9, 10, 11, filters)[:, :, 1:-1, 1:-1]
    multiply(y, patches_of(x, 3), w[None], bias.expand(y.shape), "relu", **where)
    assert_close(y, (sums.detach() + bias).relu(), 9 * channels)

    dw, by_weight = torch.empty(1, *w.shape), patches_of(x, 3).permute(0, 4, 5, 6, 1, 2, 3)
    multiply(dw, by_weight, y.copy_(dy), **where)
    assert_close(dw[0], wanted_dw, 648)

    dx = torch.zeros_like(x)
    for row in range(3):
        overlapping = patches_of(dx, 3)[..., row, :, :].flatten(-2)
        multiply(overlapping, dy, w[row].flatten(0, 1).T[None], overlapping, **where)
    assert_close(dx, wanted_dx, 9 * filters)


@pytest.mark.parametrize(
    "shape", [(32, 32, 32), (40, 33, 41), (40, 31, 64), (40, 64, 31), (5, 40, 40)]
)
@pytest.mark.parametrize("relays_weights", [False, True])
def test_only_wide_products_are_rounded(shape, relays_weights):
    rows, depth, columns = shape
    a, b, c = torch.randn(rows, depth), torch.randn(depth, columns), torch.empty(rows, columns)
    builder = Builder(bfloat16=True, relays_weights=relays_weights)
    weight = builder.bound_to(b)
    weight.buffer.is_parameter = True
    builder.bound_to(c).copy_from(product(builder.bound_to(a), weight))
    assemble(builder.finish(), "portable", POOLS[0]).run()
    is_wide = min(shape[1:] if relays_weights else shape) >= 32
    assert_close(c, exact(a, is_wide) @ exact(b, is_wide), depth)


@on_each_instruction_set
def test_a_product_rounds_the_operand_that_it_copies(instruction_set):
    rng, folded = random.Random(0), 0
    for _ in range(60):
        rows, columns = (rng.choice([32, 40, 48, 64, 208]) for _ in range(2))
        batch, depth = rng.choice([1, 2]), rng.choice([32, 32, 47, 48, 128, 544])
        a, b = matrices((batch, rows, depth), rng), matrices((batch, depth, columns), rng)
        c = matrices((batch, rows, columns), rng, steps=[1])
        start = matrices(c.shape, rng)
        wanted, builder = exact(a.relu_(), True) @ exact(b, True) + start, Builder()
        result, left, right, added = (value_of(builder, x) for x in (c, a, b, start))
        operands = paired(left, 2), paired(right, 1)
        if rng.random() < 0.2:  # the product must use the earlier values
            left.copy_from(0.0)
            right.copy_from(0.0)
        arguments = result, *operands, added, _native.Epilogue.none, None
        builder.add("matrix_product", *arguments, writes=[result])
        steps = builder.finish()
        fewer = round_in_products(steps)
        folded += len(steps) - len(fewer)
        assemble(fewer, instruction_set, rng.choice(POOLS)).run()
        assert_close(c, wanted, depth)
    assert folded >= 10


def test_unsuitable_arrays_are_refused():
    c, a, b = torch.empty(1, 4, 6), torch.ones(1, 4, 5), torch.ones(1, 5, 6)
    for arguments, message in [
        ((c, a, b[:, :4]), "shapes don't match"),
        ((c, a, b, None, "relu_backward"), "saved output"),
        ((c, a, b, a), "of one shape"),
        ((c, a.int()[..., :2], b), "even depth"),
        ((c, a.int()[..., :2], b[:, :4]), "whole vectors"),
        ((c, a[..., :4], b.int()[:, :2]), "can round only"),
        ((torch.empty(1, 8, 12)[:, ::2, ::2], a, b), "must be adjacent"),
    ]:
        with pytest.raises(NotCapturableError, match=message):
            multiply(*arguments, on="portable")

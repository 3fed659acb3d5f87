"""Convolutions, pooling and normalisation in a program, against torch."""

import functools
import math
import random

import pytest
import torch
from test_operations import POOLS, captured, compare, strided, with_gradients
from torch import nn
from torch.nn import functional as F

from hucc import _native
from hucc.capture.lowerings import lower
from hucc.capture.program import assemble
from hucc.capture.rewrites import rewrite
from hucc.capture.values import Builder

pytestmark = pytest.mark.parametrize("instruction_set", _native.instruction_sets())


def images(shape, rng):
    """An empty tensor that is contiguous, channels-last or neither."""
    plain = torch.empty(shape)
    last = plain.movedim(1, -1).contiguous().movedim(-1, 1)
    return rng.choice([plain, last, strided(shape, rng)]).requires_grad_()


def random_convolution(rng, axes, batches, widths):
    """Returns the images and the weight, and the stride, the padding and the dilation."""
    kernel, stride, dilation = ([rng.randint(1, n) for _ in range(axes)] for n in (4, 3, 2))
    padding = [rng.choice([0, 0, 1, 2]) for _ in range(axes)]
    channels, features = rng.choices(widths, k=2)
    sides = [gap * (k - 1) + rng.randint(1, 9) for k, gap in zip(kernel, dilation, strict=True)]
    shapes = (rng.choice(batches), channels, *sides), (features, channels, *kernel)
    return [images(shape, rng) for shape in shapes], (stride, padding, dilation)


@pytest.mark.parametrize(("convolve", "axes"), [(F.conv1d, 1), (F.conv2d, 2)])
def test_convolutions(instruction_set, convolve, axes):
    rng = random.Random(f"{instruction_set} {axes}")
    torch.manual_seed(0)
    for _ in range(12):
        leaves, settings = random_convolution(rng, axes, [1, 2, 5, 18], [1, 3, 4, 16, 19, 70])
        bias = rng.choice([None, strided([len(leaves[1])], rng).requires_grad_()])
        function = functools.partial(convolve, *leaves, bias, *settings)
        leaves += [] if bias is None else [bias]
        compare(function, leaves, instruction_set, rng.choice(POOLS))


def test_the_gradients_of_small_images_in_a_large_batch(instruction_set):
    rng = random.Random(instruction_set)
    torch.manual_seed(0)
    for _ in range(6):
        leaves, settings = random_convolution(rng, 2, [32], [32, 35])
        compare(functools.partial(F.conv2d, *leaves, None, *settings), leaves, instruction_set)
    x, weight = torch.ones(32, 32, 5, 5, requires_grad=True), torch.ones(32, 32, 3, 3)
    _, program, _ = captured(lambda: torch.autograd.grad(F.conv2d(x, weight).sum(), x))
    assert program.multiplications == 2 * 32 * 3 * 3 * weight.numel()  # none with padding


def passes(x, weight, dy, settings):
    y = F.conv2d(x, weight, None, *settings)
    return y.detach(), *torch.autograd.grad(y, [x, weight], dy)


def test_a_convolution_in_bfloat16_rounds_only_its_operands(instruction_set):
    rng = random.Random(instruction_set)
    torch.manual_seed(0)
    for _ in range(8):
        (x, weight), settings = random_convolution(rng, 2, [2, 6], [2, 4, 16, 34])
        weight = nn.Parameter(weight)
        dy = torch.empty_like(F.conv2d(x, weight, None, *settings))
        operands = [each.detach().normal_() for each in (x, weight, dy)]
        found, _, trace = captured(functools.partial(passes, x, weight, dy, settings))
        builder = Builder(bfloat16=True)
        for call in trace.calls:
            lower(builder, call)
        assemble(rewrite(builder.finish()), instruction_set, POOLS[1]).run()
        rounded = (each.bfloat16().float().requires_grad_() for each in operands)
        torch.testing.assert_close(found, passes(*rounded, settings), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_network_of_such_layers(instruction_set, layout):
    torch.manual_seed(0)
    first = nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.MaxPool2d(3, 2, 1))
    block = nn.Sequential(nn.ReLU(), nn.Conv2d(8, 8, 3, padding="same"), nn.GroupNorm(2, 8))
    last = nn.Sequential(
        nn.Conv2d(8, 5, 4, 2), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(45, 2)
    )
    pixels = torch.randint(256, (50, 4, 16, 16), dtype=torch.uint8)

    def function():
        x = first(pixels.contiguous(memory_format=layout) / 255)
        return last(x + block(x))

    compare(function, [*nn.ModuleList([first, block, last]).parameters()], instruction_set)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_small_weight_is_reordered_in_place_of_flattened_images(instruction_set, layout):
    torch.manual_seed(0)
    x = torch.randn(40, 4, 7, 6).contiguous(memory_format=layout)
    network = nn.Sequential(nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(320, 13))
    compare(lambda: network(x), [*network.parameters()], instruction_set)
    steps = captured(lambda: with_gradients(lambda: network(x), [*network.parameters()]))[1].steps
    assert not any(s.method == "copy" and s.values[0].count == 40 * 320 for s in steps)


def test_large_layers_give_the_same_bits_on_any_number_of_threads(instruction_set):
    torch.manual_seed(0)
    x = torch.randn(5, 40, 32, 32, requires_grad=True)
    network = nn.Sequential(nn.BatchNorm2d(40), nn.MaxPool2d(2), nn.Conv2d(40, 3, 2, 2))
    results = []
    for pool in POOLS:
        found, program, _ = captured(
            lambda: with_gradients(lambda: network(x), [x, *network.parameters()]),
            instruction_set,
            pool,
        )
        for each in found:
            each.zero_()
        program.native.run()
        results.append(found)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_rare_convolutions_call_torch(instruction_set):
    x, weight = (torch.empty(s, requires_grad=True) for s in [(2, 4, 5, 5), (4, 2, 3, 3)])
    for function in (
        lambda: F.conv2d(x, weight, groups=2),
        lambda: F.conv_transpose2d(x, weight),
        lambda: F.conv3d(x[:, None], weight[:, None]),
    ):
        compare(function, [x, weight], instruction_set, calls_torch=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_copies_between_layouts(instruction_set, dtype):
    rng = random.Random(instruction_set)
    for _ in range(20):
        shape = (
            rng.randint(1, 3),
            rng.choice([3, 4, 4, 16, 35]),
            rng.randint(1, 9),
            rng.randint(1, 9),
        )
        target, source = (images(shape, rng).detach().zero_().to(dtype) for _ in range(2))
        _, program, _ = captured(functools.partial(target.copy_, source), instruction_set)
        source.random_(256)
        program.native.run()
        assert torch.equal(target, source)


def test_pooling(instruction_set):
    rng = random.Random(instruction_set)
    torch.manual_seed(0)
    for _ in range(12):
        kernel, stride, dilation = ([rng.randint(1, n) for _ in range(2)] for n in (4, 3, 2))
        padding, ceils = [rng.randint(0, k // 2) for k in kernel], rng.random() < 0.5
        sides = [2 * k + rng.randint(0, 6) for k in kernel]
        x = images((rng.randint(1, 3), rng.choice([1, 3, 16, 21]), *sides), rng)
        counting = rng.random() < 0.5, rng.choice([None, None, 3])
        shape = rng.randint(2, 5), rng.randint(1, 9)
        layers = [
            nn.MaxPool2d(kernel, stride, padding, dilation, True, ceils),
            nn.AvgPool2d(kernel, stride, padding, ceils, *counting),
            nn.AdaptiveMaxPool2d(shape),
            nn.AdaptiveAvgPool2d(shape),
            lambda x: F.max_pool2d(x[0].round(), 2) + F.avg_pool2d(x[0], 2),
            lambda x: F.max_pool2d(x.relu() + 0 * x, 2),  # among equals, the first has the gradient
            lambda x: F.max_pool1d(x[:, :, 0], 2) + F.avg_pool1d(x[:, :, 0], 2),
        ]
        for layer in layers:
            compare(lambda layer=layer, x=x: layer(x), [x], instruction_set)


def test_a_maximum_keeps_nan_and_infinity(instruction_set):
    x = torch.zeros(1, 2, 2, 4)
    found, program, _ = captured(lambda: F.max_pool2d_with_indices(x, 2), instruction_set)
    x[0, 0], x[0, 1, 0, 1], x[0, 1, 1, 2] = -math.inf, math.nan, math.inf
    program.native.run()
    torch.testing.assert_close(found, F.max_pool2d_with_indices(x, 2), equal_nan=True)


def test_normalisation(instruction_set):
    rng = random.Random(instruction_set)
    torch.manual_seed(0)
    for _ in range(16):
        groups, size = rng.choice([1, 2, 3, 8]), rng.choice([3, 4, 8, 16, 19, 32])
        sides = rng.choice([(), (5,), (1, 1), (7, 6), (2, 3, 4)])
        x, affine = images((rng.randint(4, 6), groups * size, *sides), rng), rng.random() < 0.7
        batch_norm = [nn.BatchNorm1d, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d][len(sides)]
        for layer in (
            nn.GroupNorm(groups, groups * size, affine=affine),
            nn.LayerNorm(x.shape[1:], elementwise_affine=affine),
            batch_norm(groups * size, affine=affine, track_running_stats=False),
        ):
            leaves = [x, *layer.parameters()]
            compare(lambda layer=layer, x=x: layer(x), leaves, instruction_set)


def test_layer_norm_of_any_number_of_rows(instruction_set):
    torch.manual_seed(0)
    for rows, width in [(1, 64), (15, 19), (16, 3), (37, 64), (50, 70)]:
        x, layer = torch.randn(rows, width, requires_grad=True), nn.LayerNorm(width)
        compare(lambda layer=layer, x=x: layer(x + 3), [x, *layer.parameters()], instruction_set)


def test_statistics_stay_accurate_far_from_zero_and_over_many_positions(instruction_set):
    torch.manual_seed(0)
    x = torch.randn(16, 3, 64, 64) + 1000
    found, program, _ = captured(
        lambda: F.batch_norm(x, None, None, training=True), instruction_set
    )
    program.native.run()
    expected = F.batch_norm(x.double(), None, None, training=True)
    torch.testing.assert_close(found, expected.float(), rtol=0, atol=5e-3)


@pytest.mark.parametrize("kind", [nn.BatchNorm2d, functools.partial(nn.GroupNorm, 2)])
def test_a_recording_normalises_images_with_plain_backgrounds_accurately(instruction_set, kind):
    torch.manual_seed(0)
    x = torch.rand(4, 1, 1) + (torch.rand(8, 4, 42, 42) < 0.01)
    x, dy = x.contiguous(memory_format=torch.channels_last), torch.randn(x.shape) + 1

    def normalized(layer, x, dy):
        y = layer(x.requires_grad_())
        return y.detach(), *torch.autograd.grad(y, x, dy)

    def errors():
        return [((a - b).norm() / b.norm()).item() for a, b in zip(found, exact, strict=True)]

    exact = normalized(kind(4).double(), x.detach().double(), dy.double())
    found, program, _ = captured(functools.partial(normalized, kind(4), x, dy), instruction_set)
    assert max(errors()) < 2e-6
    program.native.run()
    assert max(errors()) < 5e-5

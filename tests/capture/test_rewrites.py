"""The rewrites of a record change no result, and do the work that they are there for.

`make sanitize` runs this file under AddressSanitizer too.
"""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from test_operations import POOLS, captured, compare
from torch import nn

from hucc import _native

UNARY = [torch.relu, torch.tanh, torch.sigmoid, torch.abs, torch.clone, lambda x: x * 0.5]
BINARY = [
    torch.add,
    torch.sub,
    torch.maximum,
    lambda x, y: x * y.tanh(),
    lambda x, y: torch.where((x > 0.3) & (y < 0.7), x, y),
    lambda x, y: torch.ops.aten.threshold_backward(x, y, 0),
    lambda x, y: torch.ops.aten.tanh_backward(x, y.sigmoid()),
]
IN_PLACE = [torch.Tensor.add_, torch.Tensor.copy_, lambda x, y: x.lerp_(y, 0.25)]


def random_code(seed, state):
    """Runs a seeded sequence of operations on matrices, which changes `state` in place."""
    rng, tensors = random.Random(seed), list(state)

    def pick(shape=None):
        """Returns a view of a recent tensor, with this shape."""
        x = rng.choice(tensors[-3:] if rng.random() < 0.7 else tensors)
        x = x.T if rng.random() < 0.2 else x
        if shape is None:
            return x[:, 1:] if rng.random() < 0.1 and x.shape[1] > 1 else x
        fitting = [each for t in tensors for each in (t, t.T) if each.shape == shape]
        if fitting and rng.random() < 0.7:
            return rng.choice(fitting[-4:])
        rows, columns = (
            slice(n - size, n) if n >= size and rng.random() < 0.7 else slice(1)
            for n, size in zip(x.shape, shape, strict=True)
        )
        return x[rows, columns].expand(shape)

    for _ in range(25):
        x, kind = pick(), rng.randrange(10)
        if kind < 2:
            function = rng.choice(UNARY)
            tensors += [function(x) for _ in range(rng.choice([1, 1, 2]))]
        elif kind < 4:
            tensors.append(rng.choice(BINARY)(x, pick(x.shape)))
        elif kind < 6:
            y = pick((x.shape[1], rng.choice(state).shape[1]))
            product = x @ (y / x.shape[1])
            if rng.random() < 0.5:
                rng.choice(IN_PLACE)(rng.choice(state)[:1], pick((1, 1)).clone())
            tensors.append(product.relu_() if rng.random() < 0.3 else product)
        elif kind == 6:
            axes = rng.choice([0, 1, (0, 1)])
            tensors.append(rng.choice([torch.mean, torch.amax])(x, axes, keepdim=True))
        elif kind == 7:
            tensors.append(torch.cat([x, pick((len(x), 1))], 1))
        else:
            y = pick(x.shape)
            shares = x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr()
            rng.choice(IN_PLACE)(x, y.clone() if shares else y)
    return [each.clone() for each in rng.sample(tensors, 4)]


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
def test_random_code_with_views_and_changes_in_place_equals_torch(instruction_set):
    first = 100 * len(instruction_set)
    for seed in range(first, first + 40):
        torch.manual_seed(seed)
        rng = random.Random(seed)
        rows, narrow, wide = rng.choice([5, 16, 48, 131]), rng.randint(1, 4), rng.choice([16, 37])
        shapes = (rows, narrow), (narrow, wide), (rows, wide), (wide, narrow)
        state = [torch.randn(shape) for shape in shapes]
        found, program, _ = captured(lambda s=seed, t=state: random_code(s, t), instruction_set)
        copies = [each.normal_().clone() for each in state]
        expected = random_code(seed, copies)
        program.native.run()
        torch.testing.assert_close(
            [*found, *state], [*expected, *copies], rtol=1e-4, atol=1e-4, msg=f"seed {seed}"
        )


def methods(function):
    return Counter(step.method for step in captured(function)[1].steps)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_products_apply_activations_and_their_derivatives(activation):
    torch.manual_seed(0)
    layers = nn.Linear(5, 32), activation(), nn.Linear(32, 32), activation(), nn.Linear(32, 20)
    network, x, dy = nn.Sequential(*layers), torch.randn(40, 5), torch.randn(40, 20)
    parameters = list(network.parameters())
    found = methods(lambda: torch.autograd.grad(network(x), parameters, dy))
    assert found["matrix_product"] == 2 + 3 + 2  # the last layer's result is unused
    assert found["accumulate"] == 3  # the gradients of the biases
    assert "map" not in found
    compare(lambda: network(x), parameters)


def test_a_repeated_pass_runs_once_unless_the_weights_have_changed():
    layer, x = nn.Linear(20, 20).requires_grad_(False), torch.randn(20, 20)
    assert methods(lambda: layer(x).sigmoid() * layer(x).sigmoid())["matrix_product"] == 1

    def with_a_step():
        before = layer(x)
        layer.bias.add_(1)
        return layer(x) - before

    found, program, _ = captured(with_a_step)
    program.native.run()
    torch.testing.assert_close(found, torch.ones(20, 20))


def test_adam_passes_over_each_tensor_once():
    weight = nn.Parameter(torch.randn(50, 50))
    weight.grad, optimizer = torch.randn(50, 50), torch.optim.Adam([weight], fused=True)
    optimizer.step()
    steps = captured(optimizer.step)[1].steps
    (large,) = [step.values for step in steps if step.values[0].count == 2500]
    assert sum(any(each.strides) for each in large) == 4  # weights, gradients and both moments


def test_a_failed_check_comes_before_later_changes():
    x, total = torch.ones(8), torch.zeros(8)

    def update():
        torch._assert_async((x * 2 > 0).all())
        total.add_(x)

    _, program, _ = captured(update)
    x.neg_()
    with pytest.raises(ValueError, match="assertion"):
        program.native.run()
    assert total.tolist() == [1] * 8


def test_two_tensors_on_one_array_see_each_others_changes():
    array = np.ones(9, np.float32)
    first, second = torch.from_numpy(array), torch.from_numpy(array[1:])

    def update():
        before = second.clone()
        first.add_(1)
        return second - before

    found, program, _ = captured(update)
    found.zero_()
    program.native.run()
    assert found.tolist() == [1] * 8


def test_threads_change_no_digit():
    torch.manual_seed(0)
    x, pixels = torch.randn(701, 333), torch.randint(256, (701, 333), dtype=torch.uint8)

    def function():
        y = (x * (pixels * 0.01)).tanh()
        return y, y.sum(0), y.sum(1), y.sum(), (x.T[1:] - y[:, 0]).amax(1)

    results = []
    for pool in POOLS:
        found, program, _ = captured(function, pool=pool)
        for each in found:
            each.zero_()
        program.native.run()
        results.append(found)
    torch.testing.assert_close(results[0], function(), rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(*results, rtol=0, atol=0)

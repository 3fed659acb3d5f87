"""The compiled tree search, and the Python that gives it a network."""

import functools

import numpy as np
import pytest
import torch
from helpers import tiny
from search_reference import GumbelTree, Tree, softmax

import hucc
from hucc import _native
from hucc.agents.efficientzero.losses import expectation
from hucc.agents.efficientzero.search import search
from hucc.agents.rescaling import inverse_rescale

GAMMA = 0.9


def h(x):
    return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 0.001 * x


def random_model(seed, actions, size):
    @functools.cache
    def model(path):
        rng = np.random.default_rng([seed, len(path), *path])
        return size * rng.normal(), size * rng.normal(1), 1.5 * rng.normal(size=actions)

    return model


def run_forest(models, legal, simulations, horizon, on_path=lambda tree, path: None, **options):
    """Carries each node's value prefix as a network's LSTM would, by `goes_on`."""
    roots = np.float32([[0, h(model(())[1]), *model(())[2]] for model in models])
    forest = _native.Forest(roots, legal, 0, simulations, GAMMA, horizon, **options)
    nodes, request = [((), 0.0)] * len(models), forest.request()
    for _ in range(simulations):
        outputs = []
        for tree, model in enumerate(models):
            assert request["parent"][tree] % len(models) == tree
            path, carried = nodes[request["parent"][tree]]
            on_path(tree, path := (*path, int(request["action"][tree])))
            reward, value, logits = model(path)
            nodes.append((path, (carried + reward) * request["goes_on"][tree, 0]))
            outputs.append([h(carried + reward), h(value), *logits])
        forest.simulate(np.float32(outputs))
    return forest.result()


def masks(trees, actions):
    legal = np.random.default_rng(0).random((trees, actions)) < 0.7
    legal[0], legal[1], legal[:, -1] = True, False, True
    return legal


@pytest.mark.parametrize(
    ("actions", "horizon", "size", "explores"),
    [(2, 1, 1, False), (2, 3, 1, True), (3, 2, 30, False), (5, 5, 1e-3, True), (1, 4, 1, False)],
)
@pytest.mark.slow
def test_puct_equals_a_plain_reference(actions, horizon, size, explores):
    models, legal = [random_model(seed, actions, size) for seed in range(4)], masks(4, actions)
    priors = run_forest(models, legal, 1, horizon, explores=explores)["prior"]
    trees = [
        Tree(model, GAMMA, row, prior if explores else None)
        for model, row, prior in zip(models, legal, priors, strict=True)
    ]
    found = run_forest(
        models, legal, 30, horizon, lambda t, path: trees[t].follow(path), explores=explores
    )
    assert found["visits"].tolist() == [tree.root_visits() for tree in trees]
    np.testing.assert_allclose(found["policy"], found["visits"] / 30)
    expected = [np.mean(tree.returns[()]) for tree in trees]
    np.testing.assert_allclose(found["value"], expected, rtol=1e-4, atol=1e-5 * size)
    assert not found["visits"][~legal].any()
    assert (found["visits"][range(4), found["action"]] == found["visits"].max(1)).all()
    assert max(len(path) for tree in trees for path in tree.returns) > min(horizon, 3)


@pytest.mark.parametrize(
    ("actions", "candidates", "simulations"), [(2, 16, 9), (9, 4, 16), (8, 8, 30), (7, 7, 3)]
)
def test_gumbel_search_equals_a_plain_reference(actions, candidates, simulations):
    models, legal = [random_model(seed, actions, 1) for seed in range(5)], masks(5, actions)
    trees = [
        GumbelTree(model, GAMMA, row, candidates, simulations, 0.1)
        for model, row in zip(models, legal, strict=True)
    ]
    found = run_forest(
        models, legal, simulations, 2, lambda t, path: trees[t].follow(path), candidates=candidates
    )
    for index, tree in enumerate(trees):
        visits, logits = np.array(tree.root_visits()), tree.improved_logits(())
        assert found["visits"][index].tolist() == visits.tolist()
        assert found["value"][index] == pytest.approx(np.mean(tree.returns[()]), abs=1e-4)
        np.testing.assert_allclose(found["policy"][index], softmax(logits), atol=1e-4)
        assert found["action"][index] == np.where(visits == visits.max(), logits, -np.inf).argmax()


def searched_once(logits, legal=None, trees=20_000, **options):
    roots = np.tile(np.float32([0, 0, *logits]), (trees, 1))
    legal = None if legal is None else np.tile(legal, (trees, 1))
    forest = _native.Forest(roots, legal, 1, 1, GAMMA, 5, **options)
    forest.simulate(roots)
    return forest.result()


@pytest.mark.parametrize("alpha", [0.3, 2])
def test_root_noise_is_dirichlet_over_the_legal_actions(alpha):
    legal = [True, False, True, True]
    prior = searched_once([0, 5, np.log(2), 0], legal, explores=True, noise_alpha=alpha)["prior"]
    noise = (prior[:, legal] - 0.75 * np.array([0.25, 0.5, 0.25])) / 0.25
    assert not prior[:, 1].any()
    np.testing.assert_allclose(noise.mean(0), 1 / 3, atol=0.01)
    np.testing.assert_allclose(noise.var(0), 2 / 9 / (3 * alpha + 1), rtol=0.04)


def test_a_first_visit_ignores_the_prior_and_gumbel_noise_draws_from_it():
    logits = np.log([0.7, 0.2, 0.1])
    np.testing.assert_allclose(searched_once(logits)["visits"].mean(0), 1 / 3, atol=0.015)
    drawn = searched_once(logits, explores=True, candidates=2)["action"]
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), [0.7, 0.2, 0.1], atol=0.015)


@pytest.mark.parametrize("candidates", [0, 3])
def test_with_a_true_model_it_finds_the_only_moves_that_catch_the_ball(candidates):
    def catching(ball):  # from the middle, with two steps left; it knows no values
        def model(path):
            caught = 2 + sum(path) - len(path) == ball
            return (len(path) == 2) * (1 if caught else -1), 0, np.zeros(3)

        return model

    found = run_forest([catching(0), catching(4)] * 10, None, 100, 5, candidates=candidates)
    assert found["action"].tolist() == [0, 2] * 10


def test_it_looks_past_a_tempting_reward():
    def model(path):
        return {(0,): 1, (1, 1, 0): 3}.get(path, 0), 0, np.zeros(2)

    assert run_forest([model] * 10, None, 400, 2)["action"].tolist() == [1] * 10


def test_bad_arguments_and_a_diverged_model_are_errors():
    roots = np.zeros((2, 5), np.float32)
    for arguments in (
        (roots[:, :2].copy(), None, 0, 1),
        (roots, np.ones((1, 3), bool), 0, 1),
        (roots, None, 0, 0),
    ):
        with pytest.raises(ValueError, match=r"must be|shape"):
            _native.Forest(*arguments, GAMMA, 5)
    forest = _native.Forest(roots, None, 0, 1, GAMMA, 5)
    with pytest.raises(ValueError, match="diverged"):
        forest.simulate(roots * np.nan)
    forest.simulate(roots)
    with pytest.raises(ValueError, match="is over"):
        forest.simulate(roots)


@pytest.mark.parametrize("value_prefix", [True, False])
def test_a_networks_search_equals_the_reference_on_paths_unrolled_from_the_root(
    monkeypatch, value_prefix
):
    agent = {"kind": "efficientzero", "gamma": GAMMA, "prefix_steps": 2, "support": 3}
    config = tiny(agent=agent | {"value_prefix": value_prefix})
    with hucc.setup_training(config) as setup:
        network = setup.model["network"].eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter.normal_(0, 0.3)
    observations = torch.randn(3, 4)

    def model(observation, path):
        state, reward = network.representation(observation[None]), 0
        for depth, action in enumerate(path):
            if depth % config.agent.horizon == 0:
                memory, prefix = torch.zeros(1, network.memory_width), 0
            state = network.dynamics(state, torch.tensor([action]))
            seen, memory = network.step_lstm(state, memory)
            before, prefix = prefix, inverse_rescale(expectation(network.prefix_head(seen))).item()
            reward = prefix - before
        value, logits = network.predict(state)
        return reward, inverse_rescale(expectation(value)).item(), logits[0].numpy()

    trees = [
        Tree(functools.cache(functools.partial(model, row)), GAMMA, [True] * 2)
        for row in observations
    ]
    paths = [()] * 3

    class Followed(_native.Forest):
        def simulate(self, outputs):
            for tree, parent, action, _ in zip(trees, *self.request().values(), strict=True):
                paths.append((*paths[parent], int(action)))
                tree.follow(paths[-1])
            super().simulate(outputs)

    monkeypatch.setattr(_native, "Forest", Followed)
    found = search(network, config.agent, observations, 0, explores=False)
    assert max(map(len, paths)) > 2
    np.testing.assert_allclose(found["value"], [np.mean(t.returns[()]) for t in trees], atol=1e-4)

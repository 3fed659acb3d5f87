"""Compares tree search with LightZero's, and measures the tree's share of a search's time.

The comparison has no network. Each side gets precomputed random outputs in its own input format,
and is asked for each simulation's parents and actions. Both build their roots with noise, and read
the visit counts.

Install the peer with: pip install --no-deps LightZero
"""

import importlib.metadata
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from common import headline, print_table, rate

import hucc
from hucc import _native
from hucc.agents.efficientzero.search import search
from hucc.core.spaces import Array

SIMULATIONS, GAMMA, HORIZON, ROUNDS = 50, 0.988, 5, 3


def peer_search(outputs: Array) -> Callable[[], object]:
    # Import only the extension, because the package needs a framework that replaces our Gymnasium.
    folder = "lzero/mcts/ctree/ctree_efficientzero"
    sys.path.append(str(importlib.metadata.distribution("LightZero").locate_file(folder)))
    tree = importlib.import_module("ez_tree")
    size, actions = outputs.shape[1], outputs.shape[2] - 2
    first, *later = [(o[:, 0].tolist(), o[:, 1].tolist(), o[:, 2:].tolist()) for o in outputs]
    noise = np.random.default_rng(0).dirichlet([0.3] * actions, size).tolist()
    legal, players = [list(range(actions))] * size, [-1] * size

    def run() -> object:
        roots, bounds = tree.Roots(size, legal), tree.MinMaxStatsList(size)
        roots.prepare(0.25, noise, first[0], first[2], players)
        bounds.set_delta(0.01)
        for number, answers in enumerate(later, 1):
            paths = tree.ResultsWrapper(size)
            tree.batch_traverse(roots, 19652, 1.25, GAMMA, bounds, paths, players)
            resets = [int(depth % HORIZON == 0) for depth in paths.get_search_len()]
            tree.batch_backpropagate(number, GAMMA, *answers, bounds, paths, resets, players)
        return roots.get_distributions()

    return run


def our_search(outputs: Array) -> Callable[[], object]:
    first, *later = outputs

    def run() -> object:
        forest = _native.Forest(first, None, 0, SIMULATIONS, GAMMA, HORIZON, explores=True)
        forest.request()  # returns views that each simulation overwrites
        for answers in later:
            forest.simulate(answers)
        return forest.result()

    return run


class TimedForest:
    seconds = 0.0
    forest = _native.Forest

    def __init__(self, *arguments: Any) -> None:
        inner = self._timed(self.forest)(*arguments)
        for name in ("request", "simulate", "result"):
            setattr(self, name, self._timed(getattr(inner, name)))

    @staticmethod
    def _timed(call: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = call(*arguments)
            TimedForest.seconds += time.perf_counter() - start
            return result

        return timed


def tree_share(preset: str, size: int) -> list[object]:
    config: Any = hucc.compose(
        f"experiment={preset}",
        "device=cpu",
        "learner.threads=1",
        "replay.capacity=2000",
        "eval.episodes=1",
    )
    with hucc.setup_training(config) as setup:
        network: Any = setup.model["network"].eval()
        observation = torch.from_numpy(setup.eval_envs.reset(0)).repeat_interleave(size, 0)
    # The last layers start at zero, which would make the trees flat, so perturb the weights.
    for parameter in network.parameters():
        parameter.data.add_(0.05 * torch.randn_like(parameter))
    search(network, config.agent, observation, 0, explores=True)
    TimedForest.seconds, start, searches = 0, time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 1:
        search(network, config.agent, observation, searches := searches + 1, explores=True)
    speed = searches * size * config.agent.simulations / elapsed
    return [f"`{preset}`", size, f"{speed:,.0f}", f"{TimedForest.seconds / elapsed:.1%}"]


def main() -> None:
    rows = []
    for size, actions in ((8, 4), (256, 4), (1536, 4), (256, 18)):
        shape = SIMULATIONS + 1, size, 2 + actions
        outputs = np.random.default_rng(0).standard_normal(shape, np.float32)
        sides = peer_search(outputs), our_search(outputs)
        rounds = [[size * SIMULATIONS * rate(side, 0.5) for side in sides] for _ in range(ROUNDS)]
        peer, ours = map(statistics.median, zip(*rounds, strict=True))
        rows.append(
            [size, actions, f"{peer / 1e6:.2f}M", f"{ours / 1e6:.1f}M", f"{ours / peer:.1f}"]
        )
        if (size, actions) == (256, 4):
            cells = f"{ours / 1e6:.1f}M simulations/s", f"LightZero: {peer / 1e6:.2f}M"
            headline("Tree search", *cells, ours / peer)
    print_table(["Roots", "Actions", "LightZero", "hucc", "Ratio"], rows, "trees")

    _native.Forest = TimedForest  # type: ignore[assignment,misc]
    searches = [("cartpole", 4), ("cartpole", 384), ("breakout", 4), ("breakout", 256)]
    print_table(
        ["Network", "Roots", "Simulations a second", "Tree work"],
        [tree_share(f"{name}_efficientzero", size) for name, size in searches],
        "search",
    )


if __name__ == "__main__":
    main()

"""Subgame solving with the value network, for self-play, acting and whole-game evaluation."""

import functools
import operator
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from torch import nn

from hucc import _native
from hucc.agents.rebel.config import RebelConfig
from hucc.core.cancellation import check_cancelled
from hucc.core.devices import device_of, prepare_thread
from hucc.core.spaces import Array, Spaces, unbounded
from hucc.models.inference import Inference

# The number of subgames per network call when computing the policy of a whole game.
CPU_BATCH, GPU_BATCH = 32, 512


class Search:
    def __init__(self, config: RebelConfig, game: _native.Game) -> None:
        self._config, self.table = config, _native.GameTable(game)
        deepest = game.count_nodes(config.depth) - game.count_nodes(config.depth - 1)
        self.most_leaves = max(1, int(deepest))
        query = unbounded(self.table.query_width)
        self.networks = {"value": Spaces(query, unbounded(game.hands))}
        if config.policy_network:
            self.networks["policy"] = Spaces(query, unbounded(game.hands * game.actions))

    def subgames(
        self, inference: Inference, thread: int, size: int, iterations: int
    ) -> _native.Subgames:
        values = inference.network(thread, "value", self.networks["value"])
        method = _native.Method[self._config.solver]
        return _native.Subgames(self.table, method, self._config.depth, iterations, values, size)

    def eval_subgames(self, model: nn.ModuleDict, size: int) -> _native.Subgames:
        """Returns `size` subgame solvers with the model's weights, for evaluation and acting."""
        iterations = self._config.eval_iterations or self._config.iterations
        return self.subgames(Inference.of(model, size * self.most_leaves), 0, size, iterations)

    def averaged_policy(
        self, model: nn.ModuleDict, samples: int, seed: int, threads: int
    ) -> _native.Profile:
        """Returns the mean of `samples` samples of the recursive policy, over the whole game."""
        size = CPU_BATCH if next(model.parameters()).is_cpu else GPU_BATCH
        stop = threading.Event()

        def add_up(share: int) -> Array:
            prepare_thread(device_of(model))
            first, end = samples * share // threads, samples * (share + 1) // threads
            total = _native.PolicySum(self.eval_subgames(model, size), seed, first, end, samples)
            while total.advance() and not stop.is_set():
                pass
            return np.asarray(total.sums())

        with ThreadPoolExecutor(threads, "search") as pool:
            shares = [pool.submit(add_up, share) for share in range(threads)]
            try:
                while wait(shares, timeout=0.05).not_done:
                    check_cancelled()
            finally:
                stop.set()
        sums = functools.reduce(operator.iadd, (share.result() for share in shares))
        profile = _native.Profile(self.table)
        profile.adopt(sums)
        return profile

    def network_policy(self, model: nn.ModuleDict) -> _native.Profile:
        """Returns the policy network's policy over the whole game, without search."""
        profile = _native.Profile(self.table)
        profile.imitate(Inference.of(model, 4096).network(0, "policy", self.networks["policy"]))
        return profile

"""Lets the core run a captured update on a replay's batches, without Python in between."""

from collections.abc import Sequence

import numpy as np

from hucc import _native
from hucc.capture.trace import tensor_bytes
from hucc.config import Config
from hucc.replay.config import ReplayConfig
from hucc.training.experience.actors import ActorThreads
from hucc.training.experience.source import BurstLog, Bursts, UpdateMemory


class ReplayBursts(Bursts):
    def __init__(
        self,
        config: Config,
        settings: ReplayConfig,
        replay: _native.Replay,
        sampler: _native.Sampler,
        actors: ActorThreads,
        update: UpdateMemory,
        rows: int,
    ) -> None:
        self._settings, self._replay, self._actors = settings, replay, actors
        self._lockstep, self._sync_interval = config.deterministic, config.actors.sync_interval
        priorities = update.priorities if settings.alpha else None
        self._native = _native.Burst(
            update.program,
            [*map(tensor_bytes, update.data.values())],
            tensor_bytes(update.weights),
            update.feeds,
            tensor_bytes(update.metrics),
            np.empty(0, np.uint8) if priorities is None else tensor_bytes(priorities),
            [*map(tensor_bytes, actors.weights.tensors.values())],
            sampler,
            actors.weights.locker,
            actors.progress,
            self._sync_interval,
            rows,
        )
        self._log = self._native.log()
        self._log["beta"][:] = settings.beta

    def limit(self, most: int) -> int:
        if not self._lockstep:
            return most
        return max(0, int(min(most - 1, self._replay.credit // self._settings.batch_size)) + 1)

    def run(self, updates: int, max_updates: int, max_steps: int, max_time_s: float) -> int:
        self._actors.check()
        if self._settings.beta_updates:
            betas = map(self._settings.beta_after, range(updates + 1, updates + 1 + max_updates))
            self._log["beta"][:max_updates] = [*betas]
        if self._lockstep:  # it must make all the updates that it has drawn noise for
            return self._native.run(0, updates, max_updates, max_steps, np.inf, waits=False)
        return self._native.run(0, updates, max_updates, max_steps, max_time_s, waits=True)

    def log(self, names: Sequence[str], updates: int, made: int) -> BurstLog:
        log, interval = self._log, self._sync_interval
        published = range(-(updates + 1) % interval, made, interval)
        return BurstLog(
            names,
            log["metrics"][:made],
            log["ids"][:made],
            {row: int(log["inserted"][row]) for row in published},
            float(log["seconds"][:made].sum()),
        )

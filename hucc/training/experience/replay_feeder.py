"""Lets the core take batches from a replay, without Python in between."""

import numpy as np

from hucc import _native
from hucc.capture.trace import tensor_bytes
from hucc.config import Config
from hucc.replay.config import ReplayConfig
from hucc.training.experience.actors import ActorThreads
from hucc.training.experience.source import Buffers, Feeder


class ReplayFeeder(Feeder):
    """Without `actors`, nothing limits its rate. A `dataset` gives each batch that many rows."""

    def __init__(
        self,
        config: Config,
        settings: ReplayConfig,
        replay: _native.Replay,
        sampler: _native.Sampler,
        actors: ActorThreads | None,
        publisher: _native.Publisher,
        buffers: Buffers,
        dataset: tuple[_native.Replay, int] | tuple[()] = (),
    ) -> None:
        self._settings, self._replay, self._actors = settings, replay, actors
        self._lockstep = config.deterministic and actors is not None
        self._betas = np.full(buffers.max_updates, settings.beta, np.float32)
        priorities = buffers.priorities if settings.alpha else None
        self.native = _native.ReplayFeeder(
            publisher,
            [*map(tensor_bytes, buffers.data.values())],
            tensor_bytes(buffers.weights),
            np.empty(0, np.uint8) if priorities is None else tensor_bytes(priorities),
            self._betas.view(np.uint8),
            sampler,
            actors.progress if actors else _native.Progress(),
            config.actors.sync_interval,
            *dataset,
        )

    def prepare(self, updates: int, most: int, computes_targets: bool) -> int:
        if self._actors:
            self._actors.check()
        if self._lockstep:
            most = max(0, int(min(most - 1, self._replay.credit // self._settings.batch_size)) + 1)
        if self._settings.beta_updates:
            numbers = range(updates + 1, updates + 1 + most)
            self._betas[:most] = [*map(self._settings.beta_after, numbers)]
        return most

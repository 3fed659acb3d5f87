"""A Ray worker, which runs ordinary actors and buffers their items until the learner asks."""

import time
from collections.abc import Mapping
from typing import Any

from torch import nn

from hucc.config import parse_config
from hucc.core.spaces import Arrays
from hucc.replay.writers import MAIN
from hucc.setup import build_setup
from hucc.training.experience.replay_source import ReplaySource
from hucc.training.ray.transport import Sender, Transfer, TransferRequest

_GATHER_S, _POLL_S = 0.1, 0.001


class Worker:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._setup = build_setup(parse_config(config), resuming=True, only_acts=True)
        assert isinstance(self._setup.source, ReplaySource)
        self._source = self._setup.source
        self._senders = {name: Sender(replay) for name, replay in self._source.stores.items()}
        self._known_steps = 0  # the part of this worker's step count that the learner knows
        self._known_statistics = self._setup.wrapping.snapshot()  # likewise, of its wrappers

    def ship(
        self, request: TransferRequest, weights: Arrays | None, model: nn.ModuleDict | None
    ) -> Transfer:
        """Applies the learner's state, waits briefly for items, and returns all that is new."""
        setup, source, actors = self._setup, self._source, self._source.actors
        if model is not None:
            setup.model.clear()
            setup.model.update(dict(model.items()))
            actors.weights.follow()
        if weights is not None:
            actors.weights.locker.publish(weights)
        setup.wrapping.merge(self._known_statistics, request.wrappers)
        source.replay.largest_mass = request.largest_mass
        # Add the other workers' steps, so that a policy's schedule follows the whole run's count.
        actors.progress.add_steps(request.steps - self._known_steps)
        actors.resume()  # with no limit on their steps, because the learner ends the run

        deadline, wanted = time.monotonic() + _GATHER_S, source.settings.batch_size
        while self._senders[MAIN].waiting < wanted and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        actors.check()
        self._known_steps, self._known_statistics = actors.progress.steps, setup.wrapping.snapshot()
        return Transfer(
            {name: sender.take() for name, sender in self._senders.items()},
            self._known_steps - request.steps,
            actors.progress.take_episodes(),
            actors.progress.take_seconds(),
            actors.info.take_raw(),
            list(actors.info.names),
            self._known_statistics,
        )

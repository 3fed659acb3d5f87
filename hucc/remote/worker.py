"""A Ray worker: a run's own actors, with a small replay that the learner empties."""

import time
from collections.abc import Mapping
from typing import Any

from hucc.config import parse_config
from hucc.remote.shipping import Order, Sender, Shipment
from hucc.replay.writers import MAIN
from hucc.setup import build_setup
from hucc.spaces import Arrays

_GATHER_S, _POLL_S = 0.1, 0.001


class Worker:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._setup = build_setup(parse_config(config), resuming=True)
        self._senders = {name: Sender(replay) for name, replay in self._setup.replays.items()}
        self._known_steps = 0  # of those in its count, the ones that the learner has too

    def ship(self, order: Order, weights: Arrays | None) -> Shipment:
        setup, actors = self._setup, self._setup.actors
        if weights is not None:
            actors.weights.locker.publish(weights)
        if order.wrappers is not None:
            setup.wrapping.load(order.wrappers)
        setup.replay.largest_mass = order.largest_mass
        # So that a policy's schedule follows the whole run's steps.
        actors.progress.add_steps(order.steps - self._known_steps)
        actors.resume()

        deadline, wanted = time.monotonic() + _GATHER_S, setup.replay_config.batch_size
        while self._senders[MAIN].waiting < wanted and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        actors.check()
        self._known_steps = actors.progress.steps
        return Shipment(
            {name: sender.take() for name, sender in self._senders.items()},
            self._known_steps - order.steps,
            actors.progress.take_episodes(),
            actors.progress.take_seconds(),
            setup.wrapping.shared if order.wrappers is None else None,
        )

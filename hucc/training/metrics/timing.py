"""Where a run's time goes, and how old the policies are that its samples came from."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from hucc.config import Config
from hucc.core.spaces import Array
from hucc.training.experience.actors import ACTOR_STAGES

_REMEDIES = {
    "env": "raise actors.threads for a compiled env, or env.workers for a Gymnasium one",
    "inference": "raise actors.envs_per_thread or actors.threads, or give actors.devices a GPU",
    "replay": "raise actors.envs_per_thread, or if not deterministic replay.prefetch",
    "shipping": "raise actors.ray.shipment, or train for longer than workers take to start",
    "learner": "lower replay.samples_per_insert, raise replay.batch_size, or use device=cuda",
}
_LAG_MARKS = 256


class Stages:
    """Adds up seconds. Shares are of the actors' time, or of the learner's."""

    def __init__(self, config: Config) -> None:
        # In lockstep the actors' threads take turns, so their times add up.
        self._lanes = 1 if config.deterministic else config.actors.all_threads
        self._between = "shipping" if config.actors.ray else "replay"
        self._recent: dict[str, float] = defaultdict(float)
        self._total: dict[str, float] = defaultdict(float)

    def add(self, name: str, seconds: float) -> None:
        """`name` is an actor's stage, `learner`, or `elapsed`."""
        for sums in (self._recent, self._total):
            sums[name] += seconds / self._lanes if name in ACTOR_STAGES else seconds

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.add(name, time.monotonic() - start)

    def take(self) -> dict[str, float]:
        """The shares since the last call."""
        recent, self._recent = self._recent, defaultdict(float)
        return {f"time/{name}": share for name, share in _shares(recent).items()}

    def bottleneck(self) -> str | None:
        if not (shares := _shares(self._total)):
            return None
        if min(shares["actors_waiting"], shares["learner_waiting"]) > 0.75:
            name = self._between  # both sides wait for it
        elif shares["learner_waiting"] <= shares["actors_waiting"]:
            name = "learner"
        else:
            name = max(ACTOR_STAGES, key=shares.__getitem__)
        acting = ", ".join(f"{stage} {shares[stage]:.0%}" for stage in ACTOR_STAGES)
        return (
            f"Bottleneck: {name}. To go faster, {_REMEDIES[name]}. "
            f"(Actors: {acting}. Learner: busy {shares['learner']:.0%}.)"
        )


def _shares(seconds: Mapping[str, float]) -> dict[str, float]:
    if not (elapsed := seconds["elapsed"]):
        return {}
    shares = {name: min(1.0, seconds[name] / elapsed) for name in (*ACTOR_STAGES, "learner")}
    acting = sum(shares[name] for name in ACTOR_STAGES)
    return shares | {
        "actors_waiting": max(0.0, 1 - acting),
        "learner_waiting": 1 - shares["learner"],
    }


def mark_weights(marks: list[list[int]], inserted: int, updates: int, capacity: int) -> None:
    """Notes, sparsely, that items from this id on come from the weights of this update."""
    if marks and inserted < marks[-1][0]:  # the replay was dropped, and its ids began anew
        marks.clear()
    if not marks or inserted - marks[-1][0] >= max(1, min(capacity, inserted) // _LAG_MARKS):
        marks.append([inserted, updates])
    while len(marks) > 1 and marks[1][0] < inserted - capacity:
        del marks[0]


def policy_lag(marks: list[list[int]], ids: Array, updates: int) -> float:
    """The mean number of updates since the weights that produced these items."""
    inserted, published = np.array([[0, 0], *marks]).T
    return updates - float(published[np.searchsorted(inserted, ids, "right") - 1].mean())

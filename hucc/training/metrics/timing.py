"""Measures where a run's time goes, and the policy lag of its samples."""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from hucc.config import Config
from hucc.core.spaces import Array
from hucc.training.experience.actors import ACTOR_STAGES


class Remedies(NamedTuple):
    """Ways to speed up a stage, by whether they change what the run learns."""

    harmless: str = ""
    changing: str = ""

    def __str__(self) -> str:
        text = f" To go faster, {self.harmless}." if self.harmless else ""
        if self.changing:
            helps = "would also help" if self.harmless else "would help"
            text += f" It {helps} to {self.changing}, but that changes the experiment."
        return text


_REMEDIES = {
    "env": Remedies(
        "raise env.workers for a Gymnasium env", "raise actors.threads for a compiled env"
    ),
    "inference": Remedies(
        "give actors.devices a GPU", "raise actors.envs_per_thread or actors.threads"
    ),
    "replay": Remedies(
        "raise replay.prefetch, unless deterministic=true", "raise actors.envs_per_thread"
    ),
    "transport": Remedies(
        changing="raise actors.ray.shipment, or train for longer than workers take to start"
    ),
    "learner": Remedies(
        "use device=cuda, or raise learner.threads",
        "lower replay.samples_per_insert or raise replay.batch_size",
    ),
}
_LAG_MARKS = 256
_NOTICEABLE_S = 5  # evaluations that take less time in all are not worth any advice


class Stages:
    """Sums the seconds spent in each stage, as fractions of the actors' or the learner's time."""

    def __init__(self, config: Config) -> None:
        # In lockstep the actors' threads take turns, so their times add up.
        self._parallel_threads = 1 if config.deterministic else config.actors.all_threads
        self._shared_stage = "transport" if config.actors.ray else "replay"
        self._has_actors = not config.replay.is_offline
        self._remedies = dict(_REMEDIES)
        if config.replay.updates_per_step:
            fewer = "lower replay.updates_per_step or replay.batch_size"
            self._remedies["learner"] = _REMEDIES["learner"]._replace(changing=fewer)
        self._recent: dict[str, float] = defaultdict(float)
        self._total: dict[str, float] = defaultdict(float)

    def add(self, name: str, seconds: float) -> None:
        """Adds time to one of `ACTOR_STAGES`, `learner`, `evaluation` or `elapsed`.

        `elapsed` is the training time, which leaves out the evaluations.
        """
        for sums in (self._recent, self._total):
            sums[name] += seconds / self._parallel_threads if name in ACTOR_STAGES else seconds

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.add(name, time.monotonic() - start)

    def take(self) -> dict[str, float]:
        """Returns each stage's fraction of the time since the last call."""
        recent, self._recent = self._recent, defaultdict(float)
        shares = _shares(recent).items()
        return {f"time/{k}": share for k, share in shares if self._has_actors or k == "learner"}

    def bottleneck(self, remedies: Mapping[str, tuple[str, str]]) -> str | None:
        if not (self._has_actors and (shares := _shares(self._total))):
            return None
        if min(shares["actors_waiting"], shares["learner_waiting"]) > 0.75:
            name = self._shared_stage  # both the actors and the learner wait for this stage
        elif shares["learner_waiting"] <= shares["actors_waiting"]:
            name = "learner"
        else:
            name = max(ACTOR_STAGES, key=shares.__getitem__)
        acting = ", ".join(f"{stage} {shares[stage]:.0%}" for stage in ACTOR_STAGES)
        return (
            f"Bottleneck: {name}.{Remedies(*remedies.get(name, self._remedies[name]))} "
            f"(Actors: {acting}. Learner: busy {shares['learner']:.0%}.)"
        )

    def slow_evaluations(self) -> str | None:
        """Returns advice if the evaluations took longer than the training."""
        evaluating_s, training_s = self._total["evaluation"], self._total["elapsed"]
        if evaluating_s <= max(training_s, _NOTICEABLE_S):
            return None
        return (
            f"Evaluations took {evaluating_s:.1f} s, and training only {training_s:.1f} s. "
            "To finish sooner, raise eval.interval or lower eval.episodes."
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
    """Records that the items from id `inserted` on come from the weights of update `updates`.

    `marks` is changed in place. It is kept sparse, and marks for evicted items are removed.
    """
    if marks and inserted < marks[-1][0]:  # the replay was dropped, so its ids have restarted
        marks.clear()
    if not marks or inserted - marks[-1][0] >= max(1, min(capacity, inserted) // _LAG_MARKS):
        marks.append([inserted, updates])
    while len(marks) > 1 and marks[1][0] < inserted - capacity:
        del marks[0]


def policy_lag(marks: list[list[int]], ids: Array, updates: int) -> float:
    """Returns the mean age, in updates, of the weights that produced these items."""
    if marks and ids.min() >= marks[-1][0]:  # as in every rollout
        return updates - marks[-1][1]
    flat = np.fromiter(itertools.chain([0, 0], *marks), np.int64)  # quicker than nested lists
    inserted, published = flat.reshape(-1, 2).T
    return updates - float(published[np.searchsorted(inserted, ids, "right") - 1].mean())

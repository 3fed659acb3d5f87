"""The experience source of on-policy agents: rollouts that actors collect with fixed weights."""

import logging
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from hucc import _native
from hucc.agents.base import Update
from hucc.config import Config
from hucc.config.unused import changed_replay_keys
from hucc.core.errors import ConfigError
from hucc.core.seeding import derive_seed, rank_seed
from hucc.core.spaces import Array, Arrays
from hucc.core.watchdog import POLL_S
from hucc.replay.batch import Batch
from hucc.replay.writers import Rollouts
from hucc.training.experience.actors import ActorGroup, ActorSource
from hucc.training.experience.minibatches import Minibatches
from hucc.training.experience.rollout_bursts import RolloutBursts
from hucc.training.experience.source import Bursts, ShouldCancel, UpdateMemory

log = logging.getLogger(__name__)


def check_rollouts(config: Config, settings: Rollouts, resuming: bool) -> None:
    """Raises ConfigError if the run cannot use rollouts, or has settings that they ignore."""
    settings.check(config.actors.envs)
    if config.actors.ray:
        raise ConfigError(
            "actors: Ray's actors fill a replay, and this agent learns from rollouts. Remove "
            "actors=ray. To use more machines, run several learners."
        )
    if resuming or not config.agent.has_replay:  # then the whole command has been checked
        return
    if unused := changed_replay_keys(config):
        raise ConfigError(
            f"{unused[0]}: has no effect, because this agent learns from rollouts. Remove it. If "
            f"a sweep's other runs need it, give {type(config.agent).__name__} the line "
            "`has_replay = False`."
        )


class RolloutSource(ActorSource):
    """Alternates between collecting a rollout and giving its minibatches to the learner.

    A rollout's steps count once its last update has been made. So a run logs, evaluates and ends
    only between rollouts, while the actors wait.

    Attributes:
        targets_of: Returns the learner's further fields for a whole rollout.
    """

    stores = MappingProxyType({})
    works_ahead = has_items = False
    remedies = MappingProxyType(
        {
            "replay": ("", "raise actors.envs_per_thread"),
            "learner": (
                "use device=cuda, or raise learner.threads",
                "use fewer epochs or minibatches",
            ),
        }
    )
    targets_of: Callable[[Arrays], Arrays]

    def __init__(
        self,
        config: Config,
        group: ActorGroup,
        writers: Sequence[_native.RolloutWriter],
        settings: Rollouts,
    ) -> None:
        super().__init__(config, group)
        self._writers, self._settings = writers, settings
        self.capacity = settings.steps * config.actors.envs
        self._steps = self._rollouts = 0  # that have been learnt from
        self._position = 0  # the updates that have been made on this rollout
        self._is_collecting = False
        self._targets: Arrays = {}
        self._minibatches: Minibatches | None = None

    @property
    def _views(self) -> list[tuple[Arrays, Arrays]]:
        return [(each.windows(), each.items()) for each in self._writers]

    @property
    def steps(self) -> int:
        return self._steps

    @property
    def items_produced(self) -> int:
        return self._rollouts * self.capacity

    @property
    def updates_ready(self) -> int:
        """The number of updates that can be made before more steps or new targets are needed."""
        settings = self._settings
        period = settings.minibatches * (1 if settings.refresh_targets else settings.epochs)
        return period - self._position % period if self._minibatches else 0

    def resume(self) -> None:
        if not self._config.deterministic:
            self.actors.resume()

    def flush(self) -> None:
        pass

    def next_batch(
        self, should_cancel: ShouldCancel = lambda: False, is_final: bool = False
    ) -> Batch | None:
        if not (minibatches := self.await_minibatches(should_cancel)):
            return None
        data = minibatches.allocate()
        ids = self.gather(minibatches.targets_in(data))
        return Batch(data, ids, data["valid"].astype(np.float32))

    def await_minibatches(self, should_cancel: ShouldCancel = lambda: False) -> Minibatches | None:
        """Returns those of the present rollout, or None after a short wait if it is incomplete."""
        if self._minibatches is None and self._collect(should_cancel):
            self._divide(None)
        return self._minibatches

    def gather(self, targets: list[Array]) -> Array:
        """Copies out the minibatch of the next update, which must be ready. Returns its ids."""
        assert self._minibatches
        return self.items_produced + self._minibatches.gather(self._position, targets)

    def feedback(self, ids: Array, update: Update, updates: int) -> None:
        self.advance()

    def advance(self) -> None:
        """Counts an update."""
        if self.updates_ready == 1:
            self._minibatches, self._targets = None, {}
        self._position += 1
        if self._position == self._settings.epochs * self._settings.minibatches:
            self._steps += sum(int(items["valid"].sum()) for _, items in self._views)
            self._rollouts, self._position, self._is_collecting = self._rollouts + 1, 0, False
            for writer in self._writers:
                writer.close(0)

    def offer_weights(self, updates: int) -> bool:
        return self._position == 0  # they are sent when the next rollout starts

    def open_bursts(self, update: UpdateMemory, rows: int) -> Bursts:
        return RolloutBursts(self, update, rows, waits=not self._config.deterministic)

    def metrics(self) -> dict[str, float]:
        return {}

    def describe(self) -> dict[str, str]:
        settings, envs = self._settings, self._config.actors.envs
        size = f"{self.capacity // settings.minibatches:,} steps"
        return super().describe() | {
            "rollouts": f"envs {envs} x steps {settings.steps}; epochs {settings.epochs} x "
            f"minibatches {settings.minibatches} of {size}"
            + (", in whole sequences" if settings.sequences else "")
        }

    def why_no_updates(self) -> str:
        return "the first rollout was not complete"

    def state_dict(self, paused: bool) -> dict[str, Any]:
        state = self.actors.state_dict(paused) | {"steps": self._steps, "rollouts": self._rollouts}
        if paused:
            parts = [
                {
                    "windows": {name: rows[:, : writer.filled] for name, rows in windows.items()},
                    "items": {name: rows[: writer.filled] for name, rows in items.items()},
                }
                for writer, (windows, items) in zip(self._writers, self._views, strict=True)
            ]
            targets = self._targets if self._minibatches else None
            state["rollout"] = {"parts": parts, "position": self._position, "targets": targets}
        return state

    def load_state_dict(self, state: dict[str, Any], updates: int) -> None:
        self.actors.weights.follow()  # this may replace the writers
        self._steps, self._rollouts = state["steps"], state["rollouts"]
        saved, envs = state.get("rollout"), self._config.actors.envs_per_thread
        widths = [part["items"]["valid"].shape[1] for part in saved["parts"]] if saved else None
        if saved and widths == [envs] * len(self._writers):
            self._load_rollout(saved)
        else:
            log.info("The unfinished rollout is collected again.")
        super().load_state_dict(state, updates)

    def _load_rollout(self, saved: dict[str, Any]) -> None:
        for writer, views, part in zip(self._writers, self._views, saved["parts"], strict=True):
            writer.close(filled := len(part["items"]["valid"]))
            for name, rows in views[0].items():
                rows[:, :filled] = part["windows"][name]
            for name, rows in views[1].items():
                rows[:filled] = part["items"][name]
            self.actors.progress.add_steps(int(part["items"]["valid"].sum()))
        self._position = saved["position"]
        if saved["targets"] is not None:
            self._divide(saved["targets"])

    def _collect(self, should_cancel: ShouldCancel) -> bool:
        """Lets the actors work for a moment. Returns whether the rollout is complete."""
        if not self._is_collecting:
            self._is_collecting = True
            self.actors.weights.publish()
            for writer in self._writers:
                writer.start()
        if self._config.deterministic and not self._writers[0].await_full(0):
            self.actors.step_each(should_cancel)
            return False
        self.actors.check()
        return all(writer.await_full(POLL_S) for writer in self._writers)

    def _divide(self, targets: Arrays | None) -> None:
        windows, items = (
            _joined([views[kind] for views in self._views], axis) for kind, axis in ((0, 2), (1, 1))
        )
        self._targets = self.targets_of(windows | items) if targets is None else targets
        seed = derive_seed(rank_seed(self._config.seed), "minibatches", self._rollouts)
        self._minibatches = Minibatches(self._settings, windows, items | self._targets, seed)


def _joined(parts: Sequence[Arrays], axis: int) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}

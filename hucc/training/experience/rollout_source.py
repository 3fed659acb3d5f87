"""The experience source of on-policy agents: rollouts that actors collect with fixed weights."""

import logging
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

import torch

from hucc import _native
from hucc.agents.learner import Update
from hucc.config import Config
from hucc.config.unused import changed_replay_keys
from hucc.core.errors import ConfigError
from hucc.core.seeding import derive_seed, rank_seed
from hucc.core.spaces import Array
from hucc.core.tensors import Download, Tensors, upload
from hucc.core.watchdog import POLL_S
from hucc.replay.writers import Rollouts
from hucc.training.experience.actors import ActorGroup, ActorSource
from hucc.training.experience.minibatches import Minibatches
from hucc.training.experience.rollout_feeder import RolloutFeeder
from hucc.training.experience.source import Buffers, Feeder, ShouldCancel
from hucc.training.prefetcher import DeviceBatch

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
        needs_next_observations: Returns whether updates may read the observations after steps.
        rollout: Joins the actors' parts, shuffles them, and counts the updates.
        minibatches: The rollout on the learner's device.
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
    targets_of: Callable[[Tensors], Tensors]
    needs_next_observations: Callable[[], bool]

    def __init__(
        self,
        config: Config,
        group: ActorGroup,
        writers: Sequence[_native.RolloutWriter],
        settings: Rollouts,
        device: torch.device,
    ) -> None:
        super().__init__(config, group)
        self._writers, self._settings, self._device = writers, settings, device
        self.capacity = settings.steps * config.actors.envs
        self._open_rollout(steps=0, rollouts=0, position=0)

    def _open_rollout(self, steps: int, rollouts: int, position: int) -> None:
        settings, self._writers_in_use = self._settings, list(self._writers)
        self.rollout = _native.Rollout(
            self._writers_in_use,
            settings.minibatches,
            settings.epochs,
            settings.sequences,
            settings.refresh_targets,
            derive_seed(rank_seed(self._config.seed), "minibatches"),
            steps,
            rollouts,
            position,
        )
        self.minibatches = Minibatches(self.rollout, settings.sequences, self._device)

    @property
    def steps(self) -> int:
        return self.rollout.steps

    @property
    def items_produced(self) -> int:
        return self.rollout.first_id

    def resume(self) -> None:
        if not self._config.deterministic:
            self.actors.resume()

    def flush(self) -> None:
        pass

    def next_batch(
        self, should_cancel: ShouldCancel = lambda: False, is_final: bool = False
    ) -> DeviceBatch | None:
        if not self.await_targets(should_cancel):
            return None
        data, rollout = self.minibatches.gather(), self.rollout
        ids = rollout.first_id + rollout.order()[rollout.position]
        return DeviceBatch(data, data["valid"].float(), ids)

    def start_rollout(self) -> None:
        self.actors.weights.publish()  # this may replace the writers
        if self._writers_in_use != self._writers:
            self._open_rollout(self.rollout.steps, self.rollout.rollouts, position=0)
        self.rollout.start()

    def await_targets(self, should_cancel: ShouldCancel = lambda: False) -> bool:
        """Lets the actors work for a moment. Returns whether a whole rollout has its targets."""
        if self.rollout.has_targets:
            return True
        if not self.rollout.is_started:
            self.start_rollout()
        if self._config.deterministic and not self.rollout.await_full(0):
            self.actors.step_each(should_cancel)
            return False
        self.actors.check()
        if self.rollout.await_full(POLL_S):
            self._set_targets(self.targets_of(self.minibatches.fields()))
        return self.rollout.has_targets

    def _set_targets(self, targets: Tensors) -> None:
        self.minibatches.targets, self.rollout.has_targets = targets, True
        self.minibatches.has_next_observations = self.needs_next_observations()

    def feedback(self, ids: Array, update: Update, updates: int) -> None:
        self.rollout.advance()

    def offer_weights(self, updates: int) -> bool:
        return self.rollout.position == 0  # they are sent when the next rollout starts

    def open_feeder(self, buffers: Buffers) -> Feeder:
        return RolloutFeeder(self, buffers, self._config.deterministic)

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
        rollout, targets = self.rollout, None
        state = self.actors.state_dict(paused) | {"steps": self.steps, "rollouts": rollout.rollouts}
        if paused:
            parts = [
                {
                    "windows": {k: rows[:, : each.filled] for k, rows in each.windows().items()},
                    "items": {k: rows[: each.filled] for k, rows in each.items().items()},
                }
                for each in self._writers_in_use
            ]
            if rollout.has_targets:
                on_host = Download(self.minibatches.targets).result()
                targets = {name: rows.numpy() for name, rows in on_host.items()}
            state["rollout"] = {"parts": parts, "position": rollout.position, "targets": targets}
        return state

    def load_state_dict(self, state: dict[str, Any], updates: int) -> None:
        self.actors.weights.follow()  # this may replace the writers
        saved, envs = state.get("rollout"), self._config.actors.envs_per_thread
        widths = [part["items"]["valid"].shape[1] for part in saved["parts"]] if saved else None
        if saved and widths == [envs] * len(self._writers):
            self._open_rollout(state["steps"], state["rollouts"], saved["position"])
            self._load_rollout(saved)
        else:
            self._open_rollout(state["steps"], state["rollouts"], position=0)
            log.info("The unfinished rollout is collected again.")
        super().load_state_dict(state, updates)

    def _load_rollout(self, saved: dict[str, Any]) -> None:
        for writer, part in zip(self._writers, saved["parts"], strict=True):
            writer.close(filled := len(part["items"]["valid"]))
            for name, rows in writer.windows().items():
                rows[:, :filled] = part["windows"][name]
            for name, rows in writer.items().items():
                rows[:filled] = part["items"][name]
            self.actors.progress.add_steps(int(part["items"]["valid"].sum()))
        if self.rollout.await_full(0):
            self.rollout.start()
        if saved["targets"] is not None:
            self._set_targets(upload(saved["targets"], self._device))

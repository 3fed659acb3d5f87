"""Saves and restores the whole state of a training run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from hucc.checkpoints.evaluated import EvaluatedCheckpoints
from hucc.checkpoints.migrations import saved_config, saved_device
from hucc.checkpoints.store import Checkpoints
from hucc.config.continuing import note_difference
from hucc.core.errors import DivergedError
from hucc.models.edits import attributes_of, require_edits
from hucc.training.callbacks import Callbacks
from hucc.training.learner_state import LearnerState
from hucc.training.learning import Learning
from hucc.training.metrics.counters import logged_step
from hucc.training.metrics.tracker import MetricsTracker
from hucc.training.parts import TrainingSetup
from hucc.training.prefetcher import DeviceBatch
from hucc.training.ranks.sync import RankSync
from hucc.training.unstepped import UnsteppedParameters
from hucc.training.updates.updater import Updater
from hucc_launch.folders.checkpoints import newest_checkpoint, rank_folder
from hucc_launch.folders.run_folder import RunFolder

log = logging.getLogger(__name__)


class Checkpointer:
    """Saves and loads a run's checkpoints.

    Each rank writes a separate file. Rank 0 writes last, so a checkpoint counts as complete once
    rank 0's file exists.
    """

    def __init__(
        self,
        setup: TrainingSetup,
        run_dir: Path,
        sync: RankSync,
        metrics: MetricsTracker,
        learning: Learning,
        updater: Updater,
        callbacks: Callbacks,
        unstepped: UnsteppedParameters,
    ) -> None:
        self._setup, self._run_dir, self._sync = setup, run_dir, sync
        self._metrics, self._learning, self._updater = metrics, learning, updater
        folder, keep = rank_folder(run_dir, sync.ranks.rank), setup.config.checkpoint.keep
        self._files = Checkpoints(folder, setup.source.stores, keep)
        self._callbacks, self._unstepped = callbacks, unstepped
        self._learner_state = LearnerState(setup)
        self._resumed_edits: Mapping[str, str] = {}
        self.evaluated = EvaluatedCheckpoints(run_dir, setup.config, setup.agent.objective)

    def resume(self) -> int | None:
        """Loads the newest checkpoint. Returns its step, or None if the run is new."""
        ranks, files = self._sync.ranks, self._files
        committed = ranks.broadcast(newest_checkpoint(self._run_dir))
        state = files.open() if ranks.is_first else files.open_with(committed, ranks.rank)
        if ranks.is_first:
            self.evaluated.open(logged_step(state) if state else None)
        if state is None:
            return None
        log.info("Resuming from step %s.", f"{state['step']:,}")
        if (earlier := saved_device(state)) != (device := self._setup.device.type):
            log.warning("This run has learnt on %s so far, and continues on %s.", earlier, device)
        restored = [each for (each,) in ranks.all_gather((files.has_restored_replay,))]
        if ranks.is_first and restored[0] and not all(restored):
            reason = f"the replay of rank {restored.index(False)} was lost"
            note_difference(RunFolder(self._run_dir), ["a lost replay"], reason)
        if changes := self._setup.config.conflicts_with(saved_config(state)):
            log.info("This run is a fork: %s.", "; ".join(changes))
            self._use_own_settings(state)
        self._setup.load_state_dict(state, state["counters"]["updates"])
        self._learner_state.load_state_dict(state, is_fork=bool(changes))
        self._resumed_edits = state["edits"]
        self._unstepped.load_state_dict(state.get("untrained", {}))
        self._metrics.load_state_dict(state)
        self._callbacks.load_state_dict(state)
        self._learning.held = state["held"] and DeviceBatch(*state["held"]).to(self._setup.device)
        if self._setup.config.deterministic:  # torch and a record round differently
            self._updater.repeat_refusal(state.get("uses_torch"))
        return int(state["step"])

    def require_resumed_edits(self) -> None:
        """Raises HuccError if the model lacks an edit that it had when it was saved."""
        remedy = "To resume, make that edit in the learner's __init__ or in a callback's on_start."
        require_edits(self._setup.model, self._resumed_edits, remedy)

    def _use_own_settings(self, state: dict[str, Any]) -> None:
        """Takes out of a parent's state what holds the parent's settings."""
        for name, value in attributes_of(self._setup.model).items():
            if not isinstance(value, Tensor):  # the learner's __init__ has set it
                state.get("model_attributes", {}).pop(name, None)
        state["actors"] |= {"actors": [], "rollout": None}  # these hold each env's epsilon

    def save(self, paused: bool, is_finished: bool = False) -> Path:
        """Writes a checkpoint, and returns its path. Every rank must call this together.

        Args:
            paused: Whether the source has stopped between two steps, so its state can be saved.
            is_finished: Whether training is over. If so, the replay's files are dropped, unless
                `checkpoint.keep_replay` keeps them.

        Raises:
            DivergedError: If a metric or a weight is not finite. Then nothing is written.
        """
        setup, sync, metrics = self._setup, self._sync, self._metrics
        metrics.check_updates()
        if not all(parameter.isfinite().all() for parameter in setup.model.parameters()):
            raise DivergedError(f"A weight became NaN by step {sync.steps:,}.")
        sync.ranks.require_equal_weights(setup.model)
        metrics.count_time()
        held = self._learning.held if setup.config.deterministic else None
        state = setup.state_dict(paused)
        state |= {
            **self._learner_state.state_dict(state["learner"]),
            "untrained": self._unstepped.state_dict(metrics.counters.updates),
            **metrics.state_dict(),
            "device": setup.device.type,
            "held": held and tuple(held),
            "uses_torch": self._updater.refusal,
            "callbacks": self._callbacks.state_dict(),
            "moment": {"steps": sync.steps_by_rank, "updates": metrics.counters.updates},
        }
        drops_replay = is_finished and not setup.config.keeps_replay
        write, step = self._files.save_last if drops_replay else self._files.save, sync.steps
        if not sync.ranks.is_first:
            write(step, state)
        sync.all_gather()  # waits for those writes
        if sync.ranks.is_first:
            metrics.flush_to_disk()
            write(step, state)
        setup.user_code.note_call(setup.learner.state_dict)
        sync.restart_save_timer()
        return self._files.path_of(step)

    def keep_evaluated(self, scores: Mapping[str, float]) -> list[Path]:
        """Saves the weights that got these scores if the config asks, and returns the files."""
        settings, sync = self._setup.config.checkpoint, self._sync
        if not (settings.keep_best or settings.keep_evaluated):
            return []
        step, state = self._metrics.step, self._setup.policy_state()
        return sync.on_first_rank(lambda _: self.evaluated.offer(step, scores, state)) or []

    def close(self) -> None:
        self._files.close()

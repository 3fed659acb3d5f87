"""The training loop that all agents share: learn, evaluate, log, save and stop."""

import gc
import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from hucc.capture.sources import is_users
from hucc.config.callbacks import Callback
from hucc.core.devices import gpu_identity
from hucc.core.errors import (
    ActorError,
    CallbackError,
    EvaluationError,
    HuccError,
    RankError,
    UnsteppedError,
)
from hucc.evaluation.scoring import run_evaluation
from hucc.training.callbacks import Callbacks
from hucc.training.checkpointing import Checkpointer
from hucc.training.evaluated_policy import EvaluatedPolicy
from hucc.training.experience.source import ShouldCancel
from hucc.training.learning import Learning
from hucc.training.metrics.counters import Counters
from hucc.training.metrics.tracker import MetricsTracker
from hucc.training.model_edits import follow_model_edits
from hucc.training.parts import TrainingSetup
from hucc.training.ranks.group import Ranks
from hucc.training.ranks.statistics import share_learners_modules
from hucc.training.ranks.sync import RankSync
from hucc.training.unstepped import UnsteppedParameters
from hucc.training.updates.updater import Updater
from hucc_launch.common.progress import note_start
from hucc_launch.common.signals import StopRequest
from hucc_launch.folders.metrics import write_initial_metrics

log = logging.getLogger(__name__)

_MANY_OBJECTS = 100_000
_WORTH_SAVING_S = 30


class Loop:
    """Trains a setup. Every rank runs this loop, and rank 0 also writes the records."""

    def __init__(
        self,
        setup: TrainingSetup,
        run_dir: Path,
        stop: StopRequest,
        ranks: Ranks,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._setup, self._config, self._source = setup, setup.config, setup.source
        self._run_dir, self._stop, self._counters = run_dir, stop, Counters()
        self._sync = sync = RankSync(ranks, stop, setup.source, self._counters, setup)
        self._metrics = metrics = MetricsTracker(setup, self._counters, lambda: sync.steps)
        self._updater = Updater(setup, sync.has_stop_timed_out, sync)
        self._learning = Learning(setup, self._updater, sync, metrics)
        self._unstepped, self._policy = UnsteppedParameters(setup), EvaluatedPolicy(setup)
        self._callbacks = Callbacks(callbacks, setup, run_dir, sync, metrics)
        self._checkpointer = Checkpointer(
            setup,
            run_dir,
            sync,
            metrics,
            self._learning,
            self._updater,
            self._callbacks,
            self._unstepped,
        )
        self._is_flushed = False

    def _train(self) -> str | None:
        """Returns the key of the budget that ended training, or None if it was interrupted.

        The counters alone decide what is due, and checkpoints are saved between iterations. So a
        resumed run goes through the same iterations as an uninterrupted one.
        """
        config, sync, metrics = self._config, self._sync, self._metrics
        sync.all_gather()
        self._call_back("on_start")
        self._checkpointer.require_resumed_edits()
        self._evaluate_before_training()
        while True:
            metrics.count_time()
            sync.all_gather()
            if sync.is_stopping:
                return None
            self._flush_before_final_updates()
            reason = self._reason_to_end()
            if reason and self._scores_are_current():
                left = config.final_updates - self._counters.final_updates
                if reason == "max_steps" and left > 0 and self._source.stores:
                    raise HuccError(
                        f"final_updates: {left:,} of them cannot be made, because the replay is "
                        "empty. Raise max_steps to fill it, or lower final_updates."
                    )
                self._unstepped.check(self._counters.updates, is_finished=True)
                return reason
            if reason or metrics.is_evaluation_due():
                self._evaluate()
                continue
            metrics.log_if_due()
            if self._is_save_due():
                self._unstepped.check(self._counters.updates)
                self._check_record()
                self._call_back("on_checkpoint", self._checkpointer.save(sync.pause_sources()))
                if self._callbacks.want_stop:
                    continue
            self._learn()

    def _is_save_due(self) -> bool:
        """It also is before an action of `Learner.every` first runs, as a fault shows only then."""
        firsts = (interval for interval, _ in self._setup.learner.periodic_work)
        if self._sync.since_save_s >= _WORTH_SAVING_S and self._counters.updates in firsts:
            return True
        return self._sync.since_save_s >= self._config.checkpoint.interval_s

    def _learn(self) -> None:
        counters = self._counters
        is_final = self._sync.steps >= self._config.max_steps and self._has_final_updates_left()
        if self._updater.is_check_due:
            self._check_record()
        if interval := self._config.eval.interval:  # or quick actors would run past an evaluation
            sync = self._sync
            share = -(-(interval - sync.steps % interval) // sync.ranks.count)
            self._source.step_limit = sync.steps_by_rank[sync.ranks.rank] + share
        context = self._setup.learner._hucc
        context.broadcast = self._sync.ranks.broadcast  # a callback runs on one rank, so has none
        made = self._learning.learn(None if is_final else self._next_due_step())
        context.broadcast = None
        if made:
            counters.final_updates = counters.final_updates + 1 if is_final else 0
            if is_final and counters.final_updates % self._config.log.interval == 0:
                self._metrics.log()

    def _check_record(self) -> None:
        self._metrics.check_updates()  # if training has diverged, that is the error to report
        with self._metrics.stages.timing("learner"):
            self._updater.check()

    def _next_due_step(self) -> int:
        """Returns the next step at which the loop has more to do than to learn."""
        config, steps = self._config, self._sync.steps
        intervals = config.eval.interval, config.log.interval, config.dump_state_counts
        return min(config.max_steps, *((steps // n + 1) * n for n in intervals if n))

    def _evaluate(self) -> None:
        counters, sync, metrics = self._counters, self._sync, self._metrics
        metrics.check_updates()
        if not sync.pause_sources():
            return
        self._unstepped.check(counters.updates)
        if self._reason_to_end():
            self._check_record()
        if is_users(self._setup.evaluate) or is_users(self._setup.agent):
            self._updater.expect_user_code()
        with metrics.clock_stopped(), metrics.stages.timing("evaluation"):
            scores = sync.on_first_rank(self._score)
        follow_model_edits(self._setup, counters.updates)
        if scores is not None:
            counters.scores = scores
            counters.evaluated_step, counters.evaluated_updates = sync.steps, counters.updates
            metrics.log(scores)
            with metrics.clock_stopped():
                kept = self._checkpointer.keep_evaluated(scores)
            self._call_back("on_evaluation", dict(scores))
            for path in kept:
                self._call_back("on_checkpoint", path)
            metrics.offer_video(is_final=bool(self._reason_to_end()))

    def _evaluate_before_training(self) -> None:
        """Measures the point at step 0, if the run will have a curve.

        It is kept apart from the metrics and the counters, so that nothing can take it for the
        run's score. A user's evaluation may have effects of its own, so it gets no extra call.
        """
        setup, sync, interval = self._setup, self._sync, self._config.eval.interval
        has_curve = interval and interval < self._config.max_steps
        if not has_curve or sync.steps or self._counters.updates or is_users(setup.evaluate):
            return

        def measure(should_cancel: ShouldCancel) -> None:
            try:
                if scores := self._score(should_cancel):
                    write_initial_metrics(self._run_dir, scores)
            except EvaluationError as error:  # one point is not worth the run
                log.warning("The curves will lack step 0, because %s", error)

        if is_users(setup.agent):
            self._updater.expect_user_code()
        with self._metrics.clock_stopped():
            sync.on_first_rank(measure)

    def _call_back(self, method: str, *arguments: object) -> None:
        if self._callbacks.exist:
            self._metrics.check_updates()
            self._updater.expect_user_code()
            self._callbacks.call(method, *arguments)
            follow_model_edits(self._setup, self._counters.updates)

    def _score(self, should_cancel: ShouldCancel) -> dict[str, float] | None:
        setup, metric = self._setup, self._setup.agent.objective.metric
        # An evaluation seeds the global generators, from which the learner's `prepare` may draw.
        if not setup.prefetcher.wait(should_cancel):
            return None
        scores = run_evaluation(
            setup.evaluate, self._policy.get(), setup.eval_envs, setup.config, should_cancel
        )
        if scores is not None and metric not in scores:
            raise EvaluationError(
                f"The evaluation should return {metric}, but gave {list(scores)}."
            )
        return scores

    def _reason_to_end(self) -> str | None:
        config, objective = self._config, self._setup.agent.objective
        score, goal = self._counters.scores.get(objective.metric), config.stop_at_return
        if goal is not None and score is not None and objective.reaches(score, goal):
            return "stop_at_return"
        if self._sync.steps >= config.max_steps and not self._has_final_updates_left():
            return "max_steps"
        if config.max_time_s is not None and self._counters.time_s >= config.max_time_s:
            return "max_time_s"
        return "a callback" if self._callbacks.want_stop else None

    def _has_final_updates_left(self) -> bool:
        any_left = self._counters.final_updates < self._config.final_updates
        return any_left and self._sync.all_have_items

    def _scores_are_current(self) -> bool:
        evaluated = self._counters.evaluated_step, self._counters.evaluated_updates
        return evaluated == (self._sync.steps, self._counters.updates)

    def _flush_before_final_updates(self) -> None:
        """Turns the last steps into items, so that the final updates also learn from them."""
        config, sync = self._config, self._sync
        are_next = (
            sync.steps >= config.max_steps and self._counters.final_updates < config.final_updates
        )
        if are_next and not self._is_flushed and sync.pause_sources():
            self._source.flush()
            self._is_flushed = True
            sync.all_gather()

    def run(self) -> dict[str, float] | None:
        """Trains from the newest checkpoint. Returns the final scores, or None if interrupted."""
        setup, ranks = self._setup, self._sync.ranks
        with ExitStack() as stack:
            # Otherwise the garbage collector would scan all of torch's objects many times. Counting
            # the frozen ones is slow, so the others are counted first.
            if len(gc.get_objects()) > _MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()
                stack.callback(gc.unfreeze)
            stack.enter_context(closing(self._checkpointer))
            resumed_step = self._checkpointer.resume()
            follow_model_edits(setup, self._counters.updates)
            stack.enter_context(self._unstepped.watching(self._counters.updates))
            note_start((resumed_step or 0) + self._counters.updates)
            if ranks.is_first:
                self._metrics.open(self._run_dir, resumed_step, stack)
            timeout_s = 2 * self._config.actors.stuck_after_s
            try:
                stack.enter_context(
                    ranks.averaging_gradients(gpu_identity(setup.device), timeout_s)
                )
                ranks.require_equal_weights(setup.model)
                if ranks.count > 1 and resumed_step is None:
                    share_learners_modules(ranks, setup)
                reason = self._train_and_save()
            except RankError:
                if not self._stop:
                    raise
                log.info("Interrupted before every rank could save a checkpoint.")
                return None
            if reason:
                self._metrics.finish_videos()
                self._call_back("on_end", dict(self._counters.scores))
                self._checkpointer.evaluated.announce()
                self._metrics.note_success()
        return self._metrics.conclude(reason)

    def _train_and_save(self) -> str | None:
        sync = self._sync
        sync.restart_save_timer()
        try:
            with self._metrics.running():
                reason = self._train()
            paused = sync.pause_sources()
            self._check_record()
        except (ActorError, CallbackError, EvaluationError, UnsteppedError) as error:
            sync.report_failure()
            reason, paused = None, not isinstance(error, ActorError)
            if not sync.is_stopping:  # during a stop, the signal itself probably caused the error
                self._checkpointer.save(paused)  # the learner's state is still valid
                raise
        self._call_back("on_checkpoint", self._checkpointer.save(paused, is_finished=bool(reason)))
        return reason

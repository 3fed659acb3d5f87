"""The one training loop: learn, evaluate, log, checkpoint, stop."""

import logging
import math
import time
from contextlib import ExitStack, closing
from pathlib import Path

from hucc.devices import gpu_identity
from hucc.errors import ActorError, DivergedError, EvaluationError, RankError
from hucc.evaluation import run_evaluation
from hucc.learning.council import Council, Report
from hucc.learning.feed import Lesson
from hucc.learning.ranks import Ranks
from hucc.records.journal import Journal
from hucc.records.timing import mark_weights
from hucc.saving.checkpoint import Checkpoints
from hucc.saving.retention import newest_checkpoint, rank_folder
from hucc.setup import TrainingSetup
from hucc_launch.signals import StopRequest

log = logging.getLogger(__name__)

# After a request to stop, how long an actor gets to finish its step.
_PATIENCE_S = 3.0


class Loop:
    """Every rank runs it, and decides by what the council last agreed. The first also records."""

    def __init__(
        self, setup: TrainingSetup, run_dir: Path, stop: StopRequest, ranks: Ranks
    ) -> None:
        self._setup, self._config, self._actors = setup, setup.config, setup.actors
        self._run_dir, self._stop = run_dir, stop
        self._ranks, self._council = ranks, Council(ranks, stop)
        self._journal = Journal(setup, self._council, shown=ranks.leads)
        self._counters, self._stages = self._journal.counters, self._journal.stages
        self._updated = self._drained = False  # in this attempt
        self._held: Lesson | None = None  # until every rank has one
        self._checkpoints = Checkpoints(
            rank_folder(run_dir, ranks.rank), setup.replays, self._config.checkpoint.keep
        )

    def run(self) -> dict[str, float] | None:
        """Trains from the newest checkpoint. Returns the final scores, or None if interrupted."""
        with ExitStack() as stack:
            stack.enter_context(closing(self._checkpoints))
            resumed_step = self._resume()
            if self._ranks.leads:
                self._journal.open(self._run_dir, resumed_step, stack)
            patience_s = 2 * self._config.actors.stuck_after_s
            try:
                gpu = gpu_identity(self._setup.device)
                stack.enter_context(self._ranks.training(gpu, patience_s))
                self._ranks.require_alike(self._setup.model)
                reason = self._train_and_save()
            except RankError:
                if not self._stop:
                    raise
                log.info("Interrupted, too suddenly for every rank to save.")
                return None
            if reason and self._journal.videos:
                self._journal.videos.close(finish=True)
        where = f"at {self._steps:,} {self._setup.agent.step_unit}, {self._counters.time_s:.1f} s"
        if reason is None:
            log.info("Interrupted and saved %s.", where)
            return None
        if not self._counters.updates and self._steps > self._config.replay.warmup:
            size = len(self._setup.replay)
            log.warning("It never learnt: the replay got %s items, fewer than replay.warmup.", size)
        if self._updated and (verdict := self._stages.verdict()):
            log.info("%s", verdict)
        metric = self._setup.agent.objective.metric
        log.info("Done %s (%s): %s %g", where, reason, metric, self._counters.scores[metric])
        return {"step": self._steps, "time": self._counters.logged_time_s} | self._counters.scores

    @property
    def _steps(self) -> int:
        return self._council.steps

    def _resume(self) -> int | None:
        ranks, checkpoints = self._ranks, self._checkpoints
        first = ranks.from_first(newest_checkpoint(self._run_dir))
        state = checkpoints.open() if ranks.leads else checkpoints.open_with(first, ranks.rank)
        if state is None:
            return None
        log.info("Resuming from step %s.", f"{state['step']:,}")
        self._setup.load_state_dict(state)
        self._journal.load_state_dict(state)
        self._setup.follow_beta(self._counters.updates)
        self._held = state["held"] and Lesson(*state["held"]).to(self._setup.device)
        return int(state["step"])

    def _train_and_save(self) -> str | None:
        self._last_tick = self._last_save = time.monotonic()
        try:
            with self._journal.display:
                reason = self._train()
            paused = self._pause()
        except (ActorError, EvaluationError) as error:
            if not self._council.knows_of_failure:
                self._confer(failed=True)
            reason, paused = None, isinstance(error, EvaluationError)
            if not self._council.is_stopping:  # or else the signal has probably broken an env
                self._save(paused)  # the learner's work is sound
                raise
        self._save(paused, drop_replay=bool(reason) and not self._config.keeps_replay)
        return reason

    def _train(self) -> str | None:
        """Returns why training ended, or None if it was interrupted.

        A turn is one update or, in lockstep, one round of the actors. A checkpoint falls between
        turns, and all that is due is worked out from the counters: so a resumed run takes the
        turns that an unbroken one would.
        """
        config, counters = self._config, self._counters
        while True:
            self._tick()
            self._confer()
            if self._council.is_stopping:
                return None
            self._journal.display.show(self._steps, {})
            self._drain_for_final_updates()
            reason = self._reason_to_end()
            if reason and self._scores_are_current():
                return reason
            if reason or self._journal.is_due(config.eval.interval, counters.evaluated_step):
                self._evaluate()
                continue
            self._journal.write_if_due()
            if self._council.since_save_s >= config.checkpoint.interval_s:
                self._save(paused=self._pause())
            self._turn()

    def _drain_for_final_updates(self) -> None:
        """The last steps may still be with the writers."""
        config = self._config
        is_owed = self._counters.final_updates < config.final_updates
        if is_owed and self._steps >= config.max_steps and not self._drained and self._pause():
            self._actors.restart_all()
            self._drained = True
            self._confer()

    def _turn(self) -> None:
        counters = self._counters
        is_final = self._steps >= self._config.max_steps and self._owes_updates()
        self._actors.resume()
        self._held = self._held or self._fetch(is_final)
        is_ready = self._held is not None
        if (self._confer(is_ready) if self._ranks.count > 1 else is_ready) and self._held:
            lesson, self._held = self._held, None
            with self._stages.timing("learner"):
                self._learn(lesson)
            counters.final_updates = counters.final_updates + 1 if is_final else 0
            if is_final and counters.final_updates % self._config.log.interval == 0:
                self._journal.write({})

    def _fetch(self, is_final: bool) -> Lesson | None:
        feed, actors = self._setup.feed, self._actors
        if feed.is_busy:
            with self._stages.timing("learner"):
                feed.wait()
            return None
        # A rank that has taken its share of the steps must not hold up those that have not.
        is_done = self._ranks.count > 1 and actors.progress.steps >= actors.budget
        if is_done and not len(self._setup.replay):  # as after a resume without its files
            actors.budget = actors.progress.steps + 1
        is_unpaced = is_final or (is_done and not self._config.deterministic)
        batch = actors.draw() if is_unpaced else actors.next_batch(self._out_of_patience)
        with self._stages.timing("learner"):
            return feed.exchange(batch)

    def _learn(self, lesson: Lesson) -> None:
        setup, counters = self._setup, self._counters
        update = setup.learn(lesson, counters.updates)
        self._journal.count_update(update, lesson.ids)
        self._updated = True
        priorities = update.priorities if self._config.replay.alpha else None
        if priorities is not None and (
            fetched := setup.feed.fetch_priorities(lesson.ids, priorities)
        ):
            if not math.isfinite(fetched[1].sum()):
                self._journal.read_metrics()
            setup.replay.update_priorities(*fetched)
        if counters.updates % self._config.actors.sync_interval == 0:
            self._actors.weights.publish()
            capacity = setup.replay_config.capacity
            mark_weights(counters.weight_marks, setup.replay.inserted, counters.updates, capacity)

    def _evaluate(self) -> None:
        setup, counters = self._setup, self._counters
        self._journal.read_metrics()
        if not self._pause():
            return
        self._tick()
        scores = self._score() if self._ranks.leads else None
        while not self._confer():  # until the first rank has its scores
            pass
        scores = self._ranks.from_first(scores)
        self._last_tick = time.monotonic()  # training was paused
        if scores is None:
            return
        counters.scores = scores
        counters.evaluated_step, counters.evaluated_updates = self._steps, counters.updates
        self._journal.write(scores)
        if self._journal.videos:
            self._journal.videos.offer(
                self._steps, setup.model, is_final=bool(self._reason_to_end())
            )

    def _score(self) -> dict[str, float] | None:
        def give_up() -> bool:
            self._confer(ready=False)
            return self._council.is_stopping

        setup, metric = self._setup, self._setup.agent.objective.metric
        scores = run_evaluation(
            setup.evaluate, setup.policy, setup.eval_envs, self._config, give_up
        )
        if scores is not None and metric not in scores:
            raise EvaluationError(
                f"The evaluation should return {metric}, but gave {list(scores)}."
            )
        return scores

    def _save(self, paused: bool, drop_replay: bool = False) -> None:
        self._journal.read_metrics()
        if not all(parameter.isfinite().all() for parameter in self._setup.model.parameters()):
            raise DivergedError(f"A weight became NaN by step {self._steps:,}.")
        self._ranks.require_alike(self._setup.model)
        self._tick()
        counters, held = self._counters, self._held if self._config.deterministic else None
        state = self._setup.state_dict(paused) | {
            **self._journal.state_dict(),
            "held": held and tuple(held),
            "moment": {"steps": self._council.steps_by_rank, "updates": counters.updates},
        }
        save = self._checkpoints.save_last if drop_replay else self._checkpoints.save
        step = self._steps
        if not self._ranks.leads:
            save(step, state)
        self._confer()  # the first rank's file commits the others'
        if self._ranks.leads:
            self._journal.sync()
            save(step, state)
        self._last_save = time.monotonic()

    def _reason_to_end(self) -> str | None:
        config, objective = self._config, self._setup.agent.objective
        score, goal = self._counters.scores.get(objective.metric), config.stop_at_return
        if goal is not None and score is not None and objective.reaches(score, goal):
            return "stop_at_return"
        if self._steps >= config.max_steps and not self._owes_updates():
            return "max_steps"
        if config.max_time_s is not None and self._counters.time_s >= config.max_time_s:
            return "max_time_s"
        return None

    def _owes_updates(self) -> bool:
        owed = self._counters.final_updates < self._config.final_updates
        return owed and self._council.all_have_items

    def _scores_are_current(self) -> bool:
        counters = self._counters
        return (counters.evaluated_step, counters.evaluated_updates) == (
            self._steps,
            counters.updates,
        )

    def _tick(self) -> None:
        now = time.monotonic()
        self._counters.time_s += now - self._last_tick
        self._stages.add("elapsed", now - self._last_tick)
        self._last_tick = now

    def _pause(self) -> bool:
        return self._confer(self._actors.pause(self._out_of_patience))

    def _confer(self, ready: bool = True, failed: bool = False) -> bool:
        counters, since_save_s = self._counters, time.monotonic() - self._last_save
        has_items = bool(self._config.final_updates) and len(self._setup.replay) > 0
        own = Report(self._actors.progress.steps, counters.time_s, since_save_s, has_items)
        all_are_ready = self._council.confer(own, ready, failed)
        counters.time_s = self._council.time_s
        return all_are_ready

    def _out_of_patience(self) -> bool:
        return self._stop.age_s > _PATIENCE_S

"""The one training loop: learn, evaluate, log, checkpoint, stop."""

import logging
import math
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hucc.checkpoint import Checkpoints
from hucc.display import Display
from hucc.errors import ActorError, DivergedError, EvaluationError
from hucc.evaluation import run_evaluation
from hucc.feed import Lesson
from hucc.recorder import Averages, PendingMetrics, Recorder
from hucc.setup import TrainingSetup
from hucc.timing import ACTOR_STAGES, Stages, mark_weights, policy_lag
from hucc.video import RenderQueue
from hucc_launch.signals import StopRequest

log = logging.getLogger(__name__)

# After a request to stop, how long an actor gets to finish its step.
_PATIENCE_S = 3.0
_UPDATES_PER_READING = 16
_DIVERGED = "Training has diverged, and this state is not saved. Try a lower optim.lr."


@dataclass
class Counters:
    """The loop's own part of a checkpoint."""

    updates: int = 0
    final_updates: int = 0  # those since max_steps was reached
    time_s: float = 0.0  # of training, over all attempts
    logged_step: int = 0
    logged_time_s: float = 0.0
    evaluated_step: int = 0
    evaluated_updates: int = -1
    scores: dict[str, float] = field(default_factory=dict)  # the last evaluation's
    weight_marks: list[list[int]] = field(default_factory=list)  # for the policy lag


class Loop:
    def __init__(self, setup: TrainingSetup, run_dir: Path, stop: StopRequest) -> None:
        self._setup, self._config, self._actors = setup, setup.config, setup.actors
        self._run_dir, self._stop = run_dir, stop
        self._counters, self._averages = Counters(), Averages()
        self._pending = PendingMetrics()
        self._stages = Stages(self._config)
        self._updated = self._drained = False  # in this attempt
        self._checkpoints = Checkpoints(run_dir, setup.replays)
        self._display = Display(self._config.max_steps, setup.agent.step_unit)

    def run(self) -> dict[str, float] | None:
        """Trains from the newest checkpoint. Returns the final scores, or None if interrupted."""
        with ExitStack() as stack:
            stack.enter_context(closing(self._checkpoints))
            self._recorder = stack.enter_context(closing(Recorder(self._run_dir, self._resume())))
            self._recorder.describe(self._config, self._setup.agent.objective.metric)
            self._videos = RenderQueue(
                self._config,
                self._setup.agent,
                self._setup.wrapping,
                self._run_dir / "videos",
                self._recorder.add_video,
            )
            stack.callback(self._videos.close)
            self._last_tick = self._last_save = time.monotonic()
            reason, paused = None, False
            try:
                with self._display:
                    reason = self._train()
                paused = self._pause()
            except (ActorError, EvaluationError) as error:
                reason, paused = None, isinstance(error, EvaluationError)
                if not self._stop:  # or else the signal itself has probably broken an env
                    self._save(paused)  # the learner's work is sound
                    raise
            self._save(paused, drop_replay=bool(reason) and not self._config.keeps_replay)
            if reason:
                self._videos.close(finish=True)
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
        return self._actors.progress.steps

    def _resume(self) -> int | None:
        if (state := self._checkpoints.open()) is None:
            return None
        log.info("Resuming from step %s.", f"{state['step']:,}")
        self._setup.load_state_dict(state)
        self._counters, self._averages = Counters(**state["counters"]), Averages(state["averages"])
        self._setup.follow_beta(self._counters.updates)
        if state["config"]["eval"] != self._config.eval.to_dict():
            self._counters.evaluated_updates = -1  # its scores are no longer current
        return self._steps

    def _train(self) -> str | None:
        """Returns why training ended, or None if it was interrupted.

        A turn is one update or, in lockstep, one round of the actors. A checkpoint falls between
        turns, and all that is due is worked out from the counters: so a resumed run takes the
        turns that an unbroken one would.
        """
        config, counters = self._config, self._counters
        while not self._stop:
            self._tick()
            self._display.show(self._steps, {})
            self._drain_for_final_updates()
            reason = self._reason_to_end()
            if reason and self._scores_are_current():
                return reason
            if reason or self._crossed(config.eval.interval, counters.evaluated_step):
                self._evaluate()
                continue
            intervals = config.log.interval, config.dump_state_counts
            if any(self._crossed(each, counters.logged_step) for each in intervals):
                self._record({})
            if time.monotonic() - self._last_save >= config.checkpoint.interval_s:
                self._save(paused=self._pause())

            self._turn()
        return None

    def _drain_for_final_updates(self) -> None:
        """The last steps may still be with the writers."""
        config = self._config
        is_due = (
            self._steps >= config.max_steps and self._counters.final_updates < config.final_updates
        )
        if is_due and not self._drained and self._pause():
            self._actors.restart_all()
            self._drained = True

    def _turn(self) -> None:
        feed, actors, counters = self._setup.feed, self._actors, self._counters
        actors.resume()
        if feed.is_busy:
            with self._stages.timing("learner"):
                feed.wait()
            return
        is_final = self._steps >= self._config.max_steps and self._owes_updates()
        batch = actors.draw() if is_final else actors.next_batch(self._out_of_patience)
        with self._stages.timing("learner"):
            if lesson := feed.exchange(batch):
                self._learn(lesson)
                counters.final_updates = counters.final_updates + 1 if is_final else 0
        if lesson and is_final and counters.final_updates % self._config.log.interval == 0:
            self._record({})

    def _learn(self, lesson: Lesson) -> None:
        setup = self._setup
        update = setup.learn(lesson, self._counters.updates)
        self._pending.add(update.metrics)
        counters, self._updated = self._counters, True
        counters.updates += 1
        if update.priorities is not None and self._config.replay.alpha:
            priorities = update.priorities.numpy(force=True)
            if not math.isfinite(priorities.sum()):
                self._read_metrics()
            setup.replay.update_priorities(lesson.ids, priorities)
        if counters.updates % _UPDATES_PER_READING == 1:
            self._read_metrics()
            lag = policy_lag(counters.weight_marks, lesson.ids, counters.updates - 1)
            self._averages.add("replay/policy_lag", lag)
        if counters.updates % self._config.actors.sync_interval == 0:
            self._actors.weights.publish()
            capacity = setup.replay_config.capacity
            mark_weights(counters.weight_marks, setup.replay.inserted, counters.updates, capacity)

    def _read_metrics(self) -> None:
        """Raises if training has diverged."""
        updates = self._pending.take()
        for number, metrics in enumerate(updates, self._counters.updates - len(updates) + 1):
            for name, value in metrics.items():
                if not math.isfinite(value):
                    shown = "NaN" if math.isnan(value) else value
                    where = f"step {self._steps:,}, update {number:,}"
                    raise DivergedError(f"train/{name} became {shown} at {where}. {_DIVERGED}")
                self._averages.add(f"train/{name}", value)

    def _evaluate(self) -> None:
        setup, counters = self._setup, self._counters
        self._read_metrics()
        if not self._pause():
            return
        self._tick()
        scores = run_evaluation(
            setup.evaluate, setup.policy, setup.eval_envs, self._config, lambda: bool(self._stop)
        )
        self._last_tick = time.monotonic()  # training was paused
        if scores is None:
            return
        if (metric := setup.agent.objective.metric) not in scores:
            raise EvaluationError(
                f"The evaluation should return {metric}, but gave {list(scores)}."
            )
        counters.scores = scores
        counters.evaluated_step, counters.evaluated_updates = self._steps, counters.updates
        self._record(scores)
        self._videos.offer(self._steps, setup.model, is_final=bool(self._reason_to_end()))

    def _record(self, scores: dict[str, float]) -> None:
        counters, step = self._counters, self._steps
        self._read_metrics()
        self._count_episodes()
        values = {"time": counters.time_s, **self._averages.take(), **scores}
        values |= {"train/updates": counters.updates, "replay/size": len(self._setup.replay)}
        counter, every = self._setup.state_counter, self._config.dump_state_counts
        if counter and self._crossed(every, counters.logged_step, step):
            values["train/distinct_states"] = counter.distinct()
        if (earned := self._setup.replay.inserted - self._setup.replay_config.warmup) > 0:
            values["replay/samples_per_insert"] = self._setup.replay.sampled / earned
        if step > counters.logged_step:
            spent = zip(ACTOR_STAGES, self._actors.progress.take_seconds(), strict=True)
            for stage, seconds in spent:
                self._stages.add(stage, seconds)
            values |= self._stages.take()
            elapsed_s = counters.time_s - counters.logged_time_s
            values["speed/steps_per_s"] = (step - counters.logged_step) / max(elapsed_s, 1e-9)
        counters.logged_step, counters.logged_time_s = step, counters.time_s
        self._recorder.write(step, values)
        self._display.show(step, values)

    def _save(self, paused: bool, drop_replay: bool = False) -> None:
        self._read_metrics()
        if not all(parameter.isfinite().all() for parameter in self._setup.model.parameters()):
            raise DivergedError(f"A weight became NaN by step {self._steps:,}. {_DIVERGED}")
        self._tick()
        self._count_episodes()
        self._recorder.sync()
        own = {"counters": asdict(self._counters), "averages": self._averages.sums}
        save = self._checkpoints.save_last if drop_replay else self._checkpoints.save
        save(self._steps, self._setup.state_dict(paused) | own)
        self._last_save = time.monotonic()

    def _count_episodes(self) -> None:
        count, total_return, total_length = self._actors.progress.take_episodes()
        self._averages.add("train/episode_return", total_return, count)
        self._averages.add("train/episode_length", total_length, count)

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
        return owed and len(self._setup.replay) > 0

    def _scores_are_current(self) -> bool:
        counters = self._counters
        return (counters.evaluated_step, counters.evaluated_updates) == (
            self._steps,
            counters.updates,
        )

    def _crossed(self, interval: int | None, last_step: int, step: int | None = None) -> bool:
        step = self._steps if step is None else step
        return bool(interval and step // interval > last_step // interval)

    def _tick(self) -> None:
        now = time.monotonic()
        self._counters.time_s += now - self._last_tick
        self._stages.add("elapsed", now - self._last_tick)
        self._last_tick = now

    def _pause(self) -> bool:
        return self._actors.pause(self._out_of_patience)

    def _out_of_patience(self) -> bool:
        return self._stop.age_s > _PATIENCE_S

"""Collects a run's metrics, and turns them into lines of metrics.jsonl and of the log."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hucc.agents.learner import Update
from hucc.core.errors import DivergedError
from hucc.core.rank_info import rank_info
from hucc.core.spaces import Array
from hucc.training.metrics.averages import Averages, PendingMetrics
from hucc.training.metrics.counters import Counters, is_due
from hucc.training.metrics.display import Display
from hucc.training.metrics.timing import Stages, mark_weights, policy_lag
from hucc.training.metrics.videos import VideoRecorder
from hucc.training.metrics.writer import MetricsWriter
from hucc.training.parts import TrainingSetup
from hucc.training.updates.cpu_graph import BurstLog

log = logging.getLogger(__name__)

_UPDATES_PER_CHECK = 16


class MetricsTracker:
    """Collects a run's metrics. Every rank has a tracker, but only rank 0 writes files.

    Args:
        setup: The run's parts.
        counters: The run's counters, which the tracker updates.
        steps: Returns the environment steps of all ranks together.
    """

    def __init__(self, setup: TrainingSetup, counters: Counters, steps: Callable[[], int]) -> None:
        self._setup, self._config, self._source = setup, setup.config, setup.source
        self.counters, self.stages, self._steps = counters, Stages(setup.config), steps
        self._unit = "updates" if setup.config.replay.is_offline else setup.agent.step_unit
        self._display = Display(setup.config.max_steps, self._unit, rank_info().rank == 0)
        self._averages, self._pending = Averages(), PendingMetrics()
        self._writer: MetricsWriter | None = None
        self._videos: VideoRecorder | None = None
        self._counted_until = time.monotonic()
        self._has_updated = False  # in this attempt

    @property
    def step(self) -> int:
        """The step under which metrics are logged. Each final update counts as one."""
        return self._steps() + self.counters.all_final_updates

    def open(self, run_dir: Path, resumed_step: int | None, stack: ExitStack) -> None:
        """Opens the run's metrics files, which `stack` closes."""
        setup, last_kept = self._setup, None
        if resumed_step is not None:
            last_kept = resumed_step + self.counters.all_final_updates
        self._writer = stack.enter_context(closing(MetricsWriter(run_dir, last_kept)))
        self._writer.describe(self._config, setup.agent.objective.metric)
        stack.push(self._note_failure)
        self._videos = VideoRecorder(
            self._config, setup.agent, setup.wrapping, run_dir / "videos", self._writer.add_video
        )
        stack.callback(self._videos.close)

    def note_success(self) -> None:
        if self._writer:
            self._writer.conclude(has_succeeded=True)

    def _note_failure(self, _: object, error: BaseException | None, __: object) -> None:
        if self._writer and isinstance(error, Exception):
            with suppress(OSError):  # a full disk may be the failure
                self._writer.conclude(has_succeeded=False)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Starts the training clock, and shows the progress display during the block."""
        self._counted_until = time.monotonic()
        with self._display:
            yield

    def count_time(self) -> None:
        """Adds the time since the last call to the training time."""
        now = time.monotonic()
        self.counters.time_s += now - self._counted_until
        self.stages.add("elapsed", now - self._counted_until)
        self._counted_until = now

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Excludes the time spent in the block from the training time."""
        self.count_time()
        yield
        self._counted_until = time.monotonic()

    def count_update(self, update: Update, ids: Array) -> None:
        """Counts an update that learnt from the items with these ids."""
        counters, self._has_updated = self.counters, True
        self._pending.add(update.metrics)
        counters.updates += 1
        if counters.updates % _UPDATES_PER_CHECK == 1:
            self.check_updates()
            self._note_policy_lag(ids, counters.updates - 1)

    def count_burst(self, burst: BurstLog) -> None:
        """Counts a burst's updates, with the same result as counting each by itself."""
        counters, capacity, earlier = self.counters, self._source.capacity, self.counters.updates
        if not (made := len(burst.ids)):
            return
        self.check_updates()
        self.stages.add("learner", burst.seconds)
        counters.updates, counters.final_updates, self._has_updated = earlier + made, 0, True
        # A burst ends at the first update that has diverged.
        last = dict(zip(burst.names, burst.metrics[-1].tolist(), strict=True))
        self._require_finite(last, earlier + made)
        self._averages.add_rows([f"train/{name}" for name in burst.names], burst.metrics)
        checked = range(-earlier % _UPDATES_PER_CHECK, made, _UPDATES_PER_CHECK)
        for row in sorted({*checked, *burst.new_weights}):
            if row in checked:
                self._note_policy_lag(burst.ids[row], earlier + row)
            if row in burst.new_weights:
                mark_weights(
                    counters.weight_marks, burst.new_weights[row], earlier + row + 1, capacity
                )

    def _note_policy_lag(self, ids: Array, updates: int) -> None:
        if len(ids := self._source.ids_from_actors(ids)):
            lag = policy_lag(self.counters.weight_marks, ids, updates)
            self._averages.add("replay/policy_lag", lag)

    def note_new_weights(self) -> None:
        """Notes that the source's next items come from the current weights."""
        counters, source = self.counters, self._source
        mark_weights(
            counters.weight_marks, source.items_produced, counters.updates, source.capacity
        )

    def check_updates(self) -> None:
        """Reads the metrics of the latest updates. Raises DivergedError if one is not finite."""
        updates = self._pending.take()
        for number, metrics in enumerate(updates, self.counters.updates - len(updates) + 1):
            self._require_finite(metrics, number)
            for name, value in metrics.items():
                self._averages.add(f"train/{name}", value)

    def _require_finite(self, metrics: Mapping[str, float], update: int) -> None:
        for name, value in metrics.items():
            if not math.isfinite(value):
                shown = "NaN" if math.isnan(value) else value
                where = f"step {self._steps():,}, update {update:,}"
                raise DivergedError(f"train/{name} became {shown} at {where}.")

    def is_evaluation_due(self) -> bool:
        """Whether `eval.interval` steps, or as many final updates, have passed."""
        counters, interval = self.counters, self._config.eval.interval
        if is_due(interval, self._steps(), counters.evaluated_step):
            return True
        unevaluated = min(counters.final_updates, counters.updates - counters.evaluated_updates)
        return is_due(interval, counters.final_updates, counters.final_updates - unevaluated)

    def log_if_due(self) -> None:
        config, step, last = self._config, self._steps(), self.counters.logged_step
        self._display.show(step, {})
        if is_due(config.log.interval, step, last) or is_due(config.dump_state_counts, step, last):
            self.log()

    def log(self, scores: Mapping[str, float] | None = None) -> None:
        """Writes a line of metrics, with the `scores` of an evaluation if there was one."""
        counters, step, state_counter = self.counters, self._steps(), self._setup.state_counter
        self.check_updates()
        self._count_episodes()
        values = {"time": counters.time_s, **self._averages.take(), **(scores or {})}
        values |= {"train/updates": counters.updates, **self._source.metrics()}
        if counters.all_final_updates:
            values["train/final_updates"] = counters.all_final_updates
        if state_counter and is_due(self._config.dump_state_counts, step, counters.logged_step):
            values["train/distinct_states"] = state_counter.distinct()
        if step > counters.logged_step:
            for stage, seconds in self._source.take_seconds().items():
                self.stages.add(stage, seconds)
            values |= self.stages.take()
            elapsed_s = counters.time_s - counters.logged_time_s
            values["speed/steps_per_s"] = (step - counters.logged_step) / max(elapsed_s, 1e-9)
        counters.logged_step, counters.logged_time_s = step, counters.time_s
        if self._writer:
            self._writer.write(self.step, values)
        self._display.show(step, values)

    def add_to_line(self, values: Mapping[str, float]) -> None:
        """Writes further metrics for the current step, and leaves the averages as they are."""
        if self._writer:
            self._writer.write(self.step, {"time": self.counters.time_s, **values})

    def offer_video(self, is_final: bool) -> None:
        if self._videos:
            self._videos.offer(self.step, self._setup.model, is_final)

    def finish_videos(self) -> None:
        if self._videos:
            self._videos.close(finish=True)

    def flush_to_disk(self) -> None:
        if self._writer:
            self._writer.sync()

    def conclude(self, reason: str | None) -> dict[str, float] | None:
        """Logs how the attempt ended, and returns its result. `reason` is None if interrupted."""
        counters, agent, step = self.counters, self._setup.agent, self._steps()
        where = f"at {step:,} {self._unit}, {counters.time_s:.1f} s"
        if reason is None:
            log.info("Interrupted and saved %s.", where)
            return None
        if self._has_updated and (bottleneck := self.stages.bottleneck(self._source.remedies)):
            log.info("%s", bottleneck)
        if advice := self.stages.slow_evaluations():
            log.info("%s", advice)
        metric = agent.objective.metric
        result = {"step": step, "time": counters.logged_time_s} | counters.scores
        if not counters.updates:
            cause = self._source.why_no_updates()
            log.warning(
                "Done %s (%s), with no score. The learner made no updates: %s.",
                where,
                reason,
                cause,
            )
            return result | {metric: math.nan}
        log.info("Done %s (%s): %s %g", where, reason, metric, counters.scores[metric])
        return result

    def state_dict(self) -> dict[str, Any]:
        self._count_episodes()
        return {"counters": asdict(self.counters), "averages": self._averages.sums}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        counters = self.counters
        vars(counters).update(state["counters"])
        if state["step"] < self._config.max_steps:
            counters.earlier_final_updates, counters.final_updates = counters.all_final_updates, 0
        self._averages = Averages(state["averages"])
        if state["config"]["eval"] != self._config.eval.to_dict():
            self.counters.evaluated_updates = -1  # the saved scores used different eval settings
        for key in ("keep_best", "keep_evaluated"):
            if getattr(self._config.checkpoint, key) and not state["config"]["checkpoint"].get(key):
                log.warning("checkpoint.%s covers only the evaluations from this step on.", key)
                self.counters.evaluated_updates = -1

    def _count_episodes(self) -> None:
        number, total_return, total_length, info = self._source.take_episodes()
        self._averages.add("train/episode_return", total_return, number)
        self._averages.add("train/episode_length", total_length, number)
        for key, (total, count) in info.items():
            self._averages.add(f"train/info/{key}", total, count)

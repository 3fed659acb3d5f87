"""A run's account of itself: its counters, and the lines of metrics that come of them."""

import math
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hucc.errors import DivergedError
from hucc.learning.council import Council
from hucc.records.averages import Averages, PendingMetrics
from hucc.records.display import Display
from hucc.records.recorder import Recorder
from hucc.records.timing import ACTOR_STAGES, Stages, policy_lag
from hucc.records.video import RenderQueue
from hucc.spaces import Array

if TYPE_CHECKING:
    from hucc.agents.base import Update
    from hucc.setup import TrainingSetup

_UPDATES_PER_READING = 16


@dataclass
class Counters:
    updates: int = 0
    final_updates: int = 0  # those since max_steps was reached
    time_s: float = 0.0  # of training, over all attempts
    logged_step: int = 0
    logged_time_s: float = 0.0
    evaluated_step: int = 0
    evaluated_updates: int = -1
    scores: dict[str, float] = field(default_factory=dict)  # the last evaluation's
    weight_marks: list[list[int]] = field(default_factory=list)  # for the policy lag


class Journal:
    """Every rank keeps one, and only the first opens its files."""

    def __init__(self, setup: "TrainingSetup", council: Council, shown: bool) -> None:
        self._setup, self._config, self._council = setup, setup.config, council
        self.counters, self.stages = Counters(), Stages(setup.config)
        self.display = Display(setup.config.max_steps, setup.agent.step_unit, shown)
        self.videos: RenderQueue | None = None
        self._averages, self._pending = Averages(), PendingMetrics()
        self._recorder: Recorder | None = None

    def open(self, folder: Path, resumed_step: int | None, stack: ExitStack) -> None:
        setup = self._setup
        self._recorder = stack.enter_context(closing(Recorder(folder, resumed_step)))
        self._recorder.describe(self._config, setup.agent.objective.metric)
        self.videos = RenderQueue(
            self._config, setup.agent, setup.wrapping, folder / "videos", self._recorder.add_video
        )
        stack.callback(self.videos.close)

    def count_update(self, update: "Update", ids: Array) -> None:
        counters = self.counters
        self._pending.add(update.metrics)
        counters.updates += 1
        if counters.updates % _UPDATES_PER_READING == 1:
            self.read_metrics()
            lag = policy_lag(counters.weight_marks, ids, counters.updates - 1)
            self._averages.add("replay/policy_lag", lag)

    def read_metrics(self) -> None:
        """Raises if training has diverged."""
        updates = self._pending.take()
        for number, metrics in enumerate(updates, self.counters.updates - len(updates) + 1):
            for name, value in metrics.items():
                if not math.isfinite(value):
                    shown = "NaN" if math.isnan(value) else value
                    where = f"step {self._council.steps:,}, update {number:,}"
                    raise DivergedError(f"train/{name} became {shown} at {where}.")
                self._averages.add(f"train/{name}", value)

    def is_due(self, interval: int | None, last_step: int) -> bool:
        return bool(interval and self._council.steps // interval > last_step // interval)

    def write_if_due(self) -> None:
        config, last = self._config, self.counters.logged_step
        if self.is_due(config.log.interval, last) or self.is_due(config.dump_state_counts, last):
            self.write({})

    def write(self, scores: dict[str, float]) -> None:
        setup, counters, step = self._setup, self.counters, self._council.steps
        self.read_metrics()
        self._count_episodes()
        values = {"time": counters.time_s, **self._averages.take(), **scores}
        values |= {"train/updates": counters.updates, "replay/size": len(setup.replay)}
        if setup.state_counter and self.is_due(
            self._config.dump_state_counts, counters.logged_step
        ):
            values["train/distinct_states"] = setup.state_counter.distinct()
        if (earned := setup.replay.inserted - setup.replay_config.warmup) > 0:
            values["replay/samples_per_insert"] = setup.replay.sampled / earned
        if step > counters.logged_step:
            spent = zip(ACTOR_STAGES, setup.actors.progress.take_seconds(), strict=True)
            for stage, seconds in spent:
                self.stages.add(stage, seconds)
            values |= self.stages.take()
            elapsed_s = counters.time_s - counters.logged_time_s
            values["speed/steps_per_s"] = (step - counters.logged_step) / max(elapsed_s, 1e-9)
        counters.logged_step, counters.logged_time_s = step, counters.time_s
        if self._recorder:
            self._recorder.write(step, values)
        self.display.show(step, values)

    def sync(self) -> None:
        if self._recorder:
            self._recorder.sync()

    def state_dict(self) -> dict[str, Any]:
        self._count_episodes()
        return {"counters": asdict(self.counters), "averages": self._averages.sums}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self.counters).update(state["counters"])
        self._averages = Averages(state["averages"])
        if state["config"]["eval"] != self._config.eval.to_dict():
            self.counters.evaluated_updates = -1  # its scores are no longer current

    def _count_episodes(self) -> None:
        count, total_return, total_length = self._setup.actors.progress.take_episodes()
        self._averages.add("train/episode_return", total_return, count)
        self._averages.add("train/episode_length", total_length, count)

"""Decides whether a run that gets another budget is the experiment that a fresh run would be."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from hucc.agents.config import BuiltInConfig
from hucc.config.keys import BUDGET_KEYS
from hucc.config.run import Config
from hucc.core.schedules import Schedule, schedules_in
from hucc_launch.common.text import listed
from hucc_launch.folders.checkpoints import newest_checkpoint, replay_folder, written_by_hucc
from hucc_launch.folders.metrics import iter_metrics, last_row
from hucc_launch.folders.run_folder import RunFolder

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    """How far a run has come, by its metrics."""

    steps: int
    final_updates: int
    time_s: float
    has_dropped_replay: bool

    @classmethod
    def of(cls, run_dir: Path, config: Config) -> "Progress":
        last = last_row(run_dir)
        final_updates = last.get("train/final_updates", 0)
        steps = last.get("step", 0) - final_updates
        if steps >= config.max_steps and config.agent.has_replay and not final_updates:
            final_updates = config.final_updates  # older runs do not log their number
        had_replay = bool(last.get("replay/size") and newest_checkpoint(run_dir))
        has_dropped = had_replay and not written_by_hucc(replay_folder(run_dir))
        return cls(steps, final_updates, last.get("time", 0), has_dropped)

    def has_spent(self, config: Config) -> bool:
        """Whether a run with this config's budget would have ended by now."""
        budget = budget_of(config)
        if config.max_time_s is not None and self.time_s >= config.max_time_s:
            return True
        return self.steps >= config.max_steps and self.final_updates >= budget["final_updates"]


def budget_of(config: Config) -> dict[str, Any]:
    """Returns the budgets, and the other keys outside a run's id that its result depends on."""
    budget = {key: getattr(config, key) for key in BUDGET_KEYS}
    if not config.agent.has_replay:
        budget["final_updates"] = 0
    if config.stop_at_return is not None or config.callbacks:  # an evaluation may end the run
        budget["eval.interval"] = config.eval.interval
    if config.actors.threads_per_device:  # their number sets the number of envs
        budget["actors.devices"] = config.actors.to_dict()["devices"]
    return budget


def why_another_experiment(config: Config, earlier: Config, run_dir: Path) -> str | None:
    """Returns why the run in `run_dir`, which had the `earlier` budget, cannot be continued."""
    differing = config.keys_that_differ(earlier)
    if not (changed := [key for key in budget_of(config) if key in differing]):
        return None
    if others := [key for key in changed if key not in BUDGET_KEYS]:
        return f"with these settings, the result depends on {others[0]}"
    if config.callbacks:
        return "callbacks may depend on the budget"
    progress = Progress.of(run_dir, earlier)
    if "max_steps" in changed and (schedules := _stretched_schedules(config)):
        return f"the schedule of {listed(schedules)} follows max_steps"
    if "max_steps" in changed and progress.final_updates:
        return "the final_updates were made at the earlier max_steps"
    if (step := _step_at_goal(config, run_dir)) is not None:
        # A run that ends on its budget evaluates once more than one that goes on.
        is_due = changed == ["stop_at_return"] or not progress.has_spent(earlier)
        if step == last_row(run_dir)["step"] and is_due:
            return None
        return "stop_at_return would have ended it at another step"
    if progress.has_dropped_replay and not progress.has_spent(config):
        return "the replay was dropped, which checkpoint.keep_replay=true would have kept"
    return None


def why_past_budget(config: Config, earlier: Config, run_dir: Path) -> str | None:
    """Returns which lowered budget the run in `run_dir` has gone beyond, if any."""
    progress, now, then = Progress.of(run_dir, earlier), budget_of(config), budget_of(earlier)
    keys = "max_steps", "final_updates", "max_time_s"
    for key, spent in zip(keys, progress, strict=False):
        is_lowered = now[key] is not None and (then[key] is None or now[key] < then[key])
        if is_lowered and spent > now[key]:
            return f"the run is already past this {key}"
    return None


def note_difference(folder: RunFolder, changes: list[str], reason: str) -> None:
    """Records how a resume has made the run differ from a fresh one."""
    log.warning(
        "This run differs from one that had these settings from its start, because %s. "
        "Reports list it apart.",
        reason,
    )
    with folder.editing() as record:
        record.resumed_from = list(dict.fromkeys([*record.resumed_from, *changes]))


def _stretched_schedules(config: Config) -> list[str]:
    """Returns the keys of the schedules whose points are shares of `max_steps`."""
    schedules = dict(schedules_in(config))
    if isinstance(agent := config.agent, BuiltInConfig) and agent.learner:
        learner = agent.learner_class()
        for name in dir(learner):
            if isinstance(default := getattr(learner, name), Schedule):
                key = f"agent.learner_args.{name}"
                schedules[key] = Schedule.parse(agent.learner_args.get(name, default), key)
    return [key for key, schedule in schedules.items() if schedule.follows_budget]


def _step_at_goal(config: Config, run_dir: Path) -> float | None:
    """Returns the step of the first evaluation that has reached `stop_at_return`, or may have."""
    record, goal = RunFolder(run_dir).record(), config.stop_at_return
    if goal is None or not record.objective:
        return None
    if record.objective_given:  # the record does not name the agent's own metric
        return 0
    metric, sign = record.objective.metric, 1 if record.objective.maximize else -1
    scored = (row for row in iter_metrics(run_dir) if row.get(metric) is not None)
    return next((row["step"] for row in scored if sign * row[metric] >= sign * goal), None)

"""Puts a command's runs into the cohorts in which they are pruned, and protects earlier winners."""

import math
from collections.abc import Mapping, Sequence

from hucc_launch.common.settings import is_seed, is_under, key_of
from hucc_launch.folders.metrics import last_row
from hucc_launch.folders.record import Lines, Stage, State
from hucc_launch.jobs.status import RunStatus
from hucc_launch.planning.planned_run import PlannedRun
from hucc_launch.planning.planner import Plan
from hucc_launch.search.definition import Search
from hucc_launch.search.pruning import Cohort, passed_rungs
from hucc_launch.search.suite import Suite


def join_cohorts(plan: Plan, empty: Cohort, search: Search | None, suite: Suite | None) -> None:
    sweep, rules = plan.runs[0].sweep, plan.runs[0].rules
    trials = {r.id: r for r in plan.runs if not r.proposal or r.proposal.stage is Stage.TRIAL}
    inert = [*rules.budget_keys, *rules.ignored_keys, *(suite.varied_keys if suite else ())]

    def settings(overrides: Sequence[str]) -> Lines:
        """What stays the same when a command is repeated with other seeds, tasks or budgets."""
        own = (line for line in overrides if not is_seed(key_of(line), rules.seed_keys))
        return tuple(sorted(line for line in own if not is_under(key_of(line), inert)))

    present: dict[Lines, list[RunStatus]] = {}
    for run in plan.present:
        overrides = (trials.get(run.folder.id) or run.record).overrides
        present.setdefault(settings(overrides), []).append(run)

    def write(cohort: Cohort, configs: Mapping[str, list[str]]) -> str:
        first = {config: trials[ids[0]] for config, ids in configs.items()}
        earlier = {k: (run, present.get(settings(run.overrides), [])) for k, run in first.items()}
        return cohort.write(sweep, _winners(earlier, cohort.keep, suite), suite)

    if search and search.space:
        seeds: dict[Lines, list[str]] = {}
        for each in trials.values():
            seeds.setdefault(each.proposal.config if each.proposal else (), []).append(each.id)
        cohort = empty._replace(configs=search.name)
        search.pruning = write(cohort, {min(ids): ids for ids in seeds.values()})
        return
    described = {run_id: (run.overrides, run.config) for run_id, run in trials.items()}
    for cohort in empty.for_each_task(described, rules.seed_keys, suite):
        assert not isinstance(cohort.configs, str)
        name = write(cohort, cohort.configs)
        for run_id in cohort.run_ids:
            trials[run_id].pruning = name


def _winners(
    configs: Mapping[str, tuple[PlannedRun, list[RunStatus]]], keep: float, suite: Suite | None
) -> set[str]:
    """Returns the configs that have passed all rungs, are confirmed, or finished among the best.

    Each config has one of its planned runs, and the runs that the folder has of it.
    """
    suite = suite or Suite([], {})
    winners, finished = set(), {}
    for config, (planned, runs) in configs.items():
        scores: dict[str, list[float]] = {}
        for run in runs:
            made, objective = run.record.search, planned.objective or run.record.objective
            is_finalist = made and made.stage is Stage.CONFIRMATION
            if is_finalist or passed_rungs(run.folder, run.record) == math.inf:
                winners.add(config)
            if run.state is State.DONE and objective:
                score = last_row(run.folder.path, objective.metric).get(objective.metric)
                if isinstance(score, int | float):
                    settings = run.folder.shown_settings(run.record) if suite.keys else {}
                    task = suite.name_of(settings, run.record.overrides)
                    scores.setdefault(task, []).append(score if objective.maximize else -score)
        if scores:
            finished[config] = scores
    overall = dict(zip(finished, suite.scores([*finished.values()]), strict=True))
    best_first = sorted(finished, key=lambda config: -overall[config])
    return winners.union(best_first[: math.ceil(keep * len(finished))])

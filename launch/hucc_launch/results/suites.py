"""Ranks a view's configs on each task and over all, scoring a suite as its search does."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.text import listed
from hucc_launch.results.aggregates import Aggregate
from hucc_launch.results.ranking import Ranking
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.search.suite import Suite


class Ranked(NamedTuple):
    rankings: list[Ranking]
    overall: Aggregate | None  # None if no key chooses a task
    searched: Aggregate | None = None  # a confirmed suite's scores on the search's own seeds


def rank_tasks(view: SweepView, scoring: Scoring, scale: Path | None) -> Ranked:
    def rank(challengers: Collection[int] | None) -> list[Ranking]:
        return [Ranking(task, each, scoring, challengers) for task, each in view.tasks.items()]

    if not (view.suite and view.task_keys):
        rankings = rank(None)
        return Ranked(rankings, Aggregate(rankings, scale) if view.task_keys else None)
    suite = _suite_for(view, view.suite, scoring)

    def aggregate(rankings: list[Ranking], may_be_fresh: bool = True) -> Aggregate:
        own = [each for each in rankings if not suite or each.task in suite.tasks] or rankings
        found = Aggregate(own, scale, suite, may_be_fresh)
        if others := listed([str(each.task) for each in rankings if each not in own]):
            found.notes.append(f"The sweep's latest command does not list these tasks: {others}.")
        return found

    overall = aggregate(rankings := rank(()))
    if not overall.is_fresh:
        return Ranked(rankings, overall)
    searched = aggregate(rankings, may_be_fresh=False)
    if challengers := searched.challengers():
        overall = aggregate(rankings := rank(challengers))
    return Ranked(rankings, overall, searched)


def _suite_for(view: SweepView, suite: Suite, scoring: Scoring) -> Suite | None:
    """Returns the suite by which to normalise. Its scale is about the search's own metric.

    Several sweeps have had no ranks in common, and are normalised as any runs are.
    """
    if not suite.tasks.keys() & view.tasks.keys():
        return None
    if (scoring.metric, scoring.maximize) != view.objective:
        suite = dataclasses.replace(suite, scale=None)
    if len({run.path.parent for run in view.runs}) == 1:
        return suite
    return suite if suite.scale and view.tasks.keys() <= suite.tasks.keys() else None

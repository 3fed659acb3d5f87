"""Says what a comparison shows, and what may make it misleading."""

import enum
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hucc_launch.common.text import counted, listed, shown
from hucc_launch.folders.record import State
from hucc_launch.results.aggregates import Aggregate
from hucc_launch.results.commands import confirm_advice
from hucc_launch.results.estimates import are_equal
from hucc_launch.results.races import Placing
from hucc_launch.results.ranking import LOST, UNSCORED, Ranking
from hucc_launch.results.runs import CODE_VERSION, EARLIER_BUDGETS
from hucc_launch.results.searches import SearchView
from hucc_launch.results.standings import Entrant, Standing, racers
from hucc_launch.results.sweep_view import Config, SweepView, differing_settings

# Above this many configs, the best one's own score is likely to be noticeably too good.
_MANY_CONFIGS = 5
_OPEN_RIVALS = {
    Standing.UNCERTAIN: "These score worse, but vary too much to be ruled out",
    Standing.UNTESTED: "With one scored seed, these were not tested",
    Standing.UNSCORED: "These lack the scores to be compared",
}


class Claim(enum.StrEnum):
    NONE = "none"  # there is nothing to compare
    WAITING = "waiting"  # for runs, trials or a confirmation
    LEAD = "lead"  # one has the best score, but it has failures, or a rival is not ruled out
    TIE = "tie"
    EXACT_TIE = "exact tie"
    BEST = "best"


class Verdict(NamedTuple):
    claim: Claim
    leaders: Sequence[Config] = ()  # the best so far, and those that cannot be told from it
    lines: Sequence[str] = ()
    is_raced: bool = False  # whether it is a race's own

    @property
    def winner(self) -> Config | None:
        """The config that the runs show to be the best, if there is one."""
        return self.leaders[0] if self.claim is Claim.BEST else None

    def adding(self, lines: Iterable[str]) -> "Verdict":
        return self._replace(lines=[*self.lines, *lines])


def task_verdict(ranking: Ranking, searches: Sequence[SearchView]) -> Verdict:
    """Says which config is the best on one task."""
    rivals, configs = ranking.finalists, [each.config for each in ranking.results]
    if not any(each.own.scores or each.fresh.scores for each in ranking.results):
        lack = "No run has finished with a score."
        return Verdict(Claim.WAITING if _awaited(configs, searches) else Claim.NONE, [], [lack])
    if _are_incomparable(configs):
        return Verdict(Claim.NONE)
    entrants, notes = [each.entrant for each in rivals], []
    found = _decide(entrants, [ranking], searches, is_fresh=rivals[0].is_confirmed)
    notes += _passed_over(ranking)
    if baselines := [each.entrant for each in rivals if each.is_baseline]:
        notes.append(
            "These come from a folder with no confirmation, and have their own seeds' scores: "
            f"{_labels(baselines)}."
        )
    scores = sum(bool(each.moments) for each in entrants)
    is_fair = any(r.config.fresh or r.config.name or r.entrant.placing for r in rivals)
    if scores > _MANY_CONFIGS and not is_fair:
        notes.append(
            f"The best of {scores:,} scores is partly luck, so it is too good to publish. "
            + confirm_advice([run for each in configs for run in each.runs], ranking.scoring)
        )
    return found.adding(notes)


def _passed_over(ranking: Ranking) -> list[str]:
    """Names a config that outscores the first, but whose failures keep it out of the tests."""
    first, *others = ranking.results
    best = first.on_own.moments or first.entrant.moments
    for each in others:
        own, is_out = each.on_own, not each.is_finalist or each.entrant.mostly_failed
        is_better = best and own.moments and own.moments.mean > best.mean
        if is_better and is_out and own.failed and not own.pruned:
            where = "where it finishes" + (" on the sweep's own seeds" if ranking.confirmed else "")
            return [f"{each.config.label} scores better {where}, but {_failures(own)}."]
    return []


def overall_verdict(overall: Aggregate, searches: Sequence[SearchView]) -> Verdict:
    """Says which config is the best over all tasks."""
    entrants = [row.entrant for row in overall.rows]
    if _are_incomparable([each.config for each in entrants]):
        return Verdict(Claim.NONE)
    return _decide(entrants, overall.rankings, searches, overall.is_fresh, " over all tasks")


def _are_incomparable(configs: Sequence[Config]) -> bool:
    return len(configs) == 1 or any(run.is_member for config in configs for run in config.runs[:1])


def _decide(
    entrants: Sequence[Entrant],
    rankings: Sequence[Ranking],
    searches: Sequence[SearchView],
    is_fresh: bool,
    scope: str = "",
) -> Verdict:
    results = [each for ranking in rankings for each in ranking.results]
    scored = [each for each in entrants if each.moments and not each.standing.is_out]
    if raced := racers(entrants):
        return _of_race(raced, scope + (" on fresh seeds" if is_fresh else ""))
    if awaited := _awaited([each.config for each in results], searches):
        lines = [f"There is no verdict{scope} yet, with {_joined(awaited, 'and')}."]
        is_ahead = scored and not any(_has_same_score(each, scored[0]) for each in scored[1:])
        if is_ahead and sum(bool(each.moments) for each in entrants) > 1:
            lines.append(f"So far, {scored[0].config.label} has the best score.")
        return Verdict(Claim.WAITING, [each.config for each in scored if each.tied], lines)
    if not scored:
        lack = "lacks the scores of a task" if scope else "has no scores"
        failed = "failed in half of its runs or more" + (" on a task" if scope else "")
        reasons = {Standing.PRUNED: "was pruned", Standing.FAILED: failed}
        if scope:
            reasons[Standing.PRUNED] += " or not confirmed"
        found_reasons = dict.fromkeys(reasons.get(each.standing, lack) for each in entrants)
        line = f"There is no verdict{scope}: every config {_joined([*found_reasons], 'or')}."
        return Verdict(Claim.NONE, [], [line])

    challengers = {each.config.number for each in results if each.is_challenger}
    late = [each for each in entrants if each.config.number in challengers]
    scope += " on fresh seeds" if is_fresh and scored[0] not in late else ""
    found, notes = _among(scored, scope), []
    whole = (each for each in entrants if each.moments and not (each.pruned or each.mostly_failed))
    if steadier := [each for each in whole if each.failed_share < scored[0].failed_share]:
        notes.append(f"Of those that fail less, {steadier[0].config.label} has the best score.")
    for standing, words in _OPEN_RIVALS.items():
        rivals = [each for each in entrants if each.standing is standing]
        if rivals and not (standing is Standing.UNTESTED and scored[0] in rivals):
            notes.append(f"{words}: {_labels(rivals)}.")
    if found.claim is Claim.BEST and (notes or scored[0] in late):
        lead = f"{scored[0].config.label} has the best score{scope}, but is not shown to be best."
        found = Verdict(Claim.LEAD, found.leaders, [lead])
    if (looks := max(each.looks for each in entrants)) > 1:
        notes.append(
            "A race chose the number of seeds, so these tests divide their error among its "
            f"{looks} looks. Each config's own interval does not."
        )
    if late:
        notes.append(
            "These would now be confirmed, but have not been, so their scores are from their own "
            f"seeds and may be too good: {_labels(late)}."
        )
    return found.adding(notes)


def _of_race(raced: Mapping[Entrant, Placing], scope: str) -> Verdict:
    contest = next(iter(raced.values())).contest
    left = [each for each in raced if not each.dropped_at]
    if not contest.test.is_over:
        claim, line = Claim.WAITING, f"There is no verdict{scope} yet."
    elif len(left) > 1:
        claim, line = Claim.TIE, f"These {len(left)} cannot be told apart{scope}: {_labels(left)}."
    elif left[0].mostly_failed:
        claim, line = Claim.LEAD, f"{left[0].config.label} leads{scope}, but is not fit to use."
    else:
        claim, line = Claim.BEST, f"The best{scope} is {left[0].config.label}."
    lines = [line, *contest.lines({at.config: each.config.label for each, at in raced.items()})]
    lines += [f"{each.config.label} {_failures(each)}." for each in left if each.failed]
    lines.append(
        "The verdict and p allow for the race's looks. Each config's own interval does not, and a "
        "race that stops early tends to overstate the gap."
    )
    return Verdict(claim, [each.config for each in left], lines, is_raced=True)


def _awaited(configs: Sequence[Config], searches: Sequence[SearchView]) -> list[str]:
    """Returns the evidence that is still to come."""
    awaited = []
    if runs := sum(not run.state.is_final for config in configs for run in config.all_runs):
        awaited.append(f"{counted(runs, 'run')} yet to finish")
    if trials := sum(search.trials_to_come for search in searches):
        awaited.append(f"{counted(trials, 'trial')} yet to start")
    if any(search.is_racing for search in searches):
        awaited.append("a race undecided")
    fresh = [run.state for config in configs for run in config.fresh]
    is_over = searches and all(search.is_complete for search in searches)
    is_cut_short = State.CANCELLED in fresh and State.DONE in fresh and not is_over
    is_under_way = not all(state.is_final for state in fresh)
    if is_cut_short or is_under_way or any(search.lacks_confirmation for search in searches):
        awaited.append(f"the confirmation {'half done' if fresh else 'yet to begin'}")
    return awaited


def _among(scored: Sequence[Entrant], scope: str) -> Verdict:
    """Returns the verdict among those that have scores and are not ruled out, best first."""
    first, tied = scored[0], [each for each in scored if each.tied]
    name, leaders = first.config.label, [each.config for each in tied]
    these = "With failures counted, these" if first.failed else "These"
    tie = f"{these} {len(tied)} cannot be told apart{scope}: {_labels(tied)}."
    if len(same := [each for each in scored if _has_same_score(each, first)]) > 1:
        lines = [f"These {len(same)} have exactly the same score{scope}: {_labels(same)}."]
        if not any(each.moments and each.moments.spread for each in same):
            lines[0] += " --auc, or another --metric such as step, may tell them apart."
        if first.failed:
            lines.append(f"{name} {_failures(first)}.")
        if not {*tied} <= {*same}:
            lines.append(tie)
        return Verdict(Claim.EXACT_TIE, leaders or [each.config for each in same], lines)
    if not first.tied:
        doubt = "but one seed cannot show that it is the best. Run at least three."
        return Verdict(Claim.LEAD, [first.config], [f"{name} has the best score{scope}, {doubt}"])
    if first.failed:
        lines = [f"{name} has the best score{scope} where it finishes, but {_failures(first)}."]
        if len(tied) > 1:
            return Verdict(Claim.TIE, leaders, [*lines, tie])
        return Verdict(Claim.LEAD, leaders, lines)
    if len(tied) > 1:
        advice = "" if first.placing else " Race them on new seeds, with hydra.sweeper.search=race."
        return Verdict(Claim.TIE, leaders, [tie + advice])
    return Verdict(Claim.BEST, leaders, [f"The best{scope} is {name}."])


def _has_same_score(entrant: Entrant, first: Entrant) -> bool:
    is_as_steady = entrant.failed_share == first.failed_share
    return are_equal(entrant.score or 0, first.score or 0) and is_as_steady


def _joined(parts: Sequence[str], word: str) -> str:
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _failures(entrant: Entrant) -> str:
    return f"failed in {entrant.failed:,} of {counted(entrant.tried, 'run')}"


def _labels(entrants: Sequence[Entrant]) -> str:
    return listed([each.config.label for each in entrants], 3)


def gaps(ranking: Ranking) -> list[str]:
    """Returns a line for each reason for which seeds have no score."""
    by_reason: dict[str, dict[Config, list[str]]] = {}
    for result in ranking.results:
        for gap in result.left_out:
            by_reason.setdefault(gap.why, {}).setdefault(result.config, []).append(gap.name)
    lacking = f"finished with no {ranking.scoring.metric} to compare"
    lines, reasons = [], {LOST: "lost to the cluster, and left out", UNSCORED: lacking}
    for why, seeds in by_reason.items():
        which = [f"{config.label} ({listed(names, 3)})" for config, names in seeds.items()]
        reason = reasons.get(why, why)
        count = counted(sum(map(len, seeds.values())), "run")
        lines.append(f"No score from {count} ({reason}): {listed(which, 4)}.")
    if any(each.decisive.failed and each.decisive.scores for each in ranking.results):
        lines.append(
            "A mean is over the runs that have a score. A config ranks last if half of its runs "
            "failed or ended in NaN."
        )
    return lines


def cautions(view: SweepView) -> list[str]:
    """Returns what differs between the runs, although the ranking treats them alike."""
    lines = []
    for task, configs in view.tasks.items():
        budgets = list(filter(None, (run.record.budget for c in configs for run in c.all_runs)))
        for key in dict.fromkeys(key for budget in budgets for key in budget):
            if len(values := dict.fromkeys(shown(budget.get(key)) for budget in budgets)) > 1:
                which = f"The runs on {task}" if task else "The runs"
                lines.append(f"{which} differ in their budget: {key} is {listed([*values])}.")
    if len({run.record.objective for run in view.runs if run.record.objective}) > 1:
        lines.append(
            "The runs name different metrics or directions for their score. Choose with --metric, "
            "and --maximize or --minimize."
        )
    mixed: dict[str, None] = {}
    for config in view.configs:
        runs = [run for run in config.all_runs if run.settings]
        if len({(run.path.parent, run.record.template) for run in runs}) > 1:
            mixed |= dict.fromkeys(differing_settings(runs))
    if mixed:
        keys = listed([*mixed])
        lines.append(f"Some runs are averaged as seeds, although they differ in {keys}.")
    return lines + _other_histories(view)


def _other_histories(view: SweepView) -> list[str]:
    lines, keys = [], view.configs[0].values if view.configs else {}
    versions = Counter(run.code_version for run in view.runs if run.record.attempts)
    versions.pop(None, 0)
    if others := versions.total() - max(versions.values(), default=0):
        changes = listed([*view.code.changes])
        lines.append(f"{counted(others, 'run')} came from other code than the rest: {changes}.")
    if packages := listed([*view.code.other_packages]):
        lines.append(f"The runs had other versions of packages: {packages}.")
    if apart := [key for key in (CODE_VERSION, EARLIER_BUDGETS) if key in keys]:
        lines.append(f"Seeds are kept apart by {' and '.join(apart)}. --pool averages them.")
    return lines

"""Says in words what a ranking shows, and what may make it misleading."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from textwrap import shorten

from hucc_launch.common.text import counted, listed, number, shown
from hucc_launch.jobs.snapshot import changed_code, read_manifest
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.results.estimates import seeds_to_separate
from hucc_launch.results.ranking import Ranking, Result
from hucc_launch.results.runs import Run
from hucc_launch.results.sweep_view import SweepView, differing_settings

_MAX_GAPS, _MAX_SEEDS = 8, 200
# Above this many configs, the best one's own score is likely to be noticeably too high.
_MANY_CONFIGS = 5


def verdict(ranking: Ranking) -> list[str]:
    """Says which config is the best. The report and the live page both show this."""
    rivals = ranking.finalists
    if not rivals[0].decisive.estimate:
        return [f"No run has finished with a score for {ranking.scoring.metric}."]
    if len(ranking.results) == 1 or any(run.is_member for run in rivals[0].config.runs):
        return []
    lines = _winner(rivals)
    runs = (run for each in ranking.results for run in each.config.all_runs)
    if unfinished := sum(not run.state.is_final for run in runs):
        lines.append(f"That may change, with {counted(unfinished, 'run')} yet to finish.")
    if baselines := [each for each in rivals if each.is_baseline]:
        lines.append(
            "These come from a folder with no confirmation, and have their own seeds' scores: "
            f"{_labels(baselines)}."
        )
    if len(rivals) > _MANY_CONFIGS and not any(each.config.fresh for each in rivals):
        lines.append(
            f"The best of {len(rivals):,} scores is partly luck, so it is too high to publish. "
            "Repeat the command with hydra.sweeper.confirm=5 for a score on fresh seeds."
        )
    return lines


def _winner(rivals: Sequence[Result]) -> list[str]:
    first, tied = rivals[0].config.label, [each for each in rivals if each.tied]
    fresh = " on fresh seeds" if rivals[0].is_confirmed else ""
    if rivals[0].tied is None:
        doubt = "but one seed cannot show that it is the best"
        return [f"{first} has the best score, {doubt}. Run at least three."]
    if not tied:
        return ["Every config was pruned, or failed in half of its seeds or more."]
    if len(tied) > 1:
        return [f"These {len(tied)} cannot be told apart{fresh}: {_labels(tied)}. {_advice(tied)}"]
    if untested := [r for r in rivals if r.tied is None and r.decisive.estimate and not r.pruned]:
        return [
            f"The best of those with several seeds is {first}.",
            f"With one scored seed, these were not tested: {_labels(untested)}.",
        ]
    return [f"The best{fresh} is {first}."]


def _labels(results: Sequence[Result]) -> str:
    return listed([each.config.label for each in results], 3)


def _advice(tied: Sequence[Result]) -> str:
    best, second = (each.decisive.counted for each in tied[:2])
    if (needed := seeds_to_separate(best, second, len(tied))) > _MAX_SEEDS:
        return f"The first two are so close that {_MAX_SEEDS} seeds would not settle it."
    return f"About {needed} seeds each would settle the first two, if their gap is real."


def gaps(ranking: Ranking) -> list[str]:
    """Returns a line on failures, and one for each config that lacks a seed's score."""
    lines = []
    failed = sum(each.own.failed + each.fresh.failed for each in ranking.results)
    if failed and ranking.results[0].decisive.scores:
        lines.append(
            f"{counted(failed, 'run')} failed or diverged. Each counts as the worst score here, "
            f"{number(ranking.worst)}, and a config ranks last if half of its seeds did."
        )
    lacking = [each for each in ranking.results if each.left_out]
    for each in lacking[:_MAX_GAPS]:
        reasons = listed([shorten(why, 110) for why in each.left_out], 3)
        lines.append(f"Unscored seeds of {each.config.label}: {reasons}.")
    if len(lacking) > _MAX_GAPS:
        lines.append(f"{len(lacking) - _MAX_GAPS:,} more configs lack scores. --json lists them.")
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
    return lines + _other_code([run for run in view.runs if run.record.attempts])


def _other_code(runs: Sequence[Run]) -> list[str]:
    counts = Counter(map(_version, runs))
    versions = [version for version, _ in counts.most_common()]
    changes = {other: _changes(versions[0], other) for other in versions[1:]}
    if not (count := sum(counts[other] for other, names in changes.items() if names)):
        return []
    names = list(dict.fromkeys(name for found in changes.values() for name in found))
    return [f"{counted(count, 'run')} came from other code than the rest: {listed(names)}."]


_Version = tuple[Path, str] | str | None  # a sweep and its frozen code's name, or else a commit


def _version(run: Run) -> _Version:
    snapshot = run.record.code.get("snapshot")
    return (run.path.parent, snapshot) if snapshot else run.record.code.get("commit")


def _changes(usual: _Version, other: _Version) -> list[str]:
    if isinstance(usual, str) and isinstance(other, str):
        return [f"commit {other[:10]}"]
    if not (isinstance(usual, tuple) and isinstance(other, tuple)) or usual[1] == other[1]:
        return []
    try:
        return changed_code(*(read_manifest(Sweep(s).code / name) for s, name in (usual, other)))
    except OSError:
        return ["their frozen code or config files, which cannot be read here"]

"""Says in words what a ranking shows, and what may make it misleading."""

import functools
from collections.abc import Sequence
from pathlib import Path
from textwrap import shorten

from hucc_launch.common.text import counted, listed, number
from hucc_launch.folders.snapshot import changed_code, read_manifest
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.results.estimates import seeds_to_separate
from hucc_launch.results.ranking import Ranking, Standing
from hucc_launch.results.runs import Run, shown
from hucc_launch.results.sweep_view import SweepView, differing_settings

_MAX_GAPS, _MAX_SEEDS = 8, 200
# Above this many configs, the best one's own score is likely to be noticeably too high.
_MANY_CONFIGS = 5


def verdict(ranking: Ranking) -> list[str]:
    rivals = ranking.finalists
    first, tied = rivals[0], [each for each in rivals if each.tied]
    fresh = " on fresh seeds" * bool(first.fresh)
    if not first.decisive.estimate:
        return [f"No run has finished with a score for {ranking.scoring.metric}."]
    if len(ranking.standings) == 1 or any(run.role and run.role.salt for run in first.config.runs):
        return []
    lines = []
    if first.tied is None:
        lines.append(
            f"{first.config.label} has the best score, but one seed cannot show that it is the "
            "best. Run at least three."
        )
    elif not tied:
        lines.append("Every config was pruned, or failed in half of its seeds or more.")
    elif len(tied) > 1:
        labels = listed([each.config.label for each in tied], 3)
        lines.append(f"These {len(tied)} cannot be told apart{fresh}: {labels}. {_advice(tied)}")
    elif untested := [
        s.config.label for s in rivals if s.tied is None and s.decisive.estimate and not s.pruned
    ]:
        lines.append(f"The best of those with several seeds is {first.config.label}.")
        lines.append(f"With one scored seed, these were not tested: {listed(untested, 3)}.")
    else:
        lines.append(f"The best{fresh} is {first.config.label}.")
    if baselines := [each.config.label for each in rivals if each.is_baseline]:
        lines.append(
            f"These come from a folder with no confirmation, and have their own seeds' scores: "
            f"{listed(baselines, 3)}."
        )
    if not first.fresh and len(rivals) > _MANY_CONFIGS and not any(s.config.fresh for s in rivals):
        lines.append(
            f"The best of {len(rivals):,} scores is partly luck, so it is too high to publish. "
            "Repeat the command with hydra.sweeper.confirm=5 for a score on fresh seeds."
        )
    return lines


def _advice(tied: Sequence[Standing]) -> str:
    best, second = (each.decisive.counted for each in tied[:2])
    if (needed := seeds_to_separate(best, second, len(tied))) > _MAX_SEEDS:
        return f"The first two are so close that {_MAX_SEEDS} seeds would not settle it."
    return f"About {needed} seeds each would settle the first two, if their gap is real."


def gaps(ranking: Ranking) -> list[str]:
    """Returns a line on failures, and one for each config that lacks a seed's score."""
    lines = []
    samples = [x for each in ranking.standings for x in (each.sample, each.fresh) if x]
    if (failed := sum(sample.failed for sample in samples)) and ranking.worst is not None:
        lines.append(
            f"{counted(failed, 'run')} failed or diverged. Each counts as the worst score here, "
            f"{number(ranking.worst)}, and a config ranks last if half of its seeds did."
        )
    lacking = [each for each in ranking.standings if each.sample.left_out]
    lines += [
        f"Unscored seeds of {s.config.label}: "
        f"{listed([shorten(why, 110) for why in s.sample.left_out], 3)}."
        for s in lacking[:_MAX_GAPS]
    ]
    if len(lacking) > _MAX_GAPS:
        lines.append(f"{len(lacking) - _MAX_GAPS:,} more configs lack scores. --json lists them.")
    return lines


def cautions(view: SweepView) -> list[str]:
    """Returns what differs between the runs, although the ranking treats them alike."""
    lines = []
    for task, configs in view.tasks.items():
        runs = [run for config in configs for run in (*config.runs, *config.fresh)]
        budgets = [run.status.record["budget"] for run in runs if run.status.record.get("budget")]
        for key in dict.fromkeys(key for budget in budgets for key in budget):
            if len(values := dict.fromkeys(shown(budget.get(key)) for budget in budgets)) > 1:
                where = f" on {task}" * bool(task)
                lines.append(
                    f"The runs{where} differ in their budget: {key} is {listed([*values])}."
                )
    objectives = {
        shown(r.status.record["objective"]) for r in view.runs if "objective" in r.status.record
    }
    if len(objectives) > 1:
        lines.append(
            "The runs name different metrics or directions for their score. Choose with --metric, "
            "and --maximize or --minimize."
        )
    mixed: dict[str, None] = {}
    for config in view.configs:
        runs = [run for run in (*config.runs, *config.fresh) if run.settings]
        if len({(run.path.parent, run.status.record.get("template")) for run in runs}) > 1:
            mixed |= dict.fromkeys(differing_settings(runs))
    if mixed:
        lines.append(
            f"Some runs are averaged as seeds, although they differ in {listed([*mixed])}."
        )
    return lines + _other_code(view.runs)


def _other_code(runs: Sequence[Run]) -> list[str]:
    versions: dict[tuple[Path | None, str | None], int] = {}
    for run in (each for each in runs if each.status.record.get("attempts")):
        code = run.status.record.get("code", {})
        frozen = code.get("snapshot") and _code_folder(run.path.parent, code["snapshot"])
        key = (frozen, None) if frozen else (None, code.get("commit"))
        versions[key] = versions.get(key, 0) + 1
    (usual, _), *others = sorted(versions.items(), key=lambda each: -each[1]) or [((None, None), 0)]
    changes = {other: _changes(usual, other) for other, _ in others}
    if not (count := sum(versions[other] for other, found in changes.items() if found)):
        return []
    names = list(dict.fromkeys(name for found in changes.values() for name in found))
    return [f"{counted(count, 'run')} came from other code than the rest: {listed(names)}."]


@functools.cache
def _code_folder(sweep: Path, snapshot: str) -> Path:
    return Sweep(sweep).code / snapshot


def _changes(
    one: tuple[Path | None, str | None], other: tuple[Path | None, str | None]
) -> list[str]:
    (first, commit), (second, other_commit) = one, other
    if not (first and second):
        return [f"commit {str(other_commit)[:10]}"] if commit and other_commit else []
    if first.name == second.name:
        return []
    try:
        return changed_code(read_manifest(first), read_manifest(second))
    except OSError:
        return ["their frozen code or config files, which cannot be read here"]

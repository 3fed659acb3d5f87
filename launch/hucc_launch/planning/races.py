"""Checks a command's race, so that it can decide something and spends its error only once."""

from collections.abc import Iterable, Sequence

from hucc_launch.common.settings import key_of
from hucc_launch.common.text import counted
from hucc_launch.folders.record import Stage
from hucc_launch.planning.planned_run import PlannedRun
from hucc_launch.search.definition import FINALISTS, RaceTerms, Search, SearchFolder, searches_in
from hucc_launch.search.history import History
from hucc_launch.search.keys import refuse

_AFRESH = "Race on new seeds, in a new hydra.sweep.dir."


def with_winners(
    batch: Sequence[Sequence[str]], winners: Iterable[Sequence[str]]
) -> list[list[str]]:
    """Returns every run for each winner. A key that the command sets replaces the winner's."""
    given = set(map(key_of, batch[0]))
    kept = ([line for line in each if key_of(line) not in given] for each in winners)
    return [[*own, *run] for own in kept for run in batch]


def enter(search: Search, runs: Sequence[PlannedRun], names: Sequence[str]) -> list[PlannedRun]:
    """Gives a search the race of the listed runs. Returns the runs of its first group."""
    from hucc_launch.search.adastop import group_ends

    made = {(run.proposal.config, run.proposal.seeds): run for run in runs if run.proposal}
    configs = list(dict.fromkeys(config for config, _ in made))
    if len(configs) < len(names) or len({run.id for run in made.values()}) < len(made):
        refuse("search", "two of this race's configs are the same experiment. Remove one.")
    if names and len(configs) > len(names):
        refuse("winners", "each name is one config, so the command can list only seeds and tasks.")
    suite = search.suite
    tasks = list(suite.tasks.values()) if suite else [()]
    seeds = list(dict.fromkeys(suite.without(each) if suite else each for each in search.seeds))
    search.seeds = [(*seed, *task) for seed in seeds for task in tasks]
    if len(made) != len(configs) * len(search.seeds):
        refuse("zip", "in a race, every config has the same seeds and tasks.")
    _check_size(len(configs), len(seeds))
    search.race = RaceTerms(Stage.TRIAL, configs, names)
    first = search.seeds[: group_ends(len(configs), len(seeds))[0] * len(tasks)]
    return [made[config, each] for each in first for config in configs]


def _check_size(configs: int, seeds: int) -> None:
    from hucc_launch.search.adastop import MOST_CONFIGS, fewest_seeds

    if not 2 <= configs <= MOST_CONFIGS:
        refuse(
            "search",
            f"a race takes from 2 to {MOST_CONFIGS} configs, listed as in a grid, and this has "
            f"{configs:,}. To race the best three of many, set confirm=20 and confirm_by=race.",
        )
    if seeds < (fewest := fewest_seeds(configs)):
        refuse(
            "search",
            f"a race of {configs} configs cannot decide anything with {counted(seeds, 'seed')}. "
            f"List at least {fewest}, such as 'seed=range(20)': it runs only those that it needs.",
        )


def check_confirmation(seeds: int) -> None:
    from hucc_launch.search.adastop import fewest_seeds

    if seeds < (fewest := fewest_seeds(FINALISTS)):
        refuse("confirm", f"should be at least {fewest} for a race to decide anything. Try 20.")


def check_repeat(folder: SearchFolder, search: Search, listed: Sequence[PlannedRun]) -> list[str]:
    """Refuses what would give a race in this folder another try on its scores. Returns notes."""
    own = (each for each in searches_in([folder.sweep.path]) if each.name == search.name)
    if not (search.race and (before := next((each.read() for each in own), None)) and before.race):
        return []
    history = History()
    history.refresh(folder.sweep, before)
    if not history.trials(search.race.stage):
        return []
    if search.race.stage is Stage.TRIAL:
        return _check_same_race(before, search, history, listed)
    if before.fresh_seeds != search.fresh_seeds:
        refuse(
            "confirm",
            "the race in this folder has divided its 5% of error among its fresh seeds, so those "
            f"and its tasks cannot change. {_AFRESH}",
        )
    if (before.samples, before.seeds) == (search.samples, search.seeds):
        return []
    return [
        "If the best three change, they race on the same fresh seeds. That is a second race, with "
        "its own 5% chance of an error."
    ]


def _terms(search: Search) -> object:
    scale = search.suite and search.suite.scale
    return search.seeds, {task: tuple(ends) for task, ends in (scale or {}).items()}


def _check_same_race(
    before: Search, search: Search, history: History, listed: Sequence[PlannedRun]
) -> list[str]:
    if _terms(before) != _terms(search):
        refuse(
            "search",
            "the race in this folder has divided its 5% of error among the seeds that it listed, "
            f"so its seeds, tasks and scale cannot change. {_AFRESH}",
        )
    first = {run.id for run in history.runs.values() if run.proposal.seeds == before.seeds[0]}
    if first - {run.id for run in listed}:
        refuse(
            "search",
            "the race in this folder has a config that this command lacks, or has other settings. "
            f"Leaving one out would test the others again more leniently. {_AFRESH}",
        )
    if search.samples == before.samples:
        return []
    return [
        f"The race is decided afresh among all {search.samples} configs, each with a smaller share "
        "of the 5% of error. Its earlier verdict no longer holds, and a dropped config may return."
    ]

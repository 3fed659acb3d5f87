"""The strategies by name. A new search method is a `Method` in this folder, and a line here."""

from hucc_launch.common.errors import suggest
from hucc_launch.folders.record import Proposal, Record
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.search.definition import Search, SearchFolder
from hucc_launch.search.history import History
from hucc_launch.search.keys import SweeperKeys, refuse
from hucc_launch.search.population import PopulationTraining
from hucc_launch.search.pruning import Pruning
from hucc_launch.search.racing import Race
from hucc_launch.search.samplers import GaussianProcess, TreeParzen
from hucc_launch.search.strategy import Judge, Method, Strategy
from hucc_launch.search.trials import Confirmation, Grid, RandomSearch

METHODS: dict[str, type[Method]] = {
    "grid": Grid,  # which a command gets by listing its values
    "random": RandomSearch,
    "tpe": TreeParzen,
    "gp": GaussianProcess,
    "pbt": PopulationTraining,
    "race": Race,
}


def check_keys(keys: SweeperKeys) -> None:
    if keys.search not in (names := METHODS.keys() - {"grid"}):
        refuse("search", f"there is no {keys.search!r}. {suggest(keys.search, names)}")
    if keys.direction not in (None, "maximize", "minimize"):
        refuse("direction", f"should be maximize or minimize, not {keys.direction}.")
    if keys.confirm < 0 or keys.confirm == 1:
        refuse("confirm", "should be at least 2, the fewest seeds that give an interval.")
    if keys.confirm_by not in ("all", "race"):
        refuse("confirm_by", f"should be all or race, not {keys.confirm_by}.")
    if keys.winners and keys.search != "race":
        refuse("winners", "applies only to a race. Add hydra.sweeper.search=race.")
    for key, hours in keys.caps.items():
        if not hours > 0:
            refuse(key, f"should be more than 0, not {hours}.")
    METHODS[keys.search].check(keys)
    if keys.is_adaptive and keys.samples is None:
        refuse("samples", "should be the number of trials, such as 30, for this search.")


def method_of(folder: SearchFolder, search: Search | None = None) -> Method:
    search = search or folder.read()
    return METHODS[search.method](folder, search)


def next_proposals(method: Method, history: History) -> list[Proposal]:
    if (proposals := method.propose(history)) or not method.ending(history).is_complete:
        return proposals
    return Confirmation(method.folder, method.search).propose(history)


def judge_of(run: RunFolder, record: Record) -> Judge | None:
    strategies: list[type[Strategy]] = [*METHODS.values(), Pruning]
    judges = (strategy.judge(run, record) for strategy in strategies)
    return next(filter(None, judges), None)

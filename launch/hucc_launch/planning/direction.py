"""Finds whether a command's higher or lower scores are better. No choice rests on a guess."""

from collections.abc import Iterable

from omegaconf import DictConfig, OmegaConf

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.rules import Rules
from hucc_launch.folders.metrics import RESULT
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.options import Options

_MAXIMIZES = {"maximize": True, "minimize": False}


def given_direction(options: Options, master: DictConfig, rules: Rules) -> bool | None:
    """Returns whether to maximize, if the launcher's key, the sweeper's or the app says so."""
    maximize, sweeper = options.maximize, master.hydra.sweeper
    # Another sweeper's direction has a default, and is about what the task returns.
    applies = sweeper._target_.endswith(".ShapeSweeper") or options.metric == RESULT
    direction = OmegaConf.select(sweeper, "direction") if applies else None
    if (stated := _MAXIMIZES.get(str(getattr(direction, "name", direction)))) is not None:
        if maximize not in (None, stated):
            raise LaunchError(
                f"hydra.launcher.maximize={str(maximize).lower()} contradicts "
                f"hydra.sweeper.direction={'maximize' if stated else 'minimize'}. Set one of them."
            )
        return stated
    return rules.maximizes.get(options.metric or RESULT) if maximize is None else maximize


def earlier_direction(metric: str, folders: Iterable[RunFolder]) -> bool:
    """Returns the direction in which a search or pruning has compared these runs by this metric.

    Raises LaunchError if there is none.
    """
    records = (folder.record_or_fault() for folder in folders)
    objectives = {record.objective for record in records if record.search or record.pruning}
    if len(found := {each.maximize for each in objectives if each and each.metric == metric}) == 1:
        return found.pop()
    score = "what the task returns" if metric == RESULT else metric
    other = " To choose by a logged metric, set hydra.launcher.metric." if metric == RESULT else ""
    raise LaunchError(
        f"hydra.launcher.maximize: this command chooses among its runs by {score}. Set it to true "
        f"if higher is better, or to false if lower is.{other} Nothing was submitted."
    )

"""Loads the results of runs, for a notebook or a paper's own plots."""

import os
from typing import TYPE_CHECKING

from hucc.core.errors import HuccError
from hucc_launch.common.errors import LaunchError
from hucc_launch.results.frames import results_table

if TYPE_CHECKING:
    import pandas


def load_results(*folders: str | os.PathLike[str]) -> "pandas.DataFrame":
    """Returns a row for each run and step, with the run's settings and the step's metrics.

    A run logs at the first step at or past each multiple of an interval, which differs a little
    between seeds. `step` is that multiple, so that seeds line up, and `actual_step` is the other.

    Args:
        *folders: Sweep folders, run folders, or their parents.

    Returns:
        A table with the columns `run` (its folder), `state`, `confirmation` (whether it ran on a
        search's fresh seeds), `step` and `actual_step`, then the metrics, and then the settings by
        dotted key, with the option of each config group. A list is given as text. A setting whose
        name is taken gets the prefix `config.`. A run that has logged nothing has no row.

    Raises:
        HuccError: If a folder holds no runs.
    """
    if not folders:
        raise HuccError("load_results needs a folder, such as multirun/lr.")
    try:
        return results_table(folders)
    except LaunchError as error:
        raise HuccError(str(error)) from error

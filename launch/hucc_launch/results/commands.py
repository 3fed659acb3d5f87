"""The commands that a report advises. Each must do what it says when it is pasted into a shell."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from hucc_launch.common.settings import is_cost
from hucc_launch.common.text import PROGRAM, as_override, listed
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.snapshot import edited_files
from hucc_launch.jobs.sources import CODE_SUFFIXES
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.results.runs import Run
from hucc_launch.results.scoring import Scoring


def assumption(runs: Sequence[Run], scoring: Scoring) -> str | None:
    """Says which direction the report has assumed, if neither the runs nor the user gave one."""
    if scoring.is_given or scoring.metric in ("step", "time"):
        return None
    for record in (run.record for run in runs if not run.record.direction_assumed):
        if (record.objective or (scoring.metric, record.maximize)) == scoring[:2]:
            return None
    better, other = ("higher", "--minimize") if scoring.maximize else ("lower", "--maximize")
    return f"It is assumed that a {better} {scoring.metric} is better. If not, report with {other}."


def confirm_advice(runs: Sequence[Run], scoring: Scoring) -> str:
    """Says how to run the best configs on fresh seeds, chosen by the score that is reported."""
    sweeps = {run.path.parent for run in runs}
    if len(sweeps) > 1 or not any(run.record.job for run in runs):
        return "Run the best few on fresh seeds, and report those."
    words, doubt = ["hydra.sweeper.confirm=5", as_override("hydra.sweep.dir", sweeps.pop())], ""
    started = [run.record for run in runs if run.record.attempts]
    if not all(record.is_huccs for record in started):
        words.insert(0, "hydra/sweeper=hucc")
    objective = scoring.metric, scoring.maximize
    if any(record.objective_given or record.objective != objective for record in started):
        words.append(as_override("hydra.launcher.metric", scoring.metric))
        words.append(f"hydra.launcher.maximize={str(scoring.maximize).lower()}")
        is_suspect = scoring.maximize and is_cost(scoring.metric) and not scoring.is_given
        if is_suspect or assumption(runs, scoring):
            doubt = f", if {'higher' if scoring.maximize else 'lower'} is better"
    return f"For a score on fresh seeds{doubt}, repeat the command with: {' '.join(words)}"


def repeat_lines(run: Run, name: str, program: Sequence[str]) -> list[str]:
    """Says how to make a run again. `program` is its search's command for a single run."""
    if not (program and (array := run.status.array)):
        return [f"The overrides of {name} are: {shlex.join(run.record.overrides)}"]
    command = shlex.join([*program, *run.record.overrides])
    is_there = os.access(array.cwd, os.X_OK)  # it is not, if the sweep came from another machine
    if is_there and array.cwd != Path.cwd():
        command = f"cd {shlex.quote(str(array.cwd))} && {command}"
    if not (edited := _edited_since(run, array) if is_there else []):
        return [f"To repeat a run of {name}: {command}"]
    stored = f"{PROGRAM} debug {shlex.quote(str(run.path))} --from-start"
    why = f"That has the run's own config and code, because {listed(edited, 3)} changed since."
    if not array.is_of_this_version:
        stored += " --code today"
        why = f"That has the run's own config but today's code, and {listed(edited, 3)} changed."
    return [f"To repeat a run of {name}: {stored}", f"{why} With today's files: {command}"]


def _edited_since(run: Run, array: JobArray) -> list[str]:
    """Returns the project's files that are no longer as they were for this run, configs first."""
    # A run that was retried with newer code has kept the config that an earlier job's files gave.
    arrays = Sweep(run.path.parent).arrays() if run.record.attempts > 1 else [array]
    snapshots = {each.snapshot for each in arrays}
    readable = (each for each in snapshots if os.access(each / "manifest.json", os.R_OK))
    edited = {name for snapshot in readable for name in edited_files(snapshot)}
    own = (name for name in edited if not name.startswith("hucc_launch/"))
    return sorted(own, key=lambda name: (name.endswith(CODE_SUFFIXES), name))

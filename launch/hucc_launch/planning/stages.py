"""Finds the earlier runs that a command's runs follow."""

import functools
import getpass
import os
from collections.abc import Sequence
from pathlib import Path

from omegaconf import OmegaConf

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.interpolation import dotted, set_at
from hucc_launch.common.rules import Rules
from hucc_launch.common.settings import flat_items, key_of
from hucc_launch.common.text import PROGRAM, counted, listed
from hucc_launch.folders.record import Followed, Lines, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.stages import AFTER, WHERE, EarlierSweep, followed, is_sweep
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import scheduler_of
from hucc_launch.jobs.status import obstacle, survey
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.jobs.variables import DECISIVE, changed_since, set_by
from hucc_launch.planning.composer import Composed
from hucc_launch.planning.planned_run import PlannedRun

_RESOLVER = "${after:}"


class Stages:
    """`matched` has every run that was found, by its path. A search waits for all of them."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._read = sweep, functools.cache(EarlierSweep)
        self.matched: dict[str, Followed] = {}
        self._examples: dict[str, list[str]] = {}  # the overrides of a run that follows each

    def connect(self, composed: Composed, rules: Rules) -> Composed:
        """Returns the run with its `after`. Raises LaunchError unless each sweep has one match."""
        after = composed.launcher.get("after")
        if after and (host := composed.launcher.get("host")):  # this is that host
            after = after.removeprefix(f"{host}:")
        where = dict(flat_items(composed.launcher.get("after_where") or {}))
        named = {AFTER: _path(after)} if after else {}
        settings = dict(flat_items(composed.config)) if rules.stage_keys else {}
        for key in rules.stage_keys:
            if after and settings.get(key) == _RESOLVER:
                set_at(composed.config, tuple(key.split(".")), str(named[AFTER]))
                named[key] = named[AFTER]
            elif settings.get(key) and is_sweep(path := _path(settings[key])):
                named[key] = path
        if not named:
            _refuse_loose_ends(composed, bool(where))
            return composed
        found = {}
        for key, path in named.items():
            if is_sweep(path) and path != self._sweep.path:
                config, overrides = composed.config, composed.overrides
                run = self._read(path).match(key, config, overrides, rules.seed_keys, where)
            elif not (run := RunFolder(path)).exists:
                fault = "is this sweep's own folder" if path == self._sweep.path else "is no sweep"
                raise LaunchError(
                    f"{key}: {path} {fault}. Submit the earlier stage first, with a "
                    "hydra.sweep.dir of its own, and name that."
                )
            self._examples.setdefault(str(run.path), composed.overrides)
            found[key] = self.matched[str(run.path)] = Followed(
                path=str(run.path),
                relative=os.path.relpath(run.path, self._sweep.path),
                budget=run.record_or_fault().budget,
                where=where,
                is_named=run.path == path,
            )
        return composed._replace(after=found)

    def with_seeds(self, seeds: Sequence[Lines]) -> list[Lines]:
        """Returns runs with these seeds, for each earlier config that has been matched."""
        runs = (
            (*(line for line in overrides if key_of(line) not in map(key_of, own)), *own)
            for overrides in self._examples.values()
            for own in seeds
        )
        return list(dict.fromkeys(runs))


def _path(value: object) -> Path:
    return Path(str(value)).expanduser().resolve()


def _refuse_loose_ends(composed: Composed, has_where: bool) -> None:
    keys = [
        dotted(p)
        for p, (text, _) in composed.interpolations.texts.items()
        if _RESOLVER in str(text)
    ]
    if keys and not OmegaConf.has_resolver("after"):
        raise LaunchError(f"{keys[0]}: {_RESOLVER} needs an earlier sweep. Set {AFTER}=SWEEP.")
    if has_where:
        raise LaunchError(f"{WHERE}: there is no earlier sweep to choose from. Set {AFTER}=SWEEP.")


def stage_notes(runs: Sequence[PlannedRun]) -> list[str]:
    """Says what the runs that this command starts will wait for. See `_inheritance`."""
    later = [
        [each["path"] for each in r.composed.after.values()] for r in runs if r.action.gives_job
    ]
    paths = dict.fromkeys(path for own in later for path in own)
    found = survey([RunFolder(Path(path)) for path in paths]).runs
    if not (earlier := {str(r.folder.path): r for r in found if r.state is not State.DONE}):
        return []
    count = sum(not earlier.keys().isdisjoint(own) for own in later)
    sweeps = listed(sorted({str(run.folder.path.parent) for run in earlier.values()}))
    notes = [f"{counted(count, 'run')} will wait for {sweeps}, and hold no job meanwhile."]
    notes += [
        f"One cannot start yet: {why}" for why in filter(None, map(obstacle, earlier.values()))
    ][:3]
    arrays = [run.array for run in earlier.values()]
    if not all(a and a.is_of_this_version and os.access(a.path, os.W_OK) for a in arrays):
        notes.append(f"That sweep's jobs cannot start them, so keep `{PROGRAM} wait` running.")
    waiting = [run for run in runs if run.action.gives_job and run.composed.after]
    arrays_before = _unfinished_arrays([run.folder for run in earlier.values()])
    said = (note for array in arrays_before for note in _inheritance(waiting, array))
    return notes + list(dict.fromkeys(said))


def _unfinished_arrays(folders: Sequence[RunFolder]) -> list[JobArray]:
    """Returns the arrays of these runs, and of all the runs that they wait for in turn."""
    runs = [run for run in survey(folders).runs if run.state is not State.DONE]
    before = {each.path: each for run in runs for each in followed(run.folder, run.record).values()}
    own = list(dict.fromkeys(run.array for run in runs if run.array))
    return own + (_unfinished_arrays(list(before.values())) if before else [])


def _inheritance(runs: Sequence[PlannedRun], earlier: JobArray) -> list[str]:
    """Names the variables that an earlier job would pass on with other values than they have here.

    Raises LaunchError if the runs' configs read one of them, or if it decides which code runs.
    """
    options, sweep = runs[0].options, earlier.sweep_dir
    has_queue = scheduler_of(options).has_queue
    is_misplaced = scheduler_of(earlier.options).has_queue and not has_queue
    if earlier.plan.get("user") != getpass.getuser() or is_misplaced:
        return []  # its jobs submit nothing of this sweep
    inherit = f"Runs that wait for {sweep} inherit the environment variables of its jobs"
    if (changed := changed_since(earlier.plan.get("variables", {}))) is None:
        return [f"{inherit}, which cannot be compared with this command's."]
    changed -= set_by(options.setup) if has_queue else set()
    read = {name for run in runs for name in run.composed.secrets.variables}
    if names := sorted(changed & {*read, *DECISIVE}):
        setup = ", export them in hydra.launcher.setup" if has_queue else ""
        raise LaunchError(
            f"{inherit}, and this command differs from that sweep's in {listed(names)}. Submit "
            f"both from one shell with the same values{setup}, or repeat this command when that "
            "sweep is done. Nothing was submitted."
        )
    notes = [f"{inherit}, not this command's {', '.join(sorted(changed))}."] if changed else []
    if set(earlier.options.setup or ()) - set(options.setup or ()):
        notes.append(f"{inherit}, including what its `setup` exports.")
    return notes

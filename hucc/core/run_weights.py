"""Chooses the checkpoint that stands for a run or a sweep when another run starts from it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from hucc.core.errors import ConfigError
from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.record import State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.stages import AFTER, EarlierSweep, is_sweep

# At submission this stands for the earlier run's folder, which only the job fills in.
EARLIER_FOLDER = "${after:}"


class _Choice(NamedTuple):
    runs: Mapping[str, Path] = {}
    overrides: Sequence[str] = ()
    where: Mapping[str, Any] | None = None


_choice = ContextVar("choice", default=_Choice())  # noqa: B039  (it is never changed)


@contextlib.contextmanager
def following(
    runs: Mapping[str, Path], overrides: Sequence[str] = (), where: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Within the block, a key that names a sweep means its folder in `runs`.

    If the launcher has chosen none, a command's `overrides` and its `after_where` help to choose.
    """
    token = _choice.set(_Choice(runs, overrides, where))
    try:
        yield
    finally:
        _choice.reset(token)


def path_of(name: str) -> Path:
    """Returns the absolute path that a key's value names."""
    if folder := _choice.get().runs.get(AFTER):
        name = name.replace(EARLIER_FOLDER, str(folder))
    return Path(name).expanduser().resolve()


def named_sweep(path: Path, key: str) -> Path | None:
    """Returns the sweep that a key's value stands for, if any. A config keeps that as the value."""
    if (run := _choice.get().runs.get(key)) is None:
        return path if is_sweep(path) else None
    if path != run:
        return path  # the sweep may have been moved since
    return run.parent if is_sweep(run.parent) else None


def run_of_sweep(sweep: Path, key: str, settings: Mapping[str, Any]) -> RunFolder:
    """Returns the run of that sweep which a run with these settings follows."""
    runs, overrides, where = _choice.get()
    if key in runs:
        return RunFolder(runs[key])
    try:
        return EarlierSweep(sweep).match(key, settings, overrides, ["seed"], where)
    except LaunchError as error:
        raise ConfigError(str(error)) from None


def weights_file(path: Path, key: str, settings: Mapping[str, Any]) -> Path:
    """Returns the file that a key's value means, for a run with these settings that starts now."""
    if path.is_file() or not named_sweep(path, key):
        return path
    run = run_of_sweep(path, key, settings)
    state, checkpoint = run.record().state, newest_checkpoint(run.path)
    if state is State.DONE and checkpoint:
        return checkpoint
    if state is State.DONE:
        fault = "has no checkpoint left. Train that seed again"
    elif state.is_final:
        fault = f"has not finished: its state is {state}. Finish it with hucc retry"
    else:
        fault = "has not ended. Wait for it, or add -m, with which this run waits by itself"
    otherwise = f". To take its weights as they are, set {key}={checkpoint}" if checkpoint else "."
    raise ConfigError(f"{key}: the run for this seed, {run.path}, {fault}{otherwise}")


def last_weights(folder: Path, key: str) -> Path | None:
    """Returns the newest checkpoint of a run that has finished, or that was stopped on purpose.

    Raises:
        ConfigError: If the run has failed, or has yet to end. The message starts with `key`.
    """
    run, checkpoint = RunFolder(folder), newest_checkpoint(folder)
    if not run.exists:
        return checkpoint
    state, is_launched = (record := run.record()).state, bool(record.job)
    if state is State.FAILED:
        fault = f"has failed ({str(record.error).rstrip('.')}). Resume it"
    elif state is State.RUNNING and not (run.is_owned or is_launched):
        fault = "has failed: it was killed. Resume it"
    elif not state.is_final and (state is not State.PREEMPTED or is_launched):
        fault = "has not ended. Wait for it"
    else:
        return checkpoint
    otherwise = f", or take its weights as they are with {key}={checkpoint}" if checkpoint else ""
    raise ConfigError(f"{key}: the run in {folder} {fault}{otherwise}")

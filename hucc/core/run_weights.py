"""Chooses the checkpoint that stands for a run's folder when another run starts from it."""

from pathlib import Path

from hucc.core.errors import ConfigError
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.record import State
from hucc_launch.folders.run_folder import RunFolder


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

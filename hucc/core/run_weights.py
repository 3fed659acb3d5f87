"""Chooses the checkpoint that stands for a run's folder when another run starts from it."""

from pathlib import Path

from hucc.core.errors import ConfigError
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.run_folder import RunFolder


def last_weights(folder: Path, key: str) -> Path | None:
    """Returns the newest checkpoint of a run that has finished, or that was stopped on purpose.

    Raises:
        ConfigError: If the run has failed, or has yet to end. The message starts with `key`.
    """
    run, checkpoint = RunFolder(folder), newest_checkpoint(folder)
    record = run.record() if folder.is_dir() else {}
    state = record.get("state")
    if state == "failed":
        fault = f"has failed ({str(record.get('error')).rstrip('.')}). Resume it"
    elif state == "running" and not run.is_owned and "job" not in record:
        fault = "has failed: it was killed. Resume it"
    elif state in ("running", "pending") or (state == "preempted" and "job" in record):
        fault = "has not ended. Wait for it"
    else:
        return checkpoint
    otherwise = f", or take its weights as they are with {key}={checkpoint}" if checkpoint else ""
    raise ConfigError(f"{key}: the run in {folder} {fault}{otherwise}")

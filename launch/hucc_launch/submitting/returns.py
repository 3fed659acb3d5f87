"""Builds the results that Hydra's sweepers, and callers such as hydra-zen, get from a launcher."""

import functools
import pickle
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import CompactHydraException
from omegaconf import DictConfig, OmegaConf

from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.config_files import Interpolations
from hucc_launch.jobs.status import RunStatus
from hucc_launch.planning.planned_run import PlannedRun
from hucc_launch.running.job_config import job_config


class _EndedJob(JobReturn):
    """Builds its configs only if they are read, because that is slow and few callers do."""

    def __init__(self, run: PlannedRun, folder: RunFolder) -> None:
        self.overrides, self.working_dir, self._folder = run.overrides, str(folder.path), folder
        self.task_name = run.composed.template.config.hydra.job.name
        self.status = JobStatus.COMPLETED

    @functools.cached_property
    def cfg(self) -> DictConfig:  # type: ignore[override]
        keys: list[Any] = [key for key in self._whole if key != "hydra"]
        return OmegaConf.masked_copy(self._whole, keys)

    @functools.cached_property
    def hydra_cfg(self) -> DictConfig:  # type: ignore[override]
        return OmegaConf.masked_copy(self._whole, "hydra")

    @functools.cached_property
    def _whole(self) -> DictConfig:
        return job_config(self._folder, str(self._folder.record().number), Interpolations())


def job_return(run: PlannedRun, ended: RunStatus | None) -> JobReturn:
    """Returns a run's result. `ended` is None if the command has not waited for it."""
    if ended is None:
        return JobReturn(overrides=run.overrides, status=JobStatus.COMPLETED)
    result = _EndedJob(run, ended.folder)
    if not ended.finished:
        result.status = JobStatus.FAILED
        result.return_value = CompactHydraException(
            f"{ended.folder.path} is {ended.state}: {ended.error or ended.note}"
        )
    elif ended.folder.result.exists():
        result.return_value = pickle.loads(ended.folder.result.read_bytes())
    return result

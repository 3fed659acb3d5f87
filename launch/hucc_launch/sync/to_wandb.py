"""A Weights & Biases project as a tracker.

The cursors are files in W&B's own local folder, because an offline run cannot ask a server. An
online run also learns from the server where it ended, so another machine repeats nothing either.
"""

from collections.abc import Iterable
from pathlib import Path

import wandb

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import write_text
from hucc_launch.common.settings import digest
from hucc_launch.folders.metrics import Row
from hucc_launch.folders.record import State
from hucc_launch.sync.copying import Cursor, Run, cursor_after, numbers_of

_MAX_GROUP = 128
# These would describe the machine and the code that copy a run, and not those that trained it.
_ONLY_THE_RUN = {
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_save_requirements": False,
    "silent": True,
}


class Wandb:
    def __init__(self, project: str) -> None:
        self._project, settings = project, wandb.setup().settings
        self._is_offline = settings.mode in ("offline", "dryrun")
        if settings.mode == "disabled":
            raise LaunchError("W&B is disabled here. Run `wandb enabled`, or unset WANDB_MODE.")
        folder = Path(settings.wandb_dir)
        target = [project, settings.entity, None if self._is_offline else settings.base_url]
        self._cursors = folder / "hucc-sync" / digest(target)
        self._cursors.mkdir(parents=True, exist_ok=True)
        where = f"offline in {folder}" if self._is_offline else f"at {settings.base_url}"
        self.location = f"the W&B project {project}, {where}"

    def cursor(self, key: str) -> Cursor:
        path = self._cursors / key
        return Cursor.from_text(path.read_text() if path.exists() else None)

    def send(self, run: Run, rows: Iterable[Row], cursor: Cursor) -> None:
        copy = wandb.init(
            project=self._project,
            id=run.key,
            name=run.name,
            group=run.group if len(run.group) <= _MAX_GROUP else digest(run.group),
            resume="allow",
            settings=wandb.Settings(**_ONLY_THE_RUN),
        )
        copy.config.update(run.settings, allow_val_change=True)
        last, first_new_step = None, copy.step
        for last in rows:
            if last["step"] >= first_new_step:
                copy.log(numbers_of(last), step=int(last["step"]), commit=True)
        facts = {"hucc/state": run.state, "hucc/error": run.error, "hucc/folder": run.folder}
        copy.summary.update(facts)
        copy.finish(exit_code=int(run.state is State.FAILED))
        write_text(self._cursors / run.key, cursor_after(last, run, cursor).to_text())

"""A Weights & Biases project as a tracker.

The cursors are files in W&B's own local folder, because an offline run cannot ask a server. An
online run also learns from the server where it ended, so another machine repeats nothing either.
Offline parts of one run may replace each other on upload, so each holds the whole run.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import wandb

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import write_json, write_text
from hucc_launch.common.settings import digest
from hucc_launch.folders.record import State
from hucc_launch.sync.copying import REPLACED, Cursor, Run, numbers_of, seconds_of, shortened

_MAX_NAME = 128
_DELETED = "was previously created and deleted"  # the server's answer to such an id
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


@dataclass
class _Copy:
    """What is known of a run's copy, besides its cursor."""

    id: str
    file: str | None = None  # its latest offline part
    is_sent: bool = False  # whether the server may have any earlier part
    is_deleted: bool = False

    @property
    def may_be_on_server(self) -> bool:
        if self.is_sent or not self.file:
            return self.is_sent
        return Path(f"{self.file}.synced").exists() or not Path(self.file).exists()

    def drop_part(self) -> None:
        self.is_sent = self.may_be_on_server
        if self.file:
            shutil.rmtree(Path(self.file).parent, ignore_errors=True)
        self.file = None


class Wandb:
    def __init__(self, project: str) -> None:
        self._project, settings = project, wandb.setup().settings
        self._is_offline = settings.mode in ("offline", "dryrun")
        if settings.mode == "disabled":
            raise LaunchError("W&B is disabled here. Run `wandb enabled`, or unset WANDB_MODE.")
        wandb.Settings(project=project)  # raises if W&B refuses the name
        folder = Path(settings.wandb_dir)
        target = [project, settings.entity, None if self._is_offline else settings.base_url]
        self._files = folder / "hucc-sync" / digest(target)
        self._files.mkdir(parents=True, exist_ok=True)
        where = f"offline in {folder}" if self._is_offline else f"at {settings.base_url}"
        self.location = f"the W&B project {project}, {where}"
        keys = (path for path in self._files.iterdir() if not path.suffix)
        self.cursors = {path.name: Cursor.from_text(path.read_text()) for path in keys}
        self.deleted = {key for key in self.cursors if self._copy(key).is_deleted}

    def check(self) -> None:
        if not self._is_offline:
            wandb.login(verify=True)

    def send(self, run: Run, replaced: str | None) -> int:
        copy = self._copy(run.key)
        cursor = Cursor() if replaced else self.cursors.get(run.key, Cursor())
        try:
            if replaced:
                self._withdraw(replaced, run)
            if replaced == run.key:  # W&B never takes an id back
                copy = _Copy(digest([copy.id, run.attempts]))
                self._save(run.key, copy, Cursor())
            return self._send_rows(run, copy, cursor)
        except wandb.Error as error:
            if _DELETED not in str(error):
                raise
        copy.is_deleted = True
        self._save(run.key, copy, cursor)
        return 0

    def _send_rows(self, run: Run, copy: _Copy, cursor: Cursor) -> int:
        last, count = None, 0
        with self._opened(copy.id, run.name, run.group, run.state is State.FAILED) as part:
            part.config.update(run.settings, allow_val_change=True)
            first_new_step = part.step
            for last in run.rows():
                count += last["step"] > cursor.step
                if last["step"] >= first_new_step:
                    values = numbers_of(last) | {"_timestamp": run.started + seconds_of(last)}
                    part.log(values, step=int(last["step"]), commit=True)
            facts = {"state": run.state.value, "error": run.error, "folder": str(run.folder)}
            part.summary.update({f"hucc/{key}": fact for key, fact in facts.items()})
            file = str(Path(part.settings.sync_file).absolute())
        copy.drop_part()
        copy.file = file if self._is_offline else None
        copy.is_sent = copy.is_sent or not self._is_offline
        self._save(run.key, copy, run.cursor_after(last, cursor))
        return count

    def _withdraw(self, key: str, run: Run) -> None:
        """Renames a copy and takes it out of its group, unless no server can have seen it."""
        (copy := self._copy(key)).drop_part()
        if copy.is_sent:
            try:
                with self._opened(copy.id, f"({REPLACED}) {run.name}", REPLACED, True) as part:
                    part.summary.update({"hucc/state": REPLACED})
            except wandb.Error as error:
                if key == run.key or _DELETED not in str(error):
                    raise
        if key != run.key:
            copy.is_deleted = True
            self._save(key, copy, Cursor())

    @contextmanager
    def _opened(self, run_id: str, name: str, group: str, has_failed: bool) -> Iterator[Any]:
        part = wandb.init(
            project=self._project,
            id=run_id,
            name=shortened(name, _MAX_NAME),
            group=group if len(group) <= _MAX_NAME else digest(group),
            resume=None if self._is_offline else "allow",
            settings=wandb.Settings(**_ONLY_THE_RUN),
        )
        try:
            yield part
        except BaseException:
            with suppress(wandb.Error):  # if it stayed open, the next run's rows would go into it
                part.finish(exit_code=1)
            if self._is_offline:
                shutil.rmtree(part.settings.sync_dir, ignore_errors=True)
            raise
        part.finish(exit_code=int(has_failed))

    def _copy(self, key: str) -> _Copy:
        if (path := self._files / f"{key}.json").exists():
            return _Copy(**json.loads(path.read_text()))
        return _Copy(key, is_sent=key in self.cursors)

    def _save(self, key: str, copy: _Copy, cursor: Cursor) -> None:
        write_json(self._files / f"{key}.json", asdict(copy))
        write_text(self._files / key, cursor.to_text())
        self.cursors[key] = cursor
        if copy.is_deleted:
            self.deleted.add(key)

"""Makes Lightning's `Trainer.fit` save when the run is told to stop, and resume from there.

Lightning does that itself only for its own signal, and by requeueing the whole job. This module
never imports Lightning first: it waits for the app to.
"""

import functools
import inspect
import itertools
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from hucc_launch.common import progress
from hucc_launch.common.errors import one_line
from hucc_launch.common.files import write_json
from hucc_launch.common.optimizers import FirstSettings
from hucc_launch.common.signals import STOP_SIGNALS, StopRequest, app_handles_warning, polled_stop
from hucc_launch.folders.checkpoints import delete

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_FOLDER = ".lightning"
# Ranks must agree on when to stop, and they ask each other about this often.
_AGREE_S = 1.0


def resume_fits(run_dir: Path, private: bool = False) -> None:
    """Applies to every later `fit` in this process. A checkpoint may hold the config."""
    numbers = itertools.count()

    def patch(package: ModuleType) -> None:
        fit = package.Trainer.fit

        @functools.wraps(fit)
        def resumable_fit(trainer: Any, *arguments: Any, **named: Any) -> Any:
            call = inspect.signature(fit).bind(trainer, *arguments, **named)
            if _is_left_alone(trainer):
                return fit(*call.args, **call.kwargs)
            if private:
                (run_dir / _FOLDER).mkdir(0o700, exist_ok=True)
            callback = type("HuccResume", (_Resume, package.Callback), {})
            return callback(run_dir / _FOLDER, next(numbers)).fit(trainer, fit, call)

        package.Trainer.fit = resumable_fit

    for name in _PACKAGES:
        if name in sys.modules:
            patch(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(patch))


def delete_checkpoints(run_dir: Path) -> None:
    shutil.rmtree(run_dir / _FOLDER, ignore_errors=True)


def _is_left_alone(trainer: Any) -> bool:
    if any(getattr(each, "_early_exit", False) for each in trainer.callbacks):
        return True  # a trial fit of Lightning's tuner
    if polled_stop.is_polled or app_handles_warning():
        return True  # the app looks after its own state
    if trainer.strategy.launcher and not hasattr(trainer.strategy.launcher, "cluster_environment"):
        print(
            "note: this fit spawns its ranks, so it cannot save at a time limit. Use strategy=ddp."
        )
        return True
    return False


def _scalar_buffers(module: Any) -> dict[str, Any]:
    real = (each for each in module.named_buffers() if not each[1].is_meta)
    return {name: buffer for name, buffer in real if buffer.numel() == 1}


class _AfterImport:
    """An import hook that calls a function on each of Lightning's packages, once it has loaded."""

    def __init__(self, use: Callable[[ModuleType], None]) -> None:
        self._use = use

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _PACKAGES else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self._use(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


class _Resume:
    """The callback of one `fit`. The fits of a task are told apart by their order."""

    def __init__(self, folder: Path, number: int) -> None:
        self._folder, self._number = folder, number
        self._index = folder / f"fit-{number}.json"
        self._saved = json.loads(self._index.read_bytes()) if self._index.exists() else {}
        self._run = folder.parent.name
        is_fork = self._saved.get("run", self._run) != self._run
        self._parents_settings = self._saved["settings"] if is_fork else None
        self._stop, self._is_stopping = StopRequest(), False
        self._metrics: dict[str, Any] = {}
        self._is_saving = False
        self._steps_between_checks, self._checked_step, self._checked_at = 1, 0, 0.0

    def fit(self, trainer: Any, fit: Callable[..., Any], call: inspect.BoundArguments) -> Any:
        given = str(call.arguments.get("ckpt_path"))
        has_both = self._saved and os.access(given, os.F_OK)
        if has_both and Path(given).stat().st_mtime > self._index.stat().st_mtime:
            self._saved = {}  # the app's own checkpoint is newer
        if self._saved:
            call.arguments["ckpt_path"] = str(self._folder / self._saved["file"])
            if "weights_only" in call.signature.parameters:
                call.arguments["weights_only"] = False  # this run wrote the file
        trainer.callbacks.append(self)
        try:
            result = fit(*call.args, **call.kwargs)
        finally:
            trainer.callbacks[:] = [each for each in trainer.callbacks if each is not self]
        for name, value in self._metrics.items():  # a fit that had already ended logs nothing
            trainer.callback_metrics.setdefault(name, value)
        return result

    def state_dict(self) -> dict[str, Any]:
        return {"metrics": self._metrics} if self._is_saving else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._metrics = state["metrics"]

    def on_save_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        if self._is_saving and self._saved["between_epochs"]:  # or the new one would count twice
            for counts in checkpoint["loops"]["fit_loop"]["epoch_progress"].values():
                counts["ready"] = counts["started"]

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        """Lightning restores the module after this, and its optimisers after `on_fit_start`."""
        self._numbers = SimpleNamespace(**{k: v.item() for k, v in _scalar_buffers(module).items()})

    def on_fit_start(self, trainer: Any, _: Any) -> None:
        if self._saved.get("stopped_early"):
            trainer.should_stop = True
        schedulers = [each.scheduler for each in trainer.lr_scheduler_configs]
        # A buffer of one number, such as a loss's weight, may come from the config too.
        holders = enumerate([self._numbers, *trainer.optimizers, *schedulers])
        self._settings = FirstSettings({str(number): each for number, each in holders})

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if self._parents_settings:
            vars(self._numbers).clear()  # it gets back those that differ from the parent's
            self._settings.take_over(self._parents_settings)
            for name, buffer in _scalar_buffers(module).items():
                buffer.fill_(vars(self._numbers).get(name, buffer.item()))
        if self._saved.get("between_epochs"):  # Lightning would take the new one for finished
            trainer.fit_loop.epoch_loop.restarting = False
        trainer.callback_metrics.update(self._metrics)  # a scheduler may be about to read them
        progress.note_start(self._number, trainer.global_step)
        self._checked_step, self._checked_at = trainer.global_step, time.monotonic()
        self._stop.catch(STOP_SIGNALS)  # Lightning has installed its handlers by now

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        # The step does not rise while gradients are accumulated, which a checkpoint would lose.
        if trainer.global_step < self._checked_step + self._steps_between_checks:
            return
        on_any_rank = functools.partial(trainer.strategy.reduce_boolean_decision, all=False)
        if on_any_rank(bool(self._stop or polled_stop)):
            # A resume from here would skip a validation or an epoch's end that is due. So those
            # come first, and the fit saves again after them. This save is in case it is killed.
            self._save(trainer, stopped_early=False)
            self._is_stopping = True
        elif trainer.world_size > 1:
            is_slow = on_any_rank(time.monotonic() - self._checked_at > _AGREE_S)
            steps = self._steps_between_checks
            self._steps_between_checks = max(1, steps // 2) if is_slow else 2 * steps
        self._checked_step, self._checked_at = trainer.global_step, time.monotonic()

    def on_validation_end(self, trainer: Any, _: Any) -> None:
        if self._is_stopping and not trainer.is_last_batch:
            self._save(trainer, stopped_early=trainer.should_stop)

    def on_train_epoch_start(self, trainer: Any, _: Any) -> None:
        if self._is_stopping:
            self._save(trainer, stopped_early=False, between_epochs=True)
            self._leave()

    def on_train_epoch_end(self, trainer: Any, _: Any) -> None:
        # Lightning steps no plateau scheduler after a resumed epoch, and has no public way to ask.
        trainer.fit_loop._restarting = False

    def on_train_batch_start(self, *_: Any) -> None:
        if self._is_stopping:
            self._leave()

    def on_train_end(self, trainer: Any, _: Any) -> None:
        try:  # so that a restart during a later fit or test does not repeat this one
            self._save(trainer, stopped_early=trainer.should_stop)
        except Exception as error:
            print(f"warning: cannot save this fit, so a restart would repeat it: {one_line(error)}")
        self._stop.release()
        if self._stop.signal and self._stop.signal != signal.SIGUSR2:
            raise SystemExit(128 + self._stop.signal)

    def on_exception(self, *_: Any) -> None:
        self._stop.release()

    def _leave(self) -> NoReturn:
        polled_stop.seen = True
        raise SystemExit(128 + (self._stop.signal or signal.SIGUSR2))

    def _save(self, trainer: Any, stopped_early: bool, between_epochs: bool = False) -> None:
        name = f"fit-{self._number}-{trainer.global_step}-{self._saved.get('saves', 0)}.ckpt"
        self._saved = {
            "file": name,
            "saves": self._saved.get("saves", 0) + 1,
            "stopped_early": stopped_early,
            "between_epochs": between_epochs,
            "run": self._run,
            "settings": self._settings.text,
        }
        self._metrics, self._is_saving = dict(trainer.callback_metrics), True
        try:
            trainer.save_checkpoint(self._folder / name)
        finally:
            self._is_saving = False
        if trainer.is_global_zero:
            write_json(self._index, self._saved)
            for older in self._folder.glob(f"fit-{self._number}-*.ckpt"):
                if older.name != name:
                    delete(older)

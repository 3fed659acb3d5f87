"""One attempt at a run: its folder, its log, its signals, and the loop inside them."""

import logging
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

from hucc.checkpoint import read_checkpoint
from hucc.config import BUDGET_KEYS, Config, ConfigLike, VisdomConfig, parse_config
from hucc.errors import ConfigError, HuccError
from hucc.fitting import same_layout
from hucc.loop import Loop
from hucc.monitor.dashboard import Stream
from hucc.monitor.outlets import LogFile, Outlet, Server
from hucc.retention import newest_checkpoint
from hucc.setup import TrainingSetup, build_setup
from hucc.spaces import Spaces, rebuild_space
from hucc_launch.errors import LaunchError
from hucc_launch.planning.snapshot import git_commit
from hucc_launch.run_folder import RunFolder
from hucc_launch.settings import key_of
from hucc_launch.signals import StopRequest

log = logging.getLogger(__name__)


def train(
    source: ConfigLike | TrainingSetup,
    run_dir: str | os.PathLike[str],
    *,
    overrides: Sequence[str] = (),
) -> dict[str, float]:
    """Trains into `run_dir`, resuming the run that is there. Returns `step`, `time` and the final
    evaluation's metrics. Ctrl-C saves, and then raises KeyboardInterrupt.

    A setup is trained once, and stays yours to close. `overrides` only label the run.
    """
    given = source if isinstance(source, TrainingSetup) else None
    if given and (given.actors.progress.steps > 0 or not given.actors.close.alive):
        raise HuccError("This setup has been trained or closed. To go on, train its config.")
    config = source.config if isinstance(source, TrainingSetup) else parse_config(source)
    folder = RunFolder(Path(run_dir).absolute())
    with ExitStack() as stack:
        launched = folder.in_attempt  # then the launcher owns the folder, and keeps the record
        if not launched:
            stack.enter_context(folder.owned())
        if earlier := newest_checkpoint(folder.path):
            _refuse_another_experiment(config, earlier)
        stack.enter_context(_logging_to(folder.path / "train.log"))
        log.info("%-10s%s", "folder", folder.path)
        if earlier:  # before the attempt, so that a typo leaves the run's config and state alone
            given = given or stack.enter_context(build_setup(config, resuming=True))
            _refuse_other_spaces(given, earlier)
        streaming = stack.enter_context(ExitStack())  # outside the attempt, to show how that ended
        if not launched:
            stack.enter_context(_attempt(folder, config, overrides))
        setup = given or stack.enter_context(build_setup(config, resuming=False))
        folder.update(
            objective=setup.agent.objective._asdict(),
            code=folder.record()["code"] | {"hucc": version("hucc")},
        )
        if config.visdom.enabled:
            streaming.enter_context(_stream(config.visdom, folder.path))
        with StopRequest() as stop:
            result = Loop(setup, folder.path, stop).run()
        if result is None:
            if "job" not in folder.record():
                log.info("To go on: hucc train %s", shlex.quote(f"hydra.run.dir={folder.path}"))
            stop.pass_on()
        return result


def _attempt(
    folder: RunFolder, config: Config, overrides: Sequence[str]
) -> AbstractContextManager[None]:
    labels = {key_of(line): line for line in (*folder.record().get("overrides", ()), *overrides)}
    folder.write_config(config.to_dict())
    folder.cancel_marker.unlink(missing_ok=True)
    return folder.attempt(
        overrides=list(labels.values()),
        budget={key: getattr(config, key) for key in BUDGET_KEYS},
        code={"commit": git_commit()},
    )


def _stream(visdom: VisdomConfig, run_dir: Path) -> Stream:
    outlets: list[Outlet] = []
    if visdom.logfile or visdom.offline:
        outlets.append(LogFile(run_dir / (visdom.logfile or "visdom.log")))
    if not visdom.offline:
        outlets.append(Server(visdom.host, visdom.port))
    return Stream(run_dir, outlets, visdom.env or run_dir.name)


def _refuse_another_experiment(config: Config, checkpoint: Path) -> None:
    earlier = parse_config(read_checkpoint(checkpoint, "config")["config"])
    if conflicts := config.conflicts_with(earlier):
        raise ConfigError(
            f"{checkpoint.parents[1]} holds another experiment: {'; '.join(conflicts)}. "
            "Give the same settings to resume it, or choose another folder."
        )


def _refuse_other_spaces(setup: TrainingSetup, checkpoint: Path) -> None:
    was = Spaces(*map(rebuild_space, read_checkpoint(checkpoint, "spaces")["spaces"]))
    if not same_layout(was, now := setup.wrapping.inner):
        raise ConfigError(
            f"env: it had the spaces {tuple(was)} when {checkpoint} was saved, and now has "
            f"{tuple(now)}. Undo that change to resume, or choose another folder."
        )


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    root, ours = logging.getLogger(), logging.getLogger("hucc")
    level = ours.level
    ours.setLevel(min(ours.getEffectiveLevel(), logging.INFO))
    root.addHandler(handler)
    try:
        yield
    except Exception as error:
        # Only here: whoever catches it shows it on the console.
        cause = error.__cause__ if isinstance(error, LaunchError) else error
        details = (type(cause), cause, cause.__traceback__) if cause else None
        handler.handle(log.makeRecord(log.name, logging.ERROR, "", 0, "%s", (error,), details))
        raise
    finally:
        root.removeHandler(handler)
        ours.setLevel(level)
        handler.close()

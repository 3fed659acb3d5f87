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
from hucc.ranks import Ranks
from hucc.retention import newest_checkpoint, rank_folder
from hucc.setup import TrainingSetup, build_setup
from hucc.spaces import Spaces, rebuild_space
from hucc_launch.errors import LaunchError
from hucc_launch.planning.snapshot import git_commit
from hucc_launch.run_folder import RunFolder
from hucc_launch.settings import key_of
from hucc_launch.signals import StopRequest
from hucc_launch.text import counted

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
    ranks, own_path = Ranks(), Path(run_dir).absolute()
    with ranks.joined(own_path):
        # Under torchrun, each process may have made up a folder's name from the time.
        folder = RunFolder(ranks.from_first(own_path))
        if ranks.count > 1:
            config = parse_config(ranks.from_first(config.to_dict()))
        if ranks.leads:
            return _lead(config, given, folder, overrides, ranks)
        return _follow(config, given, folder.path, ranks)


def _lead(
    config: Config,
    given: TrainingSetup | None,
    folder: RunFolder,
    overrides: Sequence[str],
    ranks: Ranks,
) -> dict[str, float]:
    with ExitStack() as stack:
        launched = folder.in_attempt  # then the launcher owns the folder, and keeps the record
        if not launched:
            stack.enter_context(folder.owned())
        if earlier := newest_checkpoint(folder.path):
            _refuse_another_experiment(config, earlier)
            _refuse_other_ranks(ranks.count, earlier)
        stack.enter_context(_logging_to(folder.path / "train.log"))
        log.info("%-10s%s", "folder", folder.path)
        ranks.from_first(earlier)  # the others may now set up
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
            result = Loop(setup, folder.path, stop, ranks).run()
        if result is None:
            if "job" not in folder.record() and ranks.count == 1:
                log.info("To go on: hucc train %s", shlex.quote(f"hydra.run.dir={folder.path}"))
            stop.pass_on()
        return result


def _follow(
    config: Config, given: TrainingSetup | None, run_dir: Path, ranks: Ranks
) -> dict[str, float]:
    """A further rank keeps no record, and logs only to a file of its own."""
    resuming = ranks.from_first(None) is not None
    (own := rank_folder(run_dir, ranks.rank)).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(_logging_to(own / "train.log", nowhere_else=True))
        setup = given or stack.enter_context(build_setup(config, resuming))
        with StopRequest() as stop:
            result = Loop(setup, run_dir, stop, ranks).run()
        if result is None:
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


def _refuse_other_ranks(count: int, checkpoint: Path) -> None:
    if (earlier := len(read_checkpoint(checkpoint, "moment")["moment"]["steps"])) != count:
        raise ConfigError(
            f"{checkpoint.parents[1]} was trained by {counted(earlier, 'rank')}, and this run has "
            f"{count}. Resume it with as many, or start a new run from it with init_from."
        )


def _refuse_other_spaces(setup: TrainingSetup, checkpoint: Path) -> None:
    was = Spaces(*map(rebuild_space, read_checkpoint(checkpoint, "spaces")["spaces"]))
    if not same_layout(was, now := setup.wrapping.inner):
        raise ConfigError(
            f"env: it had the spaces {tuple(was)} when {checkpoint} was saved, and now has "
            f"{tuple(now)}. Undo that change to resume, or choose another folder."
        )


@contextmanager
def _logging_to(path: Path, nowhere_else: bool = False) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    ours = logging.getLogger("hucc")
    root, level, propagates = (
        ours if nowhere_else else logging.getLogger(),
        ours.level,
        ours.propagate,
    )
    ours.propagate &= not nowhere_else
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
        ours.propagate = propagates
        handler.close()

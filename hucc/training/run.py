"""One attempt at a run: its folder, its log, its signals, and the loop inside them."""

import logging
import os
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.metadata import version
from pathlib import Path

from hucc.checkpoints.store import choose_checkpoint, read_checkpoint
from hucc.config import Config, ConfigLike, parse_config
from hucc.config.compatibility import same_layout
from hucc.config.keys import BUDGET_KEYS
from hucc.config.sections import VisdomConfig
from hucc.core.errors import ConfigError, HuccError
from hucc.core.spaces import Spaces, rebuild_space
from hucc.training.building import build_setup
from hucc.training.loop import Loop
from hucc.training.metrics.logfile import logging_to
from hucc.training.ranks.group import Ranks
from hucc.training.setup import TrainingSetup
from hucc_launch.interface import (
    RunFolder,
    StopRequest,
    checkpoint_files,
    counted,
    git_commit,
    key_of,
    naming_disk_faults,
    rank_folder,
    stream_to_visdom,
)

log = logging.getLogger(__name__)


def train(
    source: ConfigLike | TrainingSetup,
    run_dir: str | os.PathLike[str],
    *,
    labels: Sequence[str] = (),
) -> dict[str, float]:
    """Trains into `run_dir`, resuming the run that is there. Returns `step`, `time` and the final
    evaluation's metrics. Ctrl-C saves, and then raises KeyboardInterrupt.

    A setup is trained once, and stays yours to close. `labels`, such as "seed=1", change
    nothing: they tell the run from others in `hucc status` and `hucc report`.
    """
    given = source if isinstance(source, TrainingSetup) else None
    if given and (given.source.steps > 0 or given.is_closed):
        raise HuccError("This setup has been trained or closed. To go on, train its config.")
    config = source.config if isinstance(source, TrainingSetup) else parse_config(source)
    ranks, own_path = Ranks(), Path(run_dir).absolute()
    with naming_disk_faults(own_path, HuccError), ranks.joined(own_path):
        # Under torchrun, each process may have made up a folder's name from the time.
        folder = RunFolder(ranks.broadcast(own_path))
        if ranks.count > 1:
            config = parse_config(ranks.broadcast(config.to_dict()))
        if ranks.is_first:
            return _train_first_rank(config, given, folder, labels, ranks)
        return _train_other_rank(config, given, folder.path, ranks)


def _train_first_rank(
    config: Config,
    given: TrainingSetup | None,
    folder: RunFolder,
    labels: Sequence[str],
    ranks: Ranks,
) -> dict[str, float]:
    with ExitStack() as stack:
        launched = folder.in_attempt  # then the launcher owns the folder, and keeps the record
        if not launched:
            _refuse_other_files(folder.path)
            stack.enter_context(folder.owned())
        had_finished = folder.record().get("state") == "done"  # and it refuses a newer format
        with logging_to(folder.path / "train.log"):
            earlier = choose_checkpoint(folder.path)
        if earlier:  # outside the log, which may be another experiment's
            _refuse_another_experiment(config, earlier)
            _refuse_other_ranks(ranks.count, earlier)
        elif had_finished:
            raise HuccError(
                f"{folder.path} holds a finished run without its checkpoints, and training would "
                "replace its metrics. Choose another folder."
            )
        stack.enter_context(logging_to(folder.path / "train.log"))
        log.info("%-10s%s", "folder", folder.path)
        ranks.broadcast(earlier)  # the others may now set up
        if earlier:  # before the attempt, so that a typo leaves the run's config and state alone
            given = given or stack.enter_context(build_setup(config, resuming=True))
            _refuse_other_spaces(given, earlier)
        streaming = stack.enter_context(ExitStack())  # outside the attempt, to show how that ended
        if not launched:
            stack.enter_context(_attempt(folder, config, labels))
        stack.enter_context(naming_disk_faults(folder.path, HuccError))  # for the record too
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


def _train_other_rank(
    config: Config, given: TrainingSetup | None, run_dir: Path, ranks: Ranks
) -> dict[str, float]:
    """A further rank keeps no record, and logs only to a file of its own."""
    resuming = ranks.broadcast(None) is not None
    (own := rank_folder(run_dir, ranks.rank)).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(logging_to(own / "train.log", nowhere_else=True))
        setup = given or stack.enter_context(build_setup(config, resuming))
        with StopRequest() as stop:
            result = Loop(setup, run_dir, stop, ranks).run()
        if result is None:
            stop.pass_on()
        return result


def _attempt(
    folder: RunFolder, config: Config, labels: Sequence[str]
) -> AbstractContextManager[None]:
    by_key = {key_of(line): line for line in (*folder.record().get("overrides", ()), *labels)}
    folder.write_config(config.to_dict())
    folder.cancel_marker.unlink(missing_ok=True)
    return folder.attempt(
        overrides=list(by_key.values()),
        budget={key: getattr(config, key) for key in BUDGET_KEYS},
        code={"commit": git_commit()},
    )


def _stream(visdom: VisdomConfig, run_dir: Path) -> AbstractContextManager[object]:
    server = None if visdom.offline else (visdom.host, visdom.port)
    logfile = visdom.logfile or ("visdom.log" if visdom.offline else None)
    env = visdom.env or run_dir.name
    return stream_to_visdom(run_dir, env, server, run_dir / logfile if logfile else None)


def _refuse_other_files(folder: Path) -> None:
    if (folder / "sweep.json").exists():
        raise HuccError(
            f"{folder} holds a sweep. To go on with it, repeat its -m command or use hucc retry."
        )
    is_ours = any((folder / name).exists() for name in ("run.json", ".lock"))
    for name in () if is_ours or checkpoint_files(folder) else ("config.yaml", "metrics.jsonl"):
        if (folder / name).exists():
            raise HuccError(f"{folder} holds no run, and its {name} would be lost. Choose another.")


def _refuse_another_experiment(config: Config, checkpoint: Path) -> None:
    earlier = parse_config(read_checkpoint(checkpoint, "config")["config"])
    if conflicts := config.conflicts_with(earlier):
        raise ConfigError(
            f"{checkpoint.parents[1]} holds another experiment: {'; '.join(conflicts)}. "
            "To resume it, give the same settings, or only budgets such as max_steps. Or choose "
            "another folder."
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

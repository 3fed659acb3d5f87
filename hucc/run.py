"""Runs one attempt at training: sets up the folder, the log and signals, then runs the loop."""

import functools
import logging
import os
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.metadata import version
from pathlib import Path

from hucc.checkpoints.migrations import (
    saved_config,
    saved_device,
    with_random_start_of,
    with_settings_of,
)
from hucc.checkpoints.store import choose_checkpoint, read_checkpoint
from hucc.config import Config, ConfigLike, parse_config
from hucc.config.callbacks import Callback, check_callback_class
from hucc.config.compatibility import same_layout
from hucc.config.continuing import (
    Progress,
    budget_of,
    note_difference,
    why_another_experiment,
    why_past_budget,
)
from hucc.config.keys import changes_training
from hucc.config.sections import VisdomConfig
from hucc.config.unused import refuse_unused_values, unused_keys
from hucc.core.errors import ConfigError, HuccError
from hucc.core.spaces import Spaces, rebuild_space
from hucc.setup import build_setup
from hucc.training.conditions import conditions_of
from hucc.training.loop import Loop
from hucc.training.metrics.logfile import logging_to
from hucc.training.parts import TrainingSetup
from hucc.training.ranks.group import Ranks
from hucc_launch.common.errors import explaining_disk_errors
from hucc_launch.common.files import make_private
from hucc_launch.common.machine import git_commit
from hucc_launch.common.settings import is_under, key_of
from hucc_launch.common.signals import StopRequest
from hucc_launch.common.text import counted, listed
from hucc_launch.folders.attempts import is_in_attempt, recording_attempt
from hucc_launch.folders.checkpoints import checkpoint_files, rank_folder
from hucc_launch.folders.record import Event, Objective, State
from hucc_launch.folders.run_folder import RunFolder

log = logging.getLogger(__name__)


@functools.cache
def installed_version() -> str:
    return version("hucc")


def train(
    source: ConfigLike | TrainingSetup,
    run_dir: str | os.PathLike[str],
    *,
    labels: Sequence[str] = (),
    callbacks: Sequence[Callback] = (),
) -> dict[str, float]:
    """Trains a run in `run_dir`, and resumes from its newest checkpoint if it has one.

    Args:
        source: A config, a nested dict of settings, or a setup from `hucc.setup_training`. A setup
            can be trained only once, and the caller must still close it.
        run_dir: The folder for the run's config, log, metrics and checkpoints.
        labels: Strings such as "seed=1" that identify the run in `hucc status` and `hucc report`.
            They do not affect training.
        callbacks: Instances of `hucc.Callback`, which are called after those of the config.

    Returns:
        The metrics of the final evaluation, with `step` and the training `time` in seconds. The
        objective is NaN if the run made no update.

    Raises:
        ConfigError: If the config is invalid, or conflicts with the run that is in `run_dir`.
        HuccError: If the folder or the setup cannot be used, an actor or the evaluation fails, or
            training diverges.
        KeyboardInterrupt: On Ctrl-C, after a checkpoint has been saved.
    """
    given = source if isinstance(source, TrainingSetup) else None
    if given and (given.source.steps > 0 or given.is_closed):
        raise HuccError(
            "This setup has been trained or closed. To continue, pass its config to hucc.train."
        )
    if given and "act" in vars(given.agent):
        raise HuccError(
            "setup.agent.act was replaced after the actors had been built, so they would not call "
            "it. Override it in a subclass of the agent."
        )
    config = source.config if isinstance(source, TrainingSetup) else parse_config(source)
    config.require_values(*Config.model_fields)
    if not isinstance(source, TrainingSetup) and not checkpoint_files(Path(run_dir)):
        refuse_unused_values(source, config)
    for entry in config.callbacks:
        entry.check()
    if isinstance(callbacks, Callback) or any(isinstance(each, type) for each in callbacks):
        raise ConfigError("callbacks: should be a list of instances, such as [Mine()].")
    for callback in callbacks:
        check_callback_class(type(callback), getattr(callback, "__name__", type(callback).__name__))
    ranks, own_path = Ranks(), Path(run_dir).absolute()
    with explaining_disk_errors(own_path, HuccError), ranks.joined(own_path):
        # Under torchrun, each process may have a different timestamped folder, so use rank 0's.
        folder = RunFolder(ranks.broadcast(own_path))
        if ranks.count > 1:
            config = parse_config(*ranks.broadcast((config.to_dict(), config.secrets)))
        config = config.with_secrets(folder.secrets())  # a launched or resumed run has only values
        with config.secrets.redacting_errors():
            if ranks.is_first:
                return _train_first_rank(config, given, folder, labels, ranks, callbacks)
            return _train_other_rank(config, given, folder.path, ranks)


def _train_first_rank(
    config: Config,
    given: TrainingSetup | None,
    folder: RunFolder,
    labels: Sequence[str],
    ranks: Ranks,
    callbacks: Sequence[Callback],
) -> dict[str, float]:
    with ExitStack() as stack:
        launched = is_in_attempt(folder)  # if so, the launcher owns the folder and the record
        if not launched:
            _refuse_other_files(folder.path)
            stack.enter_context(folder.owned())
        had_finished = folder.record().state is State.DONE  # raises for a newer format
        if config.secrets:
            make_private(folder.path / "train.log")
            if launched:  # it may have read SLURM's variables too
                folder.write_secrets(config.secrets | folder.secrets())
        with logging_to(folder.path / "train.log"):
            earlier = choose_checkpoint(folder.path)
        is_fork = bool((proposal := folder.record().search) and proposal.parent)
        if earlier:  # checked while train.log is closed, because it may be another experiment's
            config = _resumed_config(config, earlier, labels, not given, is_fork)
            _refuse_other_ranks(ranks.count, earlier)
        elif had_finished:
            raise HuccError(
                f"{folder.path} holds a finished run without its checkpoints, and training would "
                "replace its metrics. Choose another folder."
            )
        stack.enter_context(logging_to(folder.path / "train.log"))
        log.info("%-10s%s", "folder", folder.path)
        keys = "device", "config", "random"
        device = saved_device(read_checkpoint(earlier, *keys)) if earlier else None
        ranks.broadcast((earlier and config.to_dict(), device))  # for the other ranks' setups
        if earlier:  # build before the attempt, so that a typo cannot change the run's record
            given = given or stack.enter_context(build_setup(config, True, device))
            _refuse_other_spaces(given, earlier)
            if given.config.agent != config.agent:  # its env has decided a null, such as gamma
                _resumed_config(given.config, earlier, labels, False, is_fork)
            _refuse_other_dataset(given, earlier)
        # Streaming outlasts the attempt, so that it can show how the attempt ended.
        streaming = stack.enter_context(ExitStack())
        if not launched:
            stack.enter_context(_attempt(folder, config, labels))
        # So that the run's record also gets the plain message for a disk error.
        stack.enter_context(explaining_disk_errors(folder.path, HuccError))
        setup = given or stack.enter_context(build_setup(config, resuming=False))
        if earlier and not is_fork:
            _note_changes(folder, config, earlier)
        with folder.editing() as record:
            if not record.objective_given:
                record.objective = Objective(*setup.agent.objective)
            record.code["hucc"], record.conditions = installed_version(), conditions_of(setup)
            record.steps_are_updates = config.replay.is_offline
        if config.visdom.enabled:
            streaming.enter_context(_stream(config.visdom, folder.path))
        with StopRequest() as stop:
            result = Loop(setup, folder.path, stop, ranks, callbacks).run()
        if result is None:
            if not folder.record().job and ranks.count == 1:
                log.info("To resume: hucc train %s", shlex.quote(f"hydra.run.dir={folder.path}"))
            stop.reraise()
        return result


def _train_other_rank(
    config: Config, given: TrainingSetup | None, run_dir: Path, ranks: Ranks
) -> dict[str, float]:
    """Trains a rank other than 0, which writes no record and logs only to its own train.log."""
    resuming, device = ranks.broadcast((None, None))
    if resuming:
        config = parse_config(resuming, config.secrets)
    (own := rank_folder(run_dir, ranks.rank)).mkdir(parents=True, exist_ok=True)
    if config.secrets:
        make_private(own / "train.log")
    with ExitStack() as stack:
        stack.enter_context(logging_to(own / "train.log", nowhere_else=True))
        setup = given or stack.enter_context(build_setup(config, bool(resuming), device))
        with StopRequest() as stop:
            result = Loop(setup, run_dir, stop, ranks).run()
        if result is None:
            stop.reraise()
        return result


def _attempt(
    folder: RunFolder, config: Config, labels: Sequence[str]
) -> AbstractContextManager[None]:
    (record := folder.record()).apply(Event.SUBMIT)
    record.overrides = list({key_of(line): line for line in (*record.overrides, *labels)}.values())
    record.hidden, record.budget = config.secrets.shown(config.to_dict()), budget_of(config)
    record.code = {"commit": git_commit()}
    folder.write_config(config.to_dict(), secrets=config.secrets)
    folder.cancel_marker.unlink(missing_ok=True)
    return recording_attempt(folder, record)


def _stream(visdom: VisdomConfig, run_dir: Path) -> AbstractContextManager[object]:
    # Imported here, because the page needs the launcher's statistics and figures.
    from hucc_launch.monitor.dashboard import Stream
    from hucc_launch.monitor.sinks import LogFile, Server, Sink, login_from_environment

    sinks: list[Sink] = []
    if visdom.logfile or visdom.offline:
        sinks.append(LogFile(run_dir / (visdom.logfile or "visdom.log")))
    if not visdom.offline:
        sinks.append(Server(visdom.host, visdom.port, login_from_environment()))
    return Stream(run_dir, sinks, visdom.env or run_dir.name)


def _refuse_other_files(folder: Path) -> None:
    if (folder / "sweep.json").exists():
        raise HuccError(
            f"{folder} holds a sweep. To resume it, repeat its -m command or use hucc retry."
        )
    if any((folder / name).exists() for name in ("run.json", ".lock")) or checkpoint_files(folder):
        return
    patterns = "config.yaml", "metrics.jsonl", "checkpoints/*"
    if found := [path for pattern in patterns for path in folder.glob(pattern)]:
        raise HuccError(
            f"{folder} is not a run folder, and training would overwrite its "
            f"{found[0].relative_to(folder)}. Choose another folder."
        )


def _resumed_config(
    config: Config, checkpoint: Path, labels: Sequence[str], may_adapt: bool, is_fork: bool
) -> Config:
    """Returns the config with the checkpoint's migrated keys. Refuses another experiment's."""
    earlier = saved_config(read_checkpoint(checkpoint, "config", "spaces"))
    if may_adapt:
        config = with_settings_of(earlier, config)
        config = with_random_start_of(earlier, config, [key_of(line) for line in labels])
    if conflicts := config.conflicts_with(earlier, is_fork, ignored=unused_keys(config)):
        raise ConfigError(
            f"{checkpoint.parents[1]} holds another experiment: {'; '.join(conflicts)}. "
            "To resume it, give the same settings, or override only budgets such as max_steps. "
            "Otherwise choose another folder."
        )
    progress = Progress.of(checkpoint.parents[1], earlier)
    lacks_updates = progress.steps >= config.max_steps and not progress.has_spent(config)
    if lacks_updates and progress.has_dropped_replay:
        raise ConfigError(
            f"final_updates: {checkpoint.parents[1]} has dropped the replay that they would learn "
            "from. Train again in another folder. A finished run keeps its replay with "
            "checkpoint.keep_replay=true."
        )
    return config


def _note_changes(folder: RunFolder, config: Config, checkpoint: Path) -> None:
    """Records the earlier settings if this resume makes the run differ from a fresh one."""
    earlier = saved_config(state := read_checkpoint(checkpoint, "config", "spaces", "counters"))
    progress = Progress.of(folder.path, earlier)
    unused, budget = unused_keys(config), budget_of(earlier)
    differing = [key for key in config.keys_that_differ(earlier) if not is_under(key, unused)]
    if config.actors.first_rank_threads and "actors.threads" in differing:
        differing.remove("actors.threads")  # the checkpoint has the first rank's
    changes = [f"other {key}" for key in differing if changes_training(key)]
    reason = why_another_experiment(config, earlier, folder.path)
    if reason := reason or why_past_budget(config, earlier, folder.path):
        keys = [key for key in differing if key in budget | budget_of(config)]
        changes += [f"{key} {budget[key]}" if key in budget else f"other {key}" for key in keys]
    elif (
        progress.has_dropped_replay
        and state["counters"]["updates"]
        and not progress.has_spent(config)
    ):
        reason = "its replay was lost"
        changes.append("a lost replay")
    if changes:
        note_difference(folder, changes, reason or f"it has trained with {listed(changes)}")


def _refuse_other_ranks(count: int, checkpoint: Path) -> None:
    if (earlier := len(read_checkpoint(checkpoint, "moment")["moment"]["steps"])) != count:
        raise ConfigError(
            f"{checkpoint.parents[1]} was trained by {counted(earlier, 'rank')}, and this run has "
            f"{count}. Resume it with the same number of ranks, or start a new run from its "
            "weights with init_from."
        )


def _refuse_other_dataset(setup: TrainingSetup, checkpoint: Path) -> None:
    was, now = read_checkpoint(checkpoint, "dataset")["dataset"], setup.source.dataset_digest
    if was != now:
        then = read_checkpoint(checkpoint, "config")["config"]["replay"].get("dataset")
        had = f"the contents that {then} had then" if was else "no dataset"
        raise ConfigError(
            f"replay.dataset: {setup.config.replay.dataset or 'null'} is not what the run learnt "
            f"from until {checkpoint} was saved, which was {had}. Undo that change to resume, or "
            "choose another folder."
        )


def _refuse_other_spaces(setup: TrainingSetup, checkpoint: Path) -> None:
    was = Spaces(*map(rebuild_space, read_checkpoint(checkpoint, "spaces")["spaces"]))
    if not same_layout(was, now := setup.wrapping.inner):
        raise ConfigError(
            f"env: it had the spaces {tuple(was)} when {checkpoint} was saved, and now has "
            f"{tuple(now)}. Undo that change to resume, or choose another folder."
        )

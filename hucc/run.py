"""One attempt at a run: its folder, its log, its signals, and the loop inside them."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

from hucc.checkpoint import newest_checkpoint, read_checkpoint
from hucc.config import Config, ConfigLike, parse_config
from hucc.errors import ConfigError, HuccError
from hucc.loop import Loop
from hucc.setup import TrainingSetup, setup_training
from hucc_launch.errors import LaunchError
from hucc_launch.run_folder import RunFolder
from hucc_launch.signals import StopRequest

log = logging.getLogger(__name__)


def train(source: ConfigLike | TrainingSetup, run_dir: str | os.PathLike[str]) -> dict[str, float]:
    """Trains into `run_dir`, resuming the run that is there. Returns `step`, `time` and the final
    evaluation's metrics. Ctrl-C saves, and then raises KeyboardInterrupt.

    A setup is trained once, and stays yours to close.
    """
    if isinstance(source, TrainingSetup) and source.actors.progress.steps > 0:
        raise HuccError("This setup has been trained. To go on, train its config in its folder.")
    config = source.config if isinstance(source, TrainingSetup) else parse_config(source)
    folder = RunFolder(Path(run_dir).absolute())
    with folder.owned(), ExitStack() as stack:
        _refuse_another_experiment(config, folder.path)
        stack.enter_context(folder.attempt(config.to_dict()))
        stack.enter_context(_logging_to(folder.path / "train.log"))
        log.info("%-10s%s", "folder", folder.path)
        if not isinstance(source, TrainingSetup):
            source = stack.enter_context(setup_training(config))
        folder.update(
            objective=source.agent.objective._asdict(),
            code=folder.record()["code"] | {"hucc": version("hucc")},
        )
        with StopRequest() as stop:
            result = Loop(source, folder.path, stop).run()
        if result is None:
            log.info("To go on: hucc train hydra.run.dir=%s", folder.path)
            stop.pass_on()
        return result


def _refuse_another_experiment(config: Config, run_dir: Path) -> None:
    if (path := newest_checkpoint(run_dir)) is None:
        return
    if conflicts := config.conflicts_with(parse_config(read_checkpoint(path, "config")["config"])):
        raise ConfigError(
            f"{run_dir} holds another experiment: {'; '.join(conflicts)}. "
            "Give the same settings to resume it, or choose another folder."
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

import importlib.util
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hucc_launch.cli.common import may_grow
from hucc_launch.cli.parser import folder_parser
from hucc_launch.common.errors import LaunchError, one_line
from hucc_launch.common.text import counted, printable
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.jobs.status import RunStatus, survey
from hucc_launch.sync.copying import Tracker, copy_run

_FOLLOW_INTERVAL_S = 30


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser(
        "sync",
        "Copies the runs' configs and metrics to W&B or MLflow. Repeating it sends only what is "
        "new. The tracker's own variables, such as MLFLOW_TRACKING_URI, say where it is.",
    )
    parser.add_argument("--to", required=True, choices=("wandb", "mlflow"), help="the tracker")
    parser.add_argument(
        "--project",
        metavar="NAME",
        help="the W&B project or the MLflow experiment (default: the tracker's variable, or hucc)",
    )
    parser.add_argument(
        "--follow", action="store_true", help="keeps copying until no run is queued or running"
    )
    options = parser.parse_args(arguments)
    find_runs(options.dir)
    with _tracker_errors(options.to):
        tracker = _open(options.to, options.project)
    is_first, was_idle = True, False
    while True:
        runs = survey(find_runs(options.dir)).runs
        with _tracker_errors(options.to):
            _copy_all(runs, tracker, is_first)
        is_idle = not any(run.live for run in runs)
        if not options.follow or (is_idle and (was_idle or not may_grow(options.dir, runs))):
            return
        is_first, was_idle = False, is_idle
        time.sleep(_FOLLOW_INTERVAL_S)


def _open(name: str, project: str | None) -> Tracker:
    if importlib.util.find_spec(name) is None:
        raise LaunchError(f"--to {name}: that package is not installed. Run: pip install {name}")
    if name == "wandb":
        from hucc_launch.sync.to_wandb import Wandb

        return Wandb(project or os.environ.get("WANDB_PROJECT") or "hucc")
    from hucc_launch.sync.to_mlflow import Mlflow

    return Mlflow(project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "hucc")


def _copy_all(runs: Sequence[RunStatus], tracker: Tracker, is_first: bool) -> None:
    copies = []
    for run in runs:
        if copied := copy_run(run, tracker):
            copies.append(copied)
        if copied and copied.is_rewritten:
            print(
                f"warning: {printable(str(run.folder.path))} has resumed from before its last "
                "copied step. The tracker keeps the earlier attempt's values up to that step.",
                file=sys.stderr,
            )
    changed = sum(each.is_changed for each in copies)
    if changed or is_first:
        rows = counted(sum(each.rows for each in copies), "row")
        counts = {"up to date": len(copies) - changed, "without metrics": len(runs) - len(copies)}
        rest = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
        where = printable(tracker.location)
        print(f"Copied {rows} of {counted(changed, 'run')} to {where}{rest}.", flush=True)


@contextmanager
def _tracker_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in (name, "sqlalchemy", "requests"):
            raise
        raise LaunchError(
            f"--to {name}: {one_line(error)} Once that is mended, repeat the command to continue."
        ) from error

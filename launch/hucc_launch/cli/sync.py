import importlib.util
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hucc_launch.cli.common import may_grow
from hucc_launch.cli.parser import folder_parser
from hucc_launch.common.errors import LaunchError, one_line
from hucc_launch.common.text import counted, listed, printable
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.jobs.status import RunStatus, survey
from hucc_launch.sync.copying import Copied, Outcome, Tracker, copy_run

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
    faults: dict[Path, str] = {}
    while True:
        runs = survey(find_runs(options.dir)).runs
        with _tracker_errors(options.to):
            faults = _copy_all(runs, tracker, is_first, faults)
        is_idle = not any(run.live for run in runs)
        if not options.follow or (is_idle and (was_idle or not may_grow(options.dir, runs))):
            break
        is_first, was_idle = False, is_idle
        time.sleep(_FOLLOW_INTERVAL_S)
    if faults:
        raise LaunchError(
            f"{counted(len(faults), 'run')} could not be copied: "
            f"{printable(listed([path.name for path in faults]))}. "
            "Once that is mended, repeat the command to continue."
        )


def _open(name: str, project: str | None) -> Tracker:
    if importlib.util.find_spec(name) is None:
        raise LaunchError(f"--to {name}: that package is not installed. Run: pip install {name}")
    if name == "wandb":
        from hucc_launch.sync.to_wandb import Wandb

        return Wandb(project or os.environ.get("WANDB_PROJECT") or "hucc")
    from hucc_launch.sync.to_mlflow import Mlflow

    return Mlflow(project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "hucc")


def _copy_all(
    runs: Sequence[RunStatus], tracker: Tracker, is_first: bool, known: dict[Path, str]
) -> dict[Path, str]:
    """Returns the errors by run, and prints those that are not `known`."""
    copies, faults = [], {}
    for run in runs:
        try:
            copies.append(copy_run(run, tracker))
        except Exception as error:
            tracker.check()  # if the fault is the tracker's, every other run would wait for it too
            copies.append(Copied(Outcome.FAULT))
            faults[path := run.folder.path] = one_line(error)
            if known.get(path) != faults[path]:
                print(printable(f"{path} was not copied: {faults[path]}"), file=sys.stderr)
    counts = Counter(each.outcome for each in copies)
    if (changed := counts.pop(Outcome.COPIED, 0)) or is_first:
        rows = counted(sum(each.rows for each in copies), "row")
        rest = "".join(f"; {counts[each]:,} {each.value}" for each in Outcome if counts[each])
        where = printable(tracker.location)
        print(f"Copied {rows} of {counted(changed, 'run')} to {where}{rest}.", flush=True)
    return faults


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

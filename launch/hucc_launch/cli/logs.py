import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from hucc_launch.cli.common import one_run
from hucc_launch.cli.parser import folder_parser
from hucc_launch.jobs.scheduler import scheduler_of
from hucc_launch.jobs.status import survey

_FOLLOW_INTERVAL_S = 0.5
_READS_PER_SURVEY = 10


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser("logs", "Prints what a run printed, in all its attempts.", run_only=True)
    parser.add_argument(
        "-f", "--follow", action="store_true", help="keeps printing until the run ends"
    )
    parser.add_argument("--job", action="store_true", help="prints the job's log instead")
    options = parser.parse_args(arguments)
    run = one_run(options.dir)
    status = survey([run]).runs[0]

    path = run.output if status.array or run.output.exists() else run.path / "train.log"
    never_started = not path.exists() and not status.live
    if (array := status.array) and (options.job or never_started):
        task = array.queue.holders().get(run.id, status.worker or 0)
        path = scheduler_of(array.options).log(array, task)
    shown = _print_from(path, 0)
    while options.follow and status.live:
        for _ in range(_READS_PER_SURVEY):
            time.sleep(_FOLLOW_INTERVAL_S)
            shown = _print_from(path, shown)
        status = survey([run]).runs[0]
    if not _print_from(path, shown):
        print(f"There is no log yet: the run is {status.state}.", file=sys.stderr)


def _print_from(path: Path, offset: int) -> int:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()
            return file.tell()
    except FileNotFoundError:
        return offset

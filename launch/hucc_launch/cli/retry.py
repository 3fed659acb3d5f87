import sys
from collections.abc import Sequence

from hucc_launch.cli.common import by_sweep
from hucc_launch.cli.parser import add_code_option, folder_parser
from hucc_launch.common.text import counted
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.jobs.scheduler import scheduler_of
from hucc_launch.search.definition import SearchFolder
from hucc_launch.submitting import announce
from hucc_launch.submitting.control import held_up_by, parse_changes, retry
from hucc_launch.submitting.waiting import has_succeeded, wait


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser(
        "retry",
        "Resubmits the runs that failed, were cancelled or were interrupted. Each resumes from "
        "its last checkpoint.",
    )
    keys = "launcher keys, such as mem_gb=64 timeout_min=240"
    parser.add_argument("changes", nargs="*", metavar="KEY=VALUE", help=keys)
    add_code_option(parser)
    options = parser.parse_intermixed_args(arguments)
    changes = parse_changes(options.changes)

    awaited, searches = [], list[SearchFolder]()
    to_retry = [(sweep, runs, changes) for sweep, runs in by_sweep(find_runs(options.dir))]
    while to_retry:
        sweep, runs, its_changes = to_retry.pop(0)
        retried, submitted = retry(sweep, runs, its_changes, todays_code=options.code == "today")
        # An earlier stage that holds these runs up is retried too, with its own launcher keys.
        if earlier := held_up_by(runs):
            to_retry += [(before, failed, {}) for before, failed in by_sweep(earlier)]
        print(f"Retrying {counted(len(retried), 'run')} in {sweep.path}")
        waits = any(scheduler_of(a.options).waits(a.options) for a in submitted.arrays)
        announce.jobs_taken(sweep, submitted, detached=bool(retried) and not waits)
        if waits:
            awaited += retried
            names = {array.search for array in submitted.arrays}
            searches += [SearchFolder(sweep, name) for name in names if name]
    if awaited and not has_succeeded(wait(awaited, searches), searches):
        sys.exit(1)

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hucc_launch.cli.parser import folder_parser
from hucc_launch.common.files import LockedError
from hucc_launch.common.text import counted, size, table
from hucc_launch.folders.checkpoints import delete, spare_paths, written_by_hucc
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.folders.stages import followed
from hucc_launch.jobs.followers import followers
from hucc_launch.jobs.status import survey
from hucc_launch.jobs.sweep import Sweep


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser(
        "clean",
        "Deletes the saved replays and older checkpoints of hucc's finished runs, after showing "
        "their size. Metrics, logs, the newest checkpoint, and all files that hucc did not write "
        "are kept.",
    )
    parser.add_argument("--all", action="store_true", help="includes failed and cancelled runs")
    parser.add_argument("--yes", action="store_true", help="deletes without asking")
    options = parser.parse_args(arguments)

    found = survey(find_runs(options.dir)).runs
    finished = [run for run in found if run.finished or (options.all and run.state.is_final)]
    runs = [run for run in finished if run.record.is_huccs]
    if others := len(finished) - len(runs):
        print(f"Leaving {counted(others, 'run')} alone, in which hucc has not trained.")
    needed = _needed_later({run.folder.path.parent for run in runs})
    if kept := sum(run.folder.path in needed for run in runs):
        print(f"Leaving {counted(kept, 'run')} alone, which an unfinished later stage needs.")
    runs = [run for run in runs if run.folder.path not in needed]
    sizes = {run.folder: sum(map(_bytes, spare_paths(run.folder.path))) for run in runs}
    runs = [run for run in runs if sizes[run.folder]]
    if not runs:
        print("There is nothing to free.")
        return
    rows = [[str(run.folder.path), run.state, size(sizes[run.folder])] for run in runs]
    print(table(["run", "state", "would free"], rows))
    print(f"\n{size(sum(sizes.values()))} in {counted(len(runs), 'run')}.")
    asks = not options.yes and sys.stdin.isatty()
    if not (options.yes or (asks and input("Delete? [y/N] ").lower() in ("y", "yes"))):
        print("Nothing was deleted. Pass --yes to delete without being asked.")
        return

    freed = 0
    for run in runs:
        with suppress(LockedError), run.folder.owned():
            if run.folder.record() == run.record:  # otherwise it was resubmitted meanwhile
                for path in spare_paths(run.folder.path):
                    delete(path)
                freed += sizes[run.folder]
    print(f"Freed {size(freed)}.")


def _needed_later(sweeps: set[Path]) -> set[Path]:
    later = (run for sweep in sweeps for path in followers(sweep) for run in Sweep(path).runs())
    records = ((run, run.record_or_fault()) for run in later)
    unfinished = (followed(run, record) for run, record in records if not record.state.is_final)
    return {each.path for earlier in unfinished for each in earlier.values()}


def _bytes(path: Path) -> int:
    return sum(each.stat().st_size for each in (written_by_hucc(path) if path.is_dir() else [path]))

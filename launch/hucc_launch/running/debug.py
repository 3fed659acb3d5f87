"""Runs a copy of a run in this process, under pdb: `debug ARRAY COPY frozen|today break|run`."""

import os
import pdb
import sys
import traceback
from pathlib import Path

from hucc_launch.folders.attempts import recording_attempt
from hucc_launch.folders.record import Event
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.array import JobArray
from hucc_launch.running.app import call_task, load_app


def main() -> None:
    array, copy = JobArray(Path(sys.argv[1])), RunFolder(Path(sys.argv[2]))
    frozen, stop_first = sys.argv[3] == "frozen", sys.argv[4] == "break"
    if array.cwd.is_dir():
        os.chdir(array.cwd)
    if not frozen:
        sys.path[:0] = array.plan["sources"]["roots"]
    if stop_first:
        print("Set breakpoints with `b FILE:LINE`, and continue with `c`.")
        pdb.set_trace()
    (record := copy.record()).apply(Event.SUBMIT)
    try:
        with copy.owned(), recording_attempt(copy, record):
            result = load_app(array, lambda task: call_task(task, array, copy, "debug"))
            print(f"The run returned {result!r}.")
    except Exception as error:
        traceback.print_exc()
        origin: BaseException = error
        while origin.__cause__ and origin.__cause__.__traceback__:
            origin = origin.__cause__
        pdb.post_mortem(origin.__traceback__)
        sys.exit(1)


if __name__ == "__main__":
    main()

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hucc_launch.cli.common import by_sweep, one_run
from hucc_launch.cli.parser import add_code_option, folder_parser
from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.checkpoints import replay_folder
from hucc_launch.folders.record import State
from hucc_launch.folders.stages import followed
from hucc_launch.jobs.snapshot import BOOT
from hucc_launch.jobs.status import RunStatus


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser(
        "debug",
        "Runs a copy of a run in this process, from its last checkpoint, and opens pdb where it "
        "raises. The run's own folder is not touched.",
        run_only=True,
    )
    add_code_option(parser)
    parser.add_argument("--from-start", action="store_true", help="ignores the run's checkpoints")
    parser.add_argument(
        "--break", action="store_true", dest="stop", help="opens pdb before the run starts"
    )
    options = parser.parse_args(arguments)
    run = one_run(options.dir)
    by_sweep([run])
    if not (array := RunStatus(run).array):
        raise LaunchError(f"debug: {run.path} has no job. Repeat the sweep's command instead.")
    array.check_restart(run, "debug", todays_code=options.code == "today")
    for earlier in followed(run).values():
        if not run.record().attempts and earlier.record().state is not State.DONE:
            raise LaunchError(f"debug: this run follows {earlier.path}, which is not done yet.")

    def copy_file(source: str, target: str) -> None:
        if Path(source).parent == replay_folder(run.path):  # large, and never modified
            Path(target).symlink_to(source)
        else:
            shutil.copy2(source, target)

    def left_out(_: str, names: list[str]) -> set[str]:
        needed = {"config.yaml", "run.json", run.interpolations.name, run.secrets_file.name}
        return set(names) - needed if options.from_start else {".lock"}

    # The copy is kept, so it goes where Hydra puts single runs, unless that is inside the sweep.
    sweep, here = run.path.parent, Path.cwd()
    outputs = (sweep.parent if here.is_relative_to(sweep) else here) / "outputs"
    outputs.mkdir(exist_ok=True)
    copy = Path(tempfile.mkdtemp(prefix="debug-", dir=outputs)) / run.path.name
    shutil.copytree(run.path, copy, ignore=left_out, copy_function=copy_file)
    print(f"Running a copy in {copy}", flush=True)
    # This process has already imported the current launcher, so replace it with a new one.
    boot = [str(array.snapshot / BOOT)] if options.code == "frozen" else ["-m"]
    how = [options.code, "break" if options.stop else "run"]
    os.execv(
        sys.executable, [sys.executable, *boot, "hucc_launch.running.debug", array.path, copy, *how]
    )

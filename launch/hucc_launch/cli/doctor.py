"""Tests a site with one tiny job, which is submitted and run exactly like a sweep's jobs."""

import pickle
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException

from hucc_launch.cli.parser import Parser
from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import read_tail
from hucc_launch.common.hydra_versions import version_base
from hucc_launch.common.text import PROGRAM, printable
from hucc_launch.folders.record import State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.status import RunStatus, survey
from hucc_launch.options import Options, Profile
from hucc_launch.running.probe import LISTENING, Finding, NodeCheck, check_gpus, probe
from hucc_launch.slurm import commands
from hucc_launch.submitting.control import cancel, parse_changes
from hucc_launch.submitting.launch import Launch

_POLL_S = 2.0


def main(arguments: Sequence[str], check_node: NodeCheck = check_gpus) -> None:
    parser = Parser(
        prog=f"{PROGRAM} doctor",
        description="Sends one tiny job to SLURM with your profile, and reports whether its node "
        "can write to the sweep folder, lock files, import the package, see the GPU and receive "
        "the stop signal.",
    )
    parser.add_argument(
        "changes", nargs="*", metavar="KEY=VALUE", help="launcher keys, such as gres=gpu:1"
    )
    parser.add_argument(
        "--dir",
        type=Path,
        help="where your sweeps will go (default: the profile's scratch, or here)",
    )
    options = parser.parse_intermixed_args(arguments)
    with hydra.initialize(None, **version_base()):
        findings = _examine(check_node, options.changes, options.dir)
    for name, passed, detail in findings:
        print(printable(f"{name:<9}{ {True: 'ok', False: 'FAILED', None: '-'}[passed]:<8}{detail}"))
    if any(finding.passed is False for finding in findings):
        sys.exit(1)


def _examine(check_node: NodeCheck, changes: Sequence[str], parent: Path | None) -> list[Finding]:
    """Runs the probe as a one-run sweep in a new folder under `parent`, and returns the findings.

    Hydra must already be initialized.
    """
    Options().changed(parse_changes(changes), "doctor")
    parent = (parent or Profile.load().scratch or Path.cwd()).resolve()
    folder = parent / time.strftime("hucc-doctor-%Y%m%d-%H%M%S")
    keys = ["timeout_min=5", "name=hucc-doctor", *changes, "wait=false", "runs_per_job=1"]
    overrides = [f"++hydra.launcher.{key.removeprefix('hydra.launcher.')}" for key in keys]
    try:
        master = hydra.compose(
            None, ["hydra/launcher=hucc_slurm", *overrides], return_hydra_config=True
        )
    except HydraException as error:
        raise LaunchError(str(error)) from None
    master.hydra.sweep.dir = str(folder)
    launch = Launch(GlobalHydra.instance().config_loader(), master, probe, needs_results=False)
    launch.other_modules.append(check_node.__module__)
    try:
        launch.run([[f"+check_node={check_node.__module__}.{check_node.__name__}"]])
        status, lock_was_seen = _follow(launch.sweep.runs()[0])
    except (KeyboardInterrupt, LaunchError):
        cancel(launch.sweep, launch.sweep.runs())
        shutil.rmtree(folder, ignore_errors=True)
        raise

    assert status.array is not None
    if not read_tail(status.array.log(0), 1):
        remedy = "Put sweeps on a shared disk, with `scratch` in the profile."
        return [Finding("folder", False, f"the job wrote nothing in {folder}. {remedy}")]
    seen = Finding("folder", True, f"the node reads and writes {parent}")
    if status.state is not State.DONE:
        logs = f"{PROGRAM} logs {shlex.quote(str(status.folder.path))}"
        return [seen, Finding("package", False, f"{status.error}. See: {logs}")]
    findings: list[Finding] = pickle.loads(status.folder.result.read_bytes())
    shutil.rmtree(folder, ignore_errors=True)
    return [seen, _lock_finding(lock_was_seen, parent), *findings]


def _lock_finding(lock_was_seen: bool, parent: Path) -> Finding:
    if lock_was_seen:
        return Finding("locks", True, "a lock that the node takes with flock is seen from here")
    return Finding(
        "locks",
        False,
        f"{parent} has no flock, or its locks hold on one node only. Sweeps on SLURM still work, "
        "but nothing stops a second process that you start by hand in a run's folder. Prefer a "
        "file system that has locks (for Lustre, the mount option flock).",
    )


def _follow(run: RunFolder) -> tuple[RunStatus, bool]:
    """Waits for the probe. Returns how it ended, and whether its lock was visible from here."""
    said, signalled, lock_was_seen = "", False, False
    while (status := survey([run]).runs[0]).live or status.state is State.RUNNING:
        if status.note and status.note != said:
            print(said := status.note, flush=True)
        if status.job and status.job.is_blocked:
            raise LaunchError("SLURM will never start the doctor's job. Change its launcher keys.")
        if status.job and not signalled and (run.path / LISTENING).exists():
            lock_was_seen = run.is_owned  # the probe holds the run's lock while it listens
            commands.cancel([status.job.details], signal="USR2")
            signalled = True
        time.sleep(_POLL_S)
    if not status.state.is_final:
        status.error = status.note
    return status, lock_was_seen

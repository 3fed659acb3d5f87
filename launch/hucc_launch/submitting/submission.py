"""Packs runs into jobs and submits them.

A submission can be interrupted at any step and repeated, because it writes the array's plan first,
then each run's ticket, and only then calls the scheduler.
"""

import dataclasses
import getpass
import itertools
import math
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hucc_launch.common.files import LockedError, atomic_file, write_text
from hucc_launch.common.needs import Needs
from hucc_launch.common.secrets import Secrets
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.sweep_folder import JobArray, Sweep
from hucc_launch.options import Options
from hucc_launch.planning.plan import Planner
from hucc_launch.planning.resources import Request
from hucc_launch.planning.wanted import Wanted
from hucc_launch.slurm.commands import Job, require_sbatch
from hucc_launch.slurm.feeding import feed
from hucc_launch.slurm.script import batch_script
from hucc_launch.slurm.site import Site
from hucc_launch.submitting import local
from hucc_launch.submitting.objectives import objective_fields

# A run whose job has just ended may still be saving.
_OWNER_WAIT_S = 30


@dataclass
class Entry:
    """A run to submit, with what is to be written in its folder."""

    folder: RunFolder
    fields: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] | None = None
    is_new: bool = False
    interpolations: bytes | None = None  # goes with `config`
    secrets: Secrets = field(default_factory=Secrets)  # and so do these
    prepare: Callable[[], None] | None = None  # fills a new run's folder, before it has a record


def entry_for(planner: Planner, sweep: Sweep, run: Wanted, number: int) -> Entry:
    fields: dict[str, Any] = {
        "overrides": run.overrides,
        "budget": run.budget,
        "template": run.template.name,
        "config_name": planner.config_name,
        "ignored": planner.rules.ignored_keys,
    }
    if run.unused:
        fields["unused"] = run.unused
    if run.action == "new":
        fields["number"] = number
    if run.role:
        fields["search"] = run.role._asdict()
    fields |= objective_fields(run, planner.rules)
    lazy = None if planner.checks_configs else run.composed.interpolations.pickled()
    secrets, folder = run.secrets.labelled(sweep.key), RunFolder(sweep.path / run.id)
    fields["hidden"] = secrets.shown(run.config)
    return Entry(folder, fields, run.config, run.action == "new", lazy, secrets)


def write_templates(sweep: Sweep, runs: Sequence[Wanted], private: bool) -> None:
    """Writes the files that these runs share. Templates hold launcher keys, and cached values."""
    sweep.templates.mkdir(exist_ok=True)
    if has_secrets := any(run.composed.secrets for run in runs):
        sweep.keep_key()
    for template in {run.template for run in runs}:
        with atomic_file(sweep.templates / template.name, private=private or has_secrets) as file:
            file.write(template.pickled)


def with_ticket(entry: Entry, array: JobArray, task: int) -> Entry:
    code = {"snapshot": array.plan["snapshot"], "commit": array.plan["commit"]}
    fresh = {"state": "pending", "error": None, "retries": 0, "timeouts": 0, "code": code}
    fresh |= {"kills": 0} if array.search else {}
    return dataclasses.replace(entry, fields=fresh | entry.fields | {"job": array.ticket(task)})


@dataclass
class Group:
    """Runs that share their resources and their code."""

    request: Request
    plan: dict[str, Any]  # snapshot, sources, entry, cwd, commit, private, and perhaps search
    entries: list[Entry]

    @property
    def options(self) -> Options:
        return self.request.options

    def packs(self) -> list[list[Entry]]:
        """Returns each job's runs. For workers this is only an even split, which they ignore."""
        size = self.options.runs_per_job
        if self.plan.get("search") and not self.options.on_slurm:
            return [self.entries]
        if self.options.workers and self.options.on_slurm:
            jobs = min(self.options.jobs_at_once, math.ceil(len(self.entries) / size))
            return [self.entries[first::jobs] for first in range(jobs)]
        return [self.entries[first : first + size] for first in range(0, len(self.entries), size)]


@dataclass
class Submitted:
    arrays: list[JobArray]
    processes: list[subprocess.Popen[bytes]]  # the local schedulers
    refusal: str | None  # why SLURM did not take every job


def merge_groups(groups: Iterable[Group]) -> list[Group]:
    """Joins the groups whose jobs ask for the same resources and run the same code."""
    merged: dict[str, Group] = {}
    for group in groups:
        options, needs, derived = group.request
        key = repr((options, needs and needs._replace(memory=0), derived, group.plan))
        joined = merged.setdefault(key, dataclasses.replace(group, entries=[]))
        joined.request = joined.request._replace(needs=Needs.largest([needs, joined.request.needs]))
        joined.entries += group.entries
    return list(merged.values())


def submit(sweep: Sweep, groups: Sequence[Group], live: Sequence[Job], site: Site) -> Submitted:
    """Creates job arrays for the groups and submits them. Call it inside `sweep.submitting()`."""
    if any(group.options.on_slurm for group in groups):
        require_sbatch()  # before any record changes
    arrays = []
    for group in groups:
        packs = group.packs()
        size = site.max_array_size(group.options) if group.options.on_slurm else len(packs)
        arrays += [
            _add_array(sweep, group, packs[i : i + size]) for i in range(0, len(packs), size)
        ]

    by_code: dict[tuple[object, ...], list[JobArray]] = {}
    for array in (each for each in arrays if not each.options.on_slurm):
        key = array.plan["snapshot"], array.plan["cwd"], array.search and array
        by_code.setdefault(key, []).append(array)
    processes = [local.start(some) for some in by_code.values()]
    waiting = {array: range(len(array.tasks)) for array in arrays if array.options.on_slurm}
    return Submitted(arrays, processes, feed(sweep, waiting, live) if waiting else None)


def _add_array(sweep: Sweep, group: Group, packs: list[list[Entry]]) -> JobArray:
    plan = group.plan | group.request.recorded() | {"user": getpass.getuser()}
    tasks = [[entry.folder.path.name for entry in pack] for pack in packs]
    array = sweep.add_array(group.options, tasks, **plan)
    if array.is_shared:
        in_order = (run_id for row in itertools.zip_longest(*tasks) for run_id in row if run_id)
        array.queue.create(in_order, len(tasks))
    if group.options.on_slurm:
        script = batch_script(
            group.options, array.path, array.snapshot, plan["cwd"], bool(array.search)
        )
        write_text(array.script, script, private=array.is_private)
    # A shell may print its lines, and a search's log may quote a config.
    has_shell_text = group.options.setup or group.options.python or group.options.srun_args
    has_secrets = any(entry.secrets or entry.folder.has_secrets for entry in group.entries)
    if (array.is_private and has_shell_text) or has_secrets:
        array.make_logs_private()
    for task, pack in enumerate(packs):
        for entry in pack:
            rewrite(with_ticket(entry, array, task), _OWNER_WAIT_S)
    return array


def rewrite(entry: Entry, wait_s: float) -> bool:
    """Writes an entry to its run folder. Returns False, writing nothing, if the run is locked."""
    folder = entry.folder
    if entry.is_new:
        # Skip the lock, because no other process knows of a new run. Skip the fsyncs, because a
        # thousand of them would take seconds.
        folder.path.mkdir(exist_ok=True)
        if entry.prepare:
            entry.prepare()
        _write_config(entry, durable=False)
        folder.update(durable=False, attempts=0, **entry.fields)
        return True
    try:
        with folder.owned(wait_s):
            if entry.config is not None:
                _write_config(entry, durable=True)
            folder.update(**entry.fields)
            if "job" in entry.fields:
                folder.cancel_marker.unlink(missing_ok=True)
                folder.task_failure.unlink(missing_ok=True)
    except LockedError:
        return False
    return True


def _write_config(entry: Entry, durable: bool) -> None:
    folder = entry.folder
    folder.write_config(entry.config or {}, durable, entry.secrets)
    if entry.interpolations is None:
        folder.interpolations.unlink(missing_ok=True)
        return
    with atomic_file(folder.interpolations, durable, private=bool(entry.secrets)) as file:
        file.write(entry.interpolations)

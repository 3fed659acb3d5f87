"""Groups failed runs by their cause, so that a rare one does not hide behind a common one."""

import re
import shlex
from collections.abc import Iterable, Sequence

from hucc_launch.common.machine import is_disk_full
from hucc_launch.common.settings import is_seed
from hucc_launch.common.text import PROGRAM, counted, listed, printable, varying
from hucc_launch.folders.record import Cause, State
from hucc_launch.jobs.health import complaints, read_health
from hucc_launch.jobs.status import RunStatus
from hucc_launch.jobs.sweep import Sweep

_MAX_MESSAGE, _MAX_VALUES = 300, 3
# What differs between two failures of one kind. A number that names the kind is kept.
_DETAILS = re.compile(
    r"""(?P<kept> ^[\w.]+(?=:) | \b(?:errno|code|status|signal)\ -?\d+ )
    | [^\s'"(\[=]* / [^\s'"),\]]* [/.] [^\s'"),\]]*           # a path
    | (?<![\w.]) [.~]* / [^\s'"),\]]+
    | [-+]? \b (?: nan | inf ) \b
    | [-+]? [\w.]* \d (?: [\w.] | [-+,]\d )* (?: \ ?(?:[kmgt]i?b|bytes) \b )?  # or an id, or a host
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SEQUENCES = re.compile(r"#(?:[\s,:]+#)+,?|#,(?=\))")  # such as a shape, or a date and its time


def kind_of(error: str) -> str:
    """Returns a message without its numbers, paths and ids, which differ from run to run."""
    return _SEQUENCES.sub("#", _DETAILS.sub(lambda found: found["kept"] or "#", error))


def cause_of(run: RunStatus) -> tuple[Cause | None, str]:
    """Returns what two failed runs have in common if they failed for the same reason."""
    return run.cause, kind_of(run.error or "")


def failure_lines(runs: Sequence[RunStatus], among: Sequence[RunStatus] = ()) -> list[str]:
    """Returns two lines for each cause, the commonest first: which runs failed, and one's error.

    The first line has the overrides that set those runs apart from the rest, and from `among`.
    """
    return _own_failures(runs, among) + _held_up(runs)


def _held_up(runs: Sequence[RunStatus]) -> list[str]:
    """Returns two lines for each reason why an earlier stage keeps runs from starting."""
    groups: dict[str, list[RunStatus]] = {}
    for run in runs:
        if run.earlier and run.stranded:
            groups.setdefault(kind_of(run.note), []).append(run)
    lines = []
    for members in groups.values():
        ids = listed([run.folder.id for run in members], 2)
        lines.append(f"{counted(len(members), 'run')} cannot start ({ids}):")
        lines.append(f"  {members[0].note}")
    return list(map(printable, lines))


def _own_failures(runs: Sequence[RunStatus], among: Sequence[RunStatus]) -> list[str]:
    groups: dict[tuple[Cause | None, str], list[int]] = {}
    for index, run in enumerate(runs):
        if run.state is State.FAILED:
            groups.setdefault(cause_of(run), []).append(index)
    if not groups:
        return []
    keys, values = varying([run.record.overrides for run in (*runs, *among)])
    taken = [len(set(column)) for column in zip(*values, strict=True)]
    lines = []
    for (cause, _), members in sorted(groups.items(), key=lambda group: -len(group[1])):
        first = runs[members[0]]
        who = " because of the cluster" if cause is Cause.CLUSTER else ""
        if common := _in_common(keys, taken, (values[index] for index in members)):
            who += f", with {common}"
        ids = listed([runs[index].folder.id for index in members], 2)
        error = first.error or "no error was recorded"
        if len(error) > _MAX_MESSAGE:
            error = f"{error[: _MAX_MESSAGE // 2]} … {error[-_MAX_MESSAGE // 2 :]}"
        lines += [f"{counted(len(members), 'run')} failed{who} ({ids}):", f"  {error}"]
    return list(map(printable, lines))


def cluster_lines(runs: Sequence[RunStatus]) -> list[str]:
    """Says what to do about the cluster's failures. A full disk may have recorded no error."""
    sweeps = sorted({run.folder.path.parent for run in runs})
    lines = complaints(array for path in sweeps for array in Sweep(path).arrays())
    unfinished = sorted({run.folder.path.parent for run in runs if not run.finished})
    if full := next(filter(is_disk_full, unfinished), None):
        lines.append(f"The disk is full at {full}. Free some space first.")
    lost = (run for run in runs if run.state is State.FAILED and run.cause is Cause.CLUSTER)
    for path in sorted({run.folder.path.parent for run in lost if run.record.job}):
        retry = shlex.join([PROGRAM, "retry", str(path), *_without_broken_nodes(Sweep(path))])
        lines.append(f"The cluster's failures count against no config. To run them again: {retry}")
    return list(map(printable, lines))


def _without_broken_nodes(sweep: Sweep) -> list[str]:
    """Returns the launcher key that avoids them, with the nodes that were already excluded."""
    arrays = sweep.arrays()
    broken = {each.node for a in arrays for each in read_health(a).values() if each.is_broken}
    if not broken:
        return []
    nodes = dict.fromkeys(filter(None, [arrays[-1].options.exclude, *sorted(broken)]))
    return [f'exclude="{",".join(nodes)}"']


def _in_common(keys: Sequence[str], taken: Sequence[int], rows: Iterable[Sequence[str]]) -> str:
    """Returns the overrides that set some runs apart. `taken` counts each key's values in all."""
    parts = []
    for key, count, column in zip(keys, taken, zip(*rows, strict=True), strict=True):
        own = dict.fromkeys(column)
        is_unset_seed = is_seed(key) and "-" in own  # only a confirmation has set it
        if len(own) < count and len(own) <= _MAX_VALUES and not is_unset_seed:
            parts.append(f"{key}={','.join(own)}")
    return " ".join(parts)

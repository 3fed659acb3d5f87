import glob
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from hucc_launch.cli.parser import folder_parser
from hucc_launch.common.errors import LaunchError
from hucc_launch.common.settings import is_under, key_of
from hucc_launch.common.text import PROGRAM, printable
from hucc_launch.folders.stages import AFTER, WHERE
from hucc_launch.remote.fetching import local_copy
from hucc_launch.results.report import Report, scoring_for
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.results.verdicts import Claim, cautions
from hucc_launch.results.winner import leader, only_task, overrides_of

_SPLITS_WORDS = re.compile(r"[ \t\n]")  # a shell's default IFS
_PATTERN = re.compile(r"[*?[]|[+@!]\(")


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser(
        "best",
        f"Prints the winner's overrides, without seeds or tasks, for use as $({PROGRAM} best DIR).",
    )
    add, aim = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--metric", metavar="NAME", help="scores this metric, in place of the runs' objective")
    aim("--maximize", action="store_true", default=None, help="takes the highest score")
    aim("--minimize", action="store_false", dest="maximize", help="takes the lowest score")
    add("--task", metavar="KEY", help="the key that chooses the task, or none (default: by name)")
    add("--scale", type=Path, metavar="FILE", help="a CSV of task,low,high, to normalise scores")
    options = parser.parse_args(arguments)
    view = SweepView(
        local_copy(str(options.dir)), task="" if options.task == "none" else options.task
    )
    view.refresh()
    report = Report(view, scoring_for(view, options.metric, options.maximize), options.scale)
    config = leader(report)
    words = _as_words(overrides_of(report, config))
    notes = [report.assumption, *cautions(view)]
    if task := only_task(report, config):
        notes.append(f"The task is left out: {shlex.join(task)}")
    given = config.all_runs[0].overrides
    if keys := [key for key in given if is_under(key, [AFTER, WHERE])]:
        lines = (f"{'' if key == AFTER else '+'}{key}={given[key]}" for key in keys)
        notes.append(f"The earlier stage is left out. To follow it again, add {shlex.join(lines)}")
    if report.verdict.claim not in (Claim.BEST, Claim.NONE):
        notes += [*report.verdict.lines, f"No winner is certain. The leader is {config.label}."]
    for note in filter(None, notes):
        print(printable(f"note: {note}"), file=sys.stderr)
    print(" ".join(words))


def _as_words(overrides: Sequence[str]) -> list[str]:
    """A shell splits what $(...) gives at spaces and expands its globs, whatever quotes it has."""
    words = [_SPLITS_WORDS.sub("", line) for line in overrides]
    for line, word in zip(overrides, words, strict=True):
        start = _PATTERN.split(word)[0]
        if printable(word) != word or (word != line and not _have_same_value(line, word)):
            why = "a shell would split its value"
        elif start != word and (files := glob.glob(f"{start}*")):  # noqa: PTH207
            why = f"a shell could take it for a pattern of files such as {files[0]}"
        else:
            continue
        raise LaunchError(
            f"{key_of(line)}: $(...) cannot pass this on, because {why}. Paste the winner's "
            f"overrides instead: {printable(shlex.join(overrides))}"
        )
    return words


def _have_same_value(one: str, other: str) -> bool:
    parse = OverridesParser.create().parse_override
    try:
        return repr(parse(one).value()) == repr(parse(other).value())
    except HydraException:
        return False

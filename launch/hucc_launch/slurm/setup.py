"""The part of a batch script that runs `setup`, and ends the job at the first line that fails.

`set -e` would also apply inside `module`, conda's functions and sourced scripts, where commands
fail in the normal course of things. A trap sees only how each line of `setup` itself ends.
"""

import re
from collections.abc import Sequence

SETUP_FAILED = re.compile(r"^hucc: (line \d+ of `setup` failed on \S+ with code \d+)$", re.M)

_CHECKED = r"""hucc_setup_failed() {{
    [[ ${{#BASH_SOURCE[@]}} = 2 || $- = *e* ]] || return 0  # it is within a sourced script
    local numbers=({numbers}) index=$((BASH_LINENO[${{#BASH_LINENO[@]}} - 2] - hucc_setup_start))
    echo "hucc: line ${{numbers[index]}} of \`setup\` failed on $(hostname) with code $1"
    exit "$1"
}}
hucc_setup_start=$((LINENO + 1)); trap 'hucc_setup_failed $?' ERR
{lines}
trap - ERR"""
_CHAIN = re.compile(r"\s*[^#&\s].*&&.*[^\\&|;\s]\s*")
_TEST = re.compile(
    r"\[\[? |(?<!\$)\(\(|\b(test|command -v|which|type|hash|grep) |&&.*\b(break|continue)\b"
)


def checked_setup(setup: Sequence[str]) -> str:
    lines: list[str] = []
    numbers: list[int] = []  # for each of `lines`, the line of `setup` that it comes from
    for number, line in enumerate("\n".join(setup).split("\n"), 1):
        lines.append(line)
        # The shell sees no error if `a` fails in `a && b`. That is right only if `a` is a test.
        if _CHAIN.fullmatch(line) and not _TEST.search(line) and not _may_be_quoted(lines):
            lines.append("(exit $?)")
        numbers += [number] * (len(lines) - len(numbers))
    return _CHECKED.format(numbers=" ".join(map(str, numbers)), lines="\n".join(lines))


def _may_be_quoted(lines: Sequence[str]) -> bool:
    """Whether the next line may be part of a string or of a here-document."""
    text = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    return "<<" in text or any(text.count(quote) % 2 for quote in "'\"")

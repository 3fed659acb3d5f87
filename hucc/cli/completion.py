"""Answers the shell's requests for tab completion. Hydra writes the scripts that send them."""

import contextlib
import importlib
import io
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence

from hucc_launch.cli import Command

_TAKE_OVERRIDES = ("train", "check", "bench")


def main(arguments: Sequence[str], commands: Mapping[str, Command]) -> None:
    from hucc.cli import train

    request, _, shell = "".join(arguments[1:]).partition("=")
    if request != "query":
        train.main(arguments)
        return
    line = os.environ.get("COMP_LINE", "")
    _, *words = re.split(r"\s+", line[: int(os.environ.get("COMP_POINT") or len(line))].lstrip())
    *before, word = words or [""]
    found = sorted({each for each in _choices(before, word, commands) if each.startswith(word)})
    if shell == "fish":
        print(*found, sep="\n")
        return
    # Hydra's script adds no space after a word, and has the shell expand what is printed.
    if len(found) == 1 and (not before or word.startswith("-")):
        found[0] += " "
    print(*map(shlex.quote, found))


def _choices(before: Sequence[str], word: str, commands: Mapping[str, Command]) -> Sequence[str]:
    """Returns the candidates for `word`. Where there are none, the shell completes a path."""
    from hucc.cli import train

    if not before:
        return [*commands, "--help", "--version"] if word.startswith("-") else list(commands)
    if (name := before[0]) not in commands:
        return []
    if word.startswith("-"):
        if name == "train":
            return train.HYDRA_OPTIONS
        module = importlib.import_module(f"{commands[name].package}.{name}")
        return re.findall(
            r"(?<=^  )--[\w-]+|--help", _output(module.main, ["--help"]), re.MULTILINE
        )
    if name not in _TAKE_OVERRIDES or before[-1] in ("--config-dir", "-cd"):
        return []
    overrides = [each for each in before[1:] if "=" in each and not each.startswith("-")]
    # Only a choice of one option can add keys. Any other override may be a sweep, or unfinished.
    options = [each for each in overrides if re.fullmatch(r"\+?[\w/]+=\w+", each)]
    os.environ["COMP_LINE"] = " ".join(["hucc", *options, word])
    folders = re.findall(r"(?:--config-dir|-cd)[ =](\S+)", " ".join(before))
    search = ["--config-dir", os.path.expanduser(folders[-1])] if folders else []  # noqa: PTH111
    return _output(train.main, [*search, "-sc", "query=fish"]).splitlines()


def _output(main: Callable[[Sequence[str]], None], arguments: Sequence[str]) -> str:
    """Returns what a command prints. An error would only garble the line that is being typed."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.suppress(SystemExit, Exception),
    ):
        main(arguments)
    return printed.getvalue()

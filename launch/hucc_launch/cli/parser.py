"""An argument parser that prints short errors and suggests corrections for typos."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

from hucc_launch.common.errors import nearest
from hucc_launch.common.text import PROGRAM


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        match = None
        if found := re.match(r"unrecognized arguments: (-[^\s=]+)", message):
            match = nearest(found[1], self._option_string_actions)
        elif found := re.match(r"(.*invalid choice: '(.*?)') \(choose from (.*)\)", message):
            match = nearest(found[2], re.findall(r"[\w-]+", found[3]))
            message = found[1] if match else message
        advice = f"Did you mean {match}?" if match else f"See {self.prog} --help."
        self.exit(2, f"error: {message}. {advice}\n")


def folder_parser(command: str, description: str, run_only: bool = False) -> Parser:
    parser = Parser(prog=f"{PROGRAM} {command}", description=description)
    what = "a run's folder" if run_only else "a sweep's folder, or a run's"
    parser.add_argument("dir", type=Path, metavar="RUN" if run_only else "DIR", help=what)
    return parser


def add_code_option(parser: Parser) -> None:
    which = "the code that was frozen at submission (the default), or the working tree's"
    parser.add_argument("--code", choices=["frozen", "today"], default="frozen", help=which)

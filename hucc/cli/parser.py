"""argparse, with one short message and the nearest match for what is misspelt."""

import argparse
import re
from typing import NoReturn

from hucc_launch.errors import nearest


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

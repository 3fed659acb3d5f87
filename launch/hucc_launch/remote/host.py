"""A host's profile, and how a request reaches `agent.py` there.

The login shell sees only the words `bash -s`. A script and the request follow on its input, so no
shell reads a user's text, and no list of processes shows it.
"""

import hashlib
import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.secrets import keyed_digest, user_key
from hucc_launch.common.text import printable
from hucc_launch.options import Options, config_folder, read_profile
from hucc_launch.remote.ssh import FAILED, Connection
from hucc_launch.slurm.setup import SETUP_FAILED, checked_setup

# The agent starts both of its streams with this. What comes before it is the shell's own noise.
MARKER = b"\n== hucc's answer ==\n"
_NAME = r"\w[\w.@+-]*"
_SCRIPT = """{{
hucc_path=$PATH
{{
    [ -r /etc/profile ] && source /etc/profile
    for hucc_file in ~/.bash_profile ~/.bash_login ~/.profile; do
        [ -r "$hucc_file" ] && {{ source "$hucc_file"; break; }}
    done
    PATH=$PATH:$hucc_path
    source <(printf '%s\\n' {setup}) || exit
}} </dev/null
eval {start}
exit
}}
"""
_FIRST_PYTHON = """
hucc_file=$(command -v hucc-launch) && hucc_file=$(dirname "$(readlink -f "$hucc_file")")/python
for hucc_python in ${hucc_file:+"$hucc_file"} python3 python
do "$hucc_python" -P -c 'import hucc_launch' </dev/null 2>/dev/null && break; done ||
    { echo 'No module named hucc_launch'; exit 1; }
exec "$hucc_python\""""
Sink = Callable[[IO[bytes]], None]


class Address(NamedTuple):
    host: str
    folder: str

    def __str__(self) -> str:
        return f"{self.host}:{self.folder}"

    @classmethod
    def parse(cls, text: str) -> "Address | None":
        """Returns None unless the text is NAME:DIR, and no path on this machine starts with it."""
        found = re.fullmatch(f"({_NAME}):(.*)", text, re.DOTALL)
        if not found or os.path.lexists(text.partition("/")[0]):
            return None
        return cls(found[1], found[2])


class Host:
    def __init__(self, name: str) -> None:
        if not re.fullmatch(_NAME, name):
            raise LaunchError(
                f"{name!r} is no host's name. Give a name from your ssh config, or USER@HOST."
            )
        self.name, self.profile = name, config_folder() / "hosts" / f"{name}.yaml"
        keys = read_profile(self.profile) if self.profile.exists() else {}
        self._projects = str(keys.pop("projects", None) or "hucc-projects")
        checked = Options().changed(
            {k: v for k, v in keys.items() if k != "scratch"}, str(self.profile)
        )
        self._setup, self._python = checked.setup or [], str(checked.python or "").strip()
        self._site = {k: v for k, v in keys.items() if k not in ("setup", "python")}
        self.connection = Connection(name)
        self.packages = ["hucc_launch"]  # whose code must be the same there

    def ask(self, action: str, **arguments: Any) -> Any:
        """Returns the answer of one of the agent's actions."""
        answer: list[bytes] = []
        if code := self.run(action, arguments, lambda out: answer.append(out.read())):
            sys.exit(code)  # it has printed why
        return json.loads(answer[0])

    def run(
        self,
        action: str,
        arguments: dict[str, Any],
        output: Sink,
        feed: Callable[[IO[bytes]], None] | None = None,
    ) -> int:
        """Runs an action, and returns its exit code. Its errors are printed as they come.

        `output` reads what it prints, and `feed` starts a thread that writes its input.
        """
        self.connection.open()
        request = {
            "versions": {name: code_version(name) for name in self.packages},
            "host": self.name,
            "profile": str(self.profile),
            "site": self._site,
            "tree": f"{self._projects}/{keyed_digest(user_key(), 'machine')[:8]}",
            "cwd": str(Path.cwd()),
            "action": action,
            "arguments": arguments,
        }
        start = shlex.quote(f"{self._python or _FIRST_PYTHON} -P -m hucc_launch.remote.agent")
        script = _SCRIPT.format(setup=shlex.quote(checked_setup(self._setup)), start=start)
        pipe = subprocess.PIPE
        command = self.connection.command("bash", "-s")
        process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        with ThreadPoolExecutor() as threads:
            errors = threads.submit(_after_marker, process.stderr, self._print_errors)
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(f"{script}{json.dumps(request, default=str)}\n".encode())
                    process.stdin.flush()
                if feed:
                    feed(process.stdin)
                noise = _after_marker(process.stdout, output)
                code: int = process.wait()
            finally:
                process.kill()
                with suppress(BrokenPipeError):
                    process.stdin.close()
        if code == FAILED or code < 0:
            raise LaunchError(
                f"The connection to {self.name} was lost. What had started there goes on. Repeat "
                "the command: nothing will run twice."
            )
        if noise is not None:
            raise LaunchError(self._why_not(noise + (errors.result() or b"")))
        return code

    def with_addresses(self, stream: IO[bytes]) -> Iterator[bytes]:
        """Yields the lines, with the host's name added to the commands that they suggest."""
        command = rb"(\bhucc(?:-launch)? (?:status|wait|logs|cancel|retry|report|monitor|best) '?)/"
        for line in stream:
            yield re.sub(command, rb"\g<1>" + self.name.encode() + b":/", line)

    def _print_errors(self, stream: IO[bytes]) -> None:
        for line in self.with_addresses(stream):
            sys.stderr.write(line.decode(errors="replace"))
            sys.stderr.flush()

    def _why_not(self, output: bytes) -> str:
        text = output.decode(errors="replace").strip()
        said = "".join(f"\n  {printable(line)}" for line in text.splitlines()[-5:])
        if failed := SETUP_FAILED.search(text):
            return f"{self.profile}: {failed[1]}. Its output ends:{said}"
        if re.search(r"No module named '?hucc_launch\.remote", text):
            return other_version(self.name, "hucc", str(self.profile))
        if re.search(r"No module named '?hucc_launch", text):
            return lacks(self.name, "hucc", str(self.profile))
        return (
            f"hucc did not start on {self.name}, where it needs bash and Python 3.11 or later. "
            f"Check `setup` and `python` in {self.profile}. The output ends:{said}"
        )


def lacks(host: str, package: str, profile: str) -> str:
    return (
        f"{package} is not installed on {host}, or not found there. Install it with pip, and say "
        f"where it is in {profile}, as in `python: ~/venv/bin/python` or with `setup` lines."
    )


def other_version(host: str, package: str, profile: str) -> str:
    return (
        f"{host} has another version of {package}. Install the same one on both machines, or name "
        f"another `python` in {profile}."
    )


def code_version(package: str) -> str | None:
    """Returns a hash of a package's Python and configs, or None if it is not installed."""
    if not (spec := importlib.util.find_spec(package)) or not spec.origin:
        return None
    files = [Path(spec.origin)]
    if spec.submodule_search_locations:
        below = os.walk(files[0].parent, followlinks=True)  # a wheel has copies in place of links
        every = (Path(parent, name) for parent, _, names in below for name in names)
        files = sorted(f for f in every if f.suffix in (".py", ".yaml") and f.name[0] != ".")
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _after_marker(stream: IO[bytes], sink: Sink) -> bytes | None:
    """Gives the sink what follows the marker. If there is none, returns all that came."""
    before = b""
    with stream:
        for line in stream:
            if line == MARKER[1:]:
                sink(stream)
                return None
            before += line
    return before

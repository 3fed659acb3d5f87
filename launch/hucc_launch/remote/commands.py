"""Runs a command on the host that its NAME:DIR names."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import PROGRAM
from hucc_launch.jobs.sources import Sources
from hucc_launch.remote.host import Address, Host, Sink
from hucc_launch.remote.project import Project

_FORWARDED = ("status", "wait", "logs", "cancel", "retry", "monitor")
_OUTLIVING = ("cancel", "retry")  # the others only watch, and end with the connection
_TAKE_TEXT = ("--host", "--env")


def forward(command: str, arguments: Sequence[str]) -> None:
    """Exits with the command's code if it is for a host. Otherwise it returns."""
    if command not in _FORWARDED or not _find(arguments):
        return
    port = None
    if command == "monitor" and not any(word.startswith("--host") for word in arguments):
        parser = argparse.ArgumentParser(f"{PROGRAM} monitor", add_help=False)
        parser.add_argument("--port", type=int)  # which is on this side
        options, arguments = parser.parse_known_args(arguments)
        port = options.port
    (place, address), *_ = _find(arguments)
    host, words = Host(address.host), [command, *arguments]
    words[place + 1] = address.folder
    if command == "retry" and {"today", "--code=today"} & set(arguments):
        _send_todays_code(host, address.folder)
    output = _tunnelling(host, port) if command == "monitor" else printer(host, command == "logs")
    asked = {"program": PROGRAM, "words": words, "place": place + 1}
    sys.exit(host.run("command", asked | {"outlives": command in _OUTLIVING}, output))


def printer(host: Host, verbatim: bool = False) -> Sink:
    def show(stream: IO[bytes]) -> None:
        chunks = iter(stream.read1, b"")  # type: ignore[attr-defined]
        for data in chunks if verbatim else host.with_addresses(stream):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    return show


def _send_todays_code(host: Host, folder: str) -> None:
    for recipe in host.ask("recipes", folder=folder):
        if not Path(recipe["cwd"]).is_dir():
            raise LaunchError(f"--code today: the project is no longer in {recipe['cwd']}.")
        project = Project(Sources(**recipe["sources"]), recipe["max_mb"], recipe["cwd"])
        host.packages = project.packages
        project.send(host, os.urandom(8).hex())


def _find(arguments: Sequence[str]) -> list[tuple[int, Address]]:
    pairs = enumerate(zip(["", *arguments], arguments, strict=False))
    found = ((i, Address.parse(word)) for i, (before, word) in pairs if before not in _TAKE_TEXT)
    return [(place, address) for place, address in found if address]


def _tunnelling(host: Host, port: int | None) -> Sink:
    """Opens a tunnel to the page that the monitor announces, and shows its address on this side."""
    from hucc_launch.monitor.access import HOST, LocalServer, hide_output

    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the tunnel is closed
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))

    def show(stream: IO[bytes]) -> None:
        with ExitStack() as stack:
            for line in (each.decode(errors="replace") for each in stream):
                if page := re.match(rf"Open http://{HOST}:(\d+)(/.*)", line):
                    with closing(LocalServer(port, int(page[1]))) as free:
                        hide_output()
                    stack.enter_context(host.connection.tunnel(free.port, int(page[1])))
                    print(f"Open http://{HOST}:{free.port}{page[2]}", flush=True)
                elif not line.startswith("From another machine"):
                    print(line, end="", flush=True)

    return show

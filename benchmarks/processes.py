"""Runs hucc and its peers as whole commands, each peer in an environment of its own."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_PEERS = Path(__file__).with_name("peers")
_ENVIRONMENTS = Path(__file__).parents[1] / "build" / "peers"


def hucc_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "hucc", *map(str, arguments)]


def peer_command(peer: str, *arguments: object) -> list[str]:
    """Returns the command of peers/run_PEER.py. The first call installs that peer."""
    folder, requirements = _ENVIRONMENTS / peer, _PEERS / f"{peer}.txt"
    if (
        not (marker := folder / requirements.name).exists()
        or marker.read_text() != requirements.read_text()
    ):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin/python", "-m", "pip", "install", "-qr", requirements], check=True
        )
        marker.write_text(requirements.read_text())
    return [str(folder / "bin/python"), str(_PEERS / f"run_{peer}.py"), *map(str, arguments)]


def timed(command: Sequence[str], cores: Sequence[int] = ()) -> tuple[float, Any]:
    """Returns a command's seconds from start to exit, and its last line of output if that is JSON.

    `cores` are positions among the CPUs that this process may use. With none, it gets them all.
    """
    usable = sorted(os.sched_getaffinity(0))
    chosen = ",".join(str(usable[core]) for core in cores or range(len(usable)))
    start = time.perf_counter()
    done = subprocess.run(
        ["taskset", "-c", chosen, *command], stdout=subprocess.PIPE, text=True, check=True
    )
    seconds, last = time.perf_counter() - start, done.stdout.strip().rpartition("\n")[2]
    return seconds, json.loads(last) if last.startswith("{") else None

"""Starts the same private SLURM cluster as the tests. This needs root."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]


@contextlib.contextmanager
def private_slurm(folder: Path) -> Iterator[None]:
    os.environ |= {"SLURM_CONF": f"{folder}/slurm.conf", "MINI_SLURM_EXTRA": "MaxJobCount=50000"}
    script = ["bash", str(ROOT / "tests" / "mini-slurm.sh")]
    subprocess.run([*script, "start", folder], check=True, capture_output=True)
    try:
        yield
    finally:
        subprocess.run([*script, "stop", folder], check=True)

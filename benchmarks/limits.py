"""Measures this machine's peak arithmetic and memory rates on one core."""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from common import rate

import hucc


def build_library(name: str, folder: Path, *flags: str) -> Path:
    source, library = Path(__file__).with_name(f"{name}.c"), folder / f"{name}.so"
    include = Path(hucc.__file__).with_name("include")
    command = ["cc", "-O2", "-shared", "-fPIC", f"-I{include}", *flags, str(source), "-lm"]
    subprocess.run([*command, "-o", library], check=True)
    return library


@functools.cache
def peak_flops() -> float:
    """Returns the float32 operations per second of multiply-adds on registers."""
    with tempfile.TemporaryDirectory() as folder:
        library = build_library("peak", Path(folder), "-march=native", "-ffp-contract=fast")
        spin = ctypes.CDLL(str(library)).spin
    spin.restype = ctypes.c_double
    return float(spin() * max(rate(spin, 0.2) for _ in range(5)))


def mlp_flops(widths: Sequence[int]) -> int:
    """Returns the floating-point operations of a forward pass on one row.

    A backward pass costs the same again for the input gradients, and for the weight gradients.
    """
    return 2 * sum(inputs * outputs for inputs, outputs in pairwise(widths))


def sac_flops(width: int, batch: int = 256) -> int:
    """Returns the operations of a SAC update on Pendulum: 4 policy passes and 6 per critic."""
    return batch * (4 * mlp_flops([3, width, width, 2]) + 12 * mlp_flops([4, width, width, 1]))


def share_of_arithmetic(flops: float, cores: int) -> str:
    return f"{flops / cores / peak_flops():.0%} of float32 arithmetic"


def random_reads(footprint_bytes: int) -> float:
    """Returns the independent random cache-line reads per second, within an array of this size."""
    memory = np.ones(footprint_bytes // 4, np.float32)
    places = np.random.default_rng(0).integers(len(memory), size=2**22)
    return len(places) * rate(lambda: memory.take(places, mode="clip"), 1)

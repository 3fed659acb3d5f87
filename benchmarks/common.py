"""Timing and table helpers for the benchmarks."""

import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tabulate import tabulate

from hucc import _native
from hucc_launch.common.machine import usable_cpus
from hucc_launch.common.text import counted


def rate(work: Callable[[], object], seconds: float) -> float:
    """Returns calls of `work` per second, timed for `seconds` after a warm-up a fifth as long."""
    for duration in (seconds / 5, seconds):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            work()
            calls += 1
    return calls / elapsed


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], place: str = "") -> None:
    """Prints a Markdown table, followed by a description of the machine.

    Under `make bench`, it also replaces the table after `<!-- place -->` in docs/performance.md.
    """
    cells = [[str(cell) for cell in row] for row in rows]
    machine = f"{_cpu_name()}, {counted(usable_cpus(), 'core')}, {_native.instruction_sets()[0]}"
    table = f"{tabulate(cells, header, 'github', disable_numparse=True)}\n\n<sup>{machine}</sup>"
    print(f"\n{table}\n")
    if place:
        _rewrite(rf"(?s)(?<=<!-- {place} -->\n).*?</sup>", table)


def headline(work: str, ours: str, peer: str, ratio: float, limit: str = "") -> None:
    """Prints a row of docs/performance.md's first table. `make bench` also rewrites it there."""
    factor = f"{ratio:.1f}x" if ratio < 20 else f"{ratio:.0f}x"
    row = f"| {work} | {ours} | {peer} | {factor} | {limit or 'none known'} |"
    print(row)
    _rewrite(rf"(?m)^\| {re.escape(work)} \|.*$", row)


def _rewrite(pattern: str, text: str) -> None:
    if page := os.environ.get("HUCC_BENCH_PAGE"):
        written, found = re.subn(pattern, lambda _: text, Path(page).read_text(), count=1)
        if not found:
            raise LookupError(f"{page} has no table or row that matches {pattern}")
        Path(page).write_text(written)


def _cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())

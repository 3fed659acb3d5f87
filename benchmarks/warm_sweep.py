"""Times forty short CartPole runs, from the command to its exit, beside another version.

Memory is measured in a second, smaller sweep, because reading it slows the processes down. It is
the proportional set size (PSS), which divides a shared page among the processes that map it.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from contextlib import suppress
from pathlib import Path

import numpy as np
from common import print_table

from hucc_launch.common.machine import usable_cpus

RELEASE = "27a7a45"
SETTINGS = "experiment=cartpole_apex", "max_steps=30000", "stop_at_return=null"


def build_release(folder: Path) -> Path:
    """Installs the release beside this environment's libraries, and returns its command."""
    (source := folder / "source").mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    venv.create(home := folder / "venv", with_pip=True)
    subprocess.run([home / "bin/pip", "install", "--quiet", "--no-deps", source], check=True)
    libraries = [each for each in sys.path if each.endswith("site-packages")]
    own = sysconfig.get_path("purelib", vars={"base": str(home)})
    Path(own, "libraries.pth").write_text("\n".join(libraries))
    return home / "bin/hucc"


def start(program: Path, settings: list[str], runs: int, sweep: Path) -> subprocess.Popen[bytes]:
    command = [str(program), "train", "-m", *settings]
    command += [f"seed=range({runs})", f"hydra.sweep.dir={sweep}"]
    environment = os.environ | {"WARM_SWEEP": str(sweep)}
    return subprocess.Popen(command, cwd=sweep.parent, env=environment, stdout=subprocess.DEVNULL)


def seconds(program: Path, settings: list[str], runs: int, sweep: Path) -> float:
    began = time.perf_counter()
    if start(program, settings, runs, sweep).wait():
        raise SystemExit(f"The sweep in {sweep} failed.")
    return time.perf_counter() - began


def peak_megabytes(
    program: Path, settings: list[str], runs: int, sweep: Path
) -> tuple[float, float]:
    """Returns the median of the runs' peaks in PSS, and the peak of all the processes together.

    The last run shares its pages with fewer others, so the highest peak would be down to chance.
    """
    process, together = start(program, settings, runs, sweep), 0.0
    peaks: dict[Path, float] = {}
    while process.poll() is None:
        total = 0.0
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, IndexError):
                if f"WARM_SWEEP={sweep}\0".encode() in (entry / "environ").read_bytes():
                    words = (entry / "smaps_rollup").read_text().partition("\nPss:")[2].split()
                    total += (size := int(words[0]) / 1024)
                    if (entry / "fd/1").readlink().name == "output.log":
                        peaks[entry] = max(peaks.get(entry, 0), size)
        together = max(together, total)
        time.sleep(0.05)
    return float(np.median([*peaks.values()])), together


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=[*SETTINGS], help="those of each run")
    parser.add_argument("--released", type=Path, help=f"its `hucc`, or else {RELEASE} is built")
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=1, help="the table has their medians")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, settings = Path(name), options.settings
        other = (options.released or build_release(folder)).absolute()
        programs = {"The release": other, "This version": Path(sys.executable).with_name("hucc")}
        (work := folder / "work").mkdir()
        found: dict[str, list[tuple[float, ...]]] = {label: [] for label in programs}
        for number, (label, program) in enumerate([*programs.items()] * options.rounds):
            memory = peak_megabytes(program, settings, 4 * usable_cpus(), work / f"memory{number}")
            taken = seconds(program, settings, options.runs, work / f"time{number}")
            found[label].append((taken, *memory))
    medians = {label: np.median(each, axis=0) for label, each in found.items()}
    others_s = next(iter(medians.values()))[0]
    rows = [
        [label, f"{taken:.1f}", f"{others_s / taken:.2f}x", f"{one:.1f}", f"{together:.0f}"]
        for label, (taken, one, together) in medians.items()
    ]
    header = [f"{options.runs} runs", "Seconds", "Speed", "MB for a run", "MB for the whole sweep"]
    print_table(header, rows, "short-runs")


if __name__ == "__main__":
    main()

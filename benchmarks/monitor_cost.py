"""Measures how much monitoring slows training, and the time to refresh short and long curves."""

import json
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from common import print_table

import hucc
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.monitor.access import HOST
from hucc_launch.monitor.dashboard import Dashboard
from hucc_launch.monitor.sinks import Server, login_from_environment
from hucc_launch.results.sweep_view import SweepView

HUCC = str(Path(sys.executable).with_name("hucc"))
MODES = ("unwatched", "`visdom.enabled=true`", "`hucc monitor` beside it")
ROUNDS, SECONDS, REFRESHES, SEEDS = 9, 6, 40, 3


def training_speed(mode: str, port: int, folder: Path) -> float:
    folder.mkdir()
    streaming = ["visdom.enabled=true", f"visdom.host={HOST}", f"visdom.port={port}"]
    visdom = streaming if mode == MODES[1] else []
    config = hucc.compose("max_steps=1e9", f"max_time_s={SECONDS}", "eval.interval=null", *visdom)
    with ExitStack() as stack:
        if mode == MODES[2]:
            command = [HUCC, "monitor", str(folder), "--host", HOST, "--port", str(port), "--login"]
            monitor = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            stack.callback(monitor.terminate)
            time.sleep(1)
        result = hucc.train(config, folder / "run")
    return result["step"] / result["time"]


def refresh_ms(points: int, port: int, folder: Path) -> float:
    """Returns the median time of a refresh, when each seed gains one point between refreshes."""
    runs = [RunFolder(folder / str(seed)) for seed in range(SEEDS)]

    def log(steps: range) -> None:
        rows = ({"step": s, "time": s, "eval/return": s % 97, "train/loss": 1 / s} for s in steps)
        text = "".join(json.dumps(row) + "\n" for row in rows)
        for run in runs:
            with (run.path / "metrics.jsonl").open("a") as file:
                file.write(text)

    for seed, run in enumerate(runs):
        run.path.mkdir(parents=True)
        run.write_config({"seed": seed})
        (run.path / "run.json").write_text(json.dumps({"format": 1, "state": "running"}))
    log(range(1, points))
    view = SweepView(folder, from_within=True)
    sink = Server(HOST, port, login_from_environment())
    dashboard, times = Dashboard(view, sink, folder.name), []
    for step in range(points, points + 1 + REFRESHES):
        log(range(step, step + 1))
        start = time.perf_counter()
        view.refresh()
        dashboard.publish()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])  # the first refresh connects


@contextmanager
def visdom_server() -> Iterator[int]:
    """Yields the port of a server in another process, as that of a user would be."""
    with tempfile.TemporaryDirectory() as empty:
        command = [HUCC, "monitor", empty, "--login"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            try:
                yield int(re.findall(r":(\d+)/", process.stdout.readline())[0])
            finally:
                process.terminate()


def main() -> None:
    os.environ["VISDOM_PASSWORD"] = secrets.token_hex()
    with tempfile.TemporaryDirectory() as name, visdom_server() as port:
        folder = Path(name)
        costs = [[f"{n:,}", f"{refresh_ms(n, port, folder / str(n)):.0f}"] for n in (1000, 100_000)]
        print_table(["Points a run", "Milliseconds a refresh"], costs, "refresh")
        speeds: dict[str, list[float]] = {mode: [] for mode in MODES}
        for index in range(ROUNDS * len(MODES)):
            mode = MODES[index % len(MODES)]
            speeds[mode].append(training_speed(mode, port, folder / f"speed{index}"))
    rows = []
    for mode, values in speeds.items():
        median = statistics.median(values)
        # Compare with the unwatched run of the same round, because the machine's speed drifts.
        kept = statistics.median(a / b for a, b in zip(values, speeds[MODES[0]], strict=True))
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        rows.append([mode, f"{median:,.0f}", spread, f"{1 - kept:.1%}"])
    print_table(["Training", "Steps a second", "Range", "Cost"], rows, "watching")


if __name__ == "__main__":
    main()

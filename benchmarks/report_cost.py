"""Measures the report and the live page on 5,000 runs of 20,000 lines each.

The runs are copies of a real one. Their metrics are links to 50 files, which stay cached.
"""

import contextlib
import json
import os
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from common import print_table
from processes import hucc_command

from hucc_launch.folders.metrics import last_row
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.monitor.access import HOST
from hucc_launch.monitor.sinks import Server

RUNS, LINES, SEEDS, FILES, WATCH_S = 5000, 20_000, 5, 50, 45


def add_run(path: Path, config: dict[str, Any], metrics: str | Path, **record: Any) -> None:
    path.mkdir(parents=True)
    RunFolder(path).write_config(config, durable=False)
    overrides = [f"{key}={value}" for key, value in config.items()]
    fields = {"format": 1, "state": "done", "overrides": overrides} | record
    (path / "run.json").write_text(json.dumps(fields))
    if isinstance(metrics, Path):
        os.link(metrics, path / "metrics.jsonl")
    else:
        (path / "metrics.jsonl").write_text(metrics)


def make_sweep(folder: Path) -> Path:
    train = hucc_command("train", "max_steps=5000", f"hydra.run.dir={folder / 'real'}")
    subprocess.run(train, check=True, capture_output=True)
    real, rng = RunFolder(folder / "real"), random.Random(0)
    names, config, record = list(last_row(real.path)), real.config(), real.record().to_json()
    for index in range(FILES):
        with (folder / f"{index}.jsonl").open("w") as file:
            for line in range(1, LINES + 1):
                own = (name for name in names if line % 5 == 0 or not name.startswith("eval/"))
                row = {name: rng.random() for name in own} | {"step": 1000 * line, "time": line}
                print(json.dumps(row), file=file)
    for number in range(RUNS):
        rate, seed = (1 + number // SEEDS) / 1e5, number % SEEDS
        changed = config | {"seed": seed, "optim": config["optim"] | {"lr": rate}}
        fields = record | {"number": number, "overrides": [f"optim.lr={rate}", f"seed={seed}"]}
        metrics = folder / f"{rng.randrange(FILES)}.jsonl"
        add_run(folder / "sweep" / f"{number:012x}", changed, metrics, **fields)
    return folder / "sweep"


def report_row(name: str, *arguments: object) -> list[str]:
    start = time.perf_counter()
    with subprocess.Popen(hucc_command("report", *arguments), stdout=subprocess.DEVNULL) as process:
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, _peak_megabytes(process.pid))
            time.sleep(0.02)
    assert process.returncode == 0
    return [name, f"{time.perf_counter() - start:.1f}", f"{peak:.0f}"]


def monitor_row(sweep: Path) -> list[str]:
    start, command = time.perf_counter(), hucc_command("monitor", sweep)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        ((port, token),) = re.findall(r":(\d+)/\?token=(\w+)", process.stdout.readline())
        server = Server(HOST, int(port), token=token)
        while True:
            time.sleep(0.2)
            with contextlib.suppress(OSError):
                if server.has("main", "objective"):
                    break
        seconds = time.perf_counter() - start
        time.sleep(WATCH_S)
        peak = _peak_megabytes(process.pid)
        process.terminate()
    return ["`hucc monitor`, to its first curves", f"{seconds:.1f}", f"{peak:.0f}"]


def _peak_megabytes(process: int) -> float:
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        sweep = make_sweep(Path(name))
        rows = [
            report_row("`hucc report`", sweep),
            report_row("`hucc report --html`", sweep, "--html", Path(name, "report.html")),
            monitor_row(sweep),
        ]
    print_table(["Command", "Seconds", "Peak MB"], rows, "large-sweep")


if __name__ == "__main__":
    main()

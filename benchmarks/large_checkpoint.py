"""Measures the time from a signal to the exit of a run that holds over 5 GB of Atari frames."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import print_table

from hucc_launch.folders.metrics import read_metrics

STEPS = 720_000  # each takes 7.1 kB
SETTINGS = (
    "experiment=pong_apex device=cpu actors.threads=2 actors.envs_per_thread=8 "
    "+env.args.frameskip=1 +env.args.maxpool=false "  # fills the replay four times as fast
    "model.convolutions=[[4,8,8]] model.hidden=[] replay.batch_size=32 "
    "replay.samples_per_insert=0.05 eval.interval=null eval.envs=1 checkpoint.interval_s=1e6"
)


def attempt(folder: Path, until_step: int) -> tuple[float, float]:
    """Returns the seconds until the run logs `until_step`, and from SIGUSR2 to its exit."""
    command = [sys.executable, "-m", "hucc", "train", *SETTINGS.split(), f"hydra.run.dir={folder}"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while max((row["step"] for row in read_metrics(folder)), default=0) < until_step:
            if process.poll() is not None:
                raise RuntimeError((folder / "train.log").read_text())
            time.sleep(0.2)
        signalled = time.perf_counter()
        process.send_signal(signal.SIGUSR2)
    return signalled - start, time.perf_counter() - signalled


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory(dir=".") as name:  # not in /tmp, which may be a RAM disk
        folder = Path(name)
        for label, step in (("first", STEPS), ("resumed", STEPS + 10_000)):
            running_s, saving_s = attempt(folder, step)
            gigabytes = sum(path.stat().st_size for path in folder.rglob("*.npz")) / 1e9
            items = read_metrics(folder)[-1]["replay/size"]
            rows.append(
                [label, f"{running_s:.0f}", f"{items:,.0f}", f"{gigabytes:.2f}", f"{saving_s:.1f}"]
            )
        if (folder / "train.log").read_text().count("Interrupted and saved") != 2:
            raise RuntimeError("an attempt did not save")
    print_table(
        ["Attempt", "Seconds it ran", "Items", "GB on disk", "Seconds from signal to exit"],
        rows,
        "saving",
    )


if __name__ == "__main__":
    main()

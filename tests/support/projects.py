"""A user's project, with the plain app in it, driven through its commands."""

import json
import os
import shutil
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from unittest import mock

import hydra
from helpers import HUCC, TESTS, run, wait_until
from hydra.core.global_hydra import GlobalHydra

from hucc.cli.train import task
from hucc.hydra_ext.composition import isolated_hydra
from hucc_launch.cli import status
from hucc_launch.jobs.array import known_array
from hucc_launch.jobs.scheduler import scheduler_named
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.planning.planner import Planner

HOLD = "+hydra.launcher.additional_parameters.hold=true"


def wanted(*batch, launcher=()):
    """The runs that `hucc train -m` would plan, one for each line of overrides."""
    scheduler_named.cache_clear()  # it remembers the site
    with isolated_hydra():
        master = hydra.compose("config", list(launcher), return_hydra_config=True)
        planner = Planner(
            GlobalHydra.instance().config_loader(), master, task, Sweep(Path("nowhere"))
        )
        return planner.runs([line.split() for line in batch])


class Project:
    def __init__(self, parent, scheduler, env):
        self.folder, self.sweep = parent / "mon projet d'été", parent / "sweep 100%"
        shutil.copytree(TESTS / "launch" / "plain_app", self.folder)
        self.scheduler = scheduler
        self.env = env | {"XDG_CONFIG_HOME": str(parent / "config"), "PYTHONPATH": ""}

    def command(self, *overrides, **options):
        """Keyword arguments are launcher keys."""
        keys = [f"hydra.launcher.{key}={value}" for key, value in options.items()]
        launcher = [f"hydra/launcher=hucc_{self.scheduler}", f"hydra.sweep.dir='{self.sweep}'"]
        return [sys.executable, "app.py", "-m", *launcher, *keys, *overrides]

    def launch(self, *overrides, check=True, **options):
        return self.run(*self.command(*overrides, **options), check=check)

    def train(self, *overrides, check=True):
        launcher = [f"hydra/launcher={self.scheduler}", f"hydra.sweep.dir={self.sweep}"]
        return self.run(HUCC, "train", "-m", *launcher, *overrides, check=check)

    def run(self, *command, **options):
        return run(*command, cwd=self.folder, env=self.env, **options)

    def hucc(self, command, *arguments, on=None, **options):
        return self.run(HUCC, command, on or self.sweep, *arguments, **options)

    def status(self):
        """Runs `hucc status` in this process, because the tests poll it thousands of times."""
        known_array.cache_clear()
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            redirect_stdout(StringIO()) as shown,
        ):
            status.main([str(self.sweep), "--json"])
        return json.loads(shown.getvalue())

    def column(self, name):
        return [each[name] for each in self.status()]

    def until(self, condition, timeout_s=120):
        """Waits until the condition holds of every run, and returns them."""

        def look():
            runs = self.status()
            return all(map(condition, runs)) and runs

        return wait_until(look, timeout_s, poll_s=0.5)

    def until_working(self, attempts=1):
        """Waits until every run is past the step that it had, in this attempt."""
        runs = self.until(lambda run: (run["state"], run["attempts"]) == ("running", attempts))
        before = {run["id"]: run["step"] for run in runs}
        return self.until(lambda run: run["step"] > before[run["id"]])

    def starts(self):
        files = (Path(each) / "starts.jsonl" for each in self.column("dir"))
        return [
            list(map(json.loads, f.read_text().splitlines())) if f.exists() else [] for f in files
        ]

    def write(self, name, text=""):
        (self.folder / name).write_text(text)

    def remove(self, name):
        (self.folder / name).unlink()

    def edit(self, name, old, new):
        self.write(name, (self.folder / name).read_text().replace(old, new))

    def shim(self, name, body):
        """Puts a shell script ahead of a command, which the script can call as $real."""
        folder = self.sweep.parent / "shims"
        folder.mkdir(exist_ok=True)
        real = shutil.which(name, path=self.env["PATH"].replace(f"{folder}:", ""))
        (folder / name).write_text(f"#!/bin/sh\nreal={real}\n{body}\n")
        (folder / name).chmod(0o755)
        self.env["PATH"] = f"{folder}:{self.env['PATH']}"

    def queue(self, fields="%i"):
        return self.run("squeue", "-h", "-r", "-o", fields).stdout.splitlines()

    def release(self):
        self.run("scontrol", "release", ",".join(set(self.queue("%F"))))

    def preempt(self):
        """A job of a higher tier takes the whole node for a moment."""
        self.run("sbatch", "-p", "high", "-c", "8", "-o", "/dev/null", "--wrap", "true")

    def lose_node(self):
        self.run("scontrol", "update", f"nodename={self.env['NODES']}", "state=down", "reason=test")

    def revive_node(self):
        """It may have come back by itself."""
        self.run("scontrol", "update", f"nodename={self.env['NODES']}", "state=resume", check=False)

    def close(self):
        records = (file.read_bytes() for file in self.sweep.glob("*/run.json") if file.is_file())
        if not all(b'"state": "done"' in record for record in records):
            self.hucc("cancel", check=False)

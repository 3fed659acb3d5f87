"""A user of the simulated cluster. Their commands are the real ones, called in this process."""

import contextlib
import io
import json
import sys
from types import MappingProxyType
from typing import NamedTuple

import hydra
from hydra.core.global_hydra import GlobalHydra
from simulated_slurm import Cluster

from hucc_launch import cli
from hucc_launch.common.errors import LaunchError
from hucc_launch.common.rules import Rules
from hucc_launch.jobs.scheduler import scheduler_named
from hucc_launch.jobs.sources import Sources
from hucc_launch.submitting import control, launch, proposer


class AppRules(Rules):
    budget_keys = ("steps",)
    maximizes = MappingProxyType({"score": True, "result": True})

    def validate(self, config):
        if config["x"] * config["y"] > 1:
            raise LaunchError("x * y should be at most 1.")
        return config


def task(config):
    """The cluster plays this app, and never calls it."""


task.rules = AppRules
CONFIG = {"x": 0.0, "y": 0.0, "seed": 0, "steps": 1, "polls": True}


class Done(NamedTuple):
    returncode: int
    output: str


class SimulatedProject:
    """It has the methods of `projects.Project`, where those make sense."""

    def __init__(self, folder, monkeypatch):
        self.sweep, self.cluster, self._patch = (
            folder / "sweep",
            Cluster(monkeypatch, task),
            monkeypatch,
        )
        self._configs = folder / "conf"
        self._configs.mkdir()
        self.configure()
        scheduler_named.cache_clear()
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "path", [*sys.path])
        monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
        # No code runs from the snapshot, so that is empty.
        monkeypatch.setattr(Sources, "of", lambda *_: Sources([], {}, None, []))
        monkeypatch.setattr(Sources, "in_this_install", lambda sources: sources)
        for module in (launch, control):
            monkeypatch.setattr(module, "git_commit", lambda: None)
        monkeypatch.setattr(proposer, "use_frozen_configs", _initialize_hydra)

    def close(self):
        for job in self.cluster.running:
            self.cluster.lose_node(job)
        GlobalHydra.instance().clear()
        scheduler_named.cache_clear()

    def configure(self, **changes):
        (self._configs / "config.yaml").write_text(json.dumps(CONFIG | changes))

    def launch(self, *overrides, check=True, **options):
        """Keyword arguments are launcher keys."""
        keys = [f"hydra.launcher.{key}={value}" for key, value in options.items()]
        plugins = ["hydra/launcher=hucc_slurm", "hydra/sweeper=hucc", "hydra/hydra_logging=none"]
        arguments = ["app.py", "-m", *plugins, f"hydra.sweep.dir={self.sweep}", *keys, *overrides]
        self._patch.setattr(sys, "argv", arguments)
        self._patch.setattr(sys, "orig_argv", ["python", *arguments])
        GlobalHydra.instance().clear()
        return _command(hydra.main(str(self._configs), "config", version_base="1.3")(task), check)

    def hucc(self, command, *arguments, on=None, check=True):
        return _command(lambda: cli.main([command, str(on or self.sweep), *arguments]), check)

    def status(self):
        return json.loads(self.hucc("status", "--json").output.partition("\n")[0])

    def column(self, name):
        return [each[name] for each in self.status()]

    def report(self):
        output = self.hucc("report", "--json").output
        return json.JSONDecoder().raw_decode(output, output.index("["))[0]

    def starts(self):
        """How often each run's process has really begun."""
        return [self.cluster.starts[self.sweep / run_id] for run_id in self.column("id")]

    def until_running(self, count):
        self.cluster.run_until(lambda: len(self.cluster.executing) == count)
        self.cluster.sleep(2)


def _initialize_hydra(master):
    if not GlobalHydra.instance().is_initialized():
        hydra.initialize_config_dir(master.hydra.runtime.cwd + "/conf", version_base="1.3")


def _command(call, check):
    code, output = 0, io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            call()
        except SystemExit as leaving:
            code = leaving.code or 0
            if isinstance(code, str):
                print(code)
                code = 1
    said = output.buffer.getvalue().decode()
    assert not (check and code), said
    return Done(code, said)

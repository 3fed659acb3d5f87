"""The keys under `hydra.launcher`, and the per-user profile that fills them in."""

import dataclasses
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hucc_launch.common.errors import LaunchError, one_line, suggest
from hucc_launch.common.files import is_public


@dataclass
class Options:
    """The launcher's keys. Every scheduler accepts all of them, so one command works anywhere."""

    _target_: str = "hydra_plugins.hucc_plugins.plugins.HuccLauncher"
    scheduler: str = "local"  # which the chosen launcher sets
    host: str | None = None  # the ssh host that gets the project, and runs the command

    wait: bool | None = None
    dry_run: bool = False
    runs_per_job: int = 1
    workers: int | None = None
    warm_start: bool | None = None  # null leaves it to the app's `Rules`
    max_parallel: int | None = None
    max_retries: int = 0

    # An earlier sweep, in which each run follows the run with its seed, and with these settings.
    after: str | None = None
    after_where: dict[str, Any] = field(default_factory=dict)

    # What a job asks for, as in the stock submitit launcher.
    name: str = "${hydra.job.name}"
    timeout_min: float = 60
    signal_delay_s: float | None = None
    max_num_timeout: int = 100
    array_parallelism: int = 256
    nodes: int = 1
    tasks_per_node: int = 1
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None
    gres: str | None = None
    mem_gb: float | None = None
    mem_per_cpu: str | None = None
    mem_per_gpu: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    constraint: str | None = None
    exclude: str | None = None
    comment: str | None = None
    additional_parameters: dict[str, Any] = field(default_factory=dict)
    srun_args: list[str] | None = None
    setup: list[str] | None = None  # shell lines
    python: str | None = None  # a shell command
    # Accepted for compatibility with the stock launcher, but ignored. Output goes to each run's
    # folder.
    submitit_folder: str | None = None
    stderr_to_stdout: bool = True

    # About the app's config. A budget, such as max_steps, can be raised to continue a run. An
    # ignored key is no part of a run's id. Runs that differ only in seed keys are one config.
    # The metric is the score that runs are ranked by.
    budget_keys: list[str] = field(default_factory=list)
    ignored_keys: list[str] = field(default_factory=list)
    seed_keys: list[str] = field(default_factory=list)  # if empty, the keys named `seed`
    metric: str | None = None
    maximize: bool | None = None  # needed wherever the launcher chooses among runs

    prune: bool = False
    prune_at: list[float] = field(default_factory=lambda: [1 / 9, 1 / 3])
    prune_keep: float = 1 / 3

    snapshot_max_mb: float = 100
    snapshot_exclude: list[str] = field(default_factory=list)

    @property
    def tasks_per_run(self) -> int:
        return self.nodes * self.tasks_per_node

    @property
    def warning_s(self) -> float:
        """How long before its time limit a run is told to stop."""
        tenth = self.timeout_min * 6
        return min(120, tenth) if self.signal_delay_s is None else self.signal_delay_s

    @property
    def jobs_at_once(self) -> int:
        jobs = min(self.array_parallelism, self.workers or self.array_parallelism)
        if self.max_parallel is None:
            return jobs
        return min(jobs, self.max_parallel // self.runs_per_job)

    def check(self) -> None:
        for name in _POSITIVE:
            if (value := getattr(self, name)) is not None and not value > 0:
                raise LaunchError(f"hydra.launcher.{name}: should be more than 0, not {value}.")
        for name in ("max_retries", "max_num_timeout"):
            if getattr(self, name) < 0:
                raise LaunchError(f"hydra.launcher.{name}: should be 0 or more.")
        if self.warning_s >= self.timeout_min * 60:
            raise LaunchError(
                f"hydra.launcher.signal_delay_s: {self.warning_s:g} s leaves a job of "
                f"{self.timeout_min:g} minutes no time to work. Lower it, or set it to null."
            )
        if not 0 < self.prune_keep < 1 or min(self.prune_at, default=0) <= 0:
            raise LaunchError(
                "hydra.launcher: prune_keep should be between 0 and 1, and prune_at should list "
                "steps, or fractions of the budget."
            )
        if self.jobs_at_once < 1:
            raise LaunchError("hydra.launcher.max_parallel: should be at least runs_per_job.")
        if self.tasks_per_run > 1 and (self.runs_per_job > 1 or self.max_retries):
            raise LaunchError(
                "hydra.launcher: a run with several tasks cannot be packed, or retried in its job. "
                "Set runs_per_job=1 and max_retries=0."
            )
        if self.tasks_per_run > 1 and self.workers:
            raise LaunchError(
                "hydra.launcher.workers: a run with several tasks needs a job of its own. "
                "Set workers=null."
            )

    def changed(self, changes: Mapping[str, Any], source: str) -> "Options":
        """Returns a copy with these changes, which are type-checked like Hydra overrides."""
        typed = OmegaConf.structured(Options)
        values = dataclasses.asdict(self)
        for name, value in changes.items():
            if name not in values:
                raise LaunchError(f"{source}: {name} is not a key. {suggest(name, values)}")
            if name in ("setup", "srun_args"):  # shell text: OmegaConf must not resolve `${HOME}`
                values[name] = (
                    [value] if isinstance(value, str) else value and list(map(str, value))
                )
            elif name == "python":
                values[name] = value
            else:
                try:
                    typed[name] = int(value) if type(value) is float and value % 1 == 0 else value
                    values[name] = OmegaConf.to_container(typed)[name]  # type: ignore[index,call-overload]
                except OmegaConfBaseException as error:
                    raise LaunchError(f"{source}: {name}: {str(error).splitlines()[0]}") from None
        return Options(**values)


_POSITIVE = (
    "runs_per_job",
    "workers",
    "max_parallel",
    "timeout_min",
    "signal_delay_s",
    "array_parallelism",
    "nodes",
    "tasks_per_node",
    "cpus_per_task",
    "snapshot_max_mb",
)


@dataclass(frozen=True)
class Profile:
    """A user's settings for their site: any launcher keys, and `scratch`."""

    path: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    scratch: Path | None = None  # the folder for the sweeps that are given none
    is_private: bool = False  # whether not everyone may read the settings

    @classmethod
    def load(cls) -> "Profile":
        named = os.environ.get("HUCC_PROFILE")
        path = Path(named or config_folder() / "profile.yaml")
        settings = read_profile(path) if named or path.exists() else {}
        # A command from another machine brings the keys of its profile for this host.
        settings |= (sent := json.loads(os.environ.get("HUCC_HOST_PROFILE", "{}")))
        if scratch := settings.pop("scratch", None):
            scratch = Path(os.path.expandvars(str(scratch))).expanduser()
        return cls(path, settings, scratch, bool(sent or (settings and not is_public(path))))

    def fill(self, options: Options, given: set[str]) -> Options:
        """Sets the keys that are at their defaults and were not `given` on the command line."""
        if not self.settings:
            return options
        defaults, theirs = vars(Options()), vars(Options().changed(self.settings, str(self.path)))
        unset = {key for key in self.settings if getattr(options, key) == defaults[key]}
        return dataclasses.replace(options, **{key: theirs[key] for key in unset - given})


def config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "hucc"


class _ProfileLoader(yaml.SafeLoader):
    """Keeps an account such as 0123, and a time such as 12:00:00, which YAML takes for numbers."""

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        is_text = ":" in node.value or (node.value.startswith("0") and node.value != "0")
        return str(node.value) if is_text else self.construct_yaml_int(node)


_ProfileLoader.add_constructor("tag:yaml.org,2002:int", _ProfileLoader.construct_integer)


def read_profile(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.load(path.read_bytes(), _ProfileLoader) or {})
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        raise LaunchError(f"{path} should hold `key: value` lines: {one_line(error)}") from None

"""The keys under `hydra.sweeper`."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from hucc_launch.common.errors import LaunchError

_CAPS = ("max_hours", "max_cpu_hours", "max_gpu_hours")


@dataclass
class SweeperKeys:
    _target_: str = "hydra_plugins.hucc_plugins.plugins.ShapeSweeper"
    params: dict[str, str] | None = None
    zip: list[Any] = field(default_factory=list)  # keys that vary together, or lists of such keys
    samples: int | None = None
    seed: int = 0
    search: str = "random"  # or tpe, gp, pbt or race
    direction: str | None = None  # maximize or minimize, in place of hydra.launcher.maximize
    confirm: int = 0  # the number of fresh seeds on which the best three configs then run
    confirm_by: str = "all"  # or race, which takes only as many of those seeds as it needs
    winners: Any = None  # {NAME: DIR, ...}: the sweeps whose winners race each other
    scale: str | None = None  # a sheet of each task's low and high score; null ranks them instead
    task_keys: list[str] | None = None  # the keys that choose the task; null goes by their names
    max_hours: float | None = None
    max_cpu_hours: float | None = None
    max_gpu_hours: float | None = None
    pbt_interval: float | None = None  # steps between comparisons; null is a tenth of the budget

    @property
    def zipped(self) -> list[list[str]]:
        groups = [self.zip] if any(isinstance(each, str) for each in self.zip) else self.zip
        return [list(group) for group in groups if group]

    @property
    def caps(self) -> dict[str, float]:
        return {key: value for key in _CAPS if (value := getattr(self, key)) is not None}

    @property
    def is_adaptive(self) -> bool:
        """Whether the workers make the trials, one by one."""
        return self.search not in ("random", "race") or bool(self.caps)

    @property
    def races(self) -> bool:
        return "race" in (self.search, self.confirm_by)


def refuse(key: str, reason: str) -> NoReturn:
    raise LaunchError(f"hydra.sweeper.{key}: {reason}")

"""Finds the config values that would differ if they were resolved again, or in a job."""

import time
from dataclasses import dataclass, field
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hucc_launch.common.omegaconf_private import ResolverCall
from hucc_launch.common.secrets import invoke_noting
from hucc_launch.common.settings import plain
from hucc_launch.folders.config_files import Interpolations, call_name

# Why a key's value is unstable: it holds the time, a random draw, or one of SLURM's variables.
TIME, RANDOM, SLURM = "time", "random", "slurm"
# A resolver is called again this often, or for this long, to see whether its result repeats.
_TRIALS, _TRIALS_S = 20, 0.02


@dataclass
class ResolverWatch:
    """A hook around one key's resolver calls. It finds values that would differ another time."""

    config: DictConfig
    seen: Interpolations  # shared by the keys of a run
    is_random: dict[str, bool]  # for each key and resolver; shared by the runs of a sweep
    causes: set[str] = field(default_factory=set)
    read: dict[str, str | None] = field(default_factory=dict)  # its variables, besides SLURM's

    def __call__(self, call: ResolverCall) -> Any:
        read: dict[str, str | None] = {}
        try:
            return invoke_noting(call._replace(invoke=lambda: self._result(call)), read)
        finally:
            for variable, value in read.items():
                if not variable.startswith("SLURM_"):
                    self.seen.variables[variable] = self.read[variable] = value
                elif call.is_built_in:
                    self.causes.add(SLURM)

    def _result(self, call: ResolverCall) -> Any:
        if call.name == "hydra_override_dirname":  # it would give the template's overrides
            raise ValueError("HydraConfig was not set")
        if call.is_built_in and call.name != "now":
            return call.invoke()
        if (name := call_name(call)) not in self.seen.drawn:
            result = call.invoke()
            if call.name != "now" and not self._varies(call, result):
                return result
            self.seen.drawn[name] = result
        self.causes.add(TIME if call.name == "now" else RANDOM)
        return self.seen.drawn[name]

    def _varies(self, call: ResolverCall, first: Any) -> bool:
        if (site := f"{call.key} {call.name}") not in self.is_random:
            cache = OmegaConf.get_cache(self.config)
            kept, until = cache.pop(call.name, {}), time.monotonic() + _TRIALS_S
            self.is_random[site] = False
            for _ in range(_TRIALS):
                self.is_random[site] = repr(plain(call.invoke())) != repr(plain(first))
                cache.pop(call.name, None)
                if self.is_random[site] or time.monotonic() > until:
                    break
            cache[call.name] = kept
        return self.is_random[site]

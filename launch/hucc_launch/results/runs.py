"""One run, as reports and the live page see it."""

import functools
from pathlib import Path
from typing import Any

from hucc_launch.common.settings import is_seed, key_of
from hucc_launch.common.text import shown, unescaped
from hucc_launch.folders.record import Cause, Stage, State
from hucc_launch.folders.stages import WHERE, stage_settings
from hucc_launch.jobs.scheduler import Ending
from hucc_launch.jobs.status import RunStatus
from hucc_launch.results.races import Placing
from hucc_launch.results.series import Curves

# The record's list of what a run has found out at its start, and its config does not show.
CONDITIONS = "conditions"
# These stand among a config's keys if its seeds differ in them, unless the user asks to pool those.
CODE_VERSION, EARLIER_BUDGETS, RESUMED_FROM = "code_version", "earlier_budgets", "resumed_from"


class Run:
    def __init__(self, status: RunStatus) -> None:
        self.path = status.folder.path
        self.curves = Curves(self.path)
        self.changes = 0  # rises whenever there is something new to show
        self.code_version: str | None = None  # its view sets this, if the runs have several
        self.placing: Placing | None = None  # and this, if the run is part of a race
        self.update(status)

    def update(self, status: RunStatus) -> None:
        self.status = status
        self.record = record = status.record
        try:
            self.settings = status.folder.shown_settings(record)
            for earlier in record.after.values():  # it may have been continued between two commands
                self.settings |= {f"{WHERE}.{k}": v for k, v in earlier["budget"].items()}
        except OSError as error:
            self.settings, text = {}, f"its config.yaml cannot be read ({error.strerror})"
            status.settle(Ending(State.FAILED, text, Cause.CLUSTER))
        self.state = status.state
        self.overrides = {key_of(a): unescaped(a.partition("=")[2]) for a in record.overrides}
        self.overrides |= {k: shown(v) for k, v in stage_settings(status.folder, record).items()}
        if record.resumed_from:  # so that it is not pooled with fresh runs
            self.overrides[RESUMED_FROM] = ", ".join(record.resumed_from)
        self._unused = tuple(f"{key}." for key in record.unused)
        stage = record.search and record.search.stage
        self.is_confirmation = stage is Stage.CONFIRMATION
        self.is_member = stage is Stage.POPULATION
        keys = _seed_keys(tuple(self.settings or self.overrides), tuple(record.seed_keys))
        keys = [key for key in keys if key in self.overrides] or keys[:1]
        self._seeds = [seed for key in keys if (seed := self.value_of(key)) is not None]
        self.seed = ",".join(dict.fromkeys(map(shown, self._seeds))) or None

    def is_seed(self, key: str) -> bool:
        """Whether the key holds its seed, or a copy such as `data.seed: ${seed}`."""
        is_copy = is_seed(key) and key not in self.overrides and self.value_of(key) in self._seeds
        return is_copy or is_seed(key, self.record.seed_keys)

    @property
    def ignored_keys(self) -> tuple[str, ...]:
        """The keys that cannot change its result, if a launcher has listed them."""
        keys = tuple(self.record.ignored)
        is_released = "learner" in keys and self.record.is_huccs
        return _without_precision(keys, tuple(self.settings)) if is_released else keys

    def uses(self, key: str) -> bool:
        if key == "env.team" and self.record.is_huccs and key not in self.settings:
            return False  # hucc's first release inferred it
        return not f"{key}.".startswith(self._unused)

    def value_of(self, key: str) -> Any:
        """Returns a key's resolved value, or the chosen option if the key is a config group."""
        if not self.uses(key):
            return None
        if key in self.settings:
            return self.settings[key]
        if key == CONDITIONS:
            return ", ".join(self.record.conditions) or "none"
        if key == CODE_VERSION:
            return self.code_version
        if key == EARLIER_BUDGETS:
            return self._earlier_budgets()
        return self.overrides.get(key, self.settings.get(f"{key}.kind"))

    def _earlier_budgets(self) -> str:
        """hucc continues a run only if that gives what a fresh one would, so its runs have none."""
        earlier = [] if self.record.is_huccs else self.record.earlier_budgets
        changed = (
            f"{key}={shown(value)}"
            for budget in earlier
            for key, value in budget.items()
            if value != self.record.budget.get(key)
        )
        return ",".join(changed) or "none"

    def videos(self) -> list[Path]:
        return sorted(self.path.glob("videos/*.gif")) if self.settings else []


@functools.lru_cache(maxsize=64)
def _without_precision(ignored: tuple[str, ...], keys: tuple[str, ...]) -> tuple[str, ...]:
    """hucc's first release ignored the whole group `learner`, although the precision matters."""
    learner = (key for key in keys if key.startswith("learner."))
    return tuple(key for key in (*ignored, *learner) if key not in ("learner", "learner.precision"))


@functools.lru_cache(maxsize=64)
def _seed_keys(keys: tuple[str, ...], named: tuple[str, ...]) -> list[str]:
    return sorted((key for key in keys if is_seed(key, named)), key=len)

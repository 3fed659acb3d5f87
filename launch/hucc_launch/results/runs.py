"""One run, as reports and the live page see it."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from hucc_launch.common.settings import flat_items, is_seed, key_of, load_yaml
from hucc_launch.common.text import shown, unescaped
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.results.series import Curves
from hucc_launch.results.status import RunStatus
from hucc_launch.search.definition import CONFIRMATION, POPULATION, Role

_TOP_LEVEL_KEY = re.compile(rb"(?m)^(?=[A-Za-z_])")
# The record's list of what a run has found out at its start, and its config does not show.
CONDITIONS = "conditions"


class Run:
    """Everything that the results take from a run's record is read here."""

    def __init__(self, status: RunStatus) -> None:
        self.path = status.folder.path
        self.curves = Curves(self.path)
        self.changes = 0  # rises whenever there is something new to show
        self.update(status)

    def update(self, status: RunStatus) -> None:
        self.status, record = status, status.record
        try:
            self.settings = settings_of(status.folder, record)
        except OSError as error:
            self.settings = {}
            status.settle("failed", f"its config.yaml cannot be read ({error.strerror})")
        self.state = status.state
        self.number: int = record.get("number", 0)
        self.has_started = bool(record.get("attempts"))
        self.template: str | None = record.get("template")
        self.budget: dict[str, Any] = record.get("budget", {})
        self.code: dict[str, Any] = record.get("code", {})
        self.is_huccs = "hucc" in self.code
        self.objective: tuple[str, bool] | None = None  # its metric, and whether higher is better
        if objective := record.get("objective"):
            self.objective = objective["metric"], objective.get("maximize", True)

        self.arguments: list[str] = record.get("overrides", [])
        self.overrides = {key_of(a): unescaped(a.partition("=")[2]) for a in self.arguments}
        if changes := record.get("resumed_from"):  # so that it is not pooled with fresh runs
            self.overrides["resumed_from"] = ", ".join(changes)
        self._conditions = ", ".join(record.get(CONDITIONS, ())) or "none"
        self._unused = tuple(f"{key}." for key in record.get("unused", ()))
        self._ignored: list[str] = record.get("ignored", [])

        part = Role.of(record.get("search"))
        self.search_name = part.name if part else None
        self.is_confirmation = bool(part and part.stage == CONFIRMATION)
        self.is_member = bool(part and part.stage == POPULATION)
        self.forked_at = part.step if part and part.parent else None

        keys = _seed_keys(tuple(self.settings or self.overrides))
        keys = [key for key in keys if key in self.overrides] or keys
        seed = self.value_of(keys[0]) if keys else None
        self.seed = None if seed is None else shown(seed)

    @property
    def ignored_keys(self) -> tuple[str, ...]:
        """The keys that cannot change its result, if a launcher has listed them."""
        keys = self._ignored
        if "learner" in keys and self.is_huccs:
            # hucc's first release listed the whole group, although the precision matters.
            learner = (key for key in self.settings if key.startswith("learner."))
            keys = [key for key in (*keys, *learner) if key not in ("learner", "learner.precision")]
        return tuple(keys)

    def uses(self, key: str) -> bool:
        if key == "env.team" and self.is_huccs and key not in self.settings:
            return False  # hucc's first release inferred it
        return not f"{key}.".startswith(self._unused)

    def value_of(self, key: str) -> Any:
        """Returns a key's resolved value, or the chosen option if the key is a config group."""
        if not self.uses(key):
            return None
        if key in self.settings:
            return self.settings[key]
        if key == CONDITIONS:
            return self._conditions
        return self.overrides.get(key, self.settings.get(f"{key}.kind"))

    def videos(self) -> list[Path]:
        return sorted(self.path.glob("videos/*.gif")) if self.settings else []


def settings_of(folder: RunFolder, record: Mapping[str, Any]) -> dict[str, Any]:
    """Like `RunFolder.shown_settings`, but faster.

    A sweep's configs share most of their top-level sections, so each section is parsed only once.
    """
    settings: dict[str, Any] = {}
    try:
        for section in _TOP_LEVEL_KEY.split(folder.config_file.read_bytes()):
            settings |= _section(section)
    except (FileNotFoundError, yaml.YAMLError, AttributeError):  # such as an alias between sections
        return folder.shown_settings()
    return folder.labelled(settings, record)


@functools.lru_cache(maxsize=4096)
def _section(text: bytes) -> dict[str, Any]:
    return dict(flat_items(load_yaml(text) or {}))


@functools.lru_cache(maxsize=64)
def _seed_keys(keys: tuple[str, ...]) -> list[str]:
    return sorted(filter(is_seed, keys), key=len)

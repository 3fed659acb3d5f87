"""Finds the run of an earlier sweep that a run follows."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hucc_launch.common.errors import LaunchError, suggest
from hucc_launch.common.settings import canonical, flat_items, is_seed, is_task, is_under, key_of
from hucc_launch.common.text import listed, shown, unescaped
from hucc_launch.folders.record import Followed, Record
from hucc_launch.folders.run_folder import RunFolder

AFTER, WHERE = "hydra.launcher.after", "hydra.launcher.after_where"


def is_sweep(path: Path) -> bool:
    return os.access(path / "sweep.json", os.F_OK)


def followed(run: RunFolder, record: Record | None = None) -> dict[str, RunFolder]:
    """Returns the runs that this one follows, by the key that names each one's sweep."""
    after = (record or run.record()).after
    return {key: folder_of(each, run.path.parent) for key, each in after.items()}


def folder_of(earlier: Followed, sweep: Path) -> RunFolder:
    """Looks beside the later `sweep` first, in case that both have been moved or copied."""
    beside = RunFolder(Path(os.path.normpath(sweep / earlier["relative"])))
    return beside if beside.exists else RunFolder(Path(earlier["path"]))


def current_after(run: RunFolder, record: Record) -> dict[str, Followed]:
    """Returns the record's `after`. Until the run starts, an earlier one may get another budget."""
    if record.attempts:
        return record.after
    budgets = {k: each.record_or_fault().budget for k, each in followed(run, record).items()}
    return {k: each | {"budget": budgets[k]} for k, each in record.after.items()}


def stage_settings(run: RunFolder, record: Record) -> dict[str, Any]:
    """Returns what a run's command has said of earlier sweeps, and its config does not show."""
    settings: dict[str, Any] = {}
    for key, earlier in record.after.items():
        if key == AFTER:
            folder = folder_of(earlier, run.path.parent).path
            settings[AFTER] = str(folder if earlier["is_named"] else folder.parent)
        settings |= {f"{WHERE}.{name}": value for name, value in earlier["where"].items()}
    return settings


class _Run(NamedTuple):
    values: dict[str, Any]  # its settings, and its options of config groups
    given: list[str]  # the keys of its overrides
    seeds: dict[str, Any]

    @classmethod
    def of(
        cls, settings: Mapping[str, Any], overrides: Sequence[str], seed_keys: Sequence[str]
    ) -> "_Run":
        given = {key_of(line): unescaped(line.partition("=")[2]) for line in overrides}
        values = given | dict(settings)
        keys = sorted((key for key in values if is_seed(key, seed_keys)), key=len)
        keys = [key for key in keys if key in given] or keys[:1]
        return cls(values, list(given), {key: values[key] for key in keys})

    def has_seed_of(self, other: "_Run") -> bool:
        """Two apps may name their seeds differently. One without a seed goes with any."""
        if not (self.seeds and other.seeds):
            return True
        if shared := self.seeds.keys() & other.seeds.keys():
            return all(self.has(key, other.seeds[key]) for key in shared)
        return {*map(canonical, self.seeds.values())} == {*map(canonical, other.seeds.values())}

    def has(self, key: str, value: Any) -> bool:
        return canonical(self.values.get(key)) == canonical(value)


class EarlierSweep:
    """The runs that a sweep has now. No match depends on their states, so it stays the same."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._runs: dict[str, _Run] = {}
        self._ignored: set[str] = set()
        self._has_search = False
        for folder in map(RunFolder, sorted(path.glob("*"))):
            if folder.exists and (record := folder.record_or_fault()).job:
                settings = folder.shown_settings(record) | stage_settings(folder, record)
                self._runs[folder.id] = _Run.of(settings, record.overrides, record.seed_keys)
                self._ignored.update(record.ignored)
                self._has_search |= bool(record.search)
        every = list(self._runs.values())
        self._keys = list(dict.fromkeys(key for run in every for key in run.values))
        self._given = {key for run in every for key in run.given}
        seeds = {key for run in every for key in run.seeds}
        keys = [key for key in self._keys if not is_under(key, self._ignored)]
        self._settings = self._varying(list(self._runs), [k for k in keys if k not in seeds])
        self._seeds = sorted(seeds)

    def match(
        self,
        key: str,
        config: Mapping[str, Any],
        overrides: Sequence[str],
        seed_keys: Sequence[str] = (),
        where: Mapping[str, Any] | None = None,
    ) -> RunFolder:
        """Returns the run with this run's seed. `key` is the one that names the sweep.

        Among several configs, it is the one with the values in `where`, with this run's task, and
        with the values that this run's overrides set. A default is no choice, and is not used.
        """
        later = _Run.of(dict(flat_items(config)), overrides, seed_keys)
        if not (ids := list(self._runs)):
            raise LaunchError(f"{key}: {self.path} holds no runs. Submit that sweep first.")
        for name, value in (where or {}).items():
            if name not in self._keys:
                choices = suggest(name, self._keys)
                raise LaunchError(f"{WHERE}: the runs of {self.path} have no {name}. {choices}")
            ids = self._with_value(key, ids, name, value)
        shared = [
            k for k in self._settings if k in later.values and (is_task(k) or k in later.given)
        ]
        # A task's `env.id` goes before `env`, and a group's option last: it is only a file's name.
        groups = set(later.given) - dict(flat_items(config)).keys()
        for name in sorted(shared, key=lambda each: (each in groups, not is_task(each))):
            if name != key and self._varying(ids, [name]):
                ids = self._with_value(key, ids, name, later.values[name])
        is_chosen = (where or {}).keys() & set(self._seeds)
        seeded = ids if is_chosen else self._with_seed(key, ids, later)
        if len(seeded) > 1:
            raise self._ambiguity(key, seeded)
        # If only one config has this seed, the next seed might follow another.
        if self._varying(ids, [name for name in self._settings if name in self._given]):
            raise self._ambiguity(
                key, [*seeded, *(each for each in ids if each not in seeded)], False
            )
        return RunFolder(self.path / seeded[0])

    def _with_value(self, key: str, ids: list[str], name: str, value: Any) -> list[str]:
        if found := [each for each in ids if self._runs[each].has(name, value)]:
            return found
        raise LaunchError(
            f"{key}: {self.path} has no run with {name}={shown(value)}, only with "
            f"{self._listed(ids, lambda run: shown(run.values.get(name)))}. To follow one of "
            f"those, add {self._choice(ids[0], [name])}"
        )

    def _with_seed(self, key: str, ids: list[str], later: _Run) -> list[str]:
        if found := [each for each in ids if self._runs[each].has_seed_of(later)]:
            return found
        wanted = " ".join(f"{name}={shown(value)}" for name, value in later.seeds.items())
        present = self._listed(ids, lambda run: " ".join(map(shown, run.seeds.values())))
        which = " of the matching config" if len(ids) < len(self._runs) else ""
        remedy = f"Its seeds are {present}. Repeat that sweep's command with this seed"
        if self._has_search:
            remedy += ", or wait until its search has added the run"
        raise LaunchError(f"{key}: {self.path} has no run{which} with {wanted}. {remedy}.")

    def _ambiguity(self, key: str, ids: list[str], with_seeds: bool = True) -> LaunchError:
        keys = self._varying(ids, [*self._settings, *(self._seeds if with_seeds else ())])
        keys = [name for name in keys if name in self._given] or keys
        if not keys:
            remedy = f"Name one run's folder, such as {self.path / ids[0]}"
            return LaunchError(f"{key}: {len(ids)} runs of {self.path} have one config. {remedy}.")
        values = (
            f"{name} ({self._listed(ids, lambda run, name=name: shown(run.values.get(name)))})"  # type: ignore[misc]
            for name in keys
        )
        return LaunchError(
            f"{key}: is ambiguous, because {len(ids)} runs of {self.path} could come first. They "
            f"differ in {listed(list(values))}. Give this command the same keys, or say which to "
            f"follow, as in {self._choice(ids[0], keys)}"
        )

    def _varying(self, ids: Sequence[str], keys: Sequence[str]) -> list[str]:
        first, *others = [self._runs[each].values for each in ids] or [{}]
        return [key for key in keys if any(run.get(key) != first.get(key) for run in others)]

    def _listed(self, ids: Sequence[str], text_of: Callable[[_Run], str]) -> str:
        texts = {text_of(self._runs[each]) for each in ids}
        return listed(sorted(texts, key=lambda text: (len(text), text)))

    def _choice(self, run_id: str, keys: Sequence[str]) -> str:
        values = self._runs[run_id].values
        return shlex.join(f"+{WHERE}.{key}={shown(values.get(key))}" for key in keys[:6])

"""A run that a command requests, and the values in its config that do not repeat."""

import contextlib
import copy
from dataclasses import dataclass, field
from typing import Any

from hucc_launch.common.interpolation import KeyPath, dotted, get_at, set_at
from hucc_launch.common.rules import Config
from hucc_launch.common.secrets import Secrets, keyed_digest, user_key
from hucc_launch.common.settings import plain
from hucc_launch.common.text import listed
from hucc_launch.folders.config_files import Interpolations
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.options import Options
from hucc_launch.planning.composer import Composed, Template
from hucc_launch.planning.resolver_watch import RANDOM, SLURM, TIME
from hucc_launch.planning.resources import Request
from hucc_launch.results.status import RunStatus
from hucc_launch.search.definition import Role


@dataclass
class Wanted:
    """One run that a command requests."""

    id: str
    overrides: list[str]
    config: Config
    identity: dict[str, Any]
    budget: dict[str, Any]
    request: Request
    composed: Composed
    existing: RunStatus | None = None
    # One of new, resume, continue, extend and update, or the run's state if it is left alone.
    action: str = "new"
    role: Role | None = None  # in a search
    unused: list[str] = field(default_factory=list)  # keys that have no effect on it

    @property
    def options(self) -> Options:
        return self.request.options

    @property
    def template(self) -> Template:
        return self.composed.template

    @property
    def secrets(self) -> Secrets:
        """What its config read from the environment, with the values that it will have."""
        return self.composed.secrets.taken_from(self.config)

    def keys_with(self, *causes: str) -> list[KeyPath]:
        """Returns the keys whose values are unstable for one of these causes."""
        return [path for path, found in self.composed.unstable.items() if found & {*causes}]


def unresolved_at(composed: Composed, *causes: str) -> Config:
    """Returns the config with the texts, not the values, of keys that have one of these causes."""
    if not (paths := [path for path, found in composed.unstable.items() if found & {*causes}]):
        return composed.config
    config = copy.deepcopy(composed.config)
    for path in paths:
        with contextlib.suppress(KeyError, TypeError):  # the app's rules may have moved the key
            set_at(config, path, plain(composed.interpolations.texts[path][0]))
    return config


def kept_secret(run_id: str, composed: Composed, sweep: Sweep | None) -> str:
    """Returns an id against which nobody can test guesses at the values from the environment.

    A run that an earlier release has made keeps its plain hash.
    """
    if not composed.secrets or (sweep and (sweep.path / run_id).exists()):
        return run_id
    return keyed_digest(sweep.key() if sweep else user_key(), run_id)


def keep_drawn_values(run: Wanted, folder: RunFolder) -> None:
    """Gives a run that exists the times and random values that it got at first."""
    if not (paths := set(run.keys_with(TIME, RANDOM)) - set(run.keys_with(SLURM))):
        return
    config, earlier, own = folder.config(), Interpolations.of(folder), run.composed.interpolations
    own.drawn |= earlier.drawn
    for path in paths:
        with contextlib.suppress(KeyError, TypeError):
            set_at(run.config, path, get_at(config, path))
            if path in earlier.texts:
                own.texts[path] = earlier.texts[path]


def config_notes(wanted: list[Wanted]) -> list[str]:
    notes = []
    if random := sorted({dotted(path) for run in wanted for path in run.keys_with(RANDOM)}):
        notes.append(
            f"The value of {listed(random)} changes each time that it is resolved. It is drawn "
            "once for each run, and does not make a run new."
        )
    for why in dict.fromkeys(why for run in wanted for why in run.composed.unresolved):
        notes.append(f"The task will fail if it reads this key before it can be resolved. {why}")
    return notes

"""Builds every run's resolved config quickly.

Hydra takes a tenth of a second to compose a config. So it is called once for each combination of
config groups, and the values that differ between runs are patched into the resulting template.
"""

import contextlib
import copy
import functools
import hashlib
import itertools
import os
import pickle
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.interpolation import (
    KeyPath,
    UnresolvedError,
    dotted,
    leaves,
    resolve_at,
    set_at,
)
from hucc_launch.common.needs import Needs
from hucc_launch.common.omegaconf_private import ResolverCall
from hucc_launch.common.rules import Rules
from hucc_launch.common.secrets import Secrets, invoke_noting
from hucc_launch.common.settings import is_under, plain, without_escapes
from hucc_launch.folders.record import Followed
from hucc_launch.jobs import config_files
from hucc_launch.jobs.config_files import Interpolations, call_name

# Parts of the error messages for interpolations that only a job can resolve: Hydra's runtime
# config, SLURM's variables, and resolvers that the task function registers.
_ONLY_IN_A_JOB = ("HydraConfig was not set", "variable 'SLURM_", "Unsupported interpolation type")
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


class Composed(NamedTuple):
    overrides: list[str]
    config: dict[str, Any]  # resolved, except for values that only a running job knows
    launcher: dict[str, Any]
    template: "Template"
    interpolations: Interpolations
    unstable: dict[KeyPath, set[str]]  # keys whose values may change, with ResolverWatch's causes
    unresolved: list[str]  # why each other key has no value yet
    secrets: Secrets  # as yet without labels
    launcher_secrets: Secrets
    after: Mapping[str, Followed] = {}  # the runs that it follows, once those are found

    def keys_with(self, *causes: str) -> set[KeyPath]:
        """Returns the keys whose values are unstable for one of these causes."""
        return {path for path, found in self.unstable.items() if found.intersection(causes)}

    def validated(self, rules: Rules) -> "Composed":
        earlier = {key: Path(each["path"]) for key, each in self.after.items()}
        with self.secrets.redacting_errors():
            config = (
                rules.validate_after(self.config, earlier)
                if earlier
                else rules.validate(self.config)
            )
            config = rules.implied(config, self.overrides)
        return self._replace(config=config, secrets=self.secrets.carried(self.config, config))

    def needs(self, rules: Rules, sizes_memory: bool) -> Needs | None:
        with self.secrets.redacting_errors():
            needs = rules.needs(self.config, sizes_memory)
        if needs and needs.unknown_memory:
            return needs._replace(unknown_memory=self.secrets.redacted(needs.unknown_memory))
        return needs


class Template:
    """One config composed by Hydra. A job takes its config's types and Hydra's settings from it."""

    def __init__(self, config: DictConfig) -> None:
        self.config = config
        self.pickled = config_files.dumps(config)
        self.name = f"{hashlib.sha256(self.pickled).hexdigest()[:12]}.pickle"
        raw: Any = OmegaConf.to_container(config)
        job = raw["hydra"]["job"]
        names = [*job["env_copy"], *re.findall(r"\$\{oc\.env:(\w+)", repr(job["env_set"]))]
        self._job_variables = {name: os.environ.get(name) for name in names}
        raw = plain(raw | {"hydra": {"launcher": raw["hydra"]["launcher"]}})
        self._raw = pickle.dumps(raw)
        written = dict(self._written_leaves())
        self._paths = {dotted(path): path for path in written}
        # The keys that may differ between runs, with their values before resolving.
        self._varying = {path: value for path, value in written.items() if "${" in repr(value)}
        self.timestamped = _timestamped({k: repr(written[path]) for k, path in self._paths.items()})
        self._applied: dict[str, str | None] = {}
        self._cache = copy.deepcopy(OmegaConf.get_cache(config))

    def can_patch(self, override: Override) -> bool:
        """False for an element of a list, say, or for a group on the config's own search path."""
        key = override.key_or_group
        return key in self._paths and key not in self.config.hydra.runtime.choices

    def patched(self, overrides: Sequence[Override], is_random: dict[str, bool]) -> Composed:
        """Returns the config with these overrides. Every call must set the same keys."""
        for override in overrides:
            key = override.key_or_group
            if self._applied.get(key) != override.input_line:
                OmegaConf.update(self.config, key, override.value(), merge=False)
                self._applied[key] = override.input_line
                self._varying[self._paths[key]] = override.value()
        # Resolvers are cached by their unresolved arguments. As in Hydra, each run starts with the
        # sweep's cache. All runs also get the same time of day.
        times = OmegaConf.get_cache(self.config)["now"]
        OmegaConf.set_cache(self.config, self._cache)
        OmegaConf.get_cache(self.config)["now"] = times

        values: dict[str, Any] = pickle.loads(self._raw)
        composed = Composed([], values, {}, self, Interpolations(), {}, [], Secrets(), Secrets())
        composed.secrets.variables |= self._job_variables
        for path, text in self._varying.items():
            watch = ResolverWatch(self.config, composed.interpolations, is_random)
            with contextlib.nullcontext() if path[0] == "hydra" else _without_hydra_config():
                value = self._resolved(path, watch, composed.unresolved)
            set_at(values, path, value)
            if SLURM in watch.causes:  # config.yaml gets its text in any case
                composed.secrets.variables |= watch.read
            elif watch.read:
                secrets = composed.launcher_secrets if path[0] == "hydra" else composed.secrets
                secrets.add(path, plain(text), value, watch.read)
            if path[0] != "hydra" and "${" in repr(text):
                composed.interpolations.texts[path] = text, value
                if watch.causes:
                    composed.unstable[path] = watch.causes
        return composed._replace(launcher=without_escapes(values.pop("hydra")["launcher"]))

    def _written_leaves(self) -> list[tuple[KeyPath, Any]]:
        found = leaves(OmegaConf.to_container(self.config))  # type: ignore[arg-type]
        return [(tuple(plain(p)), v) for p, v in found if p[0] != "hydra" or p[1] == "launcher"]

    def _resolved(self, path: KeyPath, watch: ResolverWatch, unresolved: list[str]) -> Any:
        try:
            with Secrets(variables=watch.read).redacting_errors():
                return plain(resolve_at(self.config, path, watch), escape=True, strict=True)
        except UnresolvedError as error:
            if not any(sign in str(error) for sign in _ONLY_IN_A_JOB):
                if path[0] == "hydra":
                    raise
                unresolved.append(str(error))
        except TypeError:  # only the job's own call of the resolver can give this object
            pass
        return plain(self._varying[path])


class Composer:
    def __init__(
        self, loader: ConfigLoader, master: DictConfig, rules: Rules | None = None
    ) -> None:
        self._loader, self._master, self._rules = loader, master, rules or Rules()
        self._parse = functools.cache(OverridesParser.create(loader).parse_override)
        self._is_group = functools.cache(lambda key: bool(loader.get_group_options(key)))
        self._templates: dict[tuple[str, ...], Template] = {}
        self._is_random: dict[str, bool] = {}  # see ResolverWatch
        self._structural: set[str] = set()  # keys that cannot be patched, and need Hydra

    def compose(self, overrides: Sequence[str]) -> Composed:
        try:
            template, patches = self._template_for(overrides)
            return template.patched(patches, self._is_random)._replace(overrides=list(overrides))
        except (HydraException, OmegaConfBaseException) as error:
            if explanation := self._rules.explain(error):
                raise LaunchError(explanation) from None
            errors = filter(None, [error, error.__cause__])
            reasons = (str(each).split("\nConfig search path")[0] for each in errors)
            raise LaunchError("\n".join(reasons).strip()) from None

    def _template_for(self, overrides: Sequence[str]) -> tuple[Template, list[Override]]:
        parsed = [self._parse(line) for line in overrides]
        patches = [override for override in parsed if self._is_value(override)]
        shape = tuple(
            each.get_key_element() if self._is_value(each) else str(each.input_line)
            for each in parsed
        )
        if shape not in self._templates:
            template = Template(self._loader.load_sweep_config(self._master, list(overrides)))
            others = {each.key_or_group for each in patches if not template.can_patch(each)}
            if others := others or self._changed_later(parsed):
                self._structural |= others
                return self._template_for(overrides)
            self._templates[shape] = template
        return self._templates[shape], patches

    def _changed_later(self, overrides: Sequence[Override]) -> set[str]:
        """Returns the keys whose patch would undo a later override, as in `row=[1,2] row.0=3`."""
        keys = [each.key_or_group.replace("[", ".") for each in overrides]
        return {
            overrides[first].key_or_group
            for first, later in itertools.combinations(range(len(keys)), 2)
            if self._is_value(overrides[first])
            and (is_under(keys[later], [keys[first]]) or is_under(keys[first], [keys[later]]))
            and not self._is_group(keys[later])
        }

    def _is_value(self, override: Override) -> bool:
        key = override.key_or_group
        if override.type.name in ("DEL", "EXTEND_LIST") or isinstance(override.value(), dict):
            return False
        is_structural = key in self._structural or self._rules.decides_other_keys(key)
        return not (override.package or is_structural or self._is_group(key))


@contextlib.contextmanager
def _without_hydra_config() -> Iterator[None]:
    """Hydra 1.4 would answer `${hydra:...}` from the command's config, and not the run's."""
    state = HydraConfig.instance()
    commands, state.cfg = state.cfg, None
    try:
        yield
    finally:
        state.cfg = commands


def _timestamped(written: dict[str, str]) -> list[str]:
    """Returns the keys that contain `${now:}`, or refer to a key that does."""
    found: list[str] = []
    signs = ["${now:"]
    while more := [
        k for k, text in written.items() if k not in found and any(s in text for s in signs)
    ]:
        found += more
        signs = [f"{before}{key.rpartition('.')[2]}}}" for key in more for before in ("${", ".")]
    return found

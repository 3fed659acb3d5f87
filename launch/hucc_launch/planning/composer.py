"""Builds every run's resolved config quickly.

Hydra takes a tenth of a second to compose a config. So it is called once for each combination of
config groups, and the values that differ between runs are patched into the resulting template.
"""

import enum
import functools
import hashlib
import pickle
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import Container, DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError, OmegaConfBaseException

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.rules import Rules

KeyPath = tuple[Any, ...]
# Parts of the error messages for interpolations that only a job can resolve: Hydra's runtime
# config, SLURM's variables, and resolvers that the task function registers.
_ONLY_IN_A_JOB = ("HydraConfig was not set", "variable 'SLURM_", "Unsupported interpolation type")


class Composed(NamedTuple):
    overrides: list[str]
    config: dict[str, Any]  # resolved, except for values that only a running job knows
    launcher: dict[str, Any]
    timestamped: list[str]  # keys that hold the time of day
    template: "Template"


class Template:
    """One config composed by Hydra. A job takes its config's types and Hydra's settings from it."""

    def __init__(self, config: DictConfig) -> None:
        self.config = config
        self.pickled = _pickled(config)
        self.name = f"{hashlib.sha256(self.pickled).hexdigest()[:12]}.pickle"
        raw: Any = OmegaConf.to_container(config, enum_to_str=True)
        raw["hydra"] = {"launcher": raw["hydra"]["launcher"]}
        leaves = dict(_leaves(raw))
        self._raw = pickle.dumps(_plain(raw, escape=False))
        self._paths = {".".join(map(str, path)): path for path in leaves}
        self._varying = {path for path, value in leaves.items() if "${" in repr(value)}
        self.timestamped = _timestamped({k: repr(leaves[path]) for k, path in self._paths.items()})
        self._applied: dict[str, str | None] = {}

    def can_patch(self, override: Override) -> bool:
        return override.key_or_group in self._paths

    def patched(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """Returns the config's values with these overrides. Every call must set the same keys."""
        for override in overrides:
            key = override.key_or_group
            if self._applied.get(key) != override.input_line:
                OmegaConf.update(self.config, key, override.value(), merge=False)
                self._applied[key] = override.input_line
                self._varying.add(self._paths[key])
        cache = OmegaConf.get_cache(self.config)
        for resolver in cache.keys() - {"now"}:  # these are cached by their unresolved arguments
            del cache[resolver]
        values: dict[str, Any] = pickle.loads(self._raw)
        for *parents, name in self._varying:
            node = functools.reduce(lambda inner, part: inner[part], parents, self.config)
            target = functools.reduce(lambda inner, part: inner[part], parents, values)
            target[name] = _resolved(node, name)
        return values


class Composer:
    def __init__(
        self, loader: ConfigLoader, master: DictConfig, rules: Rules | None = None
    ) -> None:
        self._loader, self._master, self._rules = loader, master, rules or Rules()
        self._parse = functools.cache(OverridesParser.create(loader).parse_override)
        self._is_group = functools.cache(lambda key: bool(loader.get_group_options(key)))
        self._templates: dict[tuple[str, ...], Template] = {}
        self._structural: set[str] = set()  # keys that cannot be patched, and need Hydra

    def compose(self, overrides: Sequence[str]) -> Composed:
        try:
            template, patches = self._template_for(overrides)
            config = template.patched(patches)
        except (HydraException, OmegaConfBaseException) as error:
            if explanation := self._rules.explain(error):
                raise LaunchError(explanation) from None
            reasons = (
                str(each).split("\nConfig search path")[0]
                for each in (error, error.__cause__)
                if each
            )
            raise LaunchError("\n".join(reasons).strip()) from None
        launcher = config.pop("hydra")["launcher"]
        return Composed(
            list(overrides), config, _unescaped(launcher), template.timestamped, template
        )

    def _template_for(self, overrides: Sequence[str]) -> tuple[Template, list[Override]]:
        parsed = [self._parse(line) for line in overrides]
        patches = [override for override in parsed if self._is_value(override)]
        shape = tuple(
            each.get_key_element() if self._is_value(each) else str(each.input_line)
            for each in parsed
        )
        if shape not in self._templates:
            template = Template(self._loader.load_sweep_config(self._master, list(overrides)))
            # For example, a group on the config's own search path, or an element of a list.
            if others := {each.key_or_group for each in patches if not template.can_patch(each)}:
                self._structural |= others
                return self._template_for(overrides)
            self._templates[shape] = template
        template = self._templates[shape]
        if groups := template.config.hydra.runtime.choices.keys() & {
            p.key_or_group for p in patches
        }:
            self._structural |= groups
            return self._template_for(overrides)
        return template, patches

    def _is_value(self, override: Override) -> bool:
        key = override.key_or_group
        whole_nodes = override.is_delete() or override.package or isinstance(override.value(), dict)
        return not (whole_nodes or key in self._structural or self._is_group(key))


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


def _leaves(node: dict[Any, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for name, value in node.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, name))
        else:
            yield (*path, name), value


def _resolved(node: Any, name: Any) -> Any:
    if OmegaConf.is_missing(node, name):
        return "???"
    try:
        value = node[name]
        if isinstance(value, Container):
            value = OmegaConf.to_container(value, resolve=True, enum_to_str=True)
        return _plain(value, escape=True)
    except InterpolationResolutionError as error:
        if not any(sign in str(error) for sign in _ONLY_IN_A_JOB):
            raise
        return OmegaConf.to_container(node)[name]  # type: ignore[index]


def _plain(value: Any, escape: bool) -> Any:
    """Converts a value to YAML's types. `escape` keeps resolved text from being resolved again."""
    match value:
        case dict():
            return {_plain(key, False): _plain(item, escape) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, escape) for item in value]
        case enum.Enum():
            return value.name
        case None | bool() | int() | float() | bytes():
            return value
        case str() | PurePath():
            return str(value).replace("${", "\\${") if escape else str(value)
    raise LaunchError(f"A config value of type {type(value).__name__} cannot be written as YAML.")


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unescaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unescaped(item) for item in value]
    return value.replace("\\${", "${") if isinstance(value, str) else value


def _pickled(config: DictConfig) -> bytes:
    try:
        return pickle.dumps(config)
    except (pickle.PicklingError, AttributeError):  # a schema defined inside a function
        return pickle.dumps(OmegaConf.create(OmegaConf.to_container(config, enum_to_str=True)))

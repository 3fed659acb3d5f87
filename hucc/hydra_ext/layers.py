"""Decides what a later config file, or the command, takes away from the earlier ones.

Hydra only merges. So a preset's replay ratio would stay beside the user's other one, and the keys
of its model or optimiser beside another `kind`.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from hucc.config.groups import GROUPS
from hucc.core.errors import ConfigError
from hucc.core.schema import Group
from hucc.replay.config import with_one_ratio

PER_MODULE = {group.name: group for group in GROUPS if group.named}
SECTIONS = ("replay", *PER_MODULE)


def settle_files(config: DictConfig, files: Iterable[Any]) -> None:
    """Removes from `config`, which is these files merged, what later ones have replaced."""
    settled: dict[str, Any] = {}
    for file in files:
        later = _sections_of(file)
        settled = _merged(_left_by(later, settled), later)
    _assign(config, settled)


def make_way(config: DictConfig, values: Iterable[tuple[str, Any]]) -> None:
    """Removes from `config` what a command replaces, given its dotted keys with their values."""
    later: dict[str, Any] = {}
    for key, value in values:
        nested = value
        for name in reversed(key.split(".")):
            nested = {name: nested}
        later = _merged(later, nested)
    _assign(config, _left_by(later, _sections_of(config)))


@contextlib.contextmanager
def taking_new_keys(config: DictConfig) -> Iterator[None]:
    """No file can list the keys of a user's class, or of each module. Parsing checks them."""
    with contextlib.ExitStack() as stack:
        for name in PER_MODULE.keys() & _sections_of(config).keys():
            stack.enter_context(open_dict(config[name]))
        yield


def _left_by(later: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    left = dict(earlier)
    if "replay" in left and isinstance(replay := later.get("replay"), Mapping):
        cleared = with_one_ratio(later)["replay"].keys() - replay.keys()
        left["replay"] = left["replay"] | dict.fromkeys(cleared)
    for name in PER_MODULE.keys() & left.keys():
        with contextlib.suppress(ConfigError):  # parsing explains a kind that cannot be used
            left[name] = _left_of(PER_MODULE[name], later.get(name), left[name], None)
    return left


def _left_of(group: Group[Any], later: Any, earlier: Any, kind: str | None) -> Any:
    """Returns what stays of a module's `earlier` settings. `kind` is the one that it inherits."""
    if not (isinstance(later, Mapping) and isinstance(earlier, Mapping)):
        return earlier
    kind = earlier.get("kind", kind)
    if not isinstance(kind, str) or not isinstance(new := later.get("kind", kind), str):
        return earlier
    keys = group.class_of(kind, "").keys_of(kind)
    if new != kind:
        kept = group.class_of(new, "").kept_keys(new, keys & earlier.keys())
        earlier = _only(kept, earlier, keys)
    return {
        name: value if name in keys else _left_of(group, later.get(name), value, new)
        for name, value in earlier.items()
    }


def _only(kept: Collection[str], settings: Mapping[str, Any], keys: Collection[str]) -> Any:
    """Keeps these of a kind's `keys`, also in the overrides of modules that have that kind."""
    left = {}
    for name, value in settings.items():
        is_module = name not in keys and isinstance(value, Mapping)
        if is_module and "kind" not in value:
            if inner := _only(kept, value, keys):
                left[name] = inner
        elif name in kept or name == "kind" or name not in keys:
            left[name] = value
    return left


def _sections_of(config: DictConfig) -> dict[str, Any]:
    sections = config.items_ex(resolve=False, keys=SECTIONS)
    plain = {str(k): OmegaConf.to_container(v) for k, v in sections if isinstance(v, DictConfig)}
    return {name: section for name, section in plain.items() if isinstance(section, dict)}


def _assign(config: DictConfig, sections: Mapping[str, Any]) -> None:
    for name, section in _sections_of(config).items():
        if sections.get(name, section) != section:
            with open_dict(config):
                config[name] = sections[name]


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{name: _merged(base.get(name), value) for name, value in changes.items()}}

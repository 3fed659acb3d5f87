"""Decides what a later config file, or the command, takes away from the earlier ones.

Hydra only merges. So a preset's replay ratio would stay beside the user's other one.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from hucc.replay.config import with_one_ratio

SECTIONS = ("replay",)


def settle_files(config: DictConfig, files: Iterable[DictConfig]) -> None:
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


def _left_by(later: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    left = dict(earlier)
    if "replay" in left and isinstance(replay := later.get("replay"), Mapping):
        cleared = with_one_ratio(later)["replay"].keys() - replay.keys()
        left["replay"] = left["replay"] | dict.fromkeys(cleared)
    return left


def _sections_of(config: DictConfig) -> dict[str, Any]:
    sections = config.items_ex(resolve=False, keys=SECTIONS)
    plain = {k: OmegaConf.to_container(v) for k, v in sections if isinstance(v, DictConfig)}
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

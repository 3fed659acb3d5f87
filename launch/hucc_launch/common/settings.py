"""Configs as plain nested dicts."""

import enum
import functools
import hashlib
import json
import pickle
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import yaml

_TASK_KEY = re.compile(r"(\w+\.)*(env|environment|task|game|dataset)([._](id|name|kind))?")


def flat_items(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from flat_items(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def plain(value: Any, escape: bool = False, strict: bool = False) -> Any:
    """Converts a value to YAML's types. `escape` keeps resolved text from being resolved again.

    An object that has no such form becomes the name of its type, or with `strict`, a TypeError.
    """
    match value:
        case dict():
            return {plain(key): plain(item, escape, strict) for key, item in value.items()}
        case list() | tuple():
            return [plain(item, escape, strict) for item in value]
        case enum.Enum():
            return value.name
        case None | bool() | bytes():
            return value
        case int():
            return int(value)
        case float():
            return float(value)
        case str() | PurePath():
            return str(value).replace("${", "\\${") if escape else str(value)
    if hasattr(type(value), "tolist"):  # an array or a scalar of NumPy or torch
        return plain(value.tolist(), escape, strict)
    if strict:
        raise TypeError(f"a {type(value).__name__} cannot be written as YAML")
    return f"<{type(value).__name__}>"


def without_escapes(value: Any) -> Any:
    """Undoes the `escape` of `plain`."""
    if isinstance(value, dict):
        return {key: without_escapes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_escapes(item) for item in value]
    return value.replace("\\${", "${") if isinstance(value, str) else value


def is_under(key: str, roots: Iterable[str]) -> bool:
    """Whether a dotted key is one of `roots` or is nested under one."""
    return f"{key}.".startswith(tuple(f"{root}." for root in roots))


def is_seed(key: str, seed_keys: Collection[str] = ()) -> bool:
    """Whether runs that differ only in this key are one config.

    `seed_keys` are those that the command or the app names. Without any, the key's name decides.
    """
    return key in seed_keys if seed_keys else key.rpartition(".")[2] == "seed"


def is_task(key: str, task_keys: Collection[str] | None = None) -> bool:
    """Whether a key chooses the task. Unless those are named, `env`, `env.id` and the like do."""
    return bool(_TASK_KEY.fullmatch(key)) if task_keys is None else key in task_keys


def is_cost(metric: str) -> bool:
    """Whether a metric's name says that lower is better."""
    return metric in ("step", "time") or any(word in metric.lower() for word in ("loss", "error"))


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def digest(value: Any) -> str:
    """Returns a 12-digit hex hash that ignores key order and treats 1e3 and 1000 as equal."""
    return hashlib.sha256(canonical(value).encode()).hexdigest()[:12]


def canonical(value: Any) -> str:
    return json.dumps(_canonical(value), sort_keys=True, default=repr)


def load_yaml(text: bytes) -> Any:
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def dump_yaml(settings: Mapping[str, Any]) -> str:
    """A sweep's configs share most of their sections, so each is dumped only once."""
    return "".join(_dumped(pickle.dumps(section)) for section in settings.items()) or "{}\n"


@functools.lru_cache(maxsize=256)
def _dumped(section: bytes) -> str:
    key, value = pickle.loads(section)
    return yaml.dump({key: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True  # two sections would use the same anchors


def _canonical(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return value

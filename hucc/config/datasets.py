"""Checks that a run can learn from `replay.dataset`. Does not import torch."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hucc.config import Config
from hucc.core.errors import ConfigError
from hucc.core.spaces import Array, Field, Spaces
from hucc.envs.wrappers.chain import WrapperStack
from hucc.envs.wrappers.config import BatchWrapperConfig
from hucc.replay.episodes import Dataset, fields_of, ranges_of
from hucc_launch.common.settings import flat_items, is_under

Settings = Mapping[str, Any]

# The env's keys that fill a column which only the learner sees.
COLUMN_KEYS = {"clip_rewards": "shaping", "life_loss": "life_lost"}
_CHECKED_SEPARATELY = ("id", "wrappers", *COLUMN_KEYS)
# A step means the same whatever these are. `library` is a path, which differs between machines.
_MAY_DIFFER = ("eval", "workers", "threads", "info", "max_episode_steps", "library")
_REMEDY = "Change the run's env, or name another dataset."


def require_fitting(config: Config, dataset: Dataset, env: Spaces | None) -> None:
    """Raises ConfigError unless the dataset has what the run's env would give.

    `env` has the spaces before hucc's wrappers, or is None if they are not known yet.
    """
    faults = _other_settings(config, dataset)
    if env:
        stack = WrapperStack(config.env.batch_wrappers[: applied_wrappers(dataset)], env)
        faults = itertools.chain(faults, _other_spaces(dataset, stack.spaces))
    if fault := next(faults, None):
        raise ConfigError(f"replay.dataset: {dataset.name} {fault}")


def applied_wrappers(dataset: Dataset) -> int:
    """Returns how many of hucc's wrappers have already changed the observations and actions."""
    return len(_wrappers(dataset.env, huccs=True)) if dataset.format == 1 else 0


def _env_of(config: Config) -> Settings:
    env: Settings = config.secrets.with_texts(config.to_dict())["env"]
    return env


def _wrappers(env: Settings, huccs: bool) -> list[Settings]:
    """Returns either hucc's wrappers or Gymnasium's."""
    every = ({"kind": each} if isinstance(each, str) else each for each in env.get("wrappers", ()))
    return [each for each in every if (each["kind"] in BatchWrapperConfig.kinds()) == huccs]


def _other_settings(config: Config, dataset: Dataset) -> Iterator[str]:
    ours, theirs = _env_of(config), dataset.env
    if ours.get("id") and theirs.get("id") and not _is_same_task(ours["id"], theirs["id"]):
        yield f"is of {theirs['id']}, and env.id is {ours['id']}. {_REMEDY}"
    if ours["kind"] == theirs.get("kind"):
        yield from _other_env_keys(dict(flat_items(ours)), dict(flat_items(dict(theirs))))
    if theirs:
        pair = _wrappers(ours, huccs=False), _wrappers(theirs, huccs=False)
        yield from _other_wrappers(*pair, lists_defaults=dataset.format is None)
    if count := applied_wrappers(dataset):
        applied = _wrappers(theirs, huccs=True)
        if any(each["kind"] == "normalize" for each in applied):
            yield (
                "has format 1, so the wrapper normalize has changed its observations, by "
                "statistics that it lacks. Collect it again."
            )
        yield from _other_wrappers(_wrappers(ours, huccs=True)[:count], applied)
    for key in COLUMN_KEYS:
        if ours.get(key) and (dataset.format == 1 or not theirs.get(key)):
            yield f"does not tell the effect of env.{key}. Set that to false, or collect it again."


def _is_same_task(first: str, second: str) -> bool:
    """Compares two envs' names without module or namespace, and their versions if both have one."""
    names = [re.sub(r".*[:/]", "", each).lower() for each in (first, second)]
    bare = [re.sub(r"-v\d+$", "", name) for name in names]
    return names[0] in (names[1], bare[1]) or names[1] == bare[0]


def _other_env_keys(ours: Settings, theirs: Settings) -> Iterator[str]:
    """Any such key may change the rewards or the dynamics, which the spaces would not show."""
    for key in {**ours, **theirs}:
        is_known = key in theirs or key.startswith("args.")  # older datasets lack newer keys
        is_compared = is_known and not is_under(key, (*_CHECKED_SEPARATELY, *_MAY_DIFFER))
        if is_compared and ours.get(key) != theirs.get(key):
            yield (
                f"was collected with env.{key}={theirs.get(key)}, and this run has "
                f"{ours.get(key)}. {_REMEDY} To score on another value, set it under env.eval."
            )


def _other_wrappers(
    ours: Sequence[Settings], theirs: Sequence[Settings], lists_defaults: bool = False
) -> Iterator[str]:
    def name(wrapper: Settings | None) -> str:
        return f"the wrapper {wrapper['kind'].rpartition(':')[2]}" if wrapper else "no wrapper"

    for own, other in itertools.zip_longest(ours, theirs):
        if name(own) != name(other):
            yield f"has {name(other)} where env.wrappers has {name(own)}. {_REMEDY}"
            return
        for key in own if lists_defaults else {**own, **other}:
            if key != "kind" and own.get(key) != other.get(key):
                yield (
                    f"has {name(other)} with {key}={other.get(key)}, and env.wrappers has "
                    f"{key}={own.get(key)}. {_REMEDY}"
                )


def _other_spaces(dataset: Dataset, env: Spaces) -> Iterator[str]:
    def shown(name: str, field: Field | None) -> str:
        return f"{name} {field.dtype}{list(field.shape)}" if field else f"no {name}"

    fields, ranges = fields_of(env), ranges_of(env)
    for name in fields | dataset.fields:
        own, other = fields.get(name), dataset.fields.get(name)
        if not (own and other and _is_like(own, other)):
            yield f"has {shown(name, other)}, and the env has {shown(name, own)}. {_REMEDY}"
        elif name in dataset.ranges and not _is_close(dataset.ranges[name], ranges[name]):
            yield (
                f"has {name} from {_span(dataset.ranges[name])}, and the env from "
                f"{_span(ranges[name])}. {_REMEDY}"
            )


def _is_like(own: Field, other: Field) -> bool:
    are_floats = {np.dtype(each.dtype).kind == "f" for each in (own, other)}
    return own.shape == other.shape and len(are_floats) == 1


def _is_close(first: Array, second: Array) -> bool:
    huge = np.finfo(np.float32).max  # some envs use this value to mean infinity
    return np.allclose(*(np.clip(each.astype(float), -huge, huge) for each in (first, second)))


def _span(ends: Array) -> str:
    def end(values: Array) -> str:
        values = np.ravel(values)
        return f"{values[0]:g}" if (values == values[0]).all() else np.array2string(values, 999, 3)

    return f"{end(ends[0])} to {end(ends[1])}"

"""Finds a user's Gymnasium wrapper that carries state from one episode to the next.

An env plays the same seeded steps twice. A wrapper with such state acts differently the second
time, or ends with other attributes. A new env plays them too, so that a wrapper which is merely
random is not blamed.
"""

import contextlib
import copy
import functools
import io
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from hucc.envs.conformance import Player
from hucc.envs.layers import is_gymnasiums, undeclared
from hucc.envs.vector import VectorEnv

_STEPS = 32
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_TRANSFORMERS = gymnasium.ObservationWrapper, gymnasium.ActionWrapper, gymnasium.RewardWrapper

# Builds an env, and returns its layers from the inside outwards, and the vector env that steps it.
Build = Callable[[], tuple[list[Any], VectorEnv]]


class State(NamedTuple):
    wrapper: type
    attribute: str | None  # None if the state has shown in what the wrapper does


class _Event(NamedTuple):
    """An action that a layer has passed inwards, or a result that it has passed outwards."""

    layer: int
    value: Any


class _Trace(NamedTuple):
    events: list[_Event]
    attributes: list[dict[str, bytes]]  # of each layer, after the last step

    def values(self, layer: int, kind: str) -> list[Any]:
        return [value for index, value in self.events if index == layer and value[0] == kind]


def suspects(layers: list[Any]) -> list[int]:
    """Returns the indices of the wrappers that run code which is not Gymnasium's."""
    first = len(layers) - len(undeclared(layers))
    return [
        index
        for index, each in enumerate(layers[first:], first)
        if not (is_gymnasiums(type(each)) and is_gymnasiums(vars(each).get("func", type(each))))
    ]


def lasting_state(build: Build) -> State | None:
    """Returns state that outlasts a reset, if a wrapper shows any."""
    generators = random.getstate(), np.random.get_state()
    try:
        with _tracing(build) as (layers, play):
            first, second = play(), play()
        with _tracing(build) as (_, play):
            traces = first, second, play()
    except Exception:  # training reports the env's own errors
        return None
    finally:
        random.setstate(generators[0])
        np.random.set_state(generators[1])
    return _in_behaviour(layers, *traces) or _in_attributes(layers, *traces)


def _in_behaviour(layers: list[Any], first: _Trace, second: _Trace, new: _Trace) -> State | None:
    """Blames the layer from which the first difference comes."""
    for event, again, anew in zip(first.events, second.events, new.events, strict=False):
        if not _same(event, anew):
            return None
        if not _same(event, again):
            layer = max(event.layer, again.layer)
            return State(type(layers[layer]), None) if layer in suspects(layers) else None
    return None


def _in_attributes(layers: list[Any], first: _Trace, second: _Trace, new: _Trace) -> State | None:
    """Finds state that would show only later. A wrapper that only watches may keep any."""
    for index in suspects(layers):
        wrapper, inner_results = layers[index], first.values(index - 1, "result")
        only_watches = (
            not isinstance(wrapper, _TRANSFORMERS)
            and _same(first.values(index, "result"), inner_results)
            and _same(first.values(index, "action"), first.values(index + 1, "action"))
        )
        if only_watches or getattr(type(wrapper), "stateless", False):
            continue
        if not _same(second.values(index - 1, "result"), inner_results):
            continue
        for name, value in first.attributes[index].items():
            if new.attributes[index].get(name) == value != second.attributes[index].get(name):
                return State(type(wrapper), name)
    return None


@contextlib.contextmanager
def _tracing(build: Build) -> Iterator[tuple[list[Any], Callable[[], _Trace]]]:
    """Yields a new env's layers, and a function that plays it from the same seeds each time."""
    layers, envs = build()
    events: list[_Event] = []
    wrappers: dict[int, Any] = {index: vars(layers[index]) for index in suspects(layers)}
    generators = {
        index: {name: each for name, each in variables.items() if isinstance(each, _GENERATORS)}
        for index, variables in wrappers.items()
    }

    def reset(index: int, method: Callable[..., Any], **keywords: Any) -> Any:
        result = method(**keywords)
        events.append(_Event(index, ("result", copy.deepcopy(result[0]))))
        return result

    def step(index: int, method: Callable[..., Any], action: Any, *more: Any, **keys: Any) -> Any:
        events.append(_Event(index + 1, ("action", copy.deepcopy(action))))
        result = method(action, *more, **keys)
        events.append(_Event(index, ("result", *copy.deepcopy(result[:2]))))
        return result

    def play() -> _Trace:
        events.clear()
        random.seed(0)
        np.random.seed(0)
        for index, variables in wrappers.items():
            variables.update(copy.deepcopy(generators[index]))
        Player(envs, 0).play(_STEPS)
        return _Trace(list(events), [_pickled(wrappers.get(i, {})) for i in range(len(layers))])

    for index, layer in enumerate(layers):
        layer.reset = functools.partial(reset, index, layer.reset)
        layer.step = functools.partial(step, index, layer.step)
    with contextlib.closing(envs):
        yield layers, play


class _Pickler(pickle.Pickler):
    """Writes what a wrapper holds itself, without the envs and spaces that it refers to."""

    def persistent_id(self, value: Any) -> str | None:
        others = gymnasium.Env, gymnasium.vector.VectorEnv, gymnasium.Space, *_GENERATORS
        return "" if isinstance(value, others) else None


def _pickled(variables: dict[str, Any]) -> dict[str, bytes]:
    found = {}
    for name in sorted(variables.keys() - {"reset", "step"}):
        pickler = _Pickler(file := io.BytesIO())
        pickler.fast = True  # so that equal values give equal bytes
        with contextlib.suppress(Exception):  # such as an open file
            pickler.dump(variables[name])
            found[name] = file.getvalue()
    return found


def _same(first: Any, second: Any) -> bool:
    return data_equivalence(tuple(first), tuple(second), exact=True)

"""Refuses the Gymnasium wrappers with which a new run could not be saved or scored."""

import contextlib
import copy
import functools
import logging
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from hucc.core.action_spaces import mask_width
from hucc.core.errors import ConfigError
from hucc.core.spaces import MASK_KEY, Spaces
from hucc.envs.conformance import Player
from hucc.envs.layers import is_gymnasiums, layers_of, undeclared
from hucc.envs.scores import may_change_scores
from hucc.envs.vector import VectorEnv
from hucc.envs.wrappers.actions import has_mask

log = logging.getLogger(__name__)

_NORMALIZE = "Use hucc's own wrapper instead: env.wrappers=[normalize]."
_SCALE = "PPO can normalize returns itself, with agent.normalize_returns. Or scale by a constant."
# Gymnasium's wrappers that learn from all that they see, each with hucc's replacement.
_LEARNING = {
    wrappers.NormalizeObservation: _NORMALIZE,
    wrappers.vector.NormalizeObservation: _NORMALIZE,
    wrappers.NormalizeReward: _SCALE,
    wrappers.vector.NormalizeReward: _SCALE,
}
_DECLARE = "give its class `part_of_env = True`"
_TRIAL_STEPS = 32

# Builds a Gymnasium env, and returns it with the vector env that steps it.
Build = Callable[[], tuple[Any, VectorEnv]]


def check_class(cls: Any) -> None:
    """Raises ConfigError if this is one of Gymnasium's wrappers that keep statistics."""
    if cls in _LEARNING:
        raise _unsaved(cls, _LEARNING[cls])


def check_wrappers(env: Any, spaces: Spaces, build: Build) -> None:
    """Checks the wrappers of a single or vector env. hucc sees it with `spaces`."""
    layers = _all_layers(env)
    for layer in layers:
        remedy = next((text for cls, text in _LEARNING.items() if isinstance(layer, cls)), None)
        if remedy and layer.update_running_mean:
            raise _unsaved(type(layer), remedy)
    if mask_width(spaces.action) and not has_mask(spaces.observation):
        _refuse_hidden_mask(layers)
    if any(not is_gymnasiums(type(each)) for each in undeclared(layers)):
        _refuse_memory(build)
    if names := [type(each).__name__ for each in may_change_scores(layers)]:
        log.info(
            "Logged returns are the env's own, from before %s. If a wrapper defines the task, %s.",
            " and ".join(names),
            _DECLARE,
        )


def _unsaved(cls: type, remedy: str) -> ConfigError:
    return ConfigError(
        f"env: the wrapper {cls.__name__} keeps state from one episode to the next, which "
        f"checkpoints, evaluations and exported policies would lack. {remedy}"
    )


def _all_layers(env: Any) -> list[Any]:
    """Like `layers_of`, but it goes on into the first of the single envs that a vector env has."""
    bare, *outer = layers_of(env)
    if isinstance(bare, SyncVectorEnv):
        return [*layers_of(bare.envs[0]), *outer]
    if not isinstance(bare, AsyncVectorEnv):
        return [bare, *outer]
    with contextlib.closing(bare.env_fns[0]()) as single:
        layers = [*layers_of(single), *outer]
    if hidden := [each for each in may_change_scores(layers) if each not in outer]:
        raise ConfigError(
            f"env.vectorized: the wrapper {type(hidden[0]).__name__} runs inside an "
            "AsyncVectorEnv, where hucc cannot read the env's own rewards. Use a SyncVectorEnv, or "
            f"env.vectorized=false with env.workers. If it defines the task, {_DECLARE}."
        )
    return layers


def _refuse_hidden_mask(layers: list[Any]) -> None:
    def shows_mask(env: Any) -> bool:
        return has_mask(getattr(env, "single_observation_space", env.observation_space))

    filters = wrappers.FilterObservation, wrappers.vector.FilterObservation  # they name their keys
    for each in undeclared(layers):
        if shows_mask(each.env) and not shows_mask(each) and not isinstance(each, filters):
            raise ConfigError(
                f"env: the wrapper {type(each).__name__} removes the observation's {MASK_KEY}, so "
                "no agent could obey it. hucc's own wrappers, such as flatten, keep it. If every "
                f"action is then legal, {_DECLARE}."
            )


def _refuse_memory(build: Build) -> None:
    """Plays the same steps twice. A wrapper that shows them differently remembers the first time.

    That is, unless it differs in a new env too, in which case it is random.
    """
    generators, culprit = (random.getstate(), np.random.get_state()), None
    with contextlib.suppress(Exception):  # training reports the env's own errors
        with _recorded(build) as (layers, play):
            first, second = play(), play()
        index = next((i for i in range(len(layers)) if not _same(first[i], second[i])), 0)
        if layers[index] in undeclared(layers) and not is_gymnasiums(type(layers[index])):
            with _recorded(build) as (_, play):
                culprit = type(layers[index]) if _same(first[index], play()[index]) else None
    random.setstate(generators[0])
    np.random.set_state(generators[1])
    if culprit:
        raise _unsaved(
            culprit,
            f"Clear that state in its reset. For running statistics, use hucc's own wrapper: "
            f"env.wrappers=[normalize]. If the state is the env's, {_DECLARE}.",
        )


@contextlib.contextmanager
def _recorded(build: Build) -> Iterator[tuple[list[Any], Callable[[], list[list[Any]]]]]:
    """Yields a new env's layers, and a function that plays it and returns what each one showed."""
    env, envs = build()
    layers = _all_layers(env)
    shown: list[list[Any]] = [[] for _ in layers]

    def record(index: int, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        shown[index].append(copy.deepcopy(result[0]))
        return result

    def play() -> list[list[Any]]:
        shown[:] = [[] for _ in layers]
        random.seed(0)
        np.random.seed(0)
        Player(envs, 0).play(_TRIAL_STEPS)
        return list(shown)

    for index, layer in enumerate(layers):
        layer.reset = functools.partial(record, index, layer.reset)
        layer.step = functools.partial(record, index, layer.step)
    with contextlib.closing(envs):
        yield layers, play


def _same(first: list[Any], second: list[Any]) -> bool:
    return data_equivalence(tuple(first), tuple(second), exact=True)

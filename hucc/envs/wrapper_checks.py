"""Refuses the Gymnasium wrappers with which a new run could not be saved or scored."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from hucc.core.action_spaces import mask_width
from hucc.core.errors import ConfigError
from hucc.core.spaces import MASK_KEY, Spaces
from hucc.envs.layers import layers_of, undeclared
from hucc.envs.scores import may_change_scores
from hucc.envs.vector import VectorEnv
from hucc.envs.wrapper_state import State, lasting_state, suspects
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

    def build_layers() -> tuple[list[Any], VectorEnv]:
        built, envs = build()
        return _all_layers(built), envs

    if suspects(layers) and (state := lasting_state(build_layers)):
        raise _state_error(state)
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


def _state_error(state: State) -> ConfigError:
    remedy = (
        "Clear that state in its reset, or use hucc's own: env.wrappers=[normalize], "
        f"agent.normalize_returns or state_count_bonus. If it defines the task, {_DECLARE}."
    )
    if state.attribute:
        remedy = (
            f"It is in the attribute {state.attribute}. {remedy} If that attribute changes no "
            "observation, action or reward, give the class `stateless = True`."
        )
    return _unsaved(state.wrapper, remedy)

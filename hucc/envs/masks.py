"""Finds the action mask that an env gives beside its observation, and enforces any mask."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hucc.core.action_spaces import categories, flat_masks, mask_width
from hucc.core.errors import ConfigError, HuccError
from hucc.core.spaces import MASK_KEY, Array, Arrays, Layout, Spaces
from hucc.envs.layers import layers_of
from hucc.envs.wrappers.actions import has_mask


def mask_method(env: Any) -> Any:
    """Returns the `action_masks` of a single or vector env or of one of its wrappers, or None."""
    found = (getattr(layer, "action_masks", None) for layer in reversed(layers_of(env)))
    return next(filter(callable, found), None)


def gives_mask(env: Any, own: Spaces) -> bool | None:
    """Resolves `env.mask_from_info=null`, for which it may reset the env.

    Returns:
        Whether to take the mask from the info or the method. None if no mask has been seen yet.
    """
    if has_mask(own.observation):
        return False
    if not mask_width(own.action):
        return None
    if mask_method(env):
        return True
    for seed in (None, 0):  # some envs need a seed at first
        with contextlib.suppress(Exception):  # training reports the env's own errors
            return env.reset(seed=seed)[1].get(MASK_KEY) is not None or None
    return None


def refuse_late_mask(info: Mapping[str, Any]) -> None:
    """Raises ConfigError for a mask of an env in which `gives_mask` has found none."""
    if info.get(MASK_KEY) is not None:
        raise ConfigError(
            f"env.mask_from_info: the env gave info[{MASK_KEY!r}], which can be obeyed only if "
            "reset gives it too and the actions are discrete. To ignore it, set this to false."
        )


class MaskGuard:
    """Checks actions against the observation's mask, whichever agent has chosen them."""

    def __init__(self, spaces: Spaces) -> None:
        leaves = Layout(spaces.action, "action").leaves.items()
        found = {name: each for name, leaf in leaves if (each := categories(leaf.space))}
        sizes, starts = (np.concatenate(parts) for parts in zip(*found.values(), strict=True))
        self._space, self._discrete, self._width = spaces.action, list(found), int(sizes.sum())
        self._firsts = sizes.cumsum() - sizes  # of each element's columns in the mask
        self._offsets = self._firsts - starts
        observation: Any = spaces.observation
        self._mask = Layout(observation[MASK_KEY], f"obs.{MASK_KEY}")

    @classmethod
    def of(cls, spaces: Spaces) -> "MaskGuard | None":
        """Returns None if there is no mask, or it has a form that only a user's agent can read."""
        if not (has_mask(spaces.observation) and mask_width(spaces.action)):
            return None
        guard = cls(spaces)
        blank = {name: np.zeros((1, *field.shape)) for name, field in guard._mask.fields.items()}
        try:
            guard._masks(blank, 1)
        except ConfigError:
            return None
        return guard

    def empty_rows(self, observation: Arrays) -> Array:
        """Returns whether each row's mask allows no value for some element of the action."""
        masks = self._masks(observation, len(next(iter(observation.values())))) != 0
        return np.logical_not(np.logical_or.reduceat(masks, self._firsts, 1).all(1))

    def check(self, observation: Arrays, actions: Arrays, unused: Array | bool = False) -> None:
        """Raises HuccError for an illegal action, except in the rows whose action is `unused`."""
        rows = len(actions[self._discrete[0]])
        chosen = np.concatenate([actions[name].reshape(rows, -1) for name in self._discrete], 1)
        columns = (chosen + self._offsets) % self._width
        is_legal = self._masks(observation, rows)[np.arange(rows)[:, None], columns].all(1) | unused
        if is_legal.all():
            return
        row = is_legal.argmin()
        if self.empty_rows(observation)[row]:
            raise HuccError(
                "env: its action mask allows no action, although the episode has not ended. Allow "
                "at least one value of each element, such as a pass, or end the episode."
            )
        raise HuccError(
            f"agent: it chose {chosen[row].tolist()}, which the env's action mask forbids. Make "
            f"its act and greedy obey observation[{MASK_KEY!r}]. To ignore a mask in the env's "
            "info, set env.mask_from_info=false."
        )

    def _masks(self, observation: Arrays, rows: int) -> Array:
        masks = self._mask.nest(observation)
        if isinstance(masks, np.ndarray) and masks.size == rows * self._width:
            return masks.reshape(rows, -1)
        return flat_masks(masks, self._space, rows, self._width)

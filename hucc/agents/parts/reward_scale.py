"""Scales rewards by the running deviation of the discounted return, as XQC does."""

import math
from typing import Any

import numpy as np

from hucc.core.spaces import Array, Arrays
from hucc.envs.wrappers.base import SHARED_LOCK, Wrapper, WrapperContext
from hucc.envs.wrappers.standard import Normalize, update_moments

_MOMENTS = "return_moments"


class ReturnStatistics(Wrapper):
    """Keeps each training env's discounted return, and the moments of all of them so far.

    It changes nothing, so the replay holds the true rewards.
    """

    merged = staticmethod(Normalize.merged)

    def __init__(self, context: WrapperContext, gamma: float) -> None:
        super().__init__(context)
        self._gamma, self._training = gamma, context.training
        self._moments = context.shared.setdefault(_MOMENTS, np.zeros((3, 1)))
        self.state = {"return": np.zeros(context.size)}

    def advance(self, observation: Any, outcome: Arrays) -> Any:
        if self._training and (stepped := ~outcome["idle"]).any():
            returns, goes_on = self.state["return"], ~(outcome["terminated"] | outcome["truncated"])
            following = self._gamma * goes_on * returns + outcome["reward"] + outcome["shaping"]
            returns[stepped] = following[stepped]
            with SHARED_LOCK:
                update_moments(self._moments, returns[stepped, None])
        return observation


def count_returns(shared: Arrays, rewards: Array, discounts: Array) -> None:
    """Adds the returns of further episodes to the statistics. Both arrays are [steps, episodes]."""
    returns = rewards.astype(np.float64)
    for step in range(1, len(returns)):
        returns[step] += discounts[step] * returns[step - 1]
    with SHARED_LOCK:
        update_moments(shared[_MOMENTS], returns.reshape(-1, 1))


def return_deviation(shared: Arrays) -> float:
    """Returns the deviation that `ReturnStatistics` has seen, or 1 while no returns differ."""
    with SHARED_LOCK:
        moments: Array = shared[_MOMENTS][:, 0].copy()
    count, _, squares = moments
    return math.sqrt(squares / count + 1e-8) if squares > 0 else 1.0

"""A goal space, its subsets, and what a skill sees. D is its features, and K its subsets."""

import itertools
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from hucc.agents.skills.config import GoalsConfig
from hucc.core.errors import ConfigError
from hucc.core.spaces import GOAL_KEY, Array, unbounded

BODY_KEY = "observation"


def lacks_goal_space(space: Space[Any]) -> str | None:
    parts = space.spaces if isinstance(space, Dict) else {}
    found = (parts.get(key) for key in (BODY_KEY, GOAL_KEY))
    if all(isinstance(part, Box) and len(part.shape) == 1 for part in found):
        return None
    return f"a Dict observation with the vectors `{BODY_KEY}` and `{GOAL_KEY}`"


class GoalSpace:
    def __init__(self, config: GoalsConfig, observation: Space[Any]) -> None:
        assert isinstance(observation, Dict)
        (body,), (self.size,) = (observation[key].shape or () for key in (BODY_KEY, GOAL_KEY))
        groups = config.groups
        low, high = np.array([pair for group in groups for pair in group.ranges], np.float32).T
        if len(low) != self.size:
            raise ConfigError(
                f"agent.goals.groups: they have {len(low)} ranges, and the env's {GOAL_KEY} has "
                f"{self.size} features. Give a range for each, or use the env that they are for."
            )
        if max(config.unseen, default=0) >= body:
            raise ConfigError(f"agent.goals.unseen: `{BODY_KEY}` has elements 0 to {body - 1}.")
        self.middle, self.half = (high + low) / 2, (high - low) / 2
        group_of = np.array([i for i, group in enumerate(groups) for _ in group.ranges])
        self.relative = np.array([groups[i].relative for i in group_of], np.float32)
        self.seen = np.delete(np.arange(body), config.unseen)

        indices = range(len(groups))
        subsets = [each for size in indices for each in itertools.combinations(indices, size + 1)]
        self.names = [tuple(groups[i].name for i in subset) for subset in subsets]  # small first
        self.masks: Array = np.array([np.isin(group_of, s) for s in subsets], np.float32)  # [K, D]

    @property
    def skill_observation(self) -> Dict:
        """The body's state, the subset's mask, and the masked goal less the features."""
        parts = [(BODY_KEY, len(self.seen)), ("mask", self.size), ("offset", self.size)]
        return Dict([(key, unbounded(size)) for key, size in parts])

"""A goal space with D features and K subsets, and the observation of the skill policy."""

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
                f"agent.goals.groups: the groups have {len(low)} ranges, and the env's {GOAL_KEY} "
                f"has {self.size} features. Give one range per feature, or use the env that the "
                "groups were written for."
            )
        if max(config.unseen, default=0) >= body:
            raise ConfigError(
                f"agent.goals.unseen: an index is out of range for `{BODY_KEY}`. "
                f"Use indices from 0 to {body - 1}."
            )
        self.middle, self.half = (high + low) / 2, (high - low) / 2
        group_of = np.array([i for i, group in enumerate(groups) for _ in group.ranges])
        self.relative = np.array([groups[i].relative for i in group_of], np.float32)
        self.seen = np.delete(np.arange(body), config.unseen)

        indices = range(len(groups))
        # The subsets are ordered by size, smallest first.
        subsets = [each for size in indices for each in itertools.combinations(indices, size + 1)]
        self.names = [tuple(groups[i].name for i in subset) for subset in subsets]
        self.masks: Array = np.array([np.isin(group_of, s) for s in subsets], np.float32)  # [K, D]

    @property
    def skill_observation(self) -> Dict:
        """The skill policy's input: the body state, the subset's mask and the offset to the goal.

        The offset is the goal minus the current features, and is zero outside the subset.
        """
        parts = [(BODY_KEY, len(self.seen)), ("mask", self.size), ("offset", self.size)]
        return Dict([(key, unbounded(size)) for key, size in parts])

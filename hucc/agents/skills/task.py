from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete

from hucc.agents.skills.config import SkillsConfig
from hucc.agents.skills.goals import BODY_KEY, GoalSpace
from hucc.core.spaces import GOAL_KEY, Array, Arrays
from hucc.envs.wrappers.base import Wrapper, WrapperContext

# Side channels: the goal's outcome in the last step, and the number of groups in the current goal.
ATTEMPT_KEY, GROUPS_KEY = "_attempt", "_groups"
IN_PROGRESS, REACHED, MISSED = range(3)


class GoalTask(Wrapper):
    """Sets one goal after another, and rewards progress towards the current goal.

    The episode continues when a goal is reached or missed. If the env terminates, that counts as a
    fall, with a reward of -1.
    """

    replaces_reward = True

    def __init__(self, context: WrapperContext, config: SkillsConfig) -> None:
        super().__init__(context)
        self._config, self._training = config, context.training
        self._goals = goals = GoalSpace(config.goals, context.spaces.observation)
        outer = Dict(
            [
                *goals.skill_observation.items(),
                (ATTEMPT_KEY, Discrete(3)),
                (GROUPS_KEY, Discrete(len(config.goals.groups), start=1)),
            ]
        )
        self.spaces, self.stacks = context.spaces._replace(observation=outer), ()
        self._run_steps = context.shared.setdefault("steps", np.zeros((), np.int64))
        self._subset_sizes = np.array([len(names) for names in goals.names])
        self._squared_action = np.zeros(context.size, np.float32)
        self._mask = self.state["mask"] = np.zeros((context.size, goals.size), np.float32)
        self._goal = self.state["goal"] = np.zeros((context.size, goals.size), np.float32)
        self._distance = self.state["distance"] = np.zeros(context.size, np.float32)
        self._groups = self.state["groups"] = np.zeros(context.size, np.int64)
        self._age = self.state["age"] = np.zeros(context.size, np.int64)
        self._key = self.state["key"] = np.zeros(2, np.uint64)  # the seed and a draw counter

    def seed(self, seed: int) -> None:
        self._key[:] = seed, 0

    def action(self, actions: Array) -> Array:
        self._squared_action = np.square(actions).reshape(len(actions), -1).sum(1)
        return actions

    def begin(self, observation: Any, rows: Array) -> Any:
        self._draw(rows, observation[GOAL_KEY])
        return self._observe(observation, rows, np.full(len(rows), IN_PROGRESS))

    def advance(self, observation: Any, outcome: Arrays) -> Any:
        config, features = self._config, observation[GOAL_KEY]
        if self._training:
            self._run_steps += len(features)
        distance = self._distance_of(features, slice(None))
        progress = self._distance - distance - config.action_cost * self._squared_action
        fell = outcome["terminated"]
        outcome["reward"][:] = np.where(fell, -1, progress)
        self._distance[:] = distance
        self._age += 1

        reached = (distance < config.tolerance) & ~fell
        over = reached | fell | (self._age >= config.goal_steps)
        if len(rows := np.flatnonzero(over)):
            self._draw(rows, features[rows])
        attempt = np.where(reached, REACHED, np.where(over, MISSED, IN_PROGRESS))
        return self._observe(observation, slice(None), attempt)

    def _draw(self, rows: Array, features: Array) -> None:
        goals, every = self._goals, self._config.curriculum_steps
        self._key[1] += 1
        rng = np.random.default_rng(self._key)
        largest = 1 + self._run_steps // every if self._training and every else goals.size
        admitted = np.count_nonzero(self._subset_sizes <= largest)
        subsets = rng.integers(admitted, size=len(rows))
        self._mask[rows], self._groups[rows] = goals.masks[subsets], self._subset_sizes[subsets]
        unit = rng.uniform(-1, 1, features.shape)
        self._goal[rows] = goals.middle + goals.half * unit + goals.relative * features
        self._distance[rows] = self._distance_of(features, rows)
        self._age[rows] = 0

    def _offset(self, features: Array, rows: Array | slice) -> Array:
        offset: Array = (self._goal[rows] - features) * self._mask[rows]
        return offset

    def _distance_of(self, features: Array, rows: Array | slice) -> Array:
        """Returns the distance to the goal, with each feature divided by half of its range."""
        distance: Array = np.linalg.norm(self._offset(features, rows) / self._goals.half, axis=1)
        return distance

    def _observe(self, observation: Any, rows: Array | slice, attempt: Array) -> Arrays:
        return {
            BODY_KEY: observation[BODY_KEY][:, self._goals.seen],
            "mask": self._mask[rows],
            "offset": self._offset(observation[GOAL_KEY], rows),
            ATTEMPT_KEY: attempt,
            GROUPS_KEY: self._groups[rows],
        }

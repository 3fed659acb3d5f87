from pathlib import Path

from gymnasium.spaces import Dict, Discrete

from hucc.agents.built_in import BuiltInAgent
from hucc.agents.hsd3.config import Hsd3Config
from hucc.agents.hsd3.policy import HierarchicalPolicy
from hucc.core.spaces import (
    GOAL_KEY,
    Spaces,
    unbounded,
)
from hucc.models.tree import EnsembleSpec, PretrainedSpec, SpacesTree
from hucc.replay.writers import NStep, Writer


class Hsd3(BuiltInAgent[Hsd3Config]):
    """A hierarchical agent that makes a high-level decision every `interval` steps.

    Attributes:
        masks: [subsets, features], which marks the features of each subset.
    """

    policy_part: HierarchicalPolicy
    side_channels = (GOAL_KEY,)

    def __init__(self, config: Hsd3Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.policy_part = policy = HierarchicalPolicy(config, spaces)
        self.masks, self.actions = policy.masks, policy.actions
        self.high_level_layout = policy.high_level_layout

    def model_spaces(self) -> SpacesTree:
        (subsets, features), seen = self.masks.shape, self.high_level_layout.space
        decided = [("mask", unbounded(features)), ("goal", unbounded(features))]
        critic_input = Dict(
            [("observation", seen), *decided, ("phase", Discrete(self.config.interval))]
        )
        skill = Spaces(self.policy_part.goals.skill_observation, unbounded(2 * self.actions.size))
        return {
            "hi": {
                "pi_task": Spaces(seen, unbounded(subsets)),
                "pi_subgoal": Spaces(seen, unbounded(subsets * 2 * features)),
                "q": EnsembleSpec(Spaces(critic_input, unbounded(1)), 2),
            },
            "lo": {
                "pi": PretrainedSpec(skill, Path(self.config.skills or ""), "pi", "agent.skills")
            },
        }

    def writer(self) -> Writer:
        return NStep(self.config.interval, self.config.gamma)

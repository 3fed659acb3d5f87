from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from hucc.agents.config import lacks_continuous_actions
from hucc.agents.off_policy_config import Range
from hucc.agents.sac.config import SacConfig
from hucc.core.schema import Count, NotNegative, Positive, Section, Whole
from hucc.envs.wrappers.config import BatchWrapperConfig

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces
    from hucc.envs.wrappers.base import Wrapper, WrapperContext


class FeatureGroup(Section):
    """Consecutive features of `_goal_space`. A subset includes either all of them or none."""

    name: str
    ranges: Annotated[tuple[Range, ...], Field(min_length=1)]
    relative: bool = False  # if true, a goal is an offset from the features when it was set


class GoalsConfig(Section):
    groups: Annotated[tuple[FeatureGroup, ...], Field(max_length=8)]
    unseen: tuple[Whole, ...]  # elements of `observation` that skills don't see


def lacks_goals(spaces: "Spaces") -> str | None:
    from hucc.agents.skills.goals import lacks_goal_space

    return lacks_continuous_actions(spaces) or lacks_goal_space(spaces.observation)


class SkillsConfig(SacConfig):
    goals: GoalsConfig
    goal_steps: Count
    tolerance: Positive
    action_cost: NotNegative
    curriculum_steps: Whole

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        return lacks_goals(spaces)

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.skills.agent import Skills

        return Skills(self, spaces)

    def env_wrappers(self) -> Sequence[BatchWrapperConfig]:
        return [_GoalTaskConfig(kind="goals", skills=self), *super().env_wrappers()]

    @model_validator(mode="after")
    def _has_no_encoder(self) -> Self:
        if self.encoder_width:
            raise ValueError(
                "agent.encoder_width: agent=hsd3 takes only the skills' policy, so they can have "
                "no encoder. Remove it."
            )
        return self

    @model_validator(mode="after")
    def _has_groups(self) -> Self:
        if not self.goals.groups:
            raise ValueError(
                "agent.goals.groups: is empty. List the feature groups of the env's goal space, or "
                "use a preset such as experiment=pointmass_pretrain."
            )
        return self


class _GoalTaskConfig(BatchWrapperConfig):
    skills: SkillsConfig

    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.agents.skills.task import GoalTask

        return GoalTask(context, self.skills)

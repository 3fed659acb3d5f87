from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from hucc.agents.config import lacks_continuous_actions
from hucc.agents.off_policy_config import OffPolicyConfig, Range
from hucc.core.errors import ConfigError
from hucc.core.schedules import NotNegativeSchedule, Schedule
from hucc.core.schema import Count, Fraction, NotNegative, Number, Positive, Whole
from hucc.envs.wrappers.config import BatchWrapperConfig
from hucc.models.config import Width

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces
    from hucc.envs.wrappers.base import Wrapper, WrapperContext

LOG_STD_RANGE = (-5.0, 2.0)


class ActorCriticConfig(OffPolicyConfig):
    """The settings shared by SAC and TD3."""

    gamma: Fraction | None
    polyak: Fraction
    action_limit: Positive
    n_step: Annotated[Count, Field(le=10_000)]
    random_steps: Whole
    critics: Annotated[Count, Field(le=100)] = 2
    policy_delay: Annotated[Count, Field(le=100)] = 1
    joint_batch: bool = False
    scale_rewards: bool = False
    hindsight: Whole = 0
    encoder_width: Annotated[Width, Field(ge=2)] | None = None
    encoder_loss: Literal["critics", "policy", "both", "none"] = "critics"

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        return lacks_continuous_actions(spaces)

    def unused_keys(self) -> Mapping[str, str]:
        unused = dict(super().unused_keys())
        if not self.encoder_width:
            unused["agent.encoder_loss"] = "agent.encoder_width is null"
        return unused

    def owning_networks(self) -> Mapping[str, Sequence[str]]:
        policy = ["encoder", "pi"] if self.encoder_width else ["pi"]
        return {"agent.random_steps": policy, "log_temperatures": policy}

    def env_wrappers(self) -> Sequence[BatchWrapperConfig]:
        if not self.scale_rewards:
            return ()
        return [ReturnStatisticsConfig(kind="return_statistics", gamma=self.gamma or 0)]


class ReturnStatisticsConfig(BatchWrapperConfig):
    gamma: Fraction

    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.agents.parts.reward_scale import ReturnStatistics

        return ReturnStatistics(context, self.gamma)


def gamma_for(time_limit: int | None) -> float:
    """Returns the discount for episodes of this many steps (Hansen et al., 2024)."""
    if time_limit is None:
        raise ConfigError(
            "agent.gamma: null takes it from the env's time limit, and this env has none. "
            "Set agent.gamma, such as to 0.99."
        )
    return min(max(1 - 5 / time_limit, 0.95), 0.995)


class SacConfig(ActorCriticConfig):
    temperature: Positive
    temperature_lr: NotNegative
    temperature_lr_schedule: NotNegativeSchedule = Schedule(values=(1,))
    target_entropy: Number
    log_std_range: Range = LOG_STD_RANGE

    built_in_learner = "hucc.agents.sac:SacLearner"

    def unused_keys(self) -> Mapping[str, str]:
        unused = dict(super().unused_keys())
        if not self.temperature_lr:
            keys = "agent.target_entropy", "agent.temperature_lr_schedule"
            unused |= dict.fromkeys(keys, "agent.temperature_lr is 0")
        return unused

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.sac.agent import Sac

        return Sac(self, spaces)

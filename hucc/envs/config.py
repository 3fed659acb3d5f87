from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import ConfigDict, Field

from hucc.schema import Choice, Count, Whole

if TYPE_CHECKING:
    from hucc.envs.vector import VectorEnv

EpisodeSteps = Annotated[Count, Field(lt=2**31)]


class EnvConfig(Choice):
    @abstractmethod
    def build(self, size: int) -> "VectorEnv": ...


class CartPoleConfig(EnvConfig):
    max_episode_steps: EpisodeSteps

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled import cartpole

        return cartpole(size, self.max_episode_steps)


class WrapperConfig(Choice):
    """One of gymnasium.wrappers, or `module:Class`. Further keys are its arguments."""

    model_config = ConfigDict(extra="allow")


class GymConfig(EnvConfig):
    id: str
    args: dict[str, Any]
    max_episode_steps: EpisodeSteps | None
    wrappers: tuple[WrapperConfig, ...]
    workers: Annotated[Whole, Field(le=1024)]

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.gym import gym_envs

        return gym_envs(self, size)

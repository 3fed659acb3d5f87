from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated

from pydantic import ConfigDict, Field

from hucc.schema import Choice, Count, Plain, Whole

if TYPE_CHECKING:
    from hucc.envs.vector import VectorEnv

EpisodeSteps = Annotated[Count, Field(lt=2**31)]


class EnvConfig(Choice):
    @abstractmethod
    def build(self, size: int) -> "VectorEnv": ...

    def build_for_video(self) -> "VectorEnv":
        """One env that can render."""
        return self.build(1)

    def check(self) -> None:
        """Raises ConfigError for what can be found wrong without building an env."""


class CartPoleConfig(EnvConfig):
    max_episode_steps: EpisodeSteps

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled import cartpole

        return cartpole(size, self.max_episode_steps)


class WrapperConfig(Choice):
    """One of gymnasium.wrappers, or `module:Class`. Further keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Plain] = Field(init=False)


class GymConfig(EnvConfig):
    id: str
    args: dict[str, Plain]
    max_episode_steps: EpisodeSteps | None
    wrappers: tuple[WrapperConfig, ...]
    workers: Annotated[Whole, Field(le=1024)]

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.gym import gym_envs

        return gym_envs(self, size)

    def check(self) -> None:
        from hucc.envs.gym import check_names

        check_names(self)

    def build_for_video(self) -> "VectorEnv":
        args = self.args | {"render_mode": "rgb_array"}
        return self.model_copy(update={"args": args, "workers": 0}).build(1)

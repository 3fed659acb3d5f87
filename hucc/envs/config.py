"""The base class of env configs, and the configs of envs that are not built into the core."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hucc.core.extras import require_extra
from hucc.core.schema import Choice, Count, Fraction, Number, Plain, Whole, merged
from hucc.envs.wrappers.config import AnyWrapper, BatchWrapperConfig, GymWrapperConfig
from hucc_launch.common.settings import flat_items

if TYPE_CHECKING:
    from hucc.envs.stepper import StepOptions
    from hucc.envs.vector import VectorEnv


EpisodeSteps = Annotated[Count, Field(lt=2**31)]
Parallel = Annotated[Whole, Field(le=1024)]


class EnvConfig(Choice):
    wrappers: tuple[AnyWrapper, ...] = ()
    eval: dict[str, Plain] = Field(default={})  # the settings that differ in evaluation

    takes_gym_wrappers: ClassVar[bool] = False
    is_compiled: ClassVar[bool] = False  # whether it is built into hucc's core
    is_team: ClassVar[bool] = False  # whether each row of its arrays is a player

    @abstractmethod
    def build(self, size: int) -> "VectorEnv":
        """Builds `size` envs, with Gymnasium's wrappers applied.

        hucc's wrappers are applied separately, because they share state across the whole run.
        """

    def build_for_video(self) -> "VectorEnv":
        """Builds one env that can render."""
        return self.build(1)

    def check(self) -> None:
        """Raises ConfigError for any mistake that can be detected without building an env."""

    def code_files(self) -> list[str]:
        """Returns the files, besides imported modules, that a sweep's code snapshot needs."""
        return []

    @property
    def is_safe_to_build(self) -> bool:
        """Whether building the env is known to be quick and safe on a login node."""
        return False

    def action_names(self) -> list[str] | None:
        """Returns the actions' labels for plots, if any. In a team env, the no-op is `pass`."""
        return None

    def for_evaluation(self) -> Self:
        """Returns this config with the overrides in `env.eval` applied."""
        if not self.eval:
            return self
        return self.parse(merged(self.to_dict(), self.eval) | {"eval": {}}, "env.eval")

    @property
    def gym_wrappers(self) -> list[GymWrapperConfig]:
        return [each for each in self.wrappers if isinstance(each, GymWrapperConfig)]

    @property
    def batch_wrappers(self) -> list[BatchWrapperConfig]:
        return [each for each in self.wrappers if isinstance(each, BatchWrapperConfig)]

    @model_validator(mode="after")
    def _wrappers_fit(self) -> Self:
        own = ", ".join(BatchWrapperConfig.kinds())
        if self.gym_wrappers and not self.takes_gym_wrappers:
            raise ValueError(
                f"env.wrappers: {self.gym_wrappers[0].kind} is not one of {own}, which are the "
                "only wrappers that this env supports. Gymnasium's wrappers need env=gym with "
                "env.vectorized=false."
            )
        if list(self.wrappers) != [*self.gym_wrappers, *self.batch_wrappers]:
            raise ValueError(f"env.wrappers: put Gymnasium's wrappers before hucc's ({own}).")
        if "kind" in self.eval:
            raise ValueError(
                "env.eval.kind: evaluation must use the same kind of env as training. Remove it."
            )
        if self.eval and self.for_evaluation().batch_wrappers != self.batch_wrappers:
            raise ValueError(
                f"env.eval.wrappers: hucc's wrappers ({own}) must be the same as in training."
            )
        return self


def _reductions(settings: dict[str, Any]) -> dict[str, Any]:
    for key, how in flat_items(settings):
        if how not in ("last", "sum", "max"):
            raise ValueError(f"env.info.{key}: should be last, sum or max, not {how!r}.")
    return settings


class InfoEnvConfig(EnvConfig):
    """An env whose steps have an `info`."""

    info: Annotated[dict[str, Plain], AfterValidator(_reductions)] = Field(default={})


class MaybeTeamConfig(EnvConfig):
    """An env that hucc does not know, whose user says whether it has several players."""

    team: bool | None = None

    @property
    def is_team(self) -> bool:  # type: ignore[override]
        return bool(self.team)


class WrappedEnvConfig(InfoEnvConfig):
    """An env that may be inside Gymnasium's wrappers."""

    wrappers_end_episodes: bool | None = None

    def step_options(self) -> "StepOptions":
        from hucc.envs.stepper import StepOptions

        return StepOptions(self.info, wrappers_end_episodes=bool(self.wrappers_end_episodes))


class GymConfig(WrappedEnvConfig, MaybeTeamConfig):
    id: str
    args: dict[str, Plain]
    max_episode_steps: EpisodeSteps | None
    workers: Parallel
    vectorized: bool
    autoreset_mode: Literal["next_step", "same_step", "disabled"] | None = None
    mask_from_info: bool | None = None

    @property
    def takes_gym_wrappers(self) -> bool:  # type: ignore[override]
        return not self.vectorized

    @property
    def is_safe_to_build(self) -> bool:
        from hucc.envs.gym import is_gymnasiums_own

        return is_gymnasiums_own(self)

    def step_options(self) -> "StepOptions":
        options = super().step_options()
        return options._replace(mask=self.mask_from_info, autoreset_mode=self.autoreset_mode)

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.gym import gym_envs

        return gym_envs(self, size)

    def build_for_video(self) -> "VectorEnv":
        from hucc.envs.gym import gym_env_for_video

        return gym_env_for_video(self)

    def check(self) -> None:
        from hucc.envs.gym import check_names

        check_names(self)


def _absolute(name: str | Path) -> str:
    return str(Path(name).expanduser().resolve())


class NativeConfig(MaybeTeamConfig):
    library: Annotated[str | Path, AfterValidator(_absolute)]
    args: dict[str, Number]
    max_episode_steps: EpisodeSteps | None

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.library import library_envs

        return library_envs(self, size)

    def check(self) -> None:
        from hucc.envs.library import library_file

        library_file(self)

    def code_files(self) -> list[str]:
        return [str(self.library)]


class BiskConfig(WrappedEnvConfig):
    id: str | None
    robot: str
    args: dict[str, Plain]
    max_episode_steps: EpisodeSteps | None
    workers: Parallel

    takes_gym_wrappers = True

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.bisk import bisk_maker
        from hucc.envs.single import single_envs

        options = self.step_options()
        return single_envs(bisk_maker(self), self.gym_wrappers, options, size, self.workers)

    def build_for_video(self) -> "VectorEnv":
        from hucc.envs.bisk import bisk_maker
        from hucc.envs.single import mujoco_env_for_video

        return mujoco_env_for_video(bisk_maker(self), self.gym_wrappers, self.step_options())

    def check(self) -> None:
        from hucc.envs.bisk import bisk_maker

        bisk_maker(self)


class AtariConfig(InfoEnvConfig):
    id: str
    life_loss: bool
    clip_rewards: bool
    sticky_actions: Fraction
    args: dict[str, Plain]
    threads: Parallel

    @property
    def is_safe_to_build(self) -> bool:
        return True

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.atari import atari_envs

        return atari_envs(self, size)

    def build_for_video(self) -> "VectorEnv":
        from hucc.envs.atari import atari_envs

        return atari_envs(self, 1, for_video=True)

    def check(self) -> None:
        from hucc.envs.atari import rom_name

        rom_name(self.id)


class EnvPoolConfig(InfoEnvConfig, MaybeTeamConfig):
    id: str
    args: dict[str, Plain]
    threads: Parallel
    mask_from_info: bool | None = None

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.envpool import pool_envs

        return pool_envs(self, size)

    def build_for_video(self) -> "VectorEnv":
        return self.model_copy(update={"args": self.args | {"render_mode": "rgb_array"}}).build(1)

    def check(self) -> None:
        require_extra("envpool", "envpool")

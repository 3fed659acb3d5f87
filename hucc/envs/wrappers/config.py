"""Configs of the entries of `env.wrappers`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, SerializeAsAny, model_validator

from hucc.core.schema import Choice, Count, Number, Plain, Positive, Whole

if TYPE_CHECKING:
    from hucc.envs.wrappers.base import Wrapper, WrapperContext


class GymWrapperConfig(Choice):
    """A class in gymnasium.wrappers, or `module:Class`. Keys besides `kind` are its arguments."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Plain] = Field(init=False)


class BatchWrapperConfig(Choice):
    keeps_rows: ClassVar[bool] = False  # whether a team env's arrays keep one row per player
    applies_statistics: ClassVar[bool] = False  # whether what it gives depends on them

    @abstractmethod
    def build(self, context: "WrapperContext") -> "Wrapper": ...

    @staticmethod
    def kinds() -> Mapping[str, type["BatchWrapperConfig"]]:
        return _BUILT_IN


class TimeConfig(BatchWrapperConfig):
    unit: Positive = 1000

    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.envs.wrappers.standard import Time

        return Time(context, self.unit)


class FlattenConfig(BatchWrapperConfig):
    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.envs.wrappers.standard import Flatten

        return Flatten(context)


class SelectConfig(BatchWrapperConfig):
    indices: Annotated[tuple[Whole, ...], Field(min_length=1)]

    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.envs.wrappers.standard import Select

        return Select(context, self.indices)


class FrameStackConfig(BatchWrapperConfig):
    depth: Annotated[Count, Field(ge=2, le=1024)] = 4

    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.envs.wrappers.standard import FrameStack

        return FrameStack(context, self.depth)


class NormalizeConfig(BatchWrapperConfig):
    clip: Positive = 10

    keeps_rows = applies_statistics = True

    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.envs.wrappers.standard import Normalize

        return Normalize(context, self.clip)


class GoalNormalizeConfig(NormalizeConfig):
    """What hucc makes of `normalize` in a run with hindsight."""

    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.envs.wrappers.standard import GoalNormalize

        return GoalNormalize(context, self.clip)


class RescaleActionConfig(BatchWrapperConfig):
    low: Number = -1
    high: Number = 1

    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.envs.wrappers.standard import RescaleAction

        return RescaleAction(context, self.low, self.high)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("env.wrappers: rescale_action's low should be less than its high.")
        return self


class ActionFormConfig(BatchWrapperConfig):
    """One of the wrappers in actions.py, which hucc adds by itself."""

    kind: Literal["byte_mask", "packed", "rounded", "joint"]
    players: int = 0

    def build(self, context: "WrapperContext") -> "Wrapper":
        from hucc.envs.wrappers.actions import ByteMask, JointActions, PackedActions

        if self.kind == "byte_mask":
            return ByteMask(context, self.players)
        if self.kind == "joint":
            return JointActions(context)
        return PackedActions(context, rounds_integers=self.kind == "rounded")


_BUILT_IN: dict[str, type[BatchWrapperConfig]] = {
    "time": TimeConfig,
    "flatten": FlattenConfig,
    "select": SelectConfig,
    "frame_stack": FrameStackConfig,
    "normalize": NormalizeConfig,
    "rescale_action": RescaleActionConfig,
}


def _typed(settings: Any) -> Any:
    settings = {"kind": settings} if isinstance(settings, str) else settings
    if not isinstance(settings, Mapping):
        return settings
    return _BUILT_IN.get(str(settings.get("kind")), GymWrapperConfig).parse(
        settings, "env.wrappers"
    )


AnyWrapper = Annotated[SerializeAsAny[Choice], BeforeValidator(_typed)]

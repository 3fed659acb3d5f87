from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field

from hucc.agents.config import BuiltInConfig
from hucc.core.schema import Count, Fraction, Number, Section, Whole

if TYPE_CHECKING:
    import torch

    from hucc.agents.parts.value_heads import ValueHead


def _increasing(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("should be [low, high], with low less than high")
    return bounds


Range = Annotated[tuple[Number, Number], AfterValidator(_increasing)]
Atoms = Annotated[Count, Field(ge=2, le=10_000)]


class ImageAugmentation(Section):
    shift: Annotated[Whole, Field(le=1000)] = 0
    intensity: Fraction = 0

    @property
    def is_on(self) -> bool:
        return bool(self.shift or self.intensity)


class OffPolicyConfig(BuiltInConfig):
    """The settings that the Q-learners share with SAC and TD3."""

    augment: ImageAugmentation = ImageAugmentation()
    critic_head: Literal["scalar", "categorical", "quantile"] = "scalar"
    atoms: Atoms = 101
    value_range: Range = (-5, 5)

    @property
    def critic_outputs(self) -> int:
        return 1 if self.critic_head == "scalar" else self.atoms

    def build_head(self, device: "torch.device") -> "ValueHead":
        from hucc.agents.parts.value_heads import CategoricalHead, QuantileHead, ScalarHead

        if self.critic_head == "categorical":
            return CategoricalHead(self.atoms, *self.value_range, device)
        return QuantileHead(self.atoms, device) if self.critic_head == "quantile" else ScalarHead()

    def unused_keys(self) -> Mapping[str, str]:
        unused, reason = dict(super().unused_keys()), f"agent.critic_head is {self.critic_head}"
        if self.critic_head == "scalar":
            unused["agent.atoms"] = reason
        if self.critic_head != "categorical":
            unused["agent.value_range"] = reason
        return unused

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from hucc.schema import Count, PerModule

if TYPE_CHECKING:
    from torch import nn

    from hucc.spaces import Spaces


class ModelConfig(PerModule):
    @abstractmethod
    def build(self, spaces: "Spaces") -> "nn.Module":
        """A module from a batch of observations to float32 [batch, flatdim(spaces.action)]."""


class MlpConfig(ModelConfig):
    hidden: tuple[Annotated[Count, Field(le=2**16)], ...]
    activation: Literal["relu", "tanh"]

    def build(self, spaces: "Spaces") -> "nn.Module":
        from hucc.models.mlp import Mlp

        return Mlp(spaces, self.hidden, self.activation)

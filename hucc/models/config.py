import itertools
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from hucc.core.schema import Count, PerModule

if TYPE_CHECKING:
    from torch import nn

    from hucc.core.spaces import Spaces

Width = Annotated[Count, Field(le=2**16)]
# "colours" means last if that axis has 1, 3 or 4 elements, and otherwise first.
ChannelAxis = Literal["auto", "first", "last", "colours"]
Padding = Literal["valid", "same"]


def _buildable(widths: tuple[int, ...]) -> tuple[int, ...]:
    """Rejects huge models, because a run builds its model before it estimates its memory."""
    if len(widths) > 256 or sum(a * b for a, b in itertools.pairwise(widths)) > 2**29:
        raise ValueError("should have at most 256 layers and 2^29 weights")
    return widths


Widths = Annotated[tuple[Width, ...], AfterValidator(_buildable)]


class ModelConfig(PerModule):
    """The base class for a network architecture's settings, the config keys under `model`."""

    @abstractmethod
    def build(self, spaces: "Spaces") -> "nn.Module":
        """Builds one network.

        Args:
            spaces: The network's input space, as `observation`, and its output space, as `action`.

        Returns:
            A module that maps a batch of observations, nested like `spaces.observation` with
            tensors of shape [batch, ...], to float32 [batch, flatdim(spaces.action)].

        Raises:
            ConfigError: If the architecture does not support the observation space.
        """

    def build_ensemble(self, spaces: "Spaces", size: int) -> "nn.Module":
        """Builds `size` independent networks as one module, with output [size, batch, outputs]."""
        from hucc.models.ensemble import Ensemble

        return Ensemble(self.build(spaces) for _ in range(size))

    def for_features(self) -> "ModelConfig":
        """Returns the settings of a network whose input is the vector that an encoder gives."""
        return self


class MlpConfig(ModelConfig):
    hidden: Widths
    activation: Literal["relu", "tanh", "gelu"]
    layer_norm: bool

    sees_input: ClassVar[bool] = False

    def build(self, spaces: "Spaces") -> "nn.Module":
        from hucc.models.mlp import Mlp

        return Mlp(
            spaces, self.hidden, self.activation, self.sees_input, layer_norm=self.layer_norm
        )

    def build_ensemble(self, spaces: "Spaces", size: int) -> "nn.Module":
        from hucc.models.mlp import Mlp

        if self.layer_norm:
            return super().build_ensemble(spaces, size)
        return Mlp(spaces, self.hidden, self.activation, self.sees_input, ensemble=size)


class D2rlConfig(MlpConfig):
    """An MLP in which every hidden layer also receives the input (Sinha et al., 2020)."""

    sees_input = True


class BatchNormMlpConfig(ModelConfig):
    hidden: Widths
    unit_weights: bool

    def build(self, spaces: "Spaces") -> "nn.Module":
        from hucc.models.batch_norm_mlp import BatchNormMlp

        return BatchNormMlp(spaces, self.hidden, self.unit_weights)


class CnnConfig(ModelConfig):
    convolutions: Annotated[tuple[tuple[Width, Width, Width], ...], Field(min_length=1)]
    hidden: Widths
    channel_axis: ChannelAxis = "auto"
    padding: Padding = "valid"

    def build(self, spaces: "Spaces") -> "nn.Module":
        from hucc.models.cnn import Cnn

        return Cnn(spaces, self.convolutions, self.hidden, self.channel_axis, self.padding)

    def for_features(self) -> ModelConfig:
        return _relu_mlp(self.hidden)


class ResnetConfig(ModelConfig):
    channels: Width
    head_channels: Width
    hidden: Widths
    channel_axis: ChannelAxis = "auto"

    def build(self, spaces: "Spaces") -> "nn.Module":
        from gymnasium.spaces import flatdim

        from hucc.models.resnet import Resnet

        sizes = self.channels, self.head_channels, self.hidden, flatdim(spaces.action)
        return Resnet(spaces.observation, *sizes, self.channel_axis)

    def for_features(self) -> ModelConfig:
        return _relu_mlp(self.hidden)


def _relu_mlp(hidden: tuple[int, ...]) -> MlpConfig:
    return MlpConfig(kind="mlp", hidden=hidden, activation="relu", layer_norm=False)

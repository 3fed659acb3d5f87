"""The learned model. A hidden state is a vector, or a stack of feature maps with model=resnet."""

import math
from typing import Any, NamedTuple

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn
from torch.nn import functional

from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.core.spaces import Layout, Spaces, unbounded
from hucc.models.config import MlpConfig, ModelConfig, ResnetConfig
from hucc.models.images import find_images
from hucc.models.initialization import scale_last_layer
from hucc.models.resnet import Block, Tower, convolution, dense_head, flat_features, head


class _Parts(NamedTuple):
    shape: tuple[int, ...]  # the shape of a hidden state
    representation: nn.Module
    dynamics: nn.Module  # takes states and actions
    prediction: nn.Module  # outputs the value logits followed by the policy logits
    features: nn.Module  # maps a hidden state to features for the value prefix
    width: int  # the number of those features
    prefix_head: nn.Module


class Network(nn.Module):
    """The representation, dynamics, prediction and value prefix networks.

    A `memory` tensor is the value prefix LSTM's h and c, concatenated. Its width is zero if
    `value_prefix` is off.
    """

    def __init__(self, config: EfficientZeroConfig, spaces: Spaces, model: ModelConfig) -> None:
        super().__init__()
        self.actions, self.bins = flatdim(spaces.action), 2 * config.support + 1
        lstm_width = config.lstm_width if config.value_prefix else 0
        parts = (
            _planar_parts(model, spaces, self.bins, lstm_width)
            if isinstance(model, ResnetConfig)
            else _vector_parts(model, spaces, self.bins, lstm_width, config.state_width)
        )
        self.channel_axis: Any = getattr(model, "channel_axis", "auto")
        self._images = find_images(Layout(spaces.observation), self.channel_axis)
        self.shape, self.memory_width = parts.shape, 2 * lstm_width
        self.representation, self.dynamics = parts.representation, parts.dynamics
        self.prediction, self.features = parts.prediction, parts.features
        self.lstm = nn.LSTMCell(parts.width, lstm_width) if lstm_width else None
        self.prefix_head = scale_last_layer(parts.prefix_head, 0)
        if config.consistency:
            *hidden, width = config.projection
            projector = dense_head(math.prod(self.shape), hidden, width)
            self.projector = nn.Sequential(nn.Flatten(), projector, nn.BatchNorm1d(width))
            self.predictor = dense_head(width, config.predictor, width)

    def predict(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the value logits and the policy logits."""
        outputs = self.prediction(states)
        return outputs[:, : self.bins], outputs[:, self.bins :]

    def step_lstm(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Steps the LSTM, if any. Returns the input of `prefix_head` and the next memory."""
        if self.lstm is None:
            return features, memory
        hidden, cell = self.lstm(features, memory.chunk(2, 1))
        return hidden, torch.cat([hidden, cell], 1)

    def __repr__(self) -> str:
        prefix = f"a value prefix by LSTM({self.memory_width // 2})" if self.lstm else "rewards"
        images = "".join(f"{image} > " for image in self._images.values())
        return f"{images}states of {'x'.join(map(str, self.shape))}, {prefix}, {self.bins} bins"


def _vector_parts(model: ModelConfig, spaces: Spaces, bins: int, lstm: int, width: int) -> _Parts:
    # An image model is used only for the representation. The other parts are MLPs.
    plain = model if isinstance(model, MlpConfig) else _mlp_like(model)
    actions = flatdim(spaces.action)

    def between(inputs: int, outputs: int) -> nn.Module:
        return plain.build(Spaces(unbounded(inputs), unbounded(outputs)))

    encoder = model.build(Spaces(spaces.observation, unbounded(width)))
    return _Parts(
        (width,),
        nn.Sequential(encoder, nn.LayerNorm(width, elementwise_affine=False)),
        _VectorDynamics(between(width + actions, width), actions),
        scale_last_layer(between(width, bins + actions), 0),
        nn.Identity(),
        width,
        nn.Linear(lstm, bins) if lstm else between(width, bins),
    )


def _mlp_like(model: ModelConfig) -> MlpConfig:
    own = getattr(model, "hidden", None)
    hidden = tuple(own) if isinstance(own, tuple | list) else (64, 64)
    return MlpConfig(kind="mlp", hidden=hidden, activation="relu", layer_norm=False)


class _VectorDynamics(nn.Module):
    def __init__(self, change: nn.Module, actions: int) -> None:
        super().__init__()
        self.change = change
        self.one_hot: Tensor
        self.register_buffer("one_hot", torch.eye(actions), persistent=False)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        change = self.change(torch.cat([states, self.one_hot.index_select(0, actions)], 1))
        return functional.layer_norm(states + change, states.shape[1:])


def _planar_parts(model: ResnetConfig, spaces: Spaces, bins: int, lstm: int) -> _Parts:
    tower, actions = (
        Tower(spaces.observation, model.channels, model.channel_axis),
        flatdim(spaces.action),
    )
    features, width = flat_features(tower.shape, model.head_channels)
    heads = (
        scale_last_layer(head(tower.shape, model.head_channels, model.hidden, n), 0)
        for n in (bins, actions)
    )
    before = [nn.BatchNorm1d(lstm), nn.ReLU()] if lstm else []
    return _Parts(
        tower.shape,
        tower,
        _PlanarDynamics(model.channels, actions),
        nn.Sequential(Block(model.channels, model.channels), _Concatenated(heads)),
        features,
        width,
        nn.Sequential(*before, dense_head(lstm or width, model.hidden, bins)),
    )


class _PlanarDynamics(nn.Module):
    def __init__(self, channels: int, actions: int) -> None:
        super().__init__()
        self.change, self.block = convolution(channels + 1, channels), Block(channels, channels)
        self._actions = actions

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        plane = (actions / self._actions).view(-1, 1, 1, 1).expand_as(states[:, :1])
        following: Tensor = self.block(
            (self.change(torch.cat([states, plane], 1)) + states).relu_()
        )
        return following


class _Concatenated(nn.ModuleList):
    def forward(self, x: Any) -> Tensor:
        return torch.cat([module(x) for module in self], 1)

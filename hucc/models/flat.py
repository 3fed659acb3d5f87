"""Lets a module that maps vectors to vectors take any observation."""

from typing import Any

import torch
from torch import Tensor, nn

from hucc.core.errors import ConfigError
from hucc.models.encoder import Encoder


class Flat(nn.Module):
    """Runs `network`, from [batch, encoder.width] to [batch, outputs], on encoded observations."""

    def __init__(self, encoder: Encoder, network: nn.Module, outputs: int) -> None:
        super().__init__()
        self.encoder, self.network, self.outputs = encoder, network, outputs

    def forward(self, observation: Any) -> Tensor:
        inputs = self.encoder(observation)
        output: Tensor = self.network(inputs)
        if not torch.onnx.is_in_onnx_export():
            wanted = len(inputs), self.outputs
            if (shape := getattr(output, "shape", None)) != wanted:  # a loss might broadcast it
                found = f"a {type(output).__name__}" if shape is None else list(shape)
                raise ConfigError(
                    f"model: {type(self.network).__name__} returns {found}. It should return one "
                    f"tensor [batch, outputs], here {list(wanted)}."
                )
        return output

    def __repr__(self) -> str:
        return f"{type(self.network).__name__}({self.encoder.width} > {self.outputs})"

from typing import Any

import torch
from torch import Tensor, nn

from hucc import _native

_FIRST_MEMORY = 20


class Recurrent(nn.Module):
    """A torso, a ReLU, LSTM layers and a linear head, perhaps beside an auxiliary one.

    Its state is [batch, layers, 2, width], with each layer's h and then its c.
    """

    def __init__(
        self, torso: nn.Module, width: int, layers: int, outputs: int, auxiliary: int
    ) -> None:
        super().__init__()
        self.torso, self.lstm = torso, nn.LSTM(width, width, layers)
        self.head = nn.Linear(width, outputs)
        self.auxiliary = nn.Linear(width, auxiliary) if auxiliary else None
        self.state_shape = (layers, 2, width)
        # Its units start by remembering for 1 to _FIRST_MEMORY steps (Tallec and Ollivier, 2018).
        with torch.no_grad():
            for layer in range(layers):
                enter, keep, *_ = getattr(self.lstm, f"bias_hh_l{layer}").chunk(4)
                enter.copy_(-keep.uniform_(1, _FIRST_MEMORY).log_())

    def forward(self, observation: Any, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """One step: the head's outputs, and the next state."""
        features, hidden = self.unroll(observation, hidden)
        return self.head(features[0]), hidden

    def unroll(self, observations: Any, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """From [time * batch, ...] to what the heads take, [time, batch, width], and the state."""
        inputs = self.torso(observations).relu().unflatten(0, (-1, len(hidden)))
        features, state = self.lstm(inputs, tuple(hidden.permute(2, 1, 0, 3).contiguous()))
        return features, torch.stack(state).permute(2, 1, 0, 3)

    def compiled(
        self, path: str, locker: _native.ModelLocker, instruction_set: str
    ) -> _native.Function:
        """`forward` in SIMD kernels, if the torso is an Mlp."""
        torso: Any = self.torso
        return _native.Recurrent(
            torso.compiled(f"{path}.torso", locker, instruction_set),
            path,
            self.lstm.num_layers,
            self.lstm.hidden_size,
            self.head.out_features,
            locker,
            instruction_set,
        )

    def __repr__(self) -> str:
        layers, _, width = self.state_shape
        return f"{self.torso} > {layers} x LSTM({width}) > {self.head.out_features}"

from typing import Any

import torch
from torch import Tensor, nn

from hucc.models.initialization import initialize

_MAX_TIME_CONSTANT = 20


class Recurrent(nn.Module):
    """A torso, a ReLU, LSTM layers and a linear head, with an optional auxiliary head.

    The recurrent state is [batch, layers, 2, width], with each layer's h and then its c.
    """

    def __init__(
        self, torso: nn.Module, width: int, layers: int, outputs: int, auxiliary: int
    ) -> None:
        super().__init__()
        self.torso, self.lstm = torso, nn.LSTM(width, width, layers)
        self.head = nn.Linear(width, outputs)
        self.auxiliary = nn.Linear(width, auxiliary) if auxiliary else None
        self.state_shape = (layers, 2, width)
        initialize(self.lstm, _set_time_constants)

    def forward(self, observation: Any, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Runs one step, and returns the head's outputs and the next state."""
        features, hidden = self.unroll(observation, hidden)
        return self.head(features[0]), hidden

    def unroll(
        self, observations: Any, hidden: Tensor, ended: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Runs a sequence of observations, given as [time * batch, ...].

        Returns the heads' input, [time, batch, width], and the final state. The state returns to
        zero after each step that is true in `ended`, which is [time, batch].
        """
        inputs = self.torso(observations).relu().unflatten(0, (-1, hidden.shape[0]))
        state = tuple(hidden.permute(2, 1, 0, 3).contiguous())
        if ended is None:
            features, state = self.lstm(inputs, state)
        else:
            steps = []
            for row, keeps in zip(inputs.split(1), (~ended).unsqueeze(2).float(), strict=True):
                output, state = self.lstm(row, state)
                steps.append(output)
                state = tuple(part * keeps for part in state)
            features = torch.cat(steps)
        return features, torch.stack(state).permute(2, 1, 0, 3)

    def __repr__(self) -> str:
        layers, _, width = self.state_shape
        return f"{self.torso} > {layers} x LSTM({width}) > {self.head.out_features}"


def _set_time_constants(lstm: nn.LSTM) -> None:
    """Chrono initialisation (Tallec and Ollivier, 2018).

    The gate biases give the units time constants between 1 and _MAX_TIME_CONSTANT steps.
    """
    for layer in range(lstm.num_layers):
        input_gate, forget_gate, *_ = getattr(lstm, f"bias_hh_l{layer}").chunk(4)
        input_gate.copy_(-forget_gate.uniform_(1, _MAX_TIME_CONSTANT).log_())

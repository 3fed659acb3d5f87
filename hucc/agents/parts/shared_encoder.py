"""An encoder whose features the policy and the critics share (Yarats et al., 2019)."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors
from hucc.models.optimizers import minimize_mean


class SharedEncoder(nn.Module):
    """A network, followed by a LayerNorm and a tanh, so that its features keep their scale."""

    def __init__(self, network: nn.Module, width: int) -> None:
        super().__init__()
        self.network, self.norm = network, nn.LayerNorm(width)

    def forward(self, observation: Any) -> Tensor:
        features: Tensor = self.norm(self.network(observation)).tanh()
        return features

    def __repr__(self) -> str:
        return f"{self.network} > LayerNorm > tanh"


class EncoderUpdate:
    """The encoder's share of one update: it computes each observation's features once, and learns.

    Args:
        network: Encodes the observation at an item's start.
        target: Its slow copy, which encodes the observation to bootstrap from.
        optimizer: That of `network`.
        layout: That of the observations.
        trainers: The networks whose losses train it. With both "q" and "pi", it takes one step,
            with the policy, on the sum of their gradients.
    """

    def __init__(
        self,
        network: nn.Module,
        target: nn.Module,
        optimizer: torch.optim.Optimizer,
        layout: Layout,
        trainers: Collection[str],
    ) -> None:
        self._network, self._target, self._optimizer = network, target, optimizer
        self._layout, self._trainers = layout, trainers
        self.is_due = bool(trainers)  # whether this update has yet to train it
        self._known: dict[tuple[int, ...], tuple[list[Tensor], Tensor]] = {}
        # The inputs, the features and the stand-in for them, of a variant's own steps.
        self._lent: dict[tuple[int, ...], tuple[list[Tensor], Tensor, Tensor]] = {}
        self._gradients: dict[Tensor, Tensor | None] = {}  # of the critics' steps so far

    def features(self, data: Tensors, step: int, fitted: str | None) -> Tensor:
        """Returns [batch, width]. In a built-in step, only a trainer's has gradients.

        Elsewhere their gradient stops short of the encoder, unless `backward` passes it on. So a
        variant can use them in any number of losses.
        """
        fields = [data[name] for name in self._layout.fields]  # kept, so that no id is reused
        key = (step, *map(id, fields))
        if fitted is None and not step and torch.is_grad_enabled():
            if key not in self._lent:
                features = self._network(self._layout.at(data, step))
                self._lent[key] = fields, features, features.detach().requires_grad_()
            return self._lent[key][2]
        if key not in self._known:
            network = self._target if step else self._network
            with torch.set_grad_enabled(bool(self._trainers) and not step):
                self._known[key] = fields, network(self._layout.at(data, step))
        features = self._known[key][1]
        return features if fitted in self._trainers else features.detach()

    def forget(self) -> None:
        """Has features computed anew, as the weights may have changed."""
        self._known.clear()
        self._lent.clear()

    def backward(self, loss: Tensor) -> None:
        """Computes the gradients of a variant's own loss, the encoder's among them."""
        for _, _, stand_in in self._lent.values():
            stand_in.grad = None
        loss.backward()
        for _, features, stand_in in self._lent.values():
            if stand_in.grad is not None and features.requires_grad:
                features.backward(stand_in.grad)

    def minimize(self, losses: Tensor, fitted: str, optimizer: torch.optim.Optimizer) -> None:
        """Takes a step with the network `fitted`, and with the encoder if that is due."""
        if fitted not in self._trainers:
            minimize_mean(losses, optimizer)
            return
        waits = fitted == "q" and "pi" in self._trainers
        for parameter in self._network.parameters():
            parameter.grad = self._gradients.pop(parameter, None)
        minimize_mean(losses, optimizer, retain_graph=waits)
        if waits:
            self._gradients = {each: each.grad for each in self._network.parameters()}
            return
        self._optimizer.step()
        self._lent.clear()
        self.is_due = False
        if fitted == "pi":  # their graph is spent
            self.forget()

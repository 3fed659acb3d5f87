from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from hucc.schema import Fraction, NotNegative, PerModule, Positive

if TYPE_CHECKING:
    from torch import Tensor, nn, optim

Decay = Annotated[Fraction, Field(lt=1)]


class OptimConfig(PerModule):
    max_grad_norm: Positive | None = None

    @abstractmethod
    def create(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer": ...

    def build(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer":
        """An optimiser whose `step` clips the gradients first."""
        from torch.nn.utils import clip_grad_norm_

        optimizer = self.create(parameters)
        if (limit := self.max_grad_norm) is not None:

            def clip(*_: object) -> None:
                clip_grad_norm_(parameters, limit, foreach=True)

            optimizer.register_step_pre_hook(clip)
        return optimizer


class AdamConfig(OptimConfig):
    lr: NotNegative
    betas: tuple[Decay, Decay]
    eps: Positive
    weight_decay: NotNegative

    def create(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer":
        from torch.optim import Adam

        return Adam(parameters, self.lr, self.betas, self.eps, self.weight_decay, fused=True)


class RmspropConfig(OptimConfig):
    lr: NotNegative
    decay: Decay
    eps: Positive
    centered: bool

    def create(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer":
        from torch.optim import RMSprop

        return RMSprop(
            parameters, self.lr, self.decay, self.eps, centered=self.centered, foreach=True
        )


def descend(loss: "Tensor", *optimizers: "optim.Optimizer") -> None:
    """One step down the loss. It computes no gradients but those that these optimisers take."""
    parameters = [p for each in optimizers for group in each.param_groups for p in group["params"]]
    for parameter in parameters:
        parameter.grad = None
    loss.backward(inputs=parameters)
    for optimizer in optimizers:
        optimizer.step()

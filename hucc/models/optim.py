from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from hucc.schema import Fraction, NotNegative, PerModule, Positive

if TYPE_CHECKING:
    from torch import nn, optim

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
        from hucc.models.descent import Adam

        return Adam(parameters, self.lr, self.betas, self.eps, self.weight_decay)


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

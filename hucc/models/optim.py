from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from hucc.core.schedules import NotNegativeSchedule, Schedule
from hucc.core.schema import Fraction, NotNegative, PerModule, Positive, Whole

if TYPE_CHECKING:
    from torch import nn, optim

Decay = Annotated[Fraction, Field(lt=1)]


class OptimConfig(PerModule):
    max_grad_norm: Positive | None = None
    lr_schedule: NotNegativeSchedule = Schedule(values=(1,))
    lr_ramp: Whole = 0
    lr_drops: tuple[Whole, ...] = ()
    lr_drop_factor: Fraction = 0.5

    common_keys = ("lr", "max_grad_norm", "lr_schedule", "lr_ramp", "lr_drops", "lr_drop_factor")

    @property
    def is_scheduled(self) -> bool:
        return bool(self.lr_ramp or self.lr_drops) or self.lr_schedule.values != (1,)

    def rate_factor(self, updates: int) -> float:
        """Returns the factor of the ramp and the drops, after this many updates."""
        factor: float = self.lr_drop_factor ** sum(updates >= drop for drop in self.lr_drops)
        return factor * min(1, (updates + 1) / max(self.lr_ramp, 1))

    @abstractmethod
    def create(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer": ...

    def check(self, has_biases: bool) -> None:
        """Raises ConfigError if it is known, without the model, that this optimiser cannot work."""
        for name in self.modules:
            self.at(name).check(has_biases)

    def build(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer":
        """Builds an optimiser. If `max_grad_norm` is set, its `step` clips the gradients first."""
        from hucc.models.optimizers import GradientClipper

        optimizer = self.create(parameters)
        if (limit := self.max_grad_norm) is not None:
            optimizer.register_step_pre_hook(GradientClipper(parameters, limit))
        return optimizer


class AdamConfig(OptimConfig):
    lr: NotNegative
    betas: tuple[Decay, Decay]
    eps: Positive
    weight_decay: NotNegative

    def create(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer":
        from hucc.models.adam import Adam

        return Adam(parameters, self.lr, self.betas, self.eps, self.weight_decay)


class AdamwConfig(AdamConfig):
    @classmethod
    def kept_keys(cls, kind: str, earlier: Collection[str]) -> set[str]:
        return super().kept_keys(kind, earlier) - {"weight_decay"}  # Adam's is a term of the loss

    def create(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer":
        import torch

        from hucc.models.adam import Adam

        settings = self.lr, self.betas, self.eps, self.weight_decay
        if torch.__version__ < "2.7":  # its Adam cannot decouple the decay
            return torch.optim.AdamW(parameters, *settings, fused=True)
        return Adam(parameters, *settings, decoupled_weight_decay=True)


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


class SgdConfig(OptimConfig):
    lr: NotNegative
    momentum: Decay
    weight_decay: NotNegative

    def create(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer":
        from torch.optim import SGD

        return SGD(parameters, self.lr, self.momentum, weight_decay=self.weight_decay, foreach=True)

"""The settings of a plain `nn.Module` class, and of any optimiser class, that `kind` names."""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hucc.core.errors import ConfigError
from hucc.core.named_classes import NamedClass
from hucc.core.schema import load_object
from hucc.models.config import ModelConfig
from hucc.models.optim import OptimConfig

if TYPE_CHECKING:
    from torch import nn, optim

    from hucc.core.spaces import Spaces


class NamedModelConfig(ModelConfig, NamedClass):
    """A module from the encoded observation to the outputs."""

    leading = ("inputs", "outputs")

    @classmethod
    def class_of(cls, kind: str, key: str) -> type:
        from torch import nn

        if isinstance(found := load_object(kind, key), type) and issubclass(found, nn.Module):
            return found
        raise ConfigError(f"{key}: {kind} should be a subclass of ModelConfig or of nn.Module.")

    def build(self, spaces: "Spaces") -> "nn.Module":
        from gymnasium.spaces import flatdim

        from hucc.models.encoder import Encoder
        from hucc.models.flat import Flat

        encoder, outputs = Encoder(spaces.observation), flatdim(spaces.action)
        return Flat(encoder, self.instantiate("model", int(encoder.width), outputs), outputs)


class NamedOptimConfig(OptimConfig, NamedClass):
    """One of torch's optimisers by its name, or any other as `module:Class`."""

    leading = ("params",)

    @classmethod
    def known_classes(cls) -> Mapping[str, type]:
        from torch import optim

        classes = (each for each in vars(optim).values() if isinstance(each, type))
        return {each.__name__: each for each in classes if each is not optim.Optimizer}

    @classmethod
    def class_of(cls, kind: str, key: str) -> type:
        from torch import optim

        found = cls.known_classes().get(kind) or load_object(kind, key)
        if not (isinstance(found, type) and issubclass(found, optim.Optimizer)):
            raise ConfigError(f"{key}: {kind} should be a subclass of torch.optim.Optimizer.")
        closure = inspect.signature(found.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise ConfigError(
                f"{key}: {kind} needs a closure that computes the loss again, and learners compute "
                "each loss once. Choose another, or create it in a learner of your own."
            )
        if issubclass(found, optim.SparseAdam):
            raise ConfigError(
                f"{key}: {kind} needs sparse gradients, and linear layers give dense ones. "
                "Use adam."
            )
        return found

    def check(self, has_biases: bool) -> None:
        """Has torch check the values. Another library's class may need a GPU, so a run tries it."""
        import torch

        super().check(has_biases)
        if self.class_of(self.kind, "optim.kind") in self.known_classes().values():
            shapes = [(2, 2), (2,)] if has_biases else [(2, 2)]
            self.create([torch.nn.Parameter(torch.zeros(shape)) for shape in shapes])

    def create(self, parameters: Sequence["nn.Parameter"]) -> "optim.Optimizer":
        from torch import optim

        is_muon = self.class_of(self.kind, "optim.kind") is self.known_classes().get("Muon")
        if is_muon and any(each.ndim != 2 for each in parameters):
            raise ConfigError(
                "optim.kind: Muon steps only matrices, and this model has biases or other shapes. "
                "Give it a model without those, or name a class that passes them to AdamW."
            )
        optimizer: optim.Optimizer = self.instantiate("optim", list(parameters))
        has_rate = all(group.get("lr") is not None for group in optimizer.param_groups)
        if self.is_scheduled and (not has_rate or isinstance(optimizer, optim.Rprop)):
            raise ConfigError(
                f"optim.lr_schedule: the steps of {self.kind} read no learning rate, so it cannot "
                "follow a schedule. Set optim.lr_schedule=1, and remove lr_ramp and lr_drops."
            )
        return optimizer

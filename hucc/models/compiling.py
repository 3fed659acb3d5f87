"""Applies torch.compile to the learner's model."""

import torch
from torch import nn

from hucc.core.errors import ConfigError
from hucc.models.recurrent import Recurrent
from hucc_launch.common.errors import suggest


def compile_networks(model: nn.Module, backend: str) -> None:
    """Compiles the model's networks in place, so that the weights keep their names.

    Copies of the model, such as the actors', are not compiled.
    """
    if backend not in (known := torch.compiler.list_backends(exclude_tags=())):
        raise ConfigError(
            f"learner.torch_compile: torch has no backend {backend!r}. {suggest(backend, known)}"
        )
    waiting = [model]
    while waiting:
        module = waiting.pop()
        if isinstance(module, Recurrent):  # torch does not compile an LSTM
            waiting.append(module.torso)
        elif type(module).forward is nn.Module.forward:  # a container of networks
            waiting += module.children()
        else:
            module.compile(backend=backend)

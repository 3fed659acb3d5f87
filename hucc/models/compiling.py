"""torch.compile, for the learner's model."""

import torch
from torch import nn

from hucc.core.errors import ConfigError
from hucc.models.mlp import Mlp
from hucc.models.recurrent import Recurrent
from hucc_launch.interface import suggest


def compile_networks(model: nn.Module, backend: str) -> None:
    """In place, so that weights keep their names. Copies, such as the actors', stay plain."""
    if backend not in (known := torch.compiler.list_backends(exclude_tags=())):
        raise ConfigError(
            f"learner.torch_compile: torch has no {backend!r}. {suggest(backend, known)}"
        )
    for module in model.modules():
        if isinstance(module, Mlp):
            module.learns_compiled = False
    waiting = [model]
    while waiting:
        module = waiting.pop()
        if isinstance(module, Recurrent):  # torch does not compile an LSTM
            waiting.append(module.torso)
        elif type(module).forward is nn.Module.forward:  # it only holds networks
            waiting += module.children()
        else:
            module.compile(backend=backend)

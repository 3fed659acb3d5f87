"""The model dict, nested to any depth, and optimisers nested the same way."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gymnasium.spaces import flatdim
from torch import nn

from hucc.errors import ConfigError
from hucc.models.config import ModelConfig
from hucc.models.optim import OptimConfig
from hucc.models.recurrent import Recurrent
from hucc.schema import PerModule
from hucc.spaces import Spaces, unbounded
from hucc_launch.errors import suggest


class Several(NamedTuple):
    """An ensemble, such as twin critics, whose output has a leading axis of `size`."""

    spaces: Spaces
    size: int


class Muted(NamedTuple):
    """A module whose last linear layer starts `scale` times as large as it would."""

    spaces: Spaces
    scale: float


class WithMemory(NamedTuple):
    """The configured model as a torso, under LSTM layers."""

    spaces: Spaces
    width: int
    layers: int
    auxiliary: int = 0  # outputs of a second head


class Pretrained(NamedTuple):
    """A module that takes its weights from another run, and doesn't learn."""

    spaces: Spaces
    checkpoint: Path
    module: str  # its dotted path there
    key: str  # the setting that names it


class Assembled(NamedTuple):
    """A module that the agent puts together itself, from parts of the configured kind."""

    build: Callable[[ModelConfig], nn.Module]


Leaf: TypeAlias = Spaces | Several | Muted | WithMemory | Pretrained | Assembled
SpacesTree: TypeAlias = Mapping[str, "Leaf | SpacesTree"]


def build_model(config: ModelConfig, spaces: SpacesTree, key: str = "model") -> nn.ModuleDict:
    _check_names(config, spaces, key)
    model = nn.ModuleDict()
    for name, inner in spaces.items():
        if isinstance(inner, Spaces):
            model[name] = config.at(name).build(inner)
        elif isinstance(inner, Several):
            model[name] = config.at(name).build_ensemble(*inner)
        elif isinstance(inner, Muted):
            model[name] = mute(config.at(name).build(inner.spaces), inner.scale)
        elif isinstance(inner, WithMemory):
            (observation, outputs), width, layers, auxiliary = inner
            torso = config.at(name).build(Spaces(observation, unbounded(width)))
            model[name] = Recurrent(torso, width, layers, flatdim(outputs), auxiliary)
        elif isinstance(inner, Assembled):
            model[name] = inner.build(config.at(name))
        elif isinstance(inner, Pretrained):
            model[name] = config.at(name).build(inner.spaces).eval().requires_grad_(False)
        else:
            model[name] = build_model(config.at(name), inner, f"{key}.{name}")
    return model


def mute(module: nn.Module, scale: float) -> nn.Module:
    for last in [each for each in module.modules() if isinstance(each, nn.Linear)][-1:]:
        for parameter in last.parameters():
            parameter.detach().mul_(scale)
    return module


def build_optimizers(
    config: OptimConfig, model: nn.ModuleDict, key: str = "optim"
) -> dict[str, Any]:
    """One for each module that has something to learn."""
    _check_names(config, dict(model.items()), key)
    optimizers: dict[str, Any] = {}
    for name, module in model.items():
        if type(module) is nn.ModuleDict:
            if inner := build_optimizers(config.at(name), module, f"{key}.{name}"):
                optimizers[name] = inner
        elif parameters := [p for p in module.parameters() if p.requires_grad]:
            optimizers[name] = config.at(name).build(parameters)
        if name in config.modules and name not in optimizers:
            raise ConfigError(f"{key}.{name}: that module doesn't learn. Drop its settings.")
    return optimizers


def leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """(dotted path, leaf) for a model dict, or for any tree that follows one."""
    for name, inner in tree.items():
        if _nests(inner):
            yield from leaves(inner, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", inner


def _nests(node: object) -> bool:
    return isinstance(node, Mapping) or type(node) is nn.ModuleDict


def _check_names(config: PerModule, tree: Mapping[str, Any], key: str) -> None:
    for name, inner in config.modules.items():
        if name not in tree:
            raise ConfigError(f"{key}.{name}: the agent has no such module. {suggest(name, tree)}")
        if not _nests(tree[name]):
            _check_names(inner, {}, f"{key}.{name}")

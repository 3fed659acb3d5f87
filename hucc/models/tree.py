"""Builds the model, which is a nested dict of networks, and optimisers with the same nesting."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gymnasium import Space
from gymnasium.spaces import Box, Dict, flatdim
from torch import nn

from hucc.core.errors import ConfigError
from hucc.core.schema import PerModule
from hucc.core.spaces import Layout, Spaces, unbounded
from hucc.models.batch_norm_mlp import keep_unit_weights
from hucc.models.config import ModelConfig
from hucc.models.edits import note_as_built
from hucc.models.initialization import scale_last_layer
from hucc.models.optim import OptimConfig
from hucc.models.recurrent import Recurrent
from hucc_launch.common.errors import suggest


class Features(Box):
    """The output of an encoder. A network on it is built from `ModelConfig.for_features`."""


class EnsembleSpec(NamedTuple):
    """An ensemble, such as twin critics, whose output has a leading axis of `size`."""

    spaces: Spaces
    size: int


class ScaledInitSpec(NamedTuple):
    """A module whose last linear layer has its initial parameters multiplied by `scale`."""

    spaces: Spaces
    scale: float


class RecurrentSpec(NamedTuple):
    """A module with the configured network as its torso, followed by LSTM layers."""

    spaces: Spaces
    width: int
    layers: int
    auxiliary: int = 0  # the output width of an auxiliary head, or 0 for none


class PretrainedSpec(NamedTuple):
    """A frozen module whose weights come from another run."""

    spaces: Spaces
    checkpoint: Path
    module: str  # the module's dotted path in that checkpoint
    key: str  # the config key that names the checkpoint


class CustomSpec(NamedTuple):
    """A module that the agent builds itself from the model config."""

    build: Callable[[ModelConfig], nn.Module]


class JointSpec(NamedTuple):
    """Modules that share one optimiser, so that their gradients are clipped together."""

    modules: Mapping[str, Any]


class Joint(nn.ModuleDict):
    def __repr__(self) -> str:
        return "; ".join(f"{name} {module}" for name, module in self.items())


Leaf: TypeAlias = (
    Spaces | EnsembleSpec | ScaledInitSpec | RecurrentSpec | PretrainedSpec | CustomSpec | JointSpec
)
SpacesTree: TypeAlias = Mapping[str, "Leaf | SpacesTree"]


def fitted_to_inputs(spec: Leaf, inputs: Space[Any]) -> Leaf:
    """Returns the spec, as one of a network on features if its inputs can hold no image."""
    if any(len(each.shape) > 1 for each in Layout(inputs).fields.values()):
        return spec
    return CustomSpec(lambda config: build_module(config.for_features(), spec))


def build_agents_model(config: ModelConfig, spaces: SpacesTree) -> nn.ModuleDict:
    """Passes over settings for other modules, which may be those that the learner adds."""
    return build_model(config.only(spaces), spaces)


def build_model(config: ModelConfig, spaces: SpacesTree, key: str = "model") -> nn.ModuleDict:
    check_names(config, spaces, key)
    model = nn.ModuleDict()
    for name, inner in spaces.items():
        own, own_key = config.at(name), f"{key}.{name}"
        if isinstance(inner, Mapping):
            model[name] = build_model(own, inner, own_key)
            continue
        try:
            model[name] = build_module(own, inner, own_key)
        except ConfigError as error:
            if own_key in str(error):
                raise
            which = f"This is the network {own_key}, and {own_key}.KEY sets its own keys."
            raise ConfigError(f"{error} {which}") from error
    note_as_built(model)
    return model


def build_module(config: ModelConfig, spec: Leaf, key: str = "model") -> nn.Module:
    match spec:
        case Spaces():
            return _config_for(config, spec.observation).build(spec)
        case EnsembleSpec():
            return _config_for(config, spec.spaces.observation).build_ensemble(*spec)
        case ScaledInitSpec():
            return scale_last_layer(config.build(spec.spaces), spec.scale)
        case RecurrentSpec((observation, outputs), width, layers, auxiliary):
            torso = config.build(Spaces(observation, unbounded(width)))
            return Recurrent(torso, width, layers, flatdim(outputs), auxiliary)
        case CustomSpec():
            return spec.build(config)
        case PretrainedSpec():
            return config.build(spec.spaces).eval().requires_grad_(False)
        case JointSpec():
            return Joint(dict(build_model(config, spec.modules, key).items()))
    raise ConfigError(f"{key}: the agent's model_spaces should give a Spaces here, not {spec!r}.")


def build_optimizers(
    config: OptimConfig, model: nn.ModuleDict, key: str = "optim"
) -> dict[str, Any]:
    """Returns an optimiser for each module with trainable parameters, nested like the model."""
    check_names(config, dict(model.items()), key)
    optimizers: dict[str, Any] = {}
    for name, module in model.items():
        if type(module) is nn.ModuleDict:
            if inner := build_optimizers(config.at(name), module, f"{key}.{name}"):
                optimizers[name] = inner
        elif parameters := [p for p in module.parameters() if p.requires_grad]:
            optimizers[name] = config.at(name).build(parameters)
            keep_unit_weights(module, optimizers[name])
        if name in config.modules and name not in optimizers:
            raise ConfigError(
                f"{key}.{name}: that module has no trainable parameters. Remove its settings."
            )
    return optimizers


def leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields (dotted path, leaf) for a model dict, or for any tree that is nested like one."""
    for name, inner in tree.items():
        if _nests(inner):
            yield from leaves(inner, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", inner


def _config_for(config: ModelConfig, inputs: Space[Any]) -> ModelConfig:
    parts = inputs.values() if isinstance(inputs, Dict) else [inputs]
    return config.for_features() if any(isinstance(each, Features) for each in parts) else config


def _nests(node: object) -> bool:
    return isinstance(node, Mapping) or type(node) is nn.ModuleDict


def check_names(config: PerModule, tree: Mapping[str, Any], key: str) -> None:
    for name, inner in config.modules.items():
        if name not in tree:
            raise ConfigError(f"{key}.{name}: the agent has no such module. {suggest(name, tree)}")
        if isinstance(tree[name], Joint) and inner.modules:
            raise ConfigError(f"{key}.{name}: its modules share one optimiser. Set them together.")
        if not (_nests(tree[name]) or isinstance(tree[name], JointSpec)):
            check_names(inner, {}, f"{key}.{name}")

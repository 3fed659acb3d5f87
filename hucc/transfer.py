"""Weights from another run."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from hucc.checkpoint import read_checkpoint
from hucc.errors import ConfigError
from hucc.models.tree import Pretrained, SpacesTree, leaves


def load_pretrained(model: nn.ModuleDict, spaces: SpacesTree) -> None:
    for path, leaf in leaves(spaces):
        if isinstance(leaf, Pretrained):
            weights = _weights_of(leaf.checkpoint, leaf.key).items()
            prefix = f"{leaf.module}."
            own = {name.removeprefix(prefix): w for name, w in weights if name.startswith(prefix)}
            _load(
                model.get_submodule(path), own, f"{leaf.key}: {leaf.checkpoint} doesn't fit {path}"
            )


def _weights_of(checkpoint: Path, key: str) -> Mapping[str, Tensor]:
    if not checkpoint.is_file():
        raise ConfigError(f"{key}: {checkpoint} is gone. Has its run gone on since? Name it again.")
    weights: Mapping[str, Tensor] = read_checkpoint(checkpoint, "model")["model"]
    return weights


def _load(module: nn.Module, weights: Mapping[str, Tensor], fault: str) -> None:
    theirs, ours = (
        {name: list(tensor.shape) for name, tensor in each.items()}
        for each in (weights, module.state_dict())
    )
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise ConfigError(
                f"{fault}: {name} is {theirs.get(name, 'missing')} there and "
                f"{ours.get(name, 'missing')} here. Give both runs the same model, and envs with "
                "the same spaces."
            )
    module.load_state_dict(weights)

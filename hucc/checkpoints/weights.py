"""Loads weights from another run."""

import logging
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hucc.checkpoints.migrations import saved_config, with_axes_of
from hucc.checkpoints.store import read_checkpoint
from hucc.config import Config
from hucc.config.run import no_weights_at
from hucc.core.array_files import MANIFEST, read_arrays
from hucc.core.errors import ConfigError
from hucc.envs.wrappers.chain import WrapperStack
from hucc.models.edits import load_attributes
from hucc.models.tree import PretrainedSpec, SpacesTree, leaves
from hucc_launch.common.settings import flat_items
from hucc_launch.common.text import listed
from hucc_launch.folders.checkpoints import checkpoint_files, newest_checkpoint

log = logging.getLogger(__name__)

_ACCEPTED_SOURCES = (
    "Pass a run folder, a checkpoint, or a state dict from torch.save or numpy.savez."
)


def load_initial_weights(config: Config, model: nn.ModuleDict, wrapping: WrapperStack) -> None:
    """Initializes the model from `init_from`, which is a checkpoint or a state dict file.

    A checkpoint also restores the wrappers' statistics, because its weights depend on them.
    """
    state = _read(source := Path(config.init_from or ""), "init_from")
    load_weights(model, state["model"], f"init_from: {source} doesn't fit this run's model")
    load_attributes(model, state.get("model_attributes", {}))
    if "config" in state:
        _require_same_meaning(config.to_dict(), state["config"], source)
        log.info("%-10s%s, from step %s", "weights", source, f"{state['step']:,}")
        ours, theirs = (
            [each for each in shared if each] for shared in (wrapping.shared, state["wrappers"])
        )
        if list(map(_shapes, ours)) != list(map(_shapes, theirs)):
            raise ConfigError(
                f"init_from: {source} was trained with other env.wrappers. Use the same wrappers."
            )
        for own, saved in zip(ours, theirs, strict=True):
            for name, array in own.items():
                array[...] = saved[name]


def load_inherited_state(config: Config, tensors: Mapping[str, Tensor]) -> None:
    """Overwrites a learner's `inherited_state` with that of the run in `init_from`."""
    if not tensors:
        return
    source, tensors = Path(config.init_from or ""), dict(tensors)
    state = read_checkpoint(source) if MANIFEST in _zip_entries(source) else {}
    saved = state.get("inherited", state.get("learner"))
    if state and saved is None and (newest := newest_checkpoint(source.parent.parent)):
        # The first release's best.npz has only the policy, and its run's checkpoint is nearest.
        saved = read_checkpoint(newest, "learner")["learner"]
    if state and _sets_temperature(config.agent.to_dict(), state["config"]["agent"]):
        tensors.pop("log_temperatures", None)
    found = {name: saved[name] for name in tensors if saved and name in saved}
    for name, value in found.items():
        if value.shape != tensors[name].shape:
            raise ConfigError(
                f"init_from: {source} doesn't fit this run's learner: {name} is "
                f"{list(value.shape)} there and {list(tensors[name].shape)} here. Use the same "
                "agent settings."
            )
        tensors[name].detach().copy_(value)
    if lacking := [name for name in tensors if name not in found]:
        log.warning("init_from: %s lacks %s, which start afresh.", source, listed(lacking))


def _sets_temperature(agent: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    """Whether the config fixes the temperature, or asks for another first value than before."""
    return not agent.get("temperature_lr") or agent.get("temperature") != earlier.get("temperature")


def _require_same_meaning(ours: Mapping[str, Any], theirs: Mapping[str, Any], source: Path) -> None:
    """Refuses settings under which weights of the right shapes would compute something else."""
    now, then = dict(flat_items(ours)), dict(flat_items(theirs))
    activations = (k for k in now | then if k.startswith("model.") and k.endswith(".activation"))
    for key in (*activations, "agent.normalize_returns", "agent.rescale"):
        own, saved = _in_effect(now, key), _in_effect(then, key)
        if None not in (own, saved) and own != saved:
            value = str(saved).lower()
            raise ConfigError(
                f"init_from: {source} was trained with {key}={value}, and its weights mean "
                f"something else without that. Set {key}={value}."
            )


def _in_effect(settings: Mapping[str, Any], key: str) -> Any:
    """Returns a key's value. A module that has no settings of its own takes its parent's."""
    *path, name = key.split(".")
    keys = (".".join([*path[:depth], name]) for depth in range(len(path), 0, -1))
    return next((settings[each] for each in keys if each in settings), None)


def with_initial_axes(config: Config) -> Config:
    """Returns the config with the image axes of the checkpoint in `init_from`, if there is one."""
    takes_images = any(
        key.endswith("channel_axis") for key, _ in flat_items(config.model.to_dict())
    )
    if not (takes_images and config.init_from and MANIFEST in _zip_entries(Path(config.init_from))):
        return config
    state = read_checkpoint(Path(config.init_from), "config", "spaces")
    # Only the model and the env matter, and the agent's class may not be installed here.
    state["config"] = {group: state["config"][group] for group in ("model", "env")}
    return with_axes_of(saved_config(state), config)


def load_pretrained(model: nn.ModuleDict, spaces: SpacesTree) -> None:
    """Loads the weights of every module that `spaces` marks with a PretrainedSpec."""
    for path, leaf in leaves(spaces):
        if isinstance(leaf, PretrainedSpec):
            weights, prefix = _read(leaf.checkpoint, leaf.key)["model"].items(), f"{leaf.module}."
            own = {name.removeprefix(prefix): w for name, w in weights if name.startswith(prefix)}
            load_weights(
                model.get_submodule(path), own, f"{leaf.key}: {leaf.checkpoint} doesn't fit {path}"
            )


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], fault: str) -> None:
    """Loads a state dict. A mismatch raises a ConfigError whose message starts with `fault`."""
    ours, theirs = _shapes(module.state_dict()), _shapes(weights)
    if differing := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        name, *others = differing
        more = f", and {len(others)} more differ" if others else ""
        raise ConfigError(
            f"{fault}: {name} is {theirs.get(name, 'missing')} there and "
            f"{ours.get(name, 'missing')} here{more}. Use the same agent and model settings, and "
            "an env with the same spaces."
        )
    module.load_state_dict(weights)


def _read(source: Path, key: str) -> dict[str, Any]:
    if not source.is_file():
        raise ConfigError(f"{key}: {no_weights_at(source)}")
    names = _zip_entries(source)
    if MANIFEST in names or source in checkpoint_files(source.parent.parent):
        return read_checkpoint(source, "model", "model_attributes", "wrappers", "config", "step")
    try:
        if names and all(name.endswith(".npy") for name in names):
            return {
                "model": {
                    name: torch.from_numpy(each) for name, each in read_arrays(source).items()
                }
            }
        weights = torch.load(source, "cpu", weights_only=True)  # runs no code from the file
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError):
        weights = None
    if not (isinstance(weights, Mapping) and all(isinstance(w, Tensor) for w in weights.values())):
        raise ConfigError(f"{key}: {source} does not contain a state dict. {_ACCEPTED_SOURCES}")
    return {"model": weights}


def _zip_entries(source: Path) -> list[str]:
    if not zipfile.is_zipfile(source):
        return []
    with zipfile.ZipFile(source) as archive:
        return archive.namelist()


def _shapes(arrays: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(array.shape) for name, array in arrays.items()}

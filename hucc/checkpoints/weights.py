"""Loads weights from another run."""

import logging
import pickle
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hucc.checkpoints.migrations import saved_config, with_axes_of
from hucc.checkpoints.parts import mismatch, picked, summary
from hucc.checkpoints.store import read_checkpoint
from hucc.config import Config
from hucc.config.run import no_weights_at
from hucc.config.warm_start import RANDOM_START_KEYS, Part, follows
from hucc.core.array_files import MANIFEST, read_arrays
from hucc.core.errors import ConfigError
from hucc.core.run_weights import weights_file
from hucc.core.spaces import Arrays
from hucc.envs.wrappers.chain import WrapperStack
from hucc.models.edits import load_attributes
from hucc.models.tree import PretrainedSpec, SpacesTree, leaves
from hucc_launch.common.settings import flat_items, is_under
from hucc_launch.common.text import listed
from hucc_launch.folders.checkpoints import checkpoint_files, newest_checkpoint

log = logging.getLogger(__name__)

_LEARNER = "learner"  # in `init_parts`, the parent of what only the learner holds
_ACCEPTED_SOURCES = (
    "Pass a run folder, a checkpoint, or a state dict from torch.save or numpy.savez."
)


def load_initial_weights(config: Config, model: nn.ModuleDict, wrapping: WrapperStack) -> None:
    """Initializes the model, or its `init_parts`, from a checkpoint or a state dict file.

    A checkpoint also restores the wrappers' statistics, because its weights depend on them.
    """
    state, own = _read(source := _initial_file(config), "init_from"), model.state_dict()
    weights = fitting_weights(config, own, state, source)
    if config.init_parts:
        model.load_state_dict(weights, strict=False)
        for part in _parts(config, of_learner=False):
            load_attributes(model, part.renamed(state.get("model_attributes", {})))
    else:
        model.load_state_dict(weights)
        load_attributes(model, state.get("model_attributes", {}))
    step = f", from step {state['step']:,}" if "step" in state else ""
    log.info("%-10s%s%s", "weights", source, step)
    if config.init_parts:
        log.info("%-10s%s", "taken", summary(weights, own))
        log.info("%-10s%s", "afresh", summary([name for name in own if name not in weights], own))
    if "config" in state:
        for own_arrays, saved in paired_statistics(wrapping.shared, state["wrappers"], source):
            for name, array in own_arrays.items():
                array[...] = saved[name]
    agent = config.agent.to_dict()
    for key in config.agent.owning_networks().keys() & RANDOM_START_KEYS:
        log.info("%-10s%s=%s", "explores", key, agent[key.removeprefix("agent.")])


def fitting_weights(
    config: Config, own: Mapping[str, Tensor], state: Mapping[str, Any], source: Path
) -> Mapping[str, Tensor]:
    """Returns what a model with the tensors `own` takes of a state's "model", or refuses it."""
    weights: Mapping[str, Tensor] = state["model"]
    if config.init_parts:
        weights = picked(weights, own, _parts(config, of_learner=False), source)
    else:
        fault = f"init_from: {source} doesn't fit this run's model"
        require_fit(own, weights, fault, " To take only some modules, name them in init_parts.")
    if "config" in state:
        _require_same_meaning(config, state["config"], source)
    return weights


def paired_statistics(
    ours: Sequence[Arrays], theirs: Sequence[Arrays], source: Path
) -> list[tuple[Arrays, Arrays]]:
    """Pairs the arrays that this run's wrappers keep with the earlier run's, or refuses them."""
    ours, theirs = ([each for each in shared if each] for shared in (ours, theirs))
    if len(ours) != len(theirs) or any(map(mismatch, ours, theirs)):
        raise ConfigError(
            f"init_from: {source} was trained with other env.wrappers. Use the same wrappers, and "
            "the same agent.scale_rewards."
        )
    return list(zip(ours, theirs, strict=True))


def load_inherited_state(config: Config, tensors: Mapping[str, Tensor]) -> None:
    """Overwrites a learner's `inherited_state` with that of the run in `init_from`.

    With `init_parts`, only what is named there, or belongs to a network that is, gets overwritten.
    """
    named = _parts(config, of_learner=True)
    if not (tensors or named):
        return
    source = _initial_file(config)
    state = read_checkpoint(source) if MANIFEST in _zip_entries(source) else {}
    saved = state.get("inherited", state.get("learner"))
    if state and saved is None and (newest := newest_checkpoint(source.parent.parent)):
        # The first release's best.npz has only the policy, and its run's checkpoint is nearest.
        saved = read_checkpoint(newest, "learner")["learner"]
    saved = saved or {}
    wanted = [name for name in tensors if follows(name, config.agent, config.init_parts)]
    if state and _sets_temperature(config.agent.to_dict(), state["config"]["agent"]):
        wanted = [name for name in wanted if name != "log_temperatures"]
    found = {name: saved[name] for name in wanted if name in saved}
    if fault := mismatch({name: tensors[name] for name in found}, found):
        raise ConfigError(
            f"init_from: {source} doesn't fit this run's learner: {fault}. Use the same agent "
            "settings."
        )
    theirs, ours = (
        {f"{_LEARNER}.{name}": each for name, each in side.items() if isinstance(each, Tensor)}
        for side in (saved, tensors)
    )
    taken = {f"{_LEARNER}.{name}": each for name, each in found.items()}
    taken |= picked(theirs, ours, named, source)
    for name, value in taken.items():
        ours[name].detach().copy_(value)
    if config.init_parts:
        fresh = [name for name in ours if name not in taken]
        for title, names in (("taken", taken), ("afresh", fresh)):
            if names:
                log.info("%-10s%s", title, summary(names, [*ours, _LEARNER]))
    if lacking := [name for name in wanted if name not in found]:
        log.warning("init_from: %s lacks %s, which start afresh.", source, listed(lacking))


def _initial_file(config: Config) -> Path:
    return weights_file(Path(config.init_from or ""), "init_from", config.to_dict())


def _parts(config: Config, of_learner: bool) -> list[Part]:
    parts = map(Part.parse, config.init_parts or ())
    return [part for part in parts if is_under(part.here, [_LEARNER]) == of_learner]


def _sets_temperature(agent: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    """Whether the config fixes the temperature, or asks for another first value than before."""
    return not agent.get("temperature_lr") or agent.get("temperature") != earlier.get("temperature")


def _require_same_meaning(config: Config, theirs: Mapping[str, Any], source: Path) -> None:
    """Refuses settings under which weights of the right shapes would compute something else."""
    now, then = dict(flat_items(config.to_dict())), dict(flat_items(theirs))
    roots = [
        (f"model.{part.there}".rstrip("."), f"model.{part.here}")
        for part in _parts(config, of_learner=False)
    ]
    pairs = []  # of a key there and a key here
    for there, here in roots if config.init_parts else [("model", "model")]:
        ends = [key.removeprefix(here) for key in now if is_under(key, [here])]
        ends += [key.removeprefix(there) for key in then if is_under(key, [there])]
        activations = (end for end in (*ends, ".activation") if end.endswith(".activation"))
        pairs += [(there + end, here + end) for end in activations]
    scales = "agent.normalize_returns", "agent.rescale"
    pairs += [(key, key) for key in scales if follows(key, config.agent, config.init_parts)]
    for their_key, own_key in pairs:
        saved, key = then.get(_in_effect(then, their_key)), _in_effect(now, own_key)
        if None not in (now.get(key), saved) and now[key] != saved:
            value = str(saved).lower()
            raise ConfigError(
                f"init_from: {source} was trained with {key}={value}, and its weights mean "
                f"something else without that. Set {key}={value}."
            )


def _in_effect(settings: Mapping[str, Any], key: str) -> str:
    """Returns the key that gives this one its value. A module may take its parent's settings."""
    *path, name = key.split(".")
    keys = (".".join([*path[:depth], name]) for depth in range(len(path), 0, -1))
    return next((each for each in keys if each in settings), key)


def with_initial_axes(config: Config) -> Config:
    """Returns the config with the image axes of the checkpoint in `init_from`, if there is one."""
    takes_images = any(
        key.endswith("channel_axis") for key, _ in flat_items(config.model.to_dict())
    )
    if not (takes_images and config.init_from and MANIFEST in _zip_entries(_initial_file(config))):
        return config
    state = read_checkpoint(_initial_file(config), "config", "spaces")
    # Only the model and the env matter, and the agent's class may not be installed here.
    state["config"] = {group: state["config"][group] for group in ("model", "env")}
    return with_axes_of(saved_config(state), config)


def load_pretrained(config: Config, model: nn.ModuleDict, spaces: SpacesTree) -> None:
    """Loads the weights of every module that `spaces` marks with a PretrainedSpec."""
    for path, leaf in leaves(spaces):
        if isinstance(leaf, PretrainedSpec):
            source = weights_file(leaf.checkpoint, leaf.key, config.to_dict())
            weights, prefix = _read(source, leaf.key)["model"].items(), f"{leaf.module}."
            own = {name.removeprefix(prefix): w for name, w in weights if name.startswith(prefix)}
            load_weights(model.get_submodule(path), own, f"{leaf.key}: {source} doesn't fit {path}")
            log.info("%-10s%s, for %s", "weights", source, path)


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], fault: str) -> None:
    """Loads a state dict. A mismatch raises a ConfigError whose message starts with `fault`."""
    require_fit(module.state_dict(), weights, fault)
    module.load_state_dict(weights)


def require_fit(
    ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor], fault: str, advice: str = ""
) -> None:
    if difference := mismatch(ours, theirs):
        raise ConfigError(
            f"{fault}: {difference}. Use the same agent and model settings, and an env with the "
            f"same spaces.{advice}"
        )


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

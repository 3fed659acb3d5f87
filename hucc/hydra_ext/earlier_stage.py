"""Checks at submission that a run will fit the weights of one that may not have started yet."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import nn

from hucc.checkpoints.weights import fitting_weights, paired_statistics, require_fit
from hucc.config import Config, parse_config
from hucc.config.compatibility import build_agent
from hucc.config.warm_start import Part
from hucc.core.errors import ConfigError
from hucc.core.spaces import Arrays, Spaces
from hucc.models.tree import PretrainedSpec, SpacesTree, build_agents_model, leaves
from hucc_launch.folders.run_folder import RunFolder

SpacesOf = Callable[[Config], Spaces | None]  # returns None if the env cannot be started here


def require_fitting_stages(
    config: Config, earlier: Mapping[str, Path], spaces_of: SpacesOf
) -> None:
    """Makes the checks of a run's start on models without weights, built from the two configs."""
    for key, folder in earlier.items():
        if "agent" not in (saved := RunFolder(folder).config()):
            raise ConfigError(f"{key}: {folder} is not a run of hucc train, and has no weights.")
        try:
            first = parse_config(saved)
        except ConfigError:  # its classes may not be installed here
            continue
        if first.callbacks:  # they may edit its model
            continue
        if not ((ours := _built(config, spaces_of)) and (theirs := _built(first, spaces_of))):
            continue
        (model, specs, statistics), (their_model, _, their_statistics) = ours, theirs
        if key == "init_from":
            state = {"model": their_model.state_dict(), "config": first.to_dict()}
            fitting_weights(config, model.state_dict(), state, folder)
            paired_statistics(statistics, their_statistics, folder)
        for path, spec in leaves(specs):
            if isinstance(spec, PretrainedSpec) and spec.key == key:
                own = model.get_submodule(path).state_dict(prefix=f"{path}.")
                weights = Part(spec.module, path).renamed(their_model.state_dict())
                require_fit(own, weights, f"{key}: {folder} doesn't fit {path}")


def _built(
    config: Config, spaces_of: SpacesOf
) -> tuple[nn.ModuleDict, SpacesTree, list[Arrays]] | None:
    """Returns the model, its specs and the wrappers' statistics, unless only a run can tell."""
    if (spaces := spaces_of(config)) is None:
        return None
    agent, wrapping = build_agent(config, spaces)
    try:
        with torch.device("meta"):
            model = build_agents_model(config.model, agent.model_spaces())
    except (NotImplementedError, RuntimeError):  # a user's model may not support that device
        return None
    return model, agent.model_spaces(), wrapping.shared

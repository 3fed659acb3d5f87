"""Carries a user's edits of the model over to the actors and the target networks."""

from collections.abc import Mapping

from torch import nn

from hucc.agents.parts.target_network import TargetNetwork
from hucc.core.errors import HuccError
from hucc.models.precision import add_precision_hooks
from hucc.models.tree import leaves
from hucc.training.experience.actors import ActorSource
from hucc.training.experience.dataset_source import DatasetSource
from hucc.training.experience.replay_source import ReplaySource
from hucc.training.parts import TrainingSetup


def follow_model_edits(setup: TrainingSetup, updates: int) -> None:
    """Call this before training, and after user code that may have edited the model.

    Raises:
        HuccError: A whole network was replaced, but the learner would go on with the old one.
    """
    settings, source = setup.config.learner, setup.source
    if isinstance(source, ActorSource):
        _refuse_replaced_networks(setup, source.actors.weights.first_networks)
    elif isinstance(source, DatasetSource):
        _refuse_replaced_networks(setup, source.first_networks)
    if settings.precision != "float32":
        add_precision_hooks(setup.model, compiled=bool(settings.torch_compile))
    setup.follow_edits_in_targets()
    if isinstance(source, ReplaySource):  # a rollout starts by publishing, and keeps those weights
        source.actors.weights.follow()
        if not updates:  # otherwise the warm-up would be played with the weights before the edit
            source.actors.weights.publish()


def _refuse_replaced_networks(setup: TrainingSetup, first: Mapping[str, nn.Module]) -> None:
    present = dict(leaves(setup.model))
    for name, held in getattr(setup.learner, "__dict__", {}).items():
        module = held.online if isinstance(held, TargetNetwork) else held
        for path, network in first.items():
            if module is network and present.get(path) is not network:
                raise HuccError(
                    f"The model's network {path} was replaced, but {type(setup.learner).__name__}."
                    f"{name} still refers to the old one. Replace the network's layers instead, "
                    "or build the new network in a ModelConfig."
                )

"""The hook through which an off-policy learner augments the observations of its batches."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from torch import nn

from hucc.agents.built_in_learner import AgentT, BuiltInLearner
from hucc.agents.off_policy_config import OffPolicyConfig
from hucc.core.errors import ConfigError
from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors
from hucc.models.config import ChannelAxis
from hucc.models.image_axes import channels_last
from hucc.models.images import augment
from hucc.models.originals import has_original_methods

ConfigT = TypeVar("ConfigT", bound=OffPolicyConfig)


class AugmentingLearner(BuiltInLearner[AgentT, ConfigT]):
    """A learner whose batches pass through `augment` before `update` gets them."""

    _has_sequences: ClassVar[bool] = False

    def __init__(self, agent: AgentT, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self._network_layout: Layout = getattr(agent, "seat", agent.layout)
        axes = (getattr(each, "channel_axis", None) for each in model.modules())
        self._channel_axis: ChannelAxis = next(filter(None, axes), "auto")
        if self.config.augment.is_on and not channels_last(self._network_layout, "auto"):
            raise ConfigError(
                f"agent.augment: there is no image in {self._network_layout.space}. Remove it, or "
                "override the learner's `augment`."
            )

    def augment(self, observation: Any) -> Any:
        """Returns observations as the update should see them. By default it applies agent.augment.

        They are nested as the env's are, with a row for each observation of the batch. For R2D2 a
        row is a whole sequence, [rows, time, ...]. The result has the same shapes and units.
        """
        if not (settings := self.config.augment).is_on:
            return observation
        layout, axis = self._network_layout, self._channel_axis
        return augment(observation, layout, settings.shift, settings.intensity, axis)

    def _augmented(self, data: Tensors) -> Tensors:
        if not self.config.augment.is_on and has_original_methods(self, "augment"):
            return data
        layout, as_sequences = self._network_layout, self._has_sequences
        rows = {
            name: data[name].transpose(0, 1) if as_sequences else data[name].flatten(0, 1)
            for name in layout.fields
        }
        result, augmented = self.augment(layout.nest(rows)), dict(data)
        try:
            flat = layout.flatten(result)
        except (LookupError, TypeError) as error:
            raise self._misuse("augment", "should return all parts of the observation") from error
        for name, before in rows.items():
            after = self._checked("augment", flat[name], before, "Keep each array's shape.")
            augmented[name] = after.transpose(0, 1) if as_sequences else after.view_as(data[name])
        return augmented

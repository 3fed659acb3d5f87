"""The target network of a learner."""

from collections.abc import Mapping
from typing import Any, Generic

from torch import Tensor

from hucc.core.torch_private import foreach_copy, foreach_lerp
from hucc.models.copying import ModuleT, frozen_copy


class TargetNetwork(Generic[ModuleT]):
    """A copy of an online network that follows it slowly, for computing targets.

    Attributes:
        network: The copy. It is in eval mode, and its parameters take no gradients.
    """

    def __init__(self, online: ModuleT) -> None:
        self.network = frozen_copy(online)
        # The tensors of a state dict share memory with their network.
        self._target = list(self.network.state_dict().values())
        self._online = list(online.state_dict().values())
        self._target_floats = [tensor for tensor in self._target if tensor.is_floating_point()]
        self._online_floats = [tensor for tensor in self._online if tensor.is_floating_point()]

    def copy_from_online(self) -> None:
        """Copies all parameters and buffers from the online network (a hard update)."""
        foreach_copy(self._target, self._online)

    def move_toward_online(self, fraction: float) -> None:
        """Applies a soft (Polyak) update to all floating-point parameters and buffers."""
        foreach_lerp(self._target_floats, self._online_floats, fraction)

    def state_dict(self) -> dict[str, Any]:
        return self.network.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.network.load_state_dict(state)

"""The target network of a learner."""

from collections.abc import Mapping
from typing import Any, Generic

import torch
from torch import Tensor

from hucc.capture.recording import active_recorder
from hucc.core.errors import HuccError
from hucc.core.torch_private import foreach_copy, foreach_lerp
from hucc.models.copying import ModuleT, frozen_copy
from hucc.models.snapshot import ModelSnapshot


class TargetNetwork(Generic[ModuleT]):
    """A copy of an online network that follows it slowly, for computing targets.

    It also follows weights that are reassigned in the online network, and layers that are replaced.

    Args:
        online: The network to follow.
        lags: If false, the copy shares the online network's memory, so it is always up to date.
        own_buffers: Whether a soft update leaves the copy's buffers, such as its statistics.

    Attributes:
        online: The network that it follows.
        network: The copy. It starts in eval mode, and its parameters take no gradients.
    """

    def __init__(self, online: ModuleT, lags: bool = True, own_buffers: bool = False) -> None:
        self._own_buffers = own_buffers
        self.online, self.network, self._lags = online, frozen_copy(online), lags
        self._pair(ModelSnapshot(online))

    def copy_from_online(self) -> None:
        """Copies all parameters and buffers from the online network (a hard update)."""
        self.follow_structure()
        if self._lags:
            foreach_copy(self._to, self._from)

    def copy_from_online_if(self, is_due: Tensor) -> None:
        """Makes a hard update if this bool scalar is true, in a way that a record can repeat."""
        if not is_due.is_cpu or active_recorder():  # reading it would wait for a GPU
            self.follow_structure()
            for target, online in zip(self._to, self._from, strict=True):
                torch.where(is_due, online, target, out=target)
        elif is_due:
            self.copy_from_online()

    def move_toward_online(self, fraction: float) -> None:
        """Applies a soft (Polyak) update to all floating-point parameters and buffers."""
        self.follow_structure()
        if self._lags:
            foreach_lerp(self._to_floats, self._from_floats, fraction)

    def follow_structure(self) -> None:
        """Gives the copy any new layers of the online network. The other methods do this first.

        A tensor that has kept its name and shape keeps its older values. A new one starts with the
        online network's.
        """
        if self._online.is_current() and self._target.is_current():
            return
        online = ModelSnapshot(self.online)
        if online.structure != self._online.structure:
            fresh = frozen_copy(self.online, reusing=self.network).train(self.network.training)
            # Learners hold `network`, so it must stay the same object.
            self.network.__class__, self.network.__dict__ = type(fresh), vars(fresh)
        self._pair(online)

    def state_dict(self) -> dict[str, Any]:
        self.follow_structure()
        return self.network.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.follow_structure()
        if self._lags:  # otherwise older values would overwrite the online network's
            self.network.load_state_dict(state)

    def _pair(self, online: ModelSnapshot) -> None:
        target = ModelSnapshot(self.network)
        if target.shapes != online.shapes:
            raise HuccError(
                "A target network was edited, and its tensors no longer match those of its online "
                "network. Edit only the online network, and the target network will follow."
            )
        self._from = [online.tensors[name] for name in target.distinct]
        self._to = [target.tensors[name] for name in target.distinct]
        if not self._lags:
            own = self.network.state_dict(keep_vars=True)
            for name in target.distinct:
                own[name].data = online.tensors[name]
            self._from, self._to, target = [], [], ModelSnapshot(self.network)
        self._online, self._target = online, target
        kept = dict(self.network.named_buffers()) if self._own_buffers else {}
        floats = (name for name in target.distinct if target.tensors[name].is_floating_point())
        moved = [name for name in floats if name not in kept]
        self._from_floats = [online.tensors[name] for name in moved]
        self._to_floats = [target.tensors[name] for name in moved]

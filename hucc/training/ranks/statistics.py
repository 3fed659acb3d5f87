"""Gives all ranks the same running statistics, so that their weights mean the same on each."""

import torch
from torch import Tensor

from hucc.core.spaces import Arrays
from hucc.envs.wrappers.chain import same_statistics
from hucc.training.parts import TrainingSetup
from hucc.training.ranks.group import Ranks


class SharedStatistics:
    """Those of hucc's wrappers, of batch norm, and the learner's `running_averages`.

    Every rank must call the `share_` methods together.
    """

    def __init__(self, ranks: Ranks, setup: TrainingSetup) -> None:
        self._ranks, self._setup, self._wrapping = ranks, setup, setup.wrapping
        self._common: list[Arrays] | None = None  # the wrappers' statistics when last shared

    @property
    def wrappers_have_changed(self) -> bool:
        return self._common is None or not same_statistics(self._common, self._wrapping.shared)

    def share_wrappers(self) -> None:
        """Adds what the other ranks' wrappers have seen. The actors may go on meanwhile."""
        wrapping, own = self._wrapping, self._wrapping.snapshot()
        everyones: list[list[Arrays]] = [[{} for _ in own] for _ in range(self._ranks.count)]
        for index, arrays in enumerate(own):
            for name, array in arrays.items():
                for theirs, row in zip(everyones, self._ranks.gather_arrays(array), strict=True):
                    theirs[index][name] = row
        common, *others = everyones
        if self._common is not None:  # or else they are a checkpoint's, and the first rank's count
            for theirs in others:
                common = wrapping.merged(self._common, common, theirs)
        wrapping.merge(own, common)
        self._common = common

    def share_averages(self) -> None:
        """Averages what updates change besides the weights. Call it after each update."""
        tensors: list[Tensor] = [*self._setup.learner.running_averages()]
        networks = self._setup.model, *self._setup.learner._hucc.added.values()
        for module in (each for network in networks for each in network.modules()):
            if getattr(module, "track_running_stats", False):
                tensors += module.running_mean, module.running_var  # type: ignore[arg-type]
        if tensors:
            with torch.no_grad():
                for tensor, mean in zip(tensors, self._ranks.means(tensors), strict=True):
                    tensor.copy_(mean)


def share_learners_modules(ranks: Ranks, setup: TrainingSetup) -> None:
    """Gives the modules that a learner has made itself the first rank's initial weights."""
    modules = setup.learner_attributes().of_type(torch.nn.Module).values()
    own = [each for module in modules for each in (*module.parameters(), *module.buffers())]
    firsts = ranks.broadcast([each.detach().cpu() for each in own])
    for tensor, first in zip(own, firsts, strict=True):
        tensor.detach().copy_(first)
    setup.restart_learners_targets()

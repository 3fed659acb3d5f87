"""Fails a run in which a parameter gets gradients, and nothing ever trains it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from hucc.core.errors import UnsteppedError
from hucc.training.parts import TrainingSetup
from hucc_launch.common.text import listed

# An optimiser may step rarely, so "never" means until the end, or for this many updates more than
# any action of `every` waits.
_PATIENCE = 10_000


@dataclass
class _Watched:
    first_update: int
    first_sums: list[float]
    has_gradient: bool = False


class UnsteppedParameters:
    """A parameter counts as trained once its optimiser has stepped, or its values have changed."""

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup = setup
        self._optimizers: set[torch.optim.Optimizer] = set()  # those that have stepped
        self._watched: dict[Tensor, _Watched] = {}
        self._trained: set[Tensor] = set()

    @contextlib.contextmanager
    def watching(self, updates: int) -> Iterator[None]:
        def note_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
            if optimizer not in self._optimizers:
                self._optimizers.add(optimizer)
                self._note_gradients()  # the update may go on to clear them

        self._untrained(updates)
        with register_optimizer_step_post_hook(note_step):
            yield

    def check(self, updates: int, is_finished: bool = False) -> None:
        """Raises UnsteppedError if a parameter with gradients has waited too long."""
        intervals = (interval for interval, _ in self._setup.learner.periodic_work)
        patience, unstepped = _PATIENCE + max(intervals, default=0), []
        for name, parameter in self._untrained(updates).items():
            watched = self._watched[parameter]
            waited = updates - watched.first_update
            # A plain tensor may be one update's own, such as the input of a gradient penalty.
            is_lasting = waited > 0 or isinstance(parameter, nn.Parameter)
            if watched.has_gradient and is_lasting and (is_finished or waited >= patience):
                unstepped.append(name)
        if unstepped:
            raise UnsteppedError(
                f"No optimiser has stepped {listed(unstepped)} in {updates:,} updates, although a "
                "loss gives gradients there. Step an optimiser that holds those parameters, or "
                "call requires_grad_(False) on them if they should not learn."
            )

    def _untrained(self, updates: int) -> dict[str, Tensor]:
        """Returns the parameters that are not known to be trained, and watches just those."""
        parameters = self._setup.named_parameters()
        groups = (group for each in list(self._optimizers) for group in each.param_groups)
        self._trained.update(each for group in groups for each in group["params"])
        self._trained.update(
            each for each, watched in self._watched.items() if _sums(each) != watched.first_sums
        )
        self._trained.intersection_update(parameters.values())
        untrained = {name: each for name, each in parameters.items() if each not in self._trained}
        self._watched = {
            each: self._watched.get(each) or _Watched(updates, _sums(each))
            for each in untrained.values()
        }
        self._note_gradients()
        return untrained

    def _note_gradients(self) -> None:
        for parameter, watched in self._watched.items():
            watched.has_gradient = watched.has_gradient or parameter.grad is not None

    def state_dict(self, updates: int) -> dict[str, tuple[int, bool]]:
        """Returns, for each untrained parameter, when it appeared and whether it has a gradient."""
        watched = {name: self._watched[each] for name, each in self._untrained(updates).items()}
        return {name: (each.first_update, each.has_gradient) for name, each in watched.items()}

    def load_state_dict(self, untrained: Mapping[str, tuple[int, bool]]) -> None:
        for name, parameter in self._setup.named_parameters().items():
            if name in untrained:
                first_update, has_gradient = untrained[name]
                self._watched[parameter] = _Watched(first_update, _sums(parameter), has_gradient)
            else:
                self._trained.add(parameter)


def _sums(parameter: Tensor) -> list[float]:
    values = parameter.detach().cpu().double()
    return [float(values.sum()), float(values.square().sum())]

"""Fails a run in which a parameter gets gradients, and nothing ever trains it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from hucc.core.errors import UnsteppedError
from hucc.training.setup import TrainingSetup
from hucc_launch.interface import listed

# An optimiser may step rarely, so "never" means for this many updates, or else until the end.
_PATIENCE = 10_000


@dataclass
class _Watched:
    first_update: int
    first_sums: list[float] | None  # None if it appeared too late to be seen changing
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

        self.check(updates)
        with register_optimizer_step_post_hook(note_step):
            yield

    def check(self, updates: int, is_finished: bool = False) -> None:
        """Raises UnsteppedError if a parameter with gradients has waited too long."""
        parameters = self._setup.named_parameters()
        groups = (group for each in list(self._optimizers) for group in each.param_groups)
        self._trained.update(each for group in groups for each in group["params"])
        self._trained.intersection_update(parameters.values())
        self._watched = {
            each: self._watched.get(each) or _Watched(updates, None if is_finished else _sums(each))
            for each in parameters.values()
            if each not in self._trained
        }
        self._note_gradients()
        unstepped = []
        for name, parameter in parameters.items():
            if not ((watched := self._watched.get(parameter)) and watched.has_gradient):
                continue
            if watched.first_sums not in (None, _sums(parameter)):
                self._trained.add(parameter)
            elif is_finished or updates - watched.first_update >= _PATIENCE:
                unstepped.append(name)
        if unstepped:
            raise UnsteppedError(
                f"No optimiser has stepped {listed(unstepped)} in {updates:,} updates, although a "
                "loss gives gradients there. Step an optimiser that holds those parameters, or "
                "call requires_grad_(False) on them if they should not learn."
            )

    def _note_gradients(self) -> None:
        for parameter, watched in self._watched.items():
            watched.has_gradient |= parameter.grad is not None

    def state_dict(self) -> list[str]:
        """Returns the names of the parameters that are not known to be trained."""
        parameters = self._setup.named_parameters()
        return [name for name, each in parameters.items() if each not in self._trained]

    def load_state_dict(self, untrained: Sequence[str]) -> None:
        parameters = self._setup.named_parameters()
        self._trained = {each for name, each in parameters.items() if name not in untrained}


def _sums(parameter: Tensor) -> list[float]:
    values = parameter.detach().cpu().double()
    return [float(values.sum()), float(values.square().sum())]

"""The base class of callbacks, and the entries of the key `callbacks`. Does not import torch."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Protocol

from pydantic import BeforeValidator, ConfigDict, Field

from hucc.core.errors import ConfigError
from hucc.core.schema import Choice, Plain, load_object
from hucc_launch.common.errors import one_line, suggest


class RunningRun(Protocol):
    """What a callback can see and do.

    Attributes:
        setup: The run's parts, as from `hucc.setup_training`.
        folder: The run's folder.
        step: The environment steps so far.
    """

    setup: Any
    folder: Path

    @property
    def step(self) -> int: ...

    def log(self, metrics: Mapping[str, float]) -> None:
        """Adds these metrics to the line of the current step."""

    def stop(self) -> None:
        """Ends the run as if its budget were spent, with a last evaluation and a checkpoint."""


class Callback:
    """Code that a run calls at certain points, on rank 0 and with the actors paused."""

    def on_start(self, run: RunningRun) -> None:
        """Called before training starts, and again each time that it resumes."""

    def on_evaluation(self, run: RunningRun, scores: Mapping[str, float]) -> None:
        """Called after each evaluation, with its metrics."""

    def on_checkpoint(self, run: RunningRun, path: Path) -> None:
        """Called after each checkpoint file has been written."""

    def on_end(self, run: RunningRun, scores: Mapping[str, float]) -> None:
        """Called when training has finished, with the last scores, but not on an interruption."""

    def state_dict(self) -> dict[str, Any]:
        """Returns what the callback must remember when the run resumes. Checkpoints save it."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores a state that `state_dict` returned, before `on_start`."""


def check_callback_class(cls: Any, name: str) -> None:
    """Raises ConfigError unless `cls` is a Callback all of whose `on_` methods would be called."""
    if not (isinstance(cls, type) and issubclass(cls, Callback)):
        raise ConfigError(f"callbacks: {name} should be of a subclass of hucc.Callback.")
    known = [each for each in dir(Callback) if each.startswith("on_")]
    for method, _ in inspect.getmembers(cls, callable):
        if method.startswith("on_") and method not in known:
            raise ConfigError(f"callbacks: nothing calls {name}.{method}. {suggest(method, known)}")


class CallbackConfig(Choice):
    """A subclass of Callback, as `module:Class`. Keys besides `kind` are its arguments."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Plain] = Field(init=False)

    def check(self) -> Any:
        """Returns the class. Raises ConfigError if it is unusable, or the arguments don't fit."""
        check_callback_class(cls := load_object(self.kind, "callbacks"), self.kind)
        try:
            inspect.signature(cls).bind(**(self.model_extra or {}))
        except TypeError as error:
            raise ConfigError(f"callbacks: {self.kind}: {one_line(error)}.") from None
        return cls

    def build(self) -> Callback:
        callback: Callback = self.check()(**(self.model_extra or {}))
        return callback


def _entries(given: Any) -> Any:
    entries = [given] if isinstance(given, str | Mapping) else given
    if not isinstance(entries, list | tuple):
        return entries
    return [{"kind": each} if isinstance(each, str) else each for each in entries]


CallbackConfigs = Annotated[tuple[CallbackConfig, ...], BeforeValidator(_entries)]

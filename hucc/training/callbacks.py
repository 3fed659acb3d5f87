"""Calls a run's callbacks, and keeps their state."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hucc.config.callbacks import Callback
from hucc.config.keys import BUDGET_KEYS
from hucc.core.array_files import require_savable
from hucc.core.errors import CallbackError
from hucc.training.metrics.tracker import MetricsTracker
from hucc.training.parts import TrainingSetup
from hucc.training.ranks.sync import RankSync
from hucc_launch.common.errors import one_line

_OWN_METRICS = ("train/episode_return", "train/episode_length", "train/loss", "train/updates")


class _Run:
    """Implements `RunningRun`."""

    def __init__(
        self, setup: TrainingSetup, folder: Path, sync: RankSync, metrics: MetricsTracker
    ) -> None:
        self.setup, self.folder, self._sync, self._metrics = setup, folder, sync, metrics
        self.wants_stop = False

    @property
    def step(self) -> int:
        return self._sync.steps

    def log(self, metrics: Mapping[str, float]) -> None:
        own = {"step", "time", self.setup.agent.objective.metric, *_OWN_METRICS}
        if taken := sorted(own & metrics.keys()):
            raise ValueError(f"hucc logs {taken[0]} itself. Choose another name.")
        self._metrics.add_to_line({str(name): float(value) for name, value in metrics.items()})

    def stop(self) -> None:
        self.wants_stop = True


class Callbacks:
    """Every rank must make the same calls. Only rank 0 has the callbacks themselves."""

    def __init__(
        self,
        own: Sequence[Callback],
        setup: TrainingSetup,
        folder: Path,
        sync: RankSync,
        metrics: MetricsTracker,
    ) -> None:
        self._run, self._sync, self._metrics = _Run(setup, folder, sync, metrics), sync, metrics
        is_first = sync.ranks.is_first
        every = [*(each.build() for each in setup.config.callbacks), *own] if is_first else []
        self.exist: bool = sync.ranks.broadcast(bool(every))
        # A saved state returns to the callback of the same class, and place among that class's.
        self._by_key: dict[str, Callback] = {}
        self._states: dict[str, Any] = {}  # after each one's last call that succeeded
        for index, callback in enumerate(every):
            earlier = sum(type(each) is type(callback) for each in every[:index])
            self._by_key[f"{type(callback).__qualname__}.{earlier}"] = callback

    @property
    def want_stop(self) -> bool:
        return self._run.wants_stop

    def call(self, method: str, *arguments: Any) -> None:
        """Raises CallbackError if one of them raises."""
        if not self.exist:
            return

        def call_each(_: object) -> bool:
            for key, callback in self._by_key.items():
                with _naming_errors(callback, method):
                    getattr(callback, method)(self._run, *arguments)
                    require_savable(state := callback.state_dict())
                    self._states[key] = copy.deepcopy(state)
            return self._run.wants_stop

        with self._metrics.clock_stopped():
            self._run.wants_stop = bool(self._sync.on_first_rank(call_each))

    def state_dict(self) -> dict[str, Any]:
        return {"states": self._states, "stop": self.want_stop}

    def load_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        """A request to stop holds until the run's budget or its callbacks change."""
        if not (state := checkpoint.get("callbacks")):
            return
        now, then = self._run.setup.config.to_dict(), checkpoint["config"]
        is_same = all(now[key] == then.get(key) for key in (*BUDGET_KEYS, "callbacks"))
        self._run.wants_stop = state["stop"] and is_same and self.exist
        self._states = state["states"]
        for key in self._by_key.keys() & state["states"].keys():
            with _naming_errors(callback := self._by_key[key], "load_state_dict"):
                callback.load_state_dict(state["states"][key])


@contextmanager
def _naming_errors(callback: Callback, method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        name = f"{type(callback).__name__}.{method}"
        raise CallbackError(f"{name} failed: {one_line(error)}") from error

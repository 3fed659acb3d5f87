"""Builds a run's actors, and starts, pauses, monitors and saves their threads."""

import logging
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from hucc import _native
from hucc.agents.acting import ActorContext, rows_per_env
from hucc.agents.base import Agent
from hucc.config import Config
from hucc.core.devices import actor_devices
from hucc.core.errors import ActorError
from hucc.core.seeding import derive_seed, rank_seed
from hucc.core.spaces import Arrays
from hucc.core.watchdog import POLL_S, stuck_message
from hucc.envs.info import InfoTotals
from hucc.envs.vector import VectorEnv
from hucc.models.inference import Inference, InferenceOptions, Weights
from hucc.training.experience.source import Episodes, ExperienceSource, ShouldCancel
from hucc_launch.common.errors import one_line

log = logging.getLogger(__name__)

_JOIN_TIMEOUT_S = 1.0
# The stages that the actors time, in the order of `Progress.take_seconds`.
ACTOR_STAGES = ("env", "inference", "replay")


class ActorGroup(NamedTuple):
    """A run's actors, with the weights and progress counters that they share."""

    actors: Sequence[_native.Actor]
    env_states: Sequence[Arrays | None]  # live views; None for envs that cannot be saved
    weights: Weights
    progress: _native.Progress
    inference: str  # describes the inference engine, for the log
    info: InfoTotals
    # Returns `actors` and `inference` anew, after the model's structure has changed.
    rebuild: Callable[[], tuple[Sequence[_native.Actor], str]]


def _end(progress: _native.Progress, contexts: Sequence[_native.Context]) -> None:
    progress.cancel()
    for context in contexts:
        context.terminate(_JOIN_TIMEOUT_S)


def local_actors(
    config: Config,
    agent: Agent,
    envs: Sequence[VectorEnv],
    model: nn.ModuleDict,
    build: Callable[[ActorContext], _native.Actor],
) -> ActorGroup:
    """Builds one actor for each vector env, in this process."""
    weights, settings, device = Weights(model), config.actors, next(model.parameters()).device
    options = InferenceOptions(
        config.inference,
        actor_devices(settings.devices, device),
        settings.max_batch or sum(map(len, envs)) * rows_per_env(agent),
        device,
        settings.copies_per_device,
        settings.precision,
        may_capture=config.inference == "auto" and config.learner.graph is not False,
        max_steps=config.max_steps,
        envs=max(map(len, envs)),
        rows_per_env=rows_per_env(agent),
    )
    progress = _native.Progress()

    def build_all() -> tuple[list[_native.Actor], str]:
        inference = Inference(model, weights.locker, options, progress)
        contexts = (ActorContext(i, len(envs), own, inference) for i, own in enumerate(envs))
        actors = list(map(build, contexts))
        return actors, "; ".join(inference.choices)

    actors, engines = build_all()
    states = [own.state for own in envs]
    info = InfoTotals(getattr(config.env, "info", {}))
    for own in envs:
        own.episode_info.totals = info
    return ActorGroup(actors, states, weights, progress, engines, info, build_all)


class ActorThreads:
    """Runs each actor on a thread. The threads start paused. Call every method from one thread."""

    def __init__(self, config: Config, group: ActorGroup) -> None:
        self._config, self._rebuild, self._env_states = config, group.rebuild, group.env_states
        self.weights, self.progress, self.info = group.weights, group.progress, group.info
        self._actors, self.inference = group.actors, group.inference
        self._others: dict[str, _native.Sampler] = {}
        self._is_running = False
        self.restart_all()

        self._contexts: list[_native.Context] = []  # holds the present one, for `close`
        # This also runs at exit, because a thread that calls Python during interpreter shutdown
        # would abort the process.
        self.close = weakref.finalize(self, _end, self.progress, self._contexts)
        self._start_threads()
        this = weakref.proxy(self)  # so that dropping a setup still ends its threads at once
        self.weights.on_new_structure = lambda: this._replace_actors()

    def _start_threads(self) -> None:
        self._context = _native.Context(self._config.actors.stuck_after_s)
        self._contexts[:] = [self._context]
        for thread, actor in enumerate(self._actors):
            self._context.start(f"actor {thread}", actor)
        for name, worker in self._others.items():
            self._context.start(name, worker)

    def _replace_actors(self) -> None:
        """Builds actors for an edited model. They continue the episodes of the present ones."""
        was_running = self._is_running
        self.pause()
        actors, inference = self._rebuild()
        for new, old in zip(actors, self._actors, strict=True):
            _copy_state(old.state(), new.state())
        if inference != self.inference:
            log.info("%-10s%s", "inference", inference)
        self._context.terminate(_JOIN_TIMEOUT_S)
        self._actors, self.inference = actors, inference
        self._start_threads()
        if was_running:
            self.resume()

    def add_thread(self, name: str, worker: _native.Sampler) -> None:
        """Starts a thread for another worker, which is paused and monitored with the actors."""
        self._others[name] = worker
        self._context.start(name, worker)

    def resume(self) -> None:
        self._is_running = True
        self._context.resume()

    def pause(self, should_cancel: Callable[[], bool] = lambda: False) -> bool:
        """Waits until every thread is between steps. Returns False if it is cancelled."""
        self._is_running = False
        return self._wait(self._context.pause, should_cancel)

    def step_each(self, should_cancel: Callable[[], bool]) -> None:
        """While paused, lets each actor take one step, one after another."""
        self._wait(self._context.advance, should_cancel)

    def check(self) -> None:
        """Raises ActorError if a thread has failed or is stuck."""
        if (failure := self._context.check()) is None:
            return
        if (error := failure.error) is None:
            limit_s = self._config.actors.stuck_after_s
            raise ActorError(stuck_message(failure.worker, failure.stage, limit_s))
        message = f"{failure.worker} failed while {failure.stage}: {one_line(error)}"
        raise ActorError(message) from error

    def restart(self, thread: int, seed_key: int) -> None:
        """Starts new episodes in one actor's envs, seeded from `seed_key`. Call it while paused."""
        seed = derive_seed(rank_seed(self._config.seed), "actor", thread, seed_key)
        self._actors[thread].restart(seed)

    def restart_all(self) -> None:
        """Starts new episodes in all envs. Call it while paused.

        The writers add as much of the unfinished episodes to the replay as they can.
        """
        for thread in range(len(self._actors)):
            self.restart(thread, self.progress.steps)

    def state_dict(self, paused: bool) -> dict[str, Any]:
        """Returns views of live memory, which must be written out before the actors resume.

        Unless `paused`, an actor may be in the middle of a step, so the actors' states are omitted.
        """
        return {
            "steps": self.progress.steps,
            "weights": self.weights.locker.latest()[1],
            "actors": self._views() if paused else [],
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Restores a saved state. Returns whether the envs continue their episodes.

        The envs start new episodes if their state was not saved or has different shapes. Even then,
        the writers keep as much of the unfinished episodes as they can.
        """
        self.progress.add_steps(state["steps"])
        self.weights.publish()
        # They differ if the model had just been edited, and the actors had not yet followed.
        if _shapes(state["weights"]) == _shapes(self.weights.locker.latest()[1]):
            self.weights.locker.publish(state["weights"])
        views = self._views()
        fits = list(map(_shapes, views)) == list(map(_shapes, state["actors"]))
        if fits:
            for saved, view in zip(state["actors"], views, strict=True):
                _copy_state(saved, view)
        if not (continues := fits and None not in self._env_states):
            self.restart_all()
        return continues

    def _wait(self, done: Callable[[float], bool], should_cancel: Callable[[], bool]) -> bool:
        finished = done(POLL_S)
        while not finished and not should_cancel():
            self.check()
            finished = self._context.pause(POLL_S)
        self.check()
        return finished

    def _views(self) -> list[Arrays]:
        """Returns each actor's state, including the state of its envs if they can be saved."""
        pairs = zip(self._actors, self._env_states, strict=True)
        return [actor.state() | (env_state or {}) for actor, env_state in pairs]


class ActorSource(ExperienceSource):
    """The base class of the sources whose experience comes from actor threads."""

    def __init__(self, config: Config, group: ActorGroup) -> None:
        self._config, self.actors = config, ActorThreads(config, group)

    def pause(self, should_cancel: ShouldCancel = lambda: False) -> bool:
        return self.actors.pause(should_cancel)

    def take_episodes(self) -> Episodes:
        return Episodes(*self.actors.progress.take_episodes(), self.actors.info.take())

    def take_seconds(self) -> Mapping[str, float]:
        return dict(zip(ACTOR_STAGES, self.actors.progress.take_seconds(), strict=True))

    def describe(self) -> dict[str, str]:
        actors = self._config.actors
        return {
            "actors": f"threads {actors.threads} x envs {actors.envs_per_thread}"
            + (f", on each of {actors.ray.workers} Ray workers" if actors.ray else "")
            + (", in lockstep with the learner" if self._config.deterministic else ""),
            "inference": self.actors.inference,
        }

    def load_state_dict(self, state: dict[str, Any], updates: int) -> None:
        if not self.actors.load_state_dict(state):
            effect = ", so the weights will differ from those of an uninterrupted run"
            log.info("The envs start new episodes%s.", effect if self._config.deterministic else "")


def _copy_state(source: Arrays, target: Arrays) -> None:
    for name, array in target.items():
        array[...] = source[name]


def _shapes(state: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in state.items()}

"""A run's threads, as the loop sees them: batches come out, and weights go in."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import nn

from hucc import _native
from hucc.agents.base import ActorContext, Agent
from hucc.config import Config
from hucc.core.devices import actor_devices
from hucc.core.errors import ActorError
from hucc.core.seeding import derive_seed, rank_seed
from hucc.core.spaces import Arrays
from hucc.core.watchdog import POLL_S, stuck_message
from hucc.envs.vector import VectorEnv
from hucc.models.inference import Inference, InferenceOptions, Weights
from hucc_launch.interface import one_line

_JOIN_TIMEOUT_S = 1.0
# What the actors time, in the order of `Progress.take_seconds`.
ACTOR_STAGES = ("env", "inference", "replay")


class ActorGroup(NamedTuple):
    """Actors, and what they share."""

    actors: Sequence[_native.Actor]
    env_states: Sequence[Arrays | None]  # live views, where an actor's envs can be saved
    weights: Weights
    progress: _native.Progress
    inference: str  # what runs the model, for the log


def _end(progress: _native.Progress, context: _native.Context) -> None:
    progress.cancel()
    context.terminate(_JOIN_TIMEOUT_S)


def local_actors(
    config: Config,
    agent: Agent,
    envs: Sequence[VectorEnv],
    model: nn.ModuleDict,
    build: Callable[[ActorContext], _native.Actor],
) -> ActorGroup:
    """An actor for each vector env."""
    weights, settings, device = Weights(model), config.actors, next(model.parameters()).device
    options = InferenceOptions(
        config.inference,
        actor_devices(settings.devices, device),
        settings.max_batch or sum(map(len, envs)) * agent.rows_per_env(),
        device,
        settings.copies_per_device,
        settings.precision,
    )
    inference = Inference(model, weights.locker, options)
    actors = [
        build(ActorContext(thread, len(envs), own, inference)) for thread, own in enumerate(envs)
    ]
    states = [own.state for own in envs]
    return ActorGroup(actors, states, weights, inference.progress, "; ".join(inference.choices))


class ActorThreads:
    """A thread for each actor. They start paused. Call every method from one thread."""

    def __init__(self, config: Config, group: ActorGroup) -> None:
        self._config = config
        self._actors, self._env_states, self.weights, self.progress, self.inference = group
        self.restart_all()

        self._context = _native.Context(config.actors.stuck_after_s)
        # At exit too: a thread that calls Python while it shuts down would abort the process.
        self.close = weakref.finalize(self, _end, self.progress, self._context)
        for thread, actor in enumerate(self._actors):
            self._context.start(f"actor {thread}", actor)

    def add_thread(self, name: str, worker: _native.Sampler) -> None:
        """Runs one more worker on a thread, which is paused and watched with the actors."""
        self._context.start(name, worker)

    def resume(self) -> None:
        self._context.resume()

    def pause(self, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Waits until every thread is between steps. False if `give_up` came first."""
        return self._wait(self._context.pause, give_up)

    def step_each(self, give_up: Callable[[], bool]) -> None:
        """While paused, lets each actor take one step, one after another."""
        self._wait(self._context.advance, give_up)

    def check(self) -> None:
        """Raises if a thread has failed or is stuck."""
        if (failure := self._context.check()) is None:
            return
        if (error := failure.error) is None:
            limit_s = self._config.actors.stuck_after_s
            raise ActorError(stuck_message(failure.worker, failure.stage, limit_s))
        message = f"{failure.worker} failed while {failure.stage}: {one_line(error)}"
        raise ActorError(message) from error

    def restart(self, thread: int, occasion: int) -> None:
        """While paused: that actor's envs begin new episodes, with seeds for the occasion."""
        seed = derive_seed(rank_seed(self._config.seed), "actor", thread, occasion)
        self._actors[thread].restart(seed)

    def restart_all(self) -> None:
        """While paused. Writers give the replay what they can of the episodes that are cut."""
        for thread in range(len(self._actors)):
            self.restart(thread, self.progress.steps)

    def state_dict(self, paused: bool) -> dict[str, Any]:
        """Views of live memory, to be written out before the actors resume. An actor that is in
        the middle of a step has no state worth keeping."""
        return {
            "steps": self.progress.steps,
            "weights": self.weights.locker.latest()[1],
            "actors": self._views() if paused else [],
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the envs start new episodes, for want of a state that fits them. Even then,
        writers keep what they can."""
        self.progress.add_steps(state["steps"])
        self.weights.locker.publish(state["weights"])
        views = self._views()
        fits = list(map(_shapes, views)) == list(map(_shapes, state["actors"]))
        for view, saved in zip(views, state["actors"], strict=True) if fits else ():
            for name, array in view.items():
                array[...] = saved[name]
        if not (goes_on := fits and None not in self._env_states):
            self.restart_all()
        return goes_on

    def _wait(self, done: Callable[[float], bool], give_up: Callable[[], bool]) -> bool:
        finished = done(POLL_S)
        while not finished and not give_up():
            self.check()
            finished = self._context.pause(POLL_S)
        self.check()
        return finished

    def _views(self) -> list[Arrays]:
        """Each actor's state, with its envs' if they can be saved."""
        pairs = zip(self._actors, self._env_states, strict=True)
        return [actor.state() | (env_state or {}) for actor, env_state in pairs]


def _shapes(state: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in state.items()}

"""Presents each Ray worker to the training loop as one actor.

That actor is a local thread, which fetches the worker's items whenever the replay's rate limiter
allows more inserts.
"""

import contextlib
import logging
import math
import pkgutil
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from hucc import _native
from hucc.config import Config
from hucc.config.sections import RayConfig
from hucc.core.errors import ActorError, HuccError
from hucc.core.rank_info import rank_info
from hucc.core.seeding import derive_seed, rank_seed
from hucc.envs.info import InfoTotals
from hucc.envs.wrappers.chain import WrapperStack
from hucc.models.copying import frozen_copy
from hucc.models.inference import Weights
from hucc.replay.writers import MAIN, ItemLayout
from hucc.training.experience.actors import ActorGroup
from hucc.training.ray.cluster import connected, worker_environment
from hucc.training.ray.transport import Receiver, Transfer, TransferRequest
from hucc_launch.common.errors import one_line

log = logging.getLogger(__name__)

_WAIT_S = 0.25  # how long one actor step waits for a transfer
_MAX_LOSSES = 3  # how often in a row a worker is replaced without having sent a step


@contextlib.contextmanager
def remote_actors(
    config: Config,
    layout: ItemLayout,
    model: nn.ModuleDict,
    replays: Mapping[str, _native.Replay],
    wrapping: WrapperStack,
) -> Iterator[ActorGroup]:
    settings = config.actors.ray
    assert settings is not None
    helpers = max(1, getattr(config.env, "workers", 0), getattr(config.env, "threads", 0))
    with connected(settings, cpus := config.actors.threads * helpers) as ray:
        workers = RayWorkers(ray, config, settings, cpus, layout, Weights(model), replays, wrapping)
        links = [Link(workers, index) for index in range(settings.workers)]
        actors = [_native.PythonActor(link.step, replays[MAIN], workers.progress) for link in links]
        where = f"{settings.gpus:g} of a GPU" if settings.gpus else "the CPU"
        inference, states = f"on {where} of each worker", [None] * len(links)

        def rebuild() -> tuple[list[_native.PythonActor], str]:
            workers.share_model(model)
            return actors, inference

        try:
            yield ActorGroup(
                actors, states, workers.weights, workers.progress, inference, workers.info, rebuild
            )
        finally:
            for link in links:
                link.close()


class RayWorkers:
    """The state that the links to all workers share."""

    def __init__(
        self,
        ray: Any,
        config: Config,
        settings: RayConfig,
        cpus: int,
        layout: ItemLayout,
        weights: Weights,
        replays: Mapping[str, _native.Replay],
        wrapping: WrapperStack,
    ) -> None:
        self.ray, self.config, self.weights = ray, config, weights
        self.replays, self.wrapping, self.progress = replays, wrapping, _native.Progress()
        self.info = InfoTotals(getattr(config.env, "info", {}))
        self.lock, self.last_heard = threading.Lock(), 0.0
        self._published: tuple[int, Any] = -1, None
        self._locker = weights.locker
        self.edited_model: Any = None  # in Ray's store, if it differs from what the config builds

        # A worker's replay serves as a queue. It has room for the items that wait to be sent, and
        # for the burst of items that one step can add.
        envs = config.actors.threads * config.actors.envs_per_thread * layout.lanes
        capacity = 4 * settings.shipment + 2 * envs * (2 + layout.spare_steps // layout.stride)
        queue = {
            "capacity": capacity * layout.players,
            "batch_size": settings.shipment * layout.players,
        }
        queue |= {"warmup": 0, "samples_per_insert": 1, "prefetch": 0}
        actors = {
            "ray": None,
            "threads_per_device": None,
            "devices": ["cuda:0"] if settings.gpus else None,
        }
        self._worker_config = config.with_changes(
            {
                "replay": queue,
                "actors": actors,
                "learner": {"threads": 1},
                "eval": {"envs": 1, "function": None},
            }
            | {"device": "cpu", "max_steps": -(-config.max_steps // rank_info().world_size)}
        )
        self._worker_class = ray.remote(
            num_cpus=cpus,
            num_gpus=settings.gpus,
            runtime_env={"env_vars": worker_environment(cpus)},
        )(_Worker)

    def start_worker(self, index: int, earlier_starts: int) -> Any:
        seed_keys = index, earlier_starts, self.progress.steps
        seed = derive_seed(rank_seed(self.config.seed), "worker", *seed_keys)
        return self._worker_class.remote(self._worker_config.to_dict() | {"seed": seed})

    def share_model(self, model: nn.ModuleDict) -> None:
        """Has each worker act with a copy of the edited model. Call it while they are paused."""
        try:
            self.edited_model = self.ray.put(frozen_copy(model, torch.device("cpu")))
        except Exception as error:
            raise HuccError(
                f"The model was edited, and cannot be sent to Ray's workers: {one_line(error)} "
                "Make the edit in the build method of a ModelConfig instead."
            ) from error
        self._locker, self._published = self.weights.locker, (-1, None)

    def latest_weights(self) -> Any:
        """Returns a reference to one shared copy of the weights in Ray's store."""
        with self.lock:
            if self._published[0] != self._locker.version:
                version, arrays = self._locker.latest()
                self._published = version, self.ray.put(arrays)
            return self._published[1]


class _Worker:
    """Loads `ray_worker.Worker` by name, on the worker.

    That class builds a whole setup, which imports this module, so it cannot be imported here.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._worker: Any = None

    def ship(self, request: TransferRequest, weights: Any, model: Any) -> Transfer:
        if self._worker is None:
            self._worker = pkgutil.resolve_name("hucc.ray_worker:Worker")(self._config)
        transfer: Transfer = self._worker.ship(request, weights, model)
        return transfer


class Link:
    """The connection to one worker, which it replaces if the worker is lost.

    Only the link's actor thread calls `step`.
    """

    def __init__(self, workers: RayWorkers, index: int) -> None:
        self._workers, self._index = workers, index
        self._worker: Any = None
        self._request: Any = None
        self._starts = self._losses = 0
        # The time spent waiting for this request, and the time since any worker answered.
        self._waited_s = self._silent_s = 0.0

    def step(self) -> None:
        workers, errors = self._workers, self._workers.ray.exceptions
        if self._worker is None:
            self._start()
        if self._request is None:
            self._request = self._send_request()
            self._waited_s = self._silent_s = 0.0
        heard = workers.last_heard
        try:
            transfer = workers.ray.get(self._request, timeout=_WAIT_S)
        except errors.GetTimeoutError:
            self._wait(others_answer=heard != workers.last_heard)
        except errors.RayTaskError as error:
            raise ActorError(f"Ray worker {self._index}: {one_line(error.cause)}") from error
        except errors.RayError as error:
            self._replace_worker(error)
        else:
            self._request = None
            self._receive(transfer)

    def _wait(self, others_answer: bool) -> None:
        limit_s = self._workers.config.actors.stuck_after_s
        self._waited_s += _WAIT_S
        self._silent_s = 0 if others_answer else self._silent_s + _WAIT_S
        if self._silent_s > limit_s:
            raise ActorError(
                f"no Ray worker has answered for {limit_s:g} s. Check that the cluster has the "
                "CPUs and GPUs for one. If it is only slow, raise actors.stuck_after_s."
            )
        if self._waited_s > limit_s and self._has_answered:
            self._replace_worker(TimeoutError())
        elif self._waited_s > limit_s:
            log.warning(
                "Ray worker %s has not started. Check that the cluster has CPUs and GPUs for it.",
                self._index,
            )
            self._waited_s = -math.inf

    def close(self) -> None:
        if self._worker is not None:
            self._workers.ray.kill(self._worker)

    def _start(self) -> None:
        workers = self._workers
        self._worker, self._starts = (
            workers.start_worker(self._index, self._starts),
            self._starts + 1,
        )
        self._request, self._has_answered = None, False
        self._weights = self._model = None  # the last that this worker was sent
        # Fill the main replay last, so that the others have items by the time it can be sampled.
        names = sorted(workers.replays, key=MAIN.__eq__)
        self._receivers = {n: Receiver(workers.replays[n], workers.lock) for n in names}

    def _send_request(self) -> Any:
        workers = self._workers
        self._sent_statistics = workers.wrapping.snapshot()
        mass = workers.replays[MAIN].largest_mass
        request = TransferRequest(workers.progress.steps, mass, self._sent_statistics)
        weights, model = workers.latest_weights(), workers.edited_model
        new_weights = None if weights is self._weights else weights
        new_model = None if model is self._model else model
        self._weights, self._model = weights, model
        return self._worker.ship.remote(request, new_weights, new_model)

    def _receive(self, transfer: Transfer) -> None:
        workers = self._workers
        for name, receiver in self._receivers.items():
            receiver.put(transfer.rows[name])
        workers.wrapping.merge(self._sent_statistics, transfer.wrappers)
        workers.progress.add_episodes(*transfer.episodes)
        workers.info.note(transfer.info_names)
        workers.info.merge(*transfer.info)
        workers.progress.add_seconds(*transfer.seconds)
        workers.progress.add_steps(transfer.steps)
        workers.last_heard, self._has_answered = time.monotonic(), True
        if transfer.steps:
            self._losses = 0

    def _replace_worker(self, error: Exception) -> None:
        self._losses += 1
        if self._losses > _MAX_LOSSES:
            raise ActorError(
                f"Ray worker {self._index} died {self._losses} times before it sent a step."
            ) from error
        log.warning("Ray worker %s was lost. Starting a replacement.", self._index)
        self.close()
        self._worker = None

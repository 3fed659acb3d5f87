"""To the loop, a worker is one more actor: a thread that fetches its items whenever the replay
has room for them."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from hucc import _native
from hucc.config import Config
from hucc.config.sections import RayConfig
from hucc.core.errors import ActorError
from hucc.core.schema import load_object
from hucc.core.seeding import derive_seed, rank_seed
from hucc.envs.wrappers.chain import WrapperStack
from hucc.models.inference import Weights
from hucc.replay.writers import MAIN, ItemLayout
from hucc.training.experience.actors import ActorGroup
from hucc.training.ray.cluster import connected, worker_environment
from hucc.training.ray.transport import Receiver, Transfer, TransferRequest
from hucc_launch.interface import one_line

log = logging.getLogger(__name__)

_WAIT_S = 0.25  # for a shipment, in one step of an actor
_MOST_LOSSES = 3  # in a row, of a worker that has sent nothing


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
        fleet = RayWorkers(ray, config, settings, cpus, layout, Weights(model), replays, wrapping)
        links = [Link(fleet, index) for index in range(settings.workers)]
        actors = [_native.PythonActor(link.step, replays[MAIN], fleet.progress) for link in links]
        where = f"{settings.gpus:g} of a GPU" if settings.gpus else "the CPU"
        try:
            yield ActorGroup(
                actors,
                [None] * len(links),
                fleet.weights,
                fleet.progress,
                f"on {where} of each worker",
            )
        finally:
            for link in links:
                link.close()


class RayWorkers:
    """What the links share."""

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
        self.lock, self.last_heard = threading.Lock(), 0.0
        self.teacher: Link | None = None  # whose wrappers' learning is the run's
        self._published: tuple[int, Any] = -1, None

        # A worker's replay is a queue: room for the shipments that wait, and for one step's burst.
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
            | {"device": "cpu", "max_steps": 2**62}
        )
        self._worker_class = ray.remote(
            num_cpus=cpus,
            num_gpus=settings.gpus,
            runtime_env={"env_vars": worker_environment(cpus)},
        )(_Worker)

    def start_worker(self, index: int, life: int) -> Any:
        occasion = index, life, self.progress.steps
        seed = derive_seed(rank_seed(self.config.seed), "worker", *occasion)
        return self._worker_class.remote(self._worker_config.to_dict() | {"seed": seed})

    def latest_weights(self) -> tuple[int, Any]:
        """Their version, and one copy in Ray's store for all the workers."""
        with self.lock:
            if self._published[0] != self.weights.locker.version:
                version, arrays = self.weights.locker.latest()
                self._published = version, self.ray.put(arrays)
            return self._published


class _Worker:
    """Names the far end without importing it, as that builds a whole setup of its own."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._config, self._worker = config, None

    def ship(self, order: TransferRequest, weights: Any) -> Transfer:
        worker: Any = self._worker or load_object("hucc.training.ray_worker:Worker", "actors")(
            self._config
        )
        self._worker = worker
        shipment: Transfer = worker.ship(order, weights)
        return shipment


class Link:
    """One worker, and its successors. Only its actor's thread calls `step`."""

    def __init__(self, fleet: RayWorkers, index: int) -> None:
        self._fleet, self._index = fleet, index
        self._worker: Any = None
        self._request: Any = None
        self._lives = self._losses = 0
        self._waited_s = self._silent_s = 0.0  # for this request; and since any worker answered

    def step(self) -> None:
        fleet, errors = self._fleet, self._fleet.ray.exceptions
        if self._worker is None:
            self._start()
        if self._request is None:
            self._request = self._order()
            self._waited_s = self._silent_s = 0.0
        heard = fleet.last_heard
        try:
            shipment = fleet.ray.get(self._request, timeout=_WAIT_S)
        except errors.GetTimeoutError:
            self._wait(others_answer=heard != fleet.last_heard)
        except errors.RayTaskError as error:
            raise ActorError(f"Ray worker {self._index}: {one_line(error.cause)}") from error
        except errors.RayError as error:
            self._lose(error)
        else:
            self._request = None
            self._receive(shipment)

    def _wait(self, others_answer: bool) -> None:
        limit_s = self._fleet.config.actors.stuck_after_s
        self._waited_s += _WAIT_S
        self._silent_s = 0 if others_answer else self._silent_s + _WAIT_S
        if self._silent_s > limit_s:
            raise ActorError(
                f"no Ray worker has answered for {limit_s:g} s. Check that the cluster has the "
                "CPUs and GPUs for one. If it is only slow, raise actors.stuck_after_s."
            )
        if self._waited_s > limit_s and self._has_answered:
            self._lose(TimeoutError())
        elif self._waited_s > limit_s:
            log.warning("Ray worker %s has not started. Has the cluster room for it?", self._index)
            self._waited_s = -math.inf

    def close(self) -> None:
        if self._worker is not None:
            self._fleet.ray.kill(self._worker)

    def _start(self) -> None:
        fleet = self._fleet
        self._worker, self._lives = fleet.start_worker(self._index, self._lives), self._lives + 1
        self._request, self._version, self._has_answered = None, -1, False
        # The pacing replay last, so that the others have items once it has.
        names = sorted(fleet.replays, key=MAIN.__eq__)
        self._receivers = {n: Receiver(fleet.replays[n], fleet.lock) for n in names}

    def _order(self) -> Any:
        fleet, (version, weights) = self._fleet, self._fleet.latest_weights()
        teaches = fleet.teacher is self
        mass = fleet.replays[MAIN].largest_mass
        order = TransferRequest(
            fleet.progress.steps, mass, None if teaches else fleet.wrapping.shared
        )
        is_new, self._version = version != self._version, version
        return self._worker.ship.remote(order, weights if is_new else None)

    def _receive(self, shipment: Transfer) -> None:
        fleet = self._fleet
        for name, receiver in self._receivers.items():
            receiver.put(shipment.rows[name])
        if shipment.wrappers:
            fleet.wrapping.load(shipment.wrappers)
        fleet.progress.add_episodes(*shipment.episodes)
        fleet.progress.add_seconds(*shipment.seconds)
        fleet.progress.add_steps(shipment.steps)
        fleet.last_heard, self._has_answered = time.monotonic(), True
        fleet.teacher = fleet.teacher or self
        self._losses *= not shipment.steps

    def _lose(self, error: Exception) -> None:
        self._losses += 1
        if self._losses > _MOST_LOSSES:
            raise ActorError(
                f"Ray worker {self._index} died {self._losses} times before it sent a step."
            ) from error
        log.warning("Ray worker %s was lost. Another takes its place.", self._index)
        self.close()
        self._worker = None
        if self._fleet.teacher is self:
            self._fleet.teacher = None

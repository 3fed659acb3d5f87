"""From a config to everything that a run needs."""

import functools
import logging
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from hucc import _native
from hucc.acting.counting import StateCounter
from hucc.acting.pool import ActorPool, local_actors
from hucc.agents.base import Agent, Learner, Update
from hucc.config import Config, ConfigLike, parse_config
from hucc.devices import actor_devices, prepare_thread, resolve_device
from hucc.envs.vector import VectorEnv
from hucc.envs.wrappers.chain import Wrapping
from hucc.errors import ConfigError
from hucc.evaluation import Evaluate, build_eval_envs, evaluation_function
from hucc.fitting import fit_agent, same_layout
from hucc.learning.engine import configure_learner
from hucc.learning.feed import Feed, Lesson
from hucc.learning.ranks import place
from hucc.memory import check_memory, learner_bytes, ray_bytes
from hucc.models.backprop import Kernels, compiled_backprop
from hucc.models.copying import eval_view
from hucc.models.optim import OptimConfig
from hucc.models.precision import network_precision
from hucc.models.tree import build_model, build_optimizers, leaves
from hucc.policy import Policy
from hucc.records.summary import describe
from hucc.remote.fleet import remote_actors
from hucc.replay.config import ReplayConfig
from hucc.replay.writers import MAIN, ItemLayout, build_replay
from hucc.saving.transfer import load_pretrained, start_from
from hucc.seeding import derive_seed, random_state, rank_seed, restore_random_state, seed_globals
from hucc.spaces import describe_space
from hucc_launch.running.machine import resident_bytes, usable_cpus

log = logging.getLogger(__name__)


@dataclass(repr=False, eq=False)
class TrainingSetup:
    """The parts of a run. Close it, or use it in a `with`, to end its threads and envs."""

    config: Config
    device: torch.device  # the learner's
    kernels: Kernels | None  # in which its MLPs learn, if not in torch
    envs: list[VectorEnv]  # one an actor thread of this process
    eval_envs: VectorEnv
    wrapping: Wrapping
    state_counter: StateCounter | None
    agent: Agent
    model: nn.ModuleDict
    optimizers: dict[str, Any]  # nested as the model is
    learner: Learner
    replays: dict[str, _native.Replay]
    replay_config: ReplayConfig  # in items, where config.replay counts a team's players
    actors: ActorPool
    feed: Feed
    evaluate: Evaluate  # assign another to replace it
    _resources: ExitStack = field(default_factory=ExitStack)

    @property
    def policy(self) -> Policy:
        """Acts greedily with the learner's own weights, in eval mode."""
        return Policy(self.agent, eval_view(self.model))

    @property
    def replay(self) -> _native.Replay:
        """The one that sets the pace."""
        return self.replays[MAIN]

    @functools.cached_property
    def _schedules(self) -> list[tuple[OptimConfig, Any]]:
        settings = (
            (functools.reduce(OptimConfig.at, path.split("."), self.config.optim), optimizer)
            for path, optimizer in leaves(self.optimizers)
        )
        return [(own, optimizer) for own, optimizer in settings if own.is_scheduled]

    def learn(self, lesson: Lesson, updates: int = 0) -> Update:
        """`updates` is how many came before, which sets the learning rates and beta."""
        for settings, optimizer in self._schedules:
            settings.set_rate(optimizer, updates)
        precision = network_precision(self.device, self.config.learner.precision)
        with compiled_backprop(self.kernels), precision:
            update = self.learner.update(lesson.data, lesson.weights)
        self.follow_beta(updates + 1)
        return update

    def follow_beta(self, updates: int) -> None:
        if self.replay_config.beta_updates:
            self.replay.set_beta(self.replay_config.beta_after(updates))

    def state_dict(self, paused: bool) -> dict[str, Any]:
        """All but the replays. `paused` says that the actors are between steps."""
        return {
            "config": self.config.to_dict(),
            "spaces": [describe_space(space) for space in self.wrapping.inner],
            "wrappers": self.wrapping.shared,
            "state_counts": self.state_counter and self.state_counter.state_dict(),
            "model": self.model.state_dict(),
            "optimizers": {path: each.state_dict() for path, each in leaves(self.optimizers)},
            "learner": self.learner.state_dict(),
            "actors": self.actors.state_dict(paused),
            "random": random_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for path, optimizer in leaves(self.optimizers):
            optimizer.load_state_dict(state["optimizers"][path])
        self.learner.load_state_dict(state["learner"])
        self.wrapping.load(state["wrappers"])
        if self.state_counter and state["state_counts"]:
            self.state_counter.load_state_dict(state["state_counts"])
        if not self.actors.load_state_dict(state["actors"]):
            log.info("The envs start new episodes.")
        if state["random"]:
            restore_random_state(state["random"])

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return "\n".join(describe(self))


def setup_training(cfg: ConfigLike) -> TrainingSetup:
    """Builds a run from what Hydra or `hucc.compose` composed, or from a nested dict.

    It seeds the global generators and sets torch's number of threads. Nothing runs yet.
    """
    return build_setup(parse_config(cfg), resuming=False)


def build_setup(config: Config, resuming: bool) -> TrainingSetup:
    """When `resuming`, the weights will be a checkpoint's, so no other run's are read."""
    device = resolve_device(config.device)
    prepare_thread(device)
    config = _with_own_threads(config, device)
    seed_globals(config.seed)

    with ExitStack() as resources:

        def closing(envs: VectorEnv) -> VectorEnv:
            resources.callback(envs.close)
            return envs

        bare_eval_envs = closing(build_eval_envs(config))
        agent, wrapping = fit_agent(config, bare_eval_envs.spaces)
        agent.check(config)
        eval_envs = wrapping.wrap(bare_eval_envs, training=False)
        evaluate = evaluation_function(config, agent)
        seed_globals(config.seed)  # again, so that the weights don't depend on the envs' draws
        model = build_model(config.model, agent.model_spaces())
        layouts = agent.item_layouts(eval_envs.stacks)
        before, size = resident_bytes(), config.actors.envs_per_thread
        own_threads = 0 if config.actors.ray else config.actors.threads
        bare_envs = [closing(config.env.build(size if own_threads else 1))]
        _require_same_spaces(bare_envs[0], bare_eval_envs)
        one_thread = max(0, resident_bytes() - before) + bare_envs[0].worker_bytes()
        acting = config.actors.threads * one_thread
        if config.actors.ray:
            acting = ray_bytes(config, resident_bytes(private=True) + acting)
        learning = learner_bytes(config, layouts[MAIN], model) + agent.working_bytes(config, model)
        check_memory(config, layouts, before + bare_eval_envs.worker_bytes() + acting + learning)
        if not resuming:
            load_pretrained(model, agent.model_spaces())
            if config.init_from:
                start_from(Path(config.init_from), model, wrapping)
        model.to(device)
        if place().rank:  # all start from the same weights, and go on with numbers of their own
            seed_globals(rank_seed(config.seed))
        kernels = configure_learner(config, model, device)
        optimizers = build_optimizers(config.optim, model)
        replay_config = layouts[MAIN].settings(config.replay)
        replays = {name: _build_replay(config, name, each) for name, each in layouts.items()}

        bare_envs += [closing(config.env.build(size)) for _ in range(own_threads - 1)]
        counter = None
        if config.dump_state_counts or config.state_count_bonus:
            counter = StateCounter(wrapping.inner, config.seed, config.state_count_bonus)
            for bare in bare_envs:
                counter.attach(bare)
        envs = [wrapping.wrap(bare, training=True) for bare in bare_envs[:own_threads]]
        if config.actors.ray:
            cast = resources.enter_context(
                remote_actors(config, layouts[MAIN], model, replays, wrapping)
            )
        else:
            cast = local_actors(config, agent, envs, model, lambda post: agent.actor(post, replays))
        actors = ActorPool(config, cast, replays, replay_config.batch_size)
        resources.callback(actors.close)
        learner = agent.learner(model, optimizers)
        feed = Feed(learner, replays[MAIN], device, overlaps=actors.prefetch > 0)
        resources.callback(feed.close)
        setup = TrainingSetup(
            config=config,
            device=device,
            kernels=kernels,
            envs=envs,
            eval_envs=eval_envs,
            wrapping=wrapping,
            state_counter=counter,
            agent=agent,
            model=model,
            optimizers=optimizers,
            learner=learner,
            replays=replays,
            replay_config=replay_config,
            actors=actors,
            feed=feed,
            evaluate=evaluate,
            _resources=resources.pop_all(),
        )
    for line in describe(setup):
        log.info(line)
    if actors.budget <= config.replay.warmup and not resuming:
        log.warning("max_steps is within replay.warmup, so this run will not learn.")
    return setup


def _with_own_threads(config: Config, device: torch.device) -> Config:
    """With the number of actor threads that this rank has on this machine."""
    actors, own = config.actors, place()
    threads = actors.threads
    if actors.threads_per_device:
        devices = max(1, len(actor_devices(actors.devices, device)))
        threads = actors.threads_per_device * devices
        if devices > 1 and threads > usable_cpus():
            log.warning(
                "%s actor threads share %s CPUs. Raise hydra.launcher.cpus_per_task, or lower "
                "actors.threads_per_device.",
                threads,
                usable_cpus(),
            )
    if own.ranks > 1 and own.rank == 0:
        threads = actors.first_rank_threads or threads
    return (
        config
        if threads == actors.threads
        else config.with_changes({"actors": {"threads": threads}})
    )


def _require_same_spaces(training: VectorEnv, evaluation: VectorEnv) -> None:
    if not same_layout(training.spaces, evaluation.spaces):
        raise ConfigError(
            f"env.eval: gives the spaces {tuple(evaluation.spaces)}, and training has "
            f"{tuple(training.spaces)}. Change only what leaves them alone."
        )


def _build_replay(config: Config, name: str, layout: ItemLayout) -> _native.Replay:
    settings, purpose = layout.settings(config.replay), "replay"
    if name != MAIN:
        settings = settings.model_copy(update={"alpha": 0, "samples_per_insert": None})
        purpose = f"replay {name}"
    try:
        return build_replay(
            settings, layout, config.actors.envs, derive_seed(rank_seed(config.seed), purpose)
        )
    except MemoryError:
        raise ConfigError(
            f"replay.capacity: {settings.capacity:,} items don't fit in memory. Lower it."
        ) from None

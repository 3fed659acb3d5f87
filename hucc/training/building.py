"""From a config to everything that a run needs."""

import logging
from contextlib import ExitStack
from pathlib import Path

import torch

from hucc.checkpoints.weights import load_pretrained, start_from
from hucc.config import Config, ConfigLike, parse_config
from hucc.config.compatibility import build_agent, same_layout
from hucc.config.memory import check_memory, learner_bytes, ray_bytes
from hucc.core.devices import actor_devices, prepare_thread, resolve_device
from hucc.core.errors import ConfigError
from hucc.core.rank_info import rank_info
from hucc.core.seeding import rank_seed, seed_globals
from hucc.envs.vector import VectorEnv
from hucc.evaluation.scoring import build_eval_envs, evaluation_function
from hucc.models.tree import build_model, build_optimizers
from hucc.replay.writers import MAIN
from hucc.training.engine import configure_learner
from hucc.training.experience.actors import local_actors
from hucc.training.experience.replay_source import ReplaySource, build_replays
from hucc.training.experience.state_counts import StateCounter
from hucc.training.prefetcher import Prefetcher
from hucc.training.ray.actors import remote_actors
from hucc.training.setup import TrainingSetup
from hucc_launch.interface import resident_bytes, usable_cpus

log = logging.getLogger(__name__)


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
        agent, wrapping = build_agent(config, bare_eval_envs.spaces)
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
        if rank_info().rank:  # all start from the same weights, and go on with numbers of their own
            seed_globals(rank_seed(config.seed))
        kernels = configure_learner(config, model, device)
        optimizers = build_optimizers(config.optim, model)
        replays = build_replays(config, layouts)

        bare_envs += [closing(config.env.build(size)) for _ in range(own_threads - 1)]
        counter = None
        if config.dump_state_counts or config.state_count_bonus:
            counter = StateCounter(wrapping.inner, config.seed, config.state_count_bonus)
            for bare in bare_envs:
                counter.attach(bare)
        envs = [wrapping.wrap(bare, training=True) for bare in bare_envs[:own_threads]]
        if config.actors.ray:
            group = resources.enter_context(
                remote_actors(config, layouts[MAIN], model, replays, wrapping)
            )
        else:
            group = local_actors(
                config, agent, envs, model, lambda context: agent.actor(context, replays)
            )
        source = ReplaySource(config, group, replays, layouts[MAIN].settings(config.replay), device)
        resources.callback(source.actors.close)
        learner = agent.learner(model, optimizers)
        prefetcher = Prefetcher(learner, source, device)
        resources.callback(prefetcher.close)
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
            source=source,
            prefetcher=prefetcher,
            evaluate=evaluate,
            _resources=resources.pop_all(),
        )
    for line in repr(setup).splitlines():
        log.info(line)
    if source.ends_within_warmup and not resuming:
        log.warning("max_steps is within replay.warmup, so this run will not learn.")
    return setup


def _with_own_threads(config: Config, device: torch.device) -> Config:
    """With the number of actor threads that this rank has on this machine."""
    actors, own = config.actors, rank_info()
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
    if own.world_size > 1 and own.rank == 0:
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

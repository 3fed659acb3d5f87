"""Builds a run's envs, model, optimisers, agent and replay from its config."""

import contextlib
import logging
from contextlib import ExitStack
from typing import Any, cast

import torch
from torch import nn

from hucc import _native
from hucc.agents.acting import ActorContext, env_actor, replay_actor
from hucc.agents.base import Agent
from hucc.agents.sac.config import ActorCriticConfig, gamma_for
from hucc.checkpoints.weights import (
    load_inherited_state,
    load_initial_weights,
    load_pretrained,
    with_initial_axes,
)
from hucc.config import Config, ConfigLike, parse_config
from hucc.config.compatibility import build_agent, same_layout
from hucc.config.memory import MODEL_COPIES, check_memory, learner_bytes, ray_bytes
from hucc.config.unused import refuse_unused_values
from hucc.core.devices import actor_devices, is_gpu, prepare_thread, resolve_device
from hucc.core.errors import ConfigError
from hucc.core.rank_info import rank_info
from hucc.core.seeding import rank_seed, seed_globals
from hucc.envs.goals import GoalRules
from hucc.envs.vector import VectorEnv
from hucc.evaluation.scoring import build_eval_envs, evaluation_function
from hucc.models.tree import build_agents_model, build_optimizers
from hucc.replay.writers import MAIN, ItemLayout, Rollouts
from hucc.training.engine import configure_learner
from hucc.training.experience.actors import ActorSource, local_actors
from hucc.training.experience.dataset_source import DatasetItems, DatasetSource, MixedSource
from hucc.training.experience.hindsight import HindsightWriter, item_layouts
from hucc.training.experience.playback import Playback
from hucc.training.experience.replay_source import ReplaySource, build_replays
from hucc.training.experience.rollout_source import RolloutSource, check_rollouts
from hucc.training.experience.state_counts import StateCounter
from hucc.training.learner_building import build_learner
from hucc.training.parts import TrainingSetup
from hucc.training.placement import automatic_device, samples_per_update
from hucc.training.prefetcher import Prefetcher
from hucc.training.ray.actors import remote_actors
from hucc.training.updates.obstacles import obstacle_in_config
from hucc_launch.common.machine import resident_bytes, usable_cpus

log = logging.getLogger(__name__)


def setup_training(cfg: ConfigLike) -> TrainingSetup:
    """Builds the envs, model, optimisers, learner and replay of a run, without starting it.

    This seeds the global random generators and sets torch's number of threads.

    Args:
        cfg: A config from `hucc.compose` or from Hydra, or a nested dict of settings.

    Returns:
        The setup, which can be passed to `hucc.train`. Close it, or use it in a `with` block.

    Raises:
        ConfigError: If a setting is invalid, the agent is incompatible with the env, or the run
            would not fit in memory.
    """
    config = parse_config(cfg)
    refuse_unused_values(cfg, config)
    return build_setup(config, resuming=False)


def build_setup(
    config: Config, resuming: bool, earlier_device: str | None = None, only_acts: bool = False
) -> TrainingSetup:
    """Builds a setup.

    If `resuming`, the weights will come from a checkpoint, so pretrained weights and `init_from`
    are not loaded. `earlier_device` is the type of the device on which that checkpoint was saved.
    A setup that `only_acts` does not open the run's dataset.
    """
    if not resuming:
        config = with_initial_axes(config)
    device = resolve_device(config.device)
    may_stay_on_cpu = config.device == "auto" and is_gpu(device)
    if not may_stay_on_cpu:  # choosing a GPU takes seconds and gigabytes
        prepare_thread(device)
    config_of_all_ranks, config = config, _with_rank_threads(config, device)
    seed_globals(config.seed)

    with ExitStack() as resources:

        def closing(envs: VectorEnv) -> VectorEnv:
            resources.callback(envs.close)
            return envs

        bare_eval_envs = closing(build_eval_envs(config))
        config = _with_gamma(config, bare_eval_envs)
        agent, wrapping = build_agent(config, bare_eval_envs.spaces)
        agent.check(config)
        if bare_eval_envs.left_out:
            log.warning(
                "The agent does not see %s, as no network can take such a space. To use it, turn "
                "it into numbers with a wrapper in env.wrappers.",
                ", ".join(bare_eval_envs.left_out),
            )
        eval_envs = wrapping.wrap(bare_eval_envs, training=False)
        evaluate = evaluation_function(config, agent)
        goal_rules = None
        if config.hindsight:
            goal_rules = GoalRules(closing(config.env.model_copy(update={"workers": 0}).build(1)))
        seed_globals(config.seed)  # again, so that the weights don't depend on the envs' draws
        model = build_agents_model(config.model, agent.model_spaces())
        layouts = item_layouts(config, agent, eval_envs.stacks)
        rollouts = cast(Rollouts, agent.writer()) if layouts[MAIN].rollout_steps else None
        if rollouts:
            check_rollouts(config, rollouts, resuming)
        elif not config.agent.has_replay:
            raise ConfigError(
                f"agent: {type(config.agent).__name__}.has_replay is false, but its agent has a "
                "replay. Set it to True."
            )
        playback = None
        if config.replay.dataset_rows and not only_acts:
            playback = Playback(config, agent, wrapping, bare_eval_envs.stacks)
        if may_stay_on_cpu:
            samples = samples_per_update(config_of_all_ranks, layouts[MAIN], rollouts)
            device = automatic_device(config, device, model, samples, earlier_device)
            prepare_thread(device)
        before, size = resident_bytes(), config.actors.envs_per_thread
        own_threads = 0 if config.actors.ray or config.replay.is_offline else config.actors.threads
        bare_envs = [closing(config.env.build(size if own_threads else 1))]
        _require_same_spaces(bare_envs[0], bare_eval_envs)
        one_thread = max(0, resident_bytes() - before) + bare_envs[0].worker_bytes()
        acting = (1 if config.replay.is_offline else config.actors.threads) * one_thread
        if config.actors.ray:
            acting = ray_bytes(config, resident_bytes(private=True) + acting)
        learning = learner_bytes(config, layouts[MAIN], model) + agent.working_bytes(config, model)
        needed = before + bare_eval_envs.worker_bytes() + acting + learning
        dataset = playback.dataset if playback else None
        check_memory(config, layouts, needed, dataset)
        if not resuming:
            bare_envs[0].check_wrappers()
            if config.env.eval:
                bare_eval_envs.check_wrappers()
            load_pretrained(config, model, agent.model_spaces())
            if config.init_from:
                load_initial_weights(config, model, wrapping)
        if rank_info().rank:  # ranks share their initial weights, but then draw different numbers
            seed_globals(rank_seed(config.seed))
        configure_learner(config, model, device, has_rollouts=bool(rollouts))
        optimizers = build_optimizers(config.optim.only([*model]), model)
        replays = {} if rollouts or config.replay.is_offline else build_replays(config, layouts)
        items = DatasetItems(config, playback, layouts[MAIN]) if playback else None
        if items and not resuming:  # otherwise it waits for the checkpoint's statistics
            items.load()

        bare_envs += [closing(config.env.build(size)) for _ in range(own_threads - 1)]
        counter = None
        if config.dump_state_counts or config.state_count_bonus:
            counter = StateCounter(wrapping.inner, config.seed, config.state_count_bonus)
            for bare in bare_envs:
                counter.attach(bare)
        envs = [wrapping.wrap(bare, training=True) for bare in bare_envs[:own_threads]]

        def build_actor(context: ActorContext) -> _native.Actor:
            if not goal_rules:
                return replay_actor(agent, context, replays)
            own_envs = bare_envs[context.thread], context.envs
            writer = HindsightWriter(config, agent, goal_rules, *own_envs, replays[MAIN])
            return env_actor(agent, context, writer.native())

        source: RolloutSource | ReplaySource | DatasetSource
        if rollouts:
            source = _rollout_source(config, agent, envs, model, layouts[MAIN], rollouts)
        elif items and config.replay.is_offline:
            source = DatasetSource(config, items, layouts[MAIN], model)
        else:
            if config.actors.ray:
                group = resources.enter_context(
                    remote_actors(config, layouts[MAIN], model, replays, wrapping)
                )
            else:
                group = local_actors(config, agent, envs, model, build_actor)
            settings = layouts[MAIN].settings(config.replay.beside_dataset())
            parts = config, group, replays, settings, device
            source = MixedSource(*parts, items) if items else ReplaySource(*parts)
        if isinstance(source, ActorSource):
            resources.callback(source.actors.close)
        learner = build_learner(config, agent, model, optimizers, device)
        added = nn.ModuleDict(learner._hucc.added).parameters()
        if (more := MODEL_COPIES * sum(each.nbytes for each in added)) > needed / 100:
            check_memory(config, layouts, needed + more, dataset)
        may_capture = device.type == "cpu" and not obstacle_in_config(config, device)
        prefetcher = Prefetcher(learner, source, device, may_capture)
        resources.callback(prefetcher.close)
        setup = TrainingSetup(
            config=config,
            device=device,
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
        )
        if config.init_from and not resuming:
            load_inherited_state(config, setup.inherited_state())
            setup.restart_learners_targets()
        setup._resources = resources.pop_all()
    for line in config.secrets.redacted(repr(setup)).splitlines():
        log.info(line)
    if isinstance(source, RolloutSource):
        source.targets_of = setup.rollout_targets
        source.needs_next_observations = setup.needs_next_observations
    elif (
        isinstance(source, ReplaySource)
        and source.ends_within_warmup
        and not (resuming or config.final_updates)
    ):
        log.warning(
            "max_steps will be reached before replay.warmup ends, so this run will not learn, and "
            "will have no score. Raise max_steps or lower replay.warmup."
        )
    return setup


def _rollout_source(
    config: Config,
    agent: Agent,
    envs: list[VectorEnv],
    model: nn.ModuleDict,
    layout: ItemLayout,
    rollouts: Rollouts,
) -> RolloutSource:
    writers: list[Any] = [None] * len(envs)

    def build(context: ActorContext) -> _native.Actor:
        """An actor that is rebuilt for an edited model needs a new writer."""
        writer = _native.RolloutWriter(rollouts.steps, layout.step_fields, layout.item_fields)
        writers[context.thread] = writer
        return env_actor(agent, context, writer)

    group, device = local_actors(config, agent, envs, model, build), next(model.parameters()).device
    return RolloutSource(config, group, writers, rollouts, device)


def _with_rank_threads(config: Config, device: torch.device) -> Config:
    """Returns the config with `actors.threads` resolved for this rank on this machine."""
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


def _with_gamma(config: Config, eval_envs: VectorEnv) -> Config:
    """Returns the config with a null `agent.gamma` replaced by that for the env's time limit."""
    if not isinstance(config.agent, ActorCriticConfig) or config.agent.gamma is not None:
        return config
    limit = eval_envs.max_episode_steps
    if config.env.eval:
        with contextlib.closing(config.env.build(1)) as envs:
            limit = envs.max_episode_steps
    gamma = gamma_for(limit)
    log.info("%-10s%g, for episodes of %s steps", "gamma", gamma, limit)
    return config.with_changes({"agent": {"gamma": gamma}})


def _require_same_spaces(training: VectorEnv, evaluation: VectorEnv) -> None:
    if not same_layout(training.spaces, evaluation.spaces):
        raise ConfigError(
            f"env.eval: gives the spaces {tuple(evaluation.spaces)}, but training has "
            f"{tuple(training.spaces)}. Remove the env.eval settings that change the spaces."
        )

"""Collects a dataset of episodes by running a trained agent on the actor threads."""

import json
import os
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from hucc import _native
from hucc.agents.acting import ActorContext, env_actor
from hucc.core.errors import ConfigError, check_writable
from hucc.core.schema import merged
from hucc.core.seeding import derive_seed
from hucc.core.spaces import Arrays, Field, Layout, Spaces
from hucc.core.watchdog import POLL_S
from hucc.envs.vector import VectorEnv
from hucc.envs.wrappers.chain import WrapperStack
from hucc.evaluation.policy import SavedPolicy, Trained, load_policy
from hucc.evaluation.scoring import longest_episode, wrap_as_trained
from hucc.replay.dataset import assemble, write_dataset
from hucc.replay.episodes import LEARNER_COLUMNS
from hucc.training.experience.actors import ActorThreads, local_actors

_OWN = "own."


def collect(
    source: SavedPolicy | str | os.PathLike[str],
    episodes: int,
    path: str | os.PathLike[str] | None = None,
    *,
    explore: bool = False,
) -> Arrays:
    """Plays episodes with a trained agent in its run's evaluation env, and returns a dataset.

    Args:
        source: A run folder, a checkpoint file, or a policy from `hucc.load_policy`.
        episodes: The exact number of episodes to play.
        path: If given, the dataset is also written to this .npz file.
        explore: Whether the agent explores as it does in training. By default it acts greedily.

    Returns:
        The dataset's NumPy arrays by name, as docs/formats.md lists them. `obs` (or `obs.KEY`),
            `action` (or `action.KEY`) and `reward` are [steps, ...], with one episode after
            another. They are the env's own, from before hucc's wrappers. The arrays named
            `episode.*` are [episodes, ...].

    Raises:
        ConfigError: If `episodes` is not a positive whole number, or the env's spaces differ from
            those that the agent was trained on.
        HuccError: If the checkpoint cannot be loaded, an actor fails, or `path` cannot be written.
    """
    if not 1 <= episodes <= 1e12 or episodes != int(episodes):
        raise ConfigError(f"episodes: should be a whole number from 1 to 1e12, not {episodes!r}.")
    trained = (source if isinstance(source, SavedPolicy) else load_policy(source))._trained
    if path is not None:
        check_writable(Path(path))
    parts, spaces = _play(trained, int(episodes), explore)
    settings = trained.config.secrets.with_texts(trained.config.to_dict())
    env = merged(settings["env"], settings["env"]["eval"]) | {"eval": {}}
    about = {"step": trained.step, "explore": explore, "config": settings, "env": env}
    dataset = assemble(parts, spaces, json.dumps(about))
    if path is not None:
        write_dataset(Path(path), dataset)
    return dataset


def _play(
    trained: Trained, episodes: int, explore: bool
) -> tuple[list[tuple[Arrays, Arrays]], Spaces]:
    """Returns each actor's steps and episodes, and the env's own spaces."""
    config, _, agent, model, wrapping = trained
    config.require_values("env")
    inference = "torch" if config.inference == "torch" else "auto"  # greedy policies need torch
    config = config.with_changes(
        {"seed": derive_seed(config.seed, "collect"), "inference": inference}
    )
    threads = min(config.actors.threads, episodes)
    size = min(config.actors.envs_per_thread, -(-episodes // threads))
    shares = np.full(threads * size, episodes // (threads * size))
    shares[: episodes % len(shares)] += 1
    with ExitStack() as stack:
        env = config.env.for_evaluation()
        bare = [stack.enter_context(closing(env.build(size))) for _ in range(threads)]
        envs = [wrap_as_trained(each, wrapping) for each in bare]
        if is_tapped := bool(wrapping.configs) or not env.is_compiled:
            envs = list(map(_tapped, bare, envs))
        longest = longest_episode(bare[0], config)
        writers = [
            _native.EpisodeWriter(shares[i::threads].tolist(), longest) for i in range(threads)
        ]

        def build(context: ActorContext) -> _native.Actor:
            return env_actor(agent, context, writers[context.thread], explore, shaped=False)

        actors = ActorThreads(config, local_actors(config, agent, envs, model, build))
        stack.callback(actors.close)
        actors.progress.add_steps(trained.step)  # skips the agent's initial random steps
        actors.resume()
        while any(writer.missing for writer in writers):
            actors.check()
            time.sleep(POLL_S)
            for thread, writer in enumerate(writers):
                if writer.stalled:  # its episodes hit the step limit, and might never end
                    actors.pause()
                    actors.restart(thread, writer.missing)
                    writer.unstall()
                    actors.resume()
        actors.pause()
    parts = [writer.take() for writer in writers]
    if is_tapped:
        parts = [_own_view(*part, wrapping) for part in parts]
    may_cut = longest != bare[0].max_episode_steps
    for _, ends in parts:
        ends["cut"] = may_cut & (ends["length"] == longest) & ~ends["terminated"]
    return parts, bare[0].spaces


def _tapped(bare: VectorEnv, wrapped: VectorEnv) -> VectorEnv:
    """Returns `wrapped` with further fields in its observation, which the writer then records.

    They are the learner's columns of the step before, and the observation of `bare` if it differs.
    """
    inner, outer = bare.buffers, wrapped.buffers
    own = {name: inner.outcome[name] for name in LEARNER_COLUMNS}
    own |= {} if wrapped is bare else inner.observation
    sources = outer.observation | {_OWN + name: rows for name, rows in own.items()}

    def show() -> None:
        for name, rows in sources.items():
            envs.buffers.observation[name][...] = rows

    def reset(seed: int) -> None:
        wrapped.native.reset(seed)
        show()

    def step() -> None:
        for name, rows in wrapped.native.action().items():
            rows[...] = envs.native.action()[name]
        wrapped.native.step()
        show()
        _, observation, final, outcome = envs.buffers
        for name, column in outcome.items():
            column[...] = outer.outcome[name]
        if (outcome["terminated"] | outcome["truncated"]).any():
            has_ended = inner.outcome["terminated"] | inner.outcome["truncated"]
            for name, rows in final.items():
                rows[...] = outer.final_observation.get(name, observation[name])
            for name in own.keys() & inner.observation.keys():  # a wrapper may end episodes too
                final[_OWN + name][has_ended] = inner.final_observation[name][has_ended]

    observed, actions = (
        {name: Field.of_rows(rows) for name, rows in arrays.items()}
        for arrays in (sources, wrapped.native.action())
    )
    envs = VectorEnv(_native.PythonEnv(observed, actions, len(bare), reset, step), wrapped.spaces)
    return envs


def _own_view(steps: Arrays, ends: Arrays, wrapping: WrapperStack) -> tuple[Arrays, Arrays]:
    """Turns what was recorded from `_tapped` envs into the steps of the bare ones."""
    for name in LEARNER_COLUMNS:
        steps[name] = np.roll(steps.pop(_OWN + name), -1)
        steps[name][ends["length"].cumsum() - 1] = ends.pop(f"final.{_OWN}{name}")
    if wrapping.configs:
        for name in Layout(wrapping.spaces.observation).fields:
            del steps[name], ends[f"final.{name}"]
        for name in Layout(wrapping.inner.observation).fields:
            steps[name] = steps.pop(_OWN + name)
            ends[f"final.{name}"] = ends.pop(f"final.{_OWN}{name}")
        layout = Layout(wrapping.inner.action, "action")
        taken = layout.flatten(wrapping.chain(1, training=False).action(steps.pop("action")))
        steps |= {name: rows.astype(layout.fields[name].dtype) for name, rows in taken.items()}
    return steps, ends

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
from hucc.core.seeding import derive_seed
from hucc.core.spaces import Arrays
from hucc.core.watchdog import POLL_S
from hucc.evaluation.policy import SavedPolicy, Trained, load_policy
from hucc.evaluation.scoring import longest_episode, wrap_as_trained
from hucc.replay.dataset import assemble, write_dataset
from hucc.training.experience.actors import ActorThreads, local_actors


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
            `action` and `reward` are [steps, ...], with one episode after another. The arrays named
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
    parts = _play(trained, int(episodes), explore)
    settings = trained.config.secrets.with_texts(trained.config.to_dict())
    about = {"step": trained.step, "explore": explore, "config": settings}
    dataset = assemble(parts, json.dumps(about))
    if path is not None:
        write_dataset(Path(path), dataset)
    return dataset


def _play(trained: Trained, episodes: int, explore: bool) -> list[tuple[Arrays, Arrays]]:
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
        bare = (config.env.for_evaluation().build(size) for _ in range(threads))
        envs = [wrap_as_trained(stack.enter_context(closing(each)), wrapping) for each in bare]
        longest = longest_episode(envs[0], config)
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
    may_cut = longest != envs[0].max_episode_steps
    for _, ends in parts:
        ends["cut"] = may_cut & (ends["length"] == longest) & ~ends["terminated"]
    return parts

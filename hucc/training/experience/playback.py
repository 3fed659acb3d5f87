"""Turns a dataset into replay items, by playing its episodes to the run's wrappers and writer."""

import copy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from hucc import _native
from hucc.agents.base import Agent
from hucc.config import Config
from hucc.config.datasets import COLUMN_KEYS, applied_wrappers, require_fitting
from hucc.config.memory import dataset_rows, playback_lanes
from hucc.core.errors import ConfigError, HuccError
from hucc.core.seeding import derive_seed, rank_seed
from hucc.core.spaces import Arrays, Layout, Spaces
from hucc.envs.vector import Buffers, VectorEnv, python_env
from hucc.envs.wrappers.chain import WrapperStack
from hucc.replay.episodes import LEARNER_COLUMNS, Dataset, fields_of, open_dataset, ranges_of
from hucc.replay.writers import MAIN, ItemLayout, NStep, Sequences, Writer

_POLL_S = 0.005


class _Lanes:
    """An env's backend that plays one episode in each lane. A lane is idle once none is left."""

    buffers: Buffers

    def __init__(self, dataset: Dataset, episodes: Iterator[Arrays], env: Spaces) -> None:
        self._episodes, self._action = episodes, Layout(env.action, "action")
        self.size, rows = playback_lanes(dataset), int(dataset.lengths.max()) + 1
        outcome = {"reward": "float32", "shaping": "float32", "life_lost": "bool"}
        shapes = fields_of(env) | {name: ((), dtype) for name, dtype in outcome.items()}
        self._columns = {
            name: np.zeros((self.size, rows, *shape), dtype)
            for name, (shape, dtype) in shapes.items()
        }
        self._outcome, self._lanes = list(outcome), np.arange(self.size)
        self._position, self._length = np.zeros((2, self.size), np.int64)
        self._terminates = np.zeros(self.size, bool)

    @property
    def is_playing(self) -> Any:
        return self._length > 0

    def actions(self) -> Any:
        """Returns the actions that were taken on the present observations."""
        at = self._lanes, self._position
        return self._action.nest({name: self._columns[name][at] for name in self._action.fields})

    def reset(self, seed: int) -> None:
        for lane in range(self.size):
            self._begin(lane)

    def step(self) -> None:
        _, observation, final_observation, outcome = self.buffers
        is_playing = self.is_playing
        for name in self._outcome:
            outcome[name][:] = self._columns[name][self._lanes, self._position] * is_playing
        self._position += is_playing
        for name, column in observation.items():
            column[:] = self._columns[name][self._lanes, self._position]
        has_ended = is_playing & (self._position == self._length)
        outcome["terminated"][:] = has_ended & self._terminates
        outcome["truncated"][:] = has_ended & ~self._terminates
        outcome["idle"][:] = ~is_playing
        for lane in np.flatnonzero(has_ended).tolist():
            for name, column in observation.items():
                final_observation[name][lane] = column[lane]
            self._begin(lane)

    def _begin(self, lane: int) -> None:
        self._position[lane] = self._length[lane] = 0
        if episode := next(self._episodes, None):
            self._length[lane], self._terminates[lane] = (
                len(episode["reward"]),
                episode["terminated"],
            )
            for name in self._columns.keys() & episode.keys():
                self._columns[name][lane, : len(episode[name])] = episode[name]
        for name, column in self.buffers.observation.items():
            column[lane] = self._columns[name][lane, 0] if episode else 0

    def infos(self) -> list[dict[str, Any]]:
        return [{} for _ in range(self.size)]

    def render(self) -> None: ...

    def close(self) -> None: ...


class Playback:
    """Plays `replay.dataset` in place of the run's env.

    Args:
        config: The run's config.
        agent: The agent, whose writer makes the items.
        wrapping: The run's wrappers.
        stacks: The fields that are frame stacks in the env's own observations.

    Raises:
        ConfigError: If the dataset does not fit the env, or lacks what the items need.
    """

    def __init__(
        self,
        config: Config,
        agent: Agent,
        wrapping: WrapperStack,
        stacks: tuple[str, ...],
    ) -> None:
        self.dataset = dataset = open_dataset(str(config.replay.dataset))
        require_fitting(config, dataset, wrapping.inner)
        self.wrapping, self._config, self._agent = wrapping, config, agent
        self._first = applied_wrappers(dataset)  # the first wrapper that is yet to be applied
        applied = wrapping.part(0, self._first).chain(1, False, stacks)
        self._spaces, self._stacks = applied.spaces, applied.stacks
        layouts = agent.item_layouts(wrapping.chain(1, False, stacks).stacks)
        self._layout, self._writer = layouts[MAIN], _writer_of(agent, layouts)

    def measure_statistics(self) -> None:
        """Gives the dataset's statistics to each wrapper that keeps some and has none yet."""
        for index, shared in enumerate(self.wrapping.shared):
            if not shared or any(each.any() for each in shared.values()):
                continue
            lanes, envs = self._envs(self.wrapping.part(self._first, index))
            (wrapper,) = self.wrapping.part(index, index + 1).chain(lanes.size, True).wrappers
            observation, layout = envs.reset(0), Layout(envs.spaces.observation)
            while lanes.is_playing.any():
                envs.native.step()
                wrapper.measure(observation, envs.buffers.outcome)
                observation = layout.nest(copy.deepcopy(envs.buffers.observation))

    def fill_replay(self) -> _native.Replay:
        """Returns a new replay with an item for each step, or for each sequence."""
        config, layout, wrapping = self._config, self._layout, self.wrapping.part(self._first, None)
        items, steps = dataset_rows(self.dataset, layout)
        replay = _native.Replay(
            layout.item_fields,
            items,
            config.replay.alpha,
            config.replay.beta,
            derive_seed(rank_seed(config.seed), "dataset"),
            step_fields=layout.step_fields,
            step_capacity=steps,
            window=layout.window,
            stacks=layout.stacks,
        )
        lanes, envs = self._envs(wrapping)
        chain = wrapping.chain(lanes.size, training=False)

        def act(_: Arrays, outputs: Arrays) -> None:
            outputs["action"][...] = chain.agent_action(lanes.actions())

        policy = _native.BatchRunner({}, self._agent.action_fields, lanes.size, act)
        progress, context = _native.Progress(), _native.Context(config.actors.stuck_after_s)
        progress.set_limit(self.dataset.steps)
        writer = self._writer.build(replay)
        context.start("dataset", _native.EnvActor(envs.native, policy, {}, writer, progress))
        try:
            context.resume()
            while progress.steps < self.dataset.steps:
                time.sleep(_POLL_S)
                if failure := context.check():
                    raise failure.error or HuccError(f"Reading {self.dataset.name} is stuck.")
        finally:
            context.terminate(1.0)
        if replay.steps.bounds()[0] or replay.items.bounds()[0]:  # it has evicted some
            raise self._fault("has frame stacks that do not follow from one another")
        return replay

    def _envs(self, wrapping: WrapperStack) -> tuple[_Lanes, VectorEnv]:
        lanes = _Lanes(self.dataset, self._checked_episodes(), self._spaces)
        bare = python_env(lanes, self._spaces, lanes.size, self._stacks)
        return lanes, wrapping.wrap(bare, training=False)

    def _checked_episodes(self) -> Iterator[Arrays]:
        env, ranges = self._config.env, ranges_of(self._spaces)
        turned_off = [name for key, name in COLUMN_KEYS.items() if not getattr(env, key, True)]
        observed, fields = Layout(self._spaces.observation).fields, fields_of(self._spaces)
        choices = [n for n, f in fields.items() if n not in observed and f.dtype == "int64"]
        for number, episode in enumerate(self.dataset.episodes()):
            for name in (*fields, "reward", *episode.keys() & LEARNER_COLUMNS):
                rows, count = episode[name], self.dataset.lengths[number] + (name in observed)
                if len(rows) != count:
                    raise self._fault(f"has {len(rows)} rows of {name} in episode {number}")
                if rows.dtype.kind == "f" and not np.isfinite(rows).all():
                    raise self._fault(f"has a NaN or an infinity in {name}, in episode {number}")
                if name in choices and ((rows < ranges[name][0]) | (rows > ranges[name][1])).any():
                    raise self._fault(f"has an {name} that the env lacks, in episode {number}")
            if len(episode["reward"]):
                yield {name: rows for name, rows in episode.items() if name not in turned_off}

    def _fault(self, text: str) -> ConfigError:
        return ConfigError(f"replay.dataset: {self.dataset.name} {text}. Mend it, or name another.")


def _writer_of(agent: Agent, layouts: dict[str, ItemLayout]) -> Writer:
    name = type(agent).__name__
    writer = (
        agent.writer() if type(agent).writer is not Agent.writer and len(layouts) == 1 else None
    )
    if not isinstance(writer, NStep | Sequences):
        raise ConfigError(
            f"replay.dataset: needs an agent whose writer is NStep or Sequences, which {name}'s is "
            "not. Remove the dataset."
        )
    if lacking := [*agent.extra_fields(), *getattr(writer, "state", ())]:
        raise ConfigError(
            f"replay.dataset: {name}'s items hold {', '.join(lacking)} from its policy, which a "
            "dataset does not have. Remove the dataset."
        )
    return writer

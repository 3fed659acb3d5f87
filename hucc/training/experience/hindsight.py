"""Hindsight experience replay (Andrychowicz et al., 2017), with the "future" strategy.

Each step becomes an item at once. When its episode ends, it becomes `agent.hindsight` more items,
whose goals were achieved by that step or a later one. Those share the step's observations, and the
rate limiter does not count them, so the replay's settings still count steps.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hucc import _native
from hucc.agents.base import Agent
from hucc.agents.parts.reward_scale import count_returns
from hucc.config import Config
from hucc.core.errors import ConfigError
from hucc.core.seeding import derive_seed, rank_seed
from hucc.core.spaces import ACHIEVED_GOAL, DESIRED_GOAL, Array, Arrays, Field
from hucc.envs.goals import GoalReader, GoalRules, GoalStep, after_step
from hucc.envs.vector import VectorEnv
from hucc.replay.writers import MAIN, ItemLayout, NStep

LONGEST_EPISODE = 1000  # a longer one is relabelled in parts of this many steps
# Where the first field is true, a sample has the second in the place of its steps' goal.
_RELABELLED, _GOAL = "relabelled", f"relabelled.{DESIRED_GOAL}"


def item_layouts(config: Config, agent: Agent, stacks: Collection[str]) -> dict[str, ItemLayout]:
    """Returns the agent's layouts, with room for relabelled items if the run has any."""
    layouts = agent.item_layouts(stacks)
    if not config.hindsight:
        return layouts
    if not (isinstance(writer := agent.writer(), NStep) and writer.n == 1):
        raise ConfigError(f"agent.hindsight: needs the writer NStep(1, gamma), not {writer}.")
    main = layouts[MAIN]
    own = {_RELABELLED: Field((), "bool"), _GOAL: main.step_fields[DESIRED_GOAL]}
    main = main._replace(item_fields=main.item_fields | own, relabelled=config.hindsight)
    return layouts | {MAIN: main}


class _Step(NamedTuple):
    outcome: GoalStep
    decision: Arrays  # the policy's output, and "_window"
    achieved: Array  # as the agent sees it


class HindsightWriter:
    """Writes the items of one actor's envs, which are given without and with hucc's wrappers."""

    def __init__(
        self,
        config: Config,
        agent: Agent,
        rules: GoalRules,
        bare: VectorEnv,
        wrapped: VectorEnv,
        replay: _native.Replay,
    ) -> None:
        writer = agent.writer()
        assert isinstance(writer, NStep)
        self._gamma, self._copies = writer.gamma, config.hindsight
        self._rules, self._seed, self._replay = rules, rank_seed(config.seed), replay
        is_scaled = getattr(config.agent, "scale_rewards", False)
        self._return_statistics = agent.wrapper_statistics[-1] if is_scaled else None
        self._reader, self._wrapped = GoalReader(bare), wrapped
        self._goal_shape = bare.buffers.observation[ACHIEVED_GOAL].shape[1:]
        self._episodes: list[list[_Step]] = [[] for _ in range(len(bare))]

    def native(self) -> _native.Writer:
        return _native.PythonWriter(self._replay, self._record, self._clear, self._rules.arrivals)

    def _record(self, decisions: Arrays) -> None:
        outcome, achieved = self._wrapped.buffers.outcome, after_step(self._wrapped, ACHIEVED_GOAL)
        rewards, ended = outcome["reward"] + outcome["shaping"], outcome["terminated"]
        self._add(decisions, rewards, ended, achieved, relabelled=False)
        for env, step in enumerate(self._reader.read()):
            episode = self._episodes[env]
            episode.append(_Step(step, {k: v[env] for k, v in decisions.items()}, achieved[env]))
            if step.terminated or outcome["truncated"][env] or len(episode) == LONGEST_EPISODE:
                self._relabel(episode)
        self._replay.count(len(rewards), 0)

    def _clear(self) -> None:
        for episode in filter(None, self._episodes):
            self._relabel(episode)

    def _relabel(self, episode: list[_Step]) -> None:
        """Writes the episode's relabelled items, and empties it."""
        outcomes, decisions, achieved = zip(*episode, strict=True)
        episode.clear()
        first_step = int(decisions[0]["_window"][0])  # so that no generator has to be saved
        rng = np.random.default_rng(derive_seed(self._seed, "hindsight", first_step))
        rows = np.arange(len(outcomes)).repeat(self._copies)
        later = rng.integers(rows, len(outcomes))
        rewards, terminated = self._rules.relabel(list(outcomes), rows, later)
        if self._return_statistics:  # real rewards alone may be almost all equal
            by_step = (x.reshape(-1, self._copies) for x in (rewards, self._gamma * ~terminated))
            count_returns(self._return_statistics, *by_step)
        goals = np.stack(achieved)[later]
        frames = goals.reshape(len(rows), -1, *self._goal_shape)
        frames[...] = frames[:, -1:]  # every frame of a stack gets the newest one's goal
        fields = {name: np.stack([each[name] for each in decisions])[rows] for name in decisions[0]}
        self._add(fields, rewards, terminated, goals, relabelled=True)

    def _add(
        self, decisions: Arrays, rewards: Array, terminated: Array, goals: Array, relabelled: bool
    ) -> None:
        own = {
            "reward": rewards,
            "discount": np.where(terminated, np.float32(0), np.float32(self._gamma)),
            _RELABELLED: np.full(len(rewards), relabelled),
            _GOAL: goals,
            "_mass": np.full(len(rewards), self._replay.largest_mass, np.float32),
        }
        self._replay.items.append(decisions | own)

"""Checks that an env behaves as training requires. A check that fails raises Fault."""

import functools
import hashlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space

from hucc import _native
from hucc.core.action_spaces import categories, flat_masks, mask_width
from hucc.core.spaces import MASK_KEY, Arrays, Layout
from hucc.envs.config import EnvConfig
from hucc.envs.vector import VectorEnv
from hucc.envs.wrappers.actions import has_mask

ENVS = 8


class Fault(Exception):
    pass


class Player:
    """Plays random legal actions, and hashes every observation and outcome."""

    def __init__(self, envs: VectorEnv, seed: int) -> None:
        self.envs, self.episodes, self._digest = envs, 0, hashlib.sha256()
        self._actions = batch_space(envs.spaces.action, len(envs))
        self.reseed(seed)
        for array in envs.buffers.observation.values():
            array[...] = 0  # so that unwritten elements fail only the `observing` check
        envs.reset(seed)

    def reseed(self, seed: int) -> None:
        """Reseeds the random actions, and restarts the hash."""
        self._actions.seed(seed)
        self._digest = hashlib.sha256()

    def choose(self) -> Any:
        observation, action = self.envs.spaces
        chosen, size, width = self._actions.sample(), len(self.envs), mask_width(action)
        if not (has_mask(observation) and width):
            return chosen
        masks = Layout(observation).nest(self.envs.buffers.observation)[MASK_KEY]
        scores = self._actions.np_random.random((size, width))
        scores *= flat_masks(masks, action, size, width)
        layout = Layout(action, "action")
        flat = layout.flatten(chosen)
        for name, leaf in layout.leaves.items():
            if found := categories(leaf.space):
                *elements, scores = np.split(scores, found[0].cumsum(), 1)
                best = np.stack([each.argmax(1) for each in elements], 1) + found[1]
                flat[name] = best.reshape(flat[name].shape)
        return layout.nest(flat)

    def play(self, steps: int, before_each: Callable[[], object] = lambda: None) -> bytes:
        _, observation, _, outcome = self.envs.buffers
        for _ in range(steps):
            actions = self.choose()
            before_each()
            step = self.envs.step(actions)
            self.episodes += int((step.terminated | step.truncated).sum())
            for array in (*observation.values(), *outcome.values()):
                self._digest.update(array.tobytes())
        return self._digest.digest()


class Conformance:
    def __init__(self, config: EnvConfig, steps: int, stack: ExitStack) -> None:
        self._steps = steps
        self._first, self._second = (stack.enter_context(closing(config.build(ENVS))) for _ in "12")

    def checks(self) -> Iterator[tuple[str, Callable[[], str | None]]]:
        if isinstance(self._first.native, _native.LibraryEnv):
            yield "sizes", self._sizes
        yield "bounds", self._bounds
        yield "seeds", self._seeds
        if self._first.state is not None:
            yield "observing", self._observing
            yield "resuming", self._resuming
            yield "threads", self._threads
        yield "speed", self._speed

    def _sizes(self) -> None:
        native: Any = self._first.native
        self._first.set_actions(Player(self._first, 0).choose())
        if name := native.find_overrun(self._steps):
            raise Fault(f"the env writes past the end of {name}. Check its shape, or state_bytes.")

    def _bounds(self) -> str:
        player, buffers = Player(self._first, 0), self._first.buffers
        leaves = Layout(self._first.spaces.observation).leaves

        def check(columns: Arrays, rows: Any, step: int) -> None:
            for name, (_, space) in leaves.items():
                for values in columns[name][rows]:
                    if not (
                        np.isfinite(values).all()
                        and space.contains(np.asarray(values, space.dtype))
                    ):
                        raise Fault(
                            f"after {step} steps, {name} ranges from {values.min():g} to "
                            f"{values.max():g}, which is outside its space."
                        )

        for step in range(self._steps):
            check(buffers.observation, slice(None), step)
            player.play(1)
            ended = buffers.outcome["terminated"] | buffers.outcome["truncated"]
            check(buffers.final_observation, ended, step + 1)
            if not np.isfinite(buffers.outcome["reward"]).all():
                raise Fault(f"step {step + 1} gave a reward that is NaN or infinite.")
        return f"{player.episodes:,} episodes ended in {ENVS * self._steps:,} random steps"

    def _seeds(self) -> None:
        if len({Player(envs, 1).play(self._steps) for envs in (self._first, self._second)}) > 1:
            raise Fault(
                "the same seed gave different episodes. Take all randomness from the seeded "
                "generator."
            )

    def _observing(self) -> None:
        def fill_with(byte: int) -> None:
            for name, array in self._first.buffers.observation.items():
                if name != f"obs.{MASK_KEY}":  # the step checks its action against the mask
                    array.view(np.uint8).fill(byte)

        if (
            len(
                {
                    Player(self._first, 2).play(self._steps, functools.partial(fill_with, byte))
                    for byte in (0, 1)
                }
            )
            > 1
        ):
            raise Fault("some elements of the observation are not written at every step.")

    def _resuming(self) -> None:
        original = Player(self._first, 3)
        original.play(self._steps // 2 + 1)
        arrays = (self._first.state or {}) | self._first.buffers.observation
        saved = {name: array.copy() for name, array in arrays.items()}
        original.reseed(4)
        expected = original.play(self._steps)
        Player(self._first, 5).play(3)
        copy = Player(self._second, 4)
        for name, array in ((self._second.state or {}) | self._second.buffers.observation).items():
            array[...] = saved[name]
        if copy.play(self._steps) != expected:
            raise Fault(
                "an env restored from a copy of the state behaved differently. Keep everything "
                "that changes in the state, and store no pointers in it."
            )

    def _threads(self) -> None:
        def play(envs: VectorEnv, seed: int) -> bytes:
            return Player(envs, seed).play(self._steps)

        both, seeds = (self._first, self._second), (6, 7)
        with ThreadPoolExecutor(2) as pool:
            together = list(pool.map(play, both, seeds))
        if together != list(map(play, both, seeds)):
            raise Fault("envs on two threads affected each other. Do not use mutable globals.")

    def _speed(self) -> str:
        player, seconds = Player(self._first, 8), 0.0
        for _ in range(self._steps):
            self._first.set_actions(player.choose())
            if self._first.greedy_action is not None:
                self._first.greedy_action[...] = self._first.buffers.action
            start = time.perf_counter()
            self._first.native.step()
            seconds += time.perf_counter() - start
        return f"{ENVS * self._steps / seconds:,.0f} steps a second, {ENVS} at a time"

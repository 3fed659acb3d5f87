"""Configs of the envs that are built into the C++ core."""

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hucc.core.schema import Count, Number
from hucc.envs.config import EnvConfig, EpisodeSteps

if TYPE_CHECKING:
    from hucc import _native
    from hucc.envs.vector import VectorEnv


def _ordered(corners: tuple[float, ...]) -> tuple[float, ...]:
    if corners[0] > corners[2] or corners[1] > corners[3]:
        raise ValueError("should be [left, bottom, right, top]")
    return corners


Rectangle = Annotated[tuple[Number, Number, Number, Number], AfterValidator(_ordered)]
UpToFive = Annotated[Count, Field(le=5)]
Tokens = Annotated[Count, Field(le=255)]
_MAX_HANDS, _MAX_BIDS = 100_000, 1000


class CompiledConfig(EnvConfig):
    """An env that is built into the C++ core."""

    is_compiled = True

    @property
    def is_safe_to_build(self) -> bool:
        return True


class CartPoleConfig(CompiledConfig):
    max_episode_steps: EpisodeSteps

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled.control import cartpole

        return cartpole(size, self.max_episode_steps)


class PendulumConfig(CompiledConfig):
    max_episode_steps: EpisodeSteps

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled.control import pendulum

        return pendulum(size, self.max_episode_steps)


class PointMassConfig(CompiledConfig):
    max_episode_steps: EpisodeSteps
    walls: tuple[Rectangle, ...]
    target: Rectangle | None

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled.control import point_mass

        return point_mass(size, self.max_episode_steps, self.walls, self.target)


class MemoryConfig(CompiledConfig):
    cues: Annotated[Count, Field(ge=2, le=1024)]
    delay: Annotated[Count, Field(le=10**6)]

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled.games import memory

        return memory(size, self.cues, self.delay)


class CatchConfig(CompiledConfig):
    rows: Annotated[Count, Field(ge=2, le=1024)]
    columns: Annotated[Count, Field(le=1024)]

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled.control import catch

        return catch(size, self.rows, self.columns)

    def action_names(self) -> list[str]:
        return ["left", "stay", "right"]


class TinyHanabiConfig(CompiledConfig):
    sad: bool

    is_team = True

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled.games import tiny_hanabi

        return tiny_hanabi(size, self.sad)

    def action_names(self) -> list[str]:
        return ["A", "B", "C", "pass"]


class HanabiConfig(CompiledConfig):
    players: Annotated[UpToFive, Field(ge=2)]
    colors: UpToFive
    ranks: UpToFive
    hand_size: UpToFive | None
    hints: Tokens
    lives: Tokens
    bomb: Literal[-1, 0, 1]
    max_moves: EpisodeSteps | None
    sad: bool
    beliefs: bool
    other_play: bool

    is_team = True

    @property
    def hand(self) -> int:
        return self.hand_size or (5 if self.players < 4 else 4)

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled.games import hanabi

        return hanabi(size, self)

    def action_names(self) -> list[str]:
        own = [f"{verb} {slot + 1}" for verb in ("discard", "play") for slot in range(self.hand)]
        targets = [f" to +{n}" for n in range(1, self.players)] if self.players > 2 else [""]
        colors = ["red", "yellow", "green", "white", "blue"][: self.colors]
        kinds = colors, range(1, self.ranks + 1)
        hints = [f"hint {value}{to}" for values in kinds for to in targets for value in values]
        return [*own, *hints, "pass"]

    @model_validator(mode="after")
    def _deck_suffices(self) -> Self:
        deck = self.colors * max(3, 2 * self.ranks)
        if self.players * self.hand > deck:
            raise ValueError(
                f"env.hand_size: {self.players} hands of {self.hand} are more than the deck's "
                f"{deck} cards. Lower it, or raise env.colors."
            )
        return self


class GameConfig(CompiledConfig):
    """A solvable two-player game. As an env, the agent plays one side against a random opponent."""

    @abstractmethod
    def game(self) -> "_native.Game": ...

    def build(self, size: int) -> "VectorEnv":
        from hucc.envs.compiled.zero_sum import game_envs

        return game_envs(self.game(), size)


class KuhnPokerConfig(GameConfig):
    def game(self) -> "_native.Game":
        from hucc import _native

        return _native.KuhnPoker()

    def action_names(self) -> list[str]:
        return ["check or fold", "bet or call"]


class LiarsDiceConfig(GameConfig):
    dice: Annotated[Count, Field(le=100)]
    faces: Annotated[Count, Field(le=100)]

    def game(self) -> "_native.Game":
        from hucc import _native

        return _native.LiarsDice(self.dice, self.faces)

    def action_names(self) -> list[str]:
        bids = range(2 * self.dice * self.faces)
        return [*(f"{1 + bid // self.faces}-{1 + bid % self.faces}" for bid in bids), "liar"]

    @model_validator(mode="after")
    def _is_small_enough(self) -> Self:
        hands, bids = math.comb(self.dice + self.faces - 1, self.dice), 2 * self.dice * self.faces
        if hands > _MAX_HANDS or bids > _MAX_BIDS:
            raise ValueError(
                f"env.dice: {self.dice} dice of {self.faces} faces make a game too large, with "
                f"{hands:.3g} hands and {bids:,} bids. The limits are {_MAX_HANDS:,} hands and "
                f"{_MAX_BIDS:,} bids. Lower env.dice or env.faces."
            )
        return self

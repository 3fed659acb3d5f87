"""How an agent's steps become replay items, and the replay that holds those."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from hucc import _native
from hucc.core.spaces import Field, Fields
from hucc.replay.config import ReplayConfig

MAIN = "main"  # of an agent's replays


class ItemLayout(NamedTuple):
    item_fields: Fields
    step_fields: Fields  # stored once, however many items cover the step
    window: int  # steps that an item covers
    spare_steps: int  # for each env: stored steps that begin no item, or not yet
    stacks: tuple[str, ...] = ()  # step fields of which only the newest frame is stored
    stride: int = 1  # steps from one item to the next
    lanes: int = 1  # players of an env that each have steps and items of their own
    players: int = 1  # whom an item holds
    capacity: int | None = None  # in place of replay.capacity

    def settings(self, given: ReplayConfig) -> ReplayConfig:
        """Its replay's, in items."""
        own = given.for_items_of(self.players)
        return own.model_copy(update={"capacity": self.capacity or own.capacity})

    @property
    def depth(self) -> int:
        return self.step_fields[self.stacks[0]].shape[0] if self.stacks else 1

    @property
    def item_bytes(self) -> int:
        """With its ids and its priority, and without its steps."""
        return sum(field.bytes for field in self.item_fields.values()) + 8 * self.window + 9

    @property
    def step_bytes(self) -> int:
        fields = self.step_fields.items()
        own = sum(f.bytes // (self.depth if name in self.stacks else 1) for name, f in fields)
        return own + 8 * (self.depth - 1)

    @property
    def stored_bytes(self) -> int:
        """An item's share of a full replay."""
        return self.item_bytes + self.stride * self.step_bytes

    @property
    def sampled_bytes(self) -> int:
        step = sum(field.bytes for field in self.step_fields.values())
        return sum(field.bytes for field in self.item_fields.values()) + self.window * step


class Writer(ABC):
    @abstractmethod
    def layout(self, observation: Fields, decision: Fields) -> ItemLayout:
        """`decision` is the action, and whatever else the agent keeps of a step."""

    @abstractmethod
    def build(self, replay: _native.Replay) -> _native.Writer:
        """One actor's writer."""


@dataclass(frozen=True)
class NStep(Writer):
    """An item a step: observations t and t+n, the discounted `reward` between, and `discount`.

    If the agent has the extra field `boundary`, no item reaches past a step where that is true.
    """

    n: int
    gamma: float

    def layout(self, observation: Fields, decision: Fields) -> ItemLayout:
        scalar = Field((), "float32")
        item_fields = decision | {"reward": scalar, "discount": scalar}
        return ItemLayout(item_fields, observation, window=2, spare_steps=2 * (self.n + 1))

    def build(self, replay: _native.Replay) -> _native.Writer:
        return _native.NStepWriter(replay, self.n, self.gamma)


@dataclass(frozen=True)
class Sequences(Writer):
    """Overlapping windows of an episode. native/actors/sequence_writer.h has an item's fields."""

    burn_in: int
    length: int
    n: int
    gamma: float
    max_share: float
    rescaled: bool
    state: Fields  # the carried fields that an item keeps
    players: int = 0  # the size of a team
    apart: bool = False  # whether each of them has items of its own

    def layout(self, observation: Fields, decision: Fields) -> ItemLayout:
        window, skipped = self.burn_in + self.length + self.n, int(self.apart)

        def shaped(fields: Fields, *leading: int) -> Fields:
            return {k: Field((*leading, *f.shape[skipped:]), f.dtype) for k, f in fields.items()}

        flag, count = Field((), "bool"), Field((), "int64")
        own = {
            "burns_in": flag,
            "steps": count,
            "terminated": flag,
            "reward": Field((window,), "float32"),
        }
        item_fields, team = (
            own | shaped(decision, window) | shaped(self.state),
            max(self.players, 1),
        )
        lanes, players = (team, 1) if self.apart else (1, team)
        return ItemLayout(
            item_fields, shaped(observation), window, 2 * window, (), self.length, lanes, players
        )

    def build(self, replay: _native.Replay) -> _native.Writer:
        settings = self.burn_in, self.length, self.n, self.gamma, self.max_share, self.rescaled
        return _native.SequenceWriter(replay, *settings, split=self.players * self.apart)


@dataclass(frozen=True)
class Blocks(Writer):
    """An item a step, with the next `gap`. native/actors/block_writer.h has its fields."""

    length: int
    gap: int
    pool: int

    def layout(self, observation: Fields, decision: Fields) -> ItemLayout:
        own = {"steps": Field((), "int64"), "terminated": Field((), "bool")}
        kept = {"reward": Field((), "float32")} | decision
        kept.pop("priority", None)
        own |= {name: Field((self.gap, *f.shape), f.dtype) for name, f in kept.items()}
        waiting = (2 + self.pool) * (self.length + self.gap + 1)
        return ItemLayout(own, observation, self.gap + 1, waiting)

    def build(self, replay: _native.Replay) -> _native.Writer:
        return _native.BlockWriter(replay, self.length, self.gap, self.pool)


def build_replay(config: ReplayConfig, layout: ItemLayout, envs: int, seed: int) -> _native.Replay:
    spare_steps = envs * layout.lanes * (layout.spare_steps + 2 * (layout.depth - 1))
    return _native.Replay(
        layout.item_fields,
        config.capacity,
        config.alpha,
        config.beta,
        seed,
        step_fields=layout.step_fields,
        step_capacity=config.capacity * layout.stride + spare_steps,
        window=layout.window,
        warmup=max(config.warmup, 1),
        samples_per_insert=config.samples_per_insert or 0,
        slack=2 * config.batch_size,  # enough for the actors to work while the learner does
        stacks=layout.stacks,
    )

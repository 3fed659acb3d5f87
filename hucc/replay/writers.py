"""Writers, which turn an agent's steps into replay items, and the layouts of those items."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from hucc import _native
from hucc.core.spaces import Field, Fields
from hucc.replay.config import ReplayConfig

MAIN = "main"  # the name of an agent's main replay


class ItemLayout(NamedTuple):
    """Describes what a replay stores. An item is the unit of sampling.

    Attributes:
        item_fields: The fields that are stored for each item.
        step_fields: The fields that are stored once per step, however many items cover the step.
        window: The number of steps that an item covers.
        spare_steps: Extra step capacity per env, for stored steps that do not start an item, or
            whose item has not been written yet.
        stacks: The step fields that are frame stacks. Only their newest frame is stored.
        stride: The number of steps from one item to the next.
        lanes: The number of players per env that have separate steps and items.
        players: The number of players whose data one item holds.
        capacity: If set, this overrides replay.capacity.
    """

    item_fields: Fields
    step_fields: Fields
    window: int
    spare_steps: int
    stacks: tuple[str, ...] = ()
    stride: int = 1
    lanes: int = 1
    players: int = 1
    capacity: int | None = None

    def settings(self, given: ReplayConfig) -> ReplayConfig:
        """Returns the config of this layout's replay, sized in items."""
        own = given.for_items_of(self.players)
        return own.model_copy(update={"capacity": self.capacity or own.capacity})

    @property
    def depth(self) -> int:
        return self.step_fields[self.stacks[0]].shape[0] if self.stacks else 1

    @property
    def item_bytes(self) -> int:
        """The size of one item, including its step ids and priority but not its steps' data."""
        return sum(field.bytes for field in self.item_fields.values()) + 8 * self.window + 9

    @property
    def step_bytes(self) -> int:
        fields = self.step_fields.items()
        own = sum(f.bytes // (self.depth if name in self.stacks else 1) for name, f in fields)
        return own + 8 * (self.depth - 1)

    @property
    def stored_bytes(self) -> int:
        """The memory per item in a full replay, including the steps' data."""
        return self.item_bytes + self.stride * self.step_bytes

    @property
    def sampled_bytes(self) -> int:
        step = sum(field.bytes for field in self.step_fields.values())
        return sum(field.bytes for field in self.item_fields.values()) + self.window * step


class Writer(ABC):
    @abstractmethod
    def layout(self, observation: Fields, decision: Fields) -> ItemLayout:
        """Returns the item layout. `decision` has the action fields and the agent's extras."""

    @abstractmethod
    def build(self, replay: _native.Replay) -> _native.Writer:
        """Builds the compiled writer for one actor."""


@dataclass(frozen=True)
class NStep(Writer):
    """A writer that stores an n-step transition for every step t.

    An item's window holds the observations at t and t + k, where k is n, or less at the end of an
    episode. Its fields are "action", the agent's extra fields, and two float32 scalars: "reward" is
    the discounted sum of the k rewards, and "discount" is gamma^k, or 0 if the episode terminated.

    If the agent has an extra field named "boundary", no item extends past a step where it is true.

    Attributes:
        n: The maximum number of steps in a transition.
        gamma: The discount factor per step.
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
    """A writer of overlapping sequences. native/actors/sequence_writer.h describes the items."""

    burn_in: int
    length: int
    n: int
    gamma: float
    max_weight: float
    rescaled: bool
    state: Fields  # the fields of the policy's state that an item stores
    players: int = 0  # the team size, or 0 for a single-player env
    apart: bool = False  # whether each player gets separate items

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
        settings = self.burn_in, self.length, self.n, self.gamma, self.max_weight, self.rescaled
        return _native.SequenceWriter(replay, *settings, split=self.players * self.apart)


@dataclass(frozen=True)
class Blocks(Writer):
    """A writer of one item per step, which also covers the next `gap` steps.

    native/actors/block_writer.h describes the items.
    """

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

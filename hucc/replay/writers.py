"""Writers, which turn an agent's steps into replay items, and the layouts of those items."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from hucc import _native
from hucc.core.errors import ConfigError
from hucc.core.rank_info import rank_info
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
        batches: The number of batches of replay.batch_size that one update takes.
        rollout_steps: The steps per env in a rollout, or 0 if the items go to a replay.
        relabelled: The further items that hindsight makes of each one. No setting counts them.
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
    batches: int = 1
    rollout_steps: int = 0
    relabelled: int = 0

    def settings(self, given: ReplayConfig) -> ReplayConfig:
        """Returns the config of this layout's replay, with its sizes and its ratio in items."""
        given.check_item_length(self.stride)
        own = given.for_items_of(self.players)
        if own.updates_per_step:  # the ranks' steps add up, and they make each update together
            samples = own.updates_per_step * own.batch_size * rank_info().world_size
            own = own.model_copy(update={"samples_per_insert": samples / self.lanes})
        capacity, batch_size = self.capacity or own.capacity, self.batches * own.batch_size
        return own.model_copy(update={"capacity": capacity, "batch_size": batch_size})

    @property
    def depth(self) -> int:
        return self.step_fields[self.stacks[0]].shape[0] if self.stacks else 1

    @property
    def item_bytes(self) -> int:
        """The size of an item and its relabelled copies, with step ids but no steps' data."""
        one = sum(each.bytes for each in self.item_fields.values()) + 8 * self.window + 9
        return one * (1 + self.relabelled)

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
        step = sum(each.bytes for each in self.step_fields.values())
        return sum(each.bytes for each in self.item_fields.values()) + self.window * step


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
    """A writer that divides episodes into overlapping sequences, for a recurrent learner.

    An item's window has `burn_in` steps, `length` steps to train on, and `n` steps for their
    targets. Observations are [window, batch, ...]. "action", the extras and "reward" are
    [batch, window, ...], with zeros in the padding. Three fields are [batch]: "steps" counts the
    valid steps after the burn-in, "terminated" says whether the episode ended there, and
    "burns_in" is false for an episode's first item, whose burn-in is padding.

    If the extras have "value" and "action_value", a new item's priority comes from their errors.

    Attributes:
        length: The steps from one item to the next.
        gamma: The discount factor, for those priorities.
        burn_in: The steps before those that are trained on.
        n: The steps after them.
        max_weight: The weight of the largest error in a priority. The mean error has the rest.
        rescaled: Whether the values are rescaled as in R2D2.
        state: The fields of the policy's state that an item stores, as of its first valid step.
        players: The size of a team, or 0 for a single player.
        apart: Whether each player of a team gets separate items.
    """

    length: int
    gamma: float
    burn_in: int = 0
    n: int = 1
    max_weight: float = 0.9
    rescaled: bool = False
    state: Fields = field(default_factory=dict)
    players: int = 0
    apart: bool = False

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
        return _native.SequenceWriter(replay, *settings, split=self.players if self.apart else 0)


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


@dataclass(frozen=True)
class Rollouts:
    """A writer for on-policy learning, which takes the place of the replay.

    The actors take `steps` steps in every env with fixed weights, and wait while the learner goes
    through that rollout in shuffled minibatches. These fields of a rollout are [steps, envs, ...]:
    "action", the extras, "reward", "terminated", "truncated", and "valid", which is false for a
    step that only reset its env. An update's `weights` are "valid" as floats.

    Observations, and "state.NAME" for each field of the policy's state, are [2, steps, envs, ...]:
    before and after each step. After a time limit that is the episode's true last observation.

    In a minibatch, one batch axis takes the place of steps and envs, unless `sequences` is true.

    Attributes:
        steps: The steps of each env in a rollout.
        minibatches: The updates in an epoch.
        epochs: How often each step is learnt from.
        sequences: Whether a minibatch has all steps of some envs, and so keeps both axes.
        refresh_targets: Whether `Learner.rollout_targets` runs before each epoch, or just once.
    """

    steps: int
    minibatches: int
    epochs: int
    sequences: bool = False
    refresh_targets: bool = False

    def layout(self, observation: Fields, decision: Fields) -> ItemLayout:
        return ItemLayout(decision, observation, window=2, spare_steps=0, rollout_steps=self.steps)

    def check(self, envs: int) -> None:
        """Raises ConfigError unless a rollout of this many envs makes equal minibatches."""
        if min(self.steps, self.minibatches, self.epochs) < 1:
            raise ConfigError(f"agent: every count in {self} should be at least 1.")
        size, unit = (envs, "sequences") if self.sequences else (envs * self.steps, "steps")
        if size % self.minibatches:
            raise ConfigError(
                f"agent.minibatches: a rollout's {size:,} {unit} do not divide into "
                f"{self.minibatches:,} equal minibatches. Change it, or actors.envs_per_thread."
            )


def build_replay(config: ReplayConfig, layout: ItemLayout, envs: int, seed: int) -> _native.Replay:
    spare_steps = envs * layout.lanes * (layout.spare_steps + 2 * (layout.depth - 1))
    return _native.Replay(
        layout.item_fields,
        config.capacity * (1 + layout.relabelled),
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

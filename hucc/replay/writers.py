"""How an agent's steps become replay items, and the replay that holds those."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from hucc import _native
from hucc.replay.config import ReplayConfig
from hucc.spaces import Field, Fields


class ItemLayout(NamedTuple):
    item_fields: Fields
    step_fields: Fields  # stored once, however many items cover the step
    window: int  # steps that an item covers
    spare_steps: int  # for each env: stored steps that begin no item, or not yet
    stacks: tuple[str, ...] = ()  # step fields of which only the newest frame is stored

    @property
    def depth(self) -> int:
        return self.step_fields[self.stacks[0]].shape[0] if self.stacks else 1

    @property
    def stored_bytes(self) -> int:
        """An item's share of the replay, with its ids, its priority and its step."""
        own = sum(field.bytes for field in self.item_fields.values()) + 8 * self.window + 9
        fields = self.step_fields.items()
        step = sum(f.bytes // (self.depth if name in self.stacks else 1) for name, f in fields)
        return own + step + 8 * (self.depth - 1)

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


def build_replay(config: ReplayConfig, layout: ItemLayout, envs: int, seed: int) -> _native.Replay:
    return _native.Replay(
        layout.item_fields,
        config.capacity,
        config.alpha,
        config.beta,
        seed,
        step_fields=layout.step_fields,
        step_capacity=config.capacity + envs * (layout.spare_steps + 2 * (layout.depth - 1)),
        window=layout.window,
        warmup=max(config.warmup, 1),
        samples_per_insert=config.samples_per_insert or 0,
        slack=2 * config.batch_size,  # enough for the actors to work while the learner does
        stacks=layout.stacks,
    )

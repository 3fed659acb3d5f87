"""The experience sources that have a dataset: alone, or beside the replay that actors fill."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import nn

from hucc import _native
from hucc.agents.learner import Update
from hucc.config import Config
from hucc.core.rank_info import rank_info
from hucc.core.spaces import Array, Arrays
from hucc.envs.wrappers.chain import same_statistics
from hucc.models.tree import leaves
from hucc.replay.batch import Batch
from hucc.replay.config import ReplayConfig
from hucc.replay.writers import ItemLayout
from hucc.training.experience.actors import ActorGroup
from hucc.training.experience.playback import Playback
from hucc.training.experience.replay_feeder import ReplayFeeder
from hucc.training.experience.replay_source import ReplaySource
from hucc.training.experience.source import (
    Buffers,
    Episodes,
    ExperienceSource,
    Feeder,
    ShouldCancel,
)


class DatasetItems:
    """A dataset's items, in a replay of their own. A checkpoint holds only how they are sampled.

    Attributes:
        replay: Is valid after `load` or `load_state_dict`.
        rows: How many of them a batch has.
        observed: The fields that have a window.
        digest: The checksum of the dataset.
    """

    replay: _native.Replay

    def __init__(self, config: Config, playback: Playback, layout: ItemLayout) -> None:
        self._settings, self._playback = config.replay, playback
        self.rows = layout.batches * -(-config.replay.dataset_rows // layout.players)
        self.observed, self.digest = layout.step_fields, playback.dataset.digest()
        self._statistics: list[Arrays] | None = None  # those that the items were made with

    def load(self) -> None:
        """Reads the dataset, unless that was done with the wrappers' present statistics."""
        wrapping = self._playback.wrapping
        if self._statistics is None or not same_statistics(self._statistics, wrapping.shared):
            self._playback.measure_statistics()
            self.replay, self._statistics = self._playback.fill_replay(), wrapping.snapshot()

    def sample(self) -> Batch:
        sampled = self.replay.sample(self.rows)
        assert sampled
        return Batch.of(sampled)

    def feedback(self, ids: Array, priorities: torch.Tensor | None, updates: int) -> None:
        self.replay.set_beta(self._settings.beta_after(updates))
        if priorities is not None and self._settings.alpha:
            self.replay.update_priorities(ids, priorities.float().numpy(force=True))

    def describe(self) -> str:
        dataset, settings = self._playback.dataset, self._settings
        prioritized = f"prioritized (alpha {settings.alpha:g}, beta {settings.beta:g})"
        return (
            f"{dataset.name}: {dataset.steps:,} steps in {len(dataset.lengths):,} episodes; "
            f"{settings.dataset_rows} of each batch's {settings.batch_size} items, "
            f"{prioritized if settings.alpha else 'uniform'}"
        )

    def state_dict(self) -> Arrays:
        return self.replay.save_index()

    def load_state_dict(self, index: Arrays, updates: int) -> None:
        self.load()
        largest_mass = index["largest_mass"].item()
        self.replay.restore_index(0, index["masses"], largest_mass, index["rng"])
        self.replay.set_beta(self._settings.beta_after(updates))


class DatasetSource(ExperienceSource):
    """Samples every batch from a dataset. It has no actors, and its step is an update.

    Attributes:
        items: The dataset's items.
        first_networks: The networks that the model had at the start, by path.
    """

    stores = MappingProxyType({})
    capacity = 0

    def __init__(
        self, config: Config, items: DatasetItems, layout: ItemLayout, model: nn.ModuleDict
    ) -> None:
        self._config, self.items, self.first_networks = config, items, dict(leaves(model))
        self._settings, self._updates = layout.settings(config.replay), 0
        self.dataset_digest = items.digest
        self.works_ahead = not config.deterministic and config.replay.prefetch > 0

    @property
    def steps(self) -> int:
        return 0 if rank_info().rank else self._updates  # all ranks make one update together

    @property
    def items_produced(self) -> int:
        return self.items.replay.inserted

    @property
    def has_items(self) -> bool:
        return True

    def resume(self) -> None:
        pass

    def pause(self, should_cancel: ShouldCancel = lambda: False) -> bool:
        return True

    def flush(self) -> None:
        pass

    def next_batch(
        self, should_cancel: ShouldCancel = lambda: False, is_final: bool = False
    ) -> Batch:
        return self.items.sample()

    def feedback(self, ids: Array, update: Update, updates: int) -> None:
        self._updates = updates
        self.items.feedback(ids, update.priorities, updates)

    def note_burst(self, updates: int) -> None:
        self._updates = updates

    def offer_weights(self, updates: int) -> bool:
        return False

    def open_feeder(self, buffers: Buffers) -> Feeder | None:
        if buffers.priorities is not None and buffers.priorities.shape != buffers.weights.shape:
            return None  # `feedback` explains what is wrong
        replay, nobody = self.items.replay, _native.Publisher(_native.ModelLocker({}), [])
        sampler = _native.Sampler(replay, self.items.rows, 0)
        return ReplayFeeder(self._config, self._settings, replay, sampler, None, nobody, buffers)

    def ids_from_actors(self, ids: Array) -> Array:
        return ids[:0]

    def take_episodes(self) -> Episodes:
        return Episodes(0, 0, 0)

    def take_seconds(self) -> Mapping[str, float]:
        return {}

    def metrics(self) -> dict[str, float]:
        return {}

    def describe(self) -> dict[str, str]:
        return {
            "dataset": self.items.describe(),
            "steps": "a step is an update, and only evaluations use the env",
        }

    def why_no_updates(self) -> str:
        return "it has ended before the first"

    def state_dict(self, paused: bool) -> dict[str, Any]:
        return {"dataset": self.items.state_dict()}

    def load_state_dict(self, state: dict[str, Any], updates: int) -> None:
        self._updates = updates
        self.items.load_state_dict(state["dataset"], updates)


class MixedSource(ReplaySource):
    """Puts a dataset's items before those of each batch from the replay.

    Each of the two parts has its own priorities, and its own largest importance weight of 1.
    """

    def __init__(
        self,
        config: Config,
        group: ActorGroup,
        replays: Mapping[str, _native.Replay],
        settings: ReplayConfig,
        device: torch.device,
        items: DatasetItems,
    ) -> None:
        super().__init__(config, group, replays, settings, device)
        self.items, self.dataset_digest = items, items.digest

    def _completed(self, batch: Batch) -> Batch:
        first = self.items.sample()
        data = {  # an observation's first axis is its window
            name: np.concatenate([first.data[name], rows], int(name in self.items.observed))
            for name, rows in batch.data.items()
        }
        return Batch(data, np.r_[first.ids, batch.ids], np.r_[first.weights, batch.weights])

    def feedback(self, ids: Array, update: Update, updates: int) -> None:
        rows, priorities = self.items.rows, update.priorities
        first, rest = (None, None) if priorities is None else (priorities[:rows], priorities[rows:])
        self.items.feedback(ids[:rows], first, updates)
        super().feedback(ids[rows:], update._replace(priorities=rest), updates)

    def _dataset(self) -> tuple[_native.Replay, int]:
        return self.items.replay, self.items.rows

    def ages(self, ids: Array) -> Array:
        ages = super().ages(ids)
        ages[: self.items.rows] += self.items.replay.inserted  # they came before the actors' first
        return ages

    def ids_from_actors(self, ids: Array) -> Array:
        return ids[self.items.rows :]

    def describe(self) -> dict[str, str]:
        return super().describe() | {"dataset": self.items.describe()}

    def state_dict(self, paused: bool) -> dict[str, Any]:
        return super().state_dict(paused) | {"dataset": self.items.state_dict()}

    def load_state_dict(self, state: dict[str, Any], updates: int) -> None:
        super().load_state_dict(state, updates)
        self.items.load_state_dict(state["dataset"], updates)

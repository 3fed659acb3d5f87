"""The experience source of off-policy agents: a replay that actor threads fill."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hucc import _native
from hucc.agents.learner import Update
from hucc.config import Config
from hucc.core.devices import is_gpu
from hucc.core.errors import ConfigError
from hucc.core.rank_info import rank_info
from hucc.core.seeding import derive_seed, rank_seed
from hucc.core.spaces import Array
from hucc.core.tensors import Download
from hucc.core.watchdog import POLL_S
from hucc.replay.batch import Batch
from hucc.replay.config import ReplayConfig
from hucc.replay.writers import MAIN, ItemLayout, build_replay
from hucc.training.experience.actors import ActorGroup, ActorSource
from hucc.training.experience.replay_feeder import ReplayFeeder
from hucc.training.experience.source import Buffers, Feeder, ShouldCancel, publisher_of


def build_replays(config: Config, layouts: Mapping[str, ItemLayout]) -> dict[str, _native.Replay]:
    """Returns a replay for each layout. Only the main one is prioritized and rate-limited."""
    replays = {}
    for name, layout in layouts.items():
        settings, purpose = layout.settings(config.replay.beside_dataset()), "replay"
        if name != MAIN:
            settings = settings.model_copy(update={"alpha": 0, "samples_per_insert": None})
            purpose = f"replay {name}"
        seed = derive_seed(rank_seed(config.seed), purpose)
        try:
            replays[name] = build_replay(settings, layout, config.actors.envs, seed)
        except MemoryError:
            raise ConfigError(
                f"replay.capacity: {settings.capacity:,} items don't fit in memory. Lower it."
            ) from None
    return replays


class ReplaySource(ActorSource):
    """Samples batches from the main replay, at the rate that the replay's ratio allows.

    With `deterministic=true` it runs in lockstep: the actors take a step only inside `next_batch`,
    one after another, and only when no batch is due.

    Attributes:
        actors: The actor threads.
        replay: The main replay. Each of its batches is merged with a batch from every other replay.
        settings: The main replay's config, with sizes in items.
    """

    def __init__(
        self,
        config: Config,
        group: ActorGroup,
        replays: Mapping[str, _native.Replay],
        settings: ReplayConfig,
        device: torch.device,
    ) -> None:
        self.stores, self.replay, self.settings = replays, replays[MAIN], settings
        super().__init__(config, group)
        self.capacity = settings.capacity * (1 + config.hindsight)
        self._has_other_ranks = rank_info().world_size > 1
        self._step_budget = -(-config.max_steps // rank_info().world_size)  # this rank's share
        self._prefetch = 0 if config.deterministic else config.replay.prefetch
        self.works_ahead = self._prefetch > 0
        self._sampler = _native.Sampler(self.replay, settings.batch_size, self._prefetch)
        if self.works_ahead:
            self.actors.add_thread("the sampler", self._sampler)
        # Priorities from a GPU are applied one update late, so that the host need not wait.
        self._defers_priorities = self.works_ahead and is_gpu(device)
        self._deferred: tuple[Array, Download] | None = None

    @property
    def steps(self) -> int:
        return self.actors.progress.steps

    @property
    def items_produced(self) -> int:
        return self.replay.items.bounds()[1]

    @property
    def has_items(self) -> bool:
        return len(self.replay) > 0

    @property
    def ends_within_warmup(self) -> bool:
        return self._step_budget <= self._config.replay.warmup

    def resume(self) -> None:
        if not self._config.deterministic:
            self.actors.progress.set_limit(min(self._step_budget, self.step_limit))
            self.actors.resume()

    def flush(self) -> None:
        self.actors.restart_all()

    def next_batch(
        self, should_cancel: ShouldCancel = lambda: False, is_final: bool = False
    ) -> Batch | None:
        lockstep = self._config.deterministic
        # A rank that has taken its share of the steps samples without the rate limit, so that it
        # does not block the other ranks.
        is_done = self._has_other_ranks and self.steps >= self._step_budget
        if is_done and not self.has_items:  # for example, after a resume without replay files
            self._step_budget = self.steps + 1
        if is_final or (is_done and not lockstep):
            return self.sample()
        self.actors.check()
        if sampled := self._sampler.next(0.0 if lockstep else POLL_S):
            return self._completed(Batch.of(sampled))
        if lockstep:
            self.actors.step_each(should_cancel)
        return None

    def sample(self) -> Batch | None:
        """Returns a batch whether or not one is due, or None if the replay is empty."""
        sampled = self.replay.sample(self.settings.batch_size)
        return self._completed(Batch.of(sampled)) if sampled else None

    def feedback(self, ids: Array, update: Update, updates: int) -> None:
        self._set_beta(updates)
        if update.priorities is not None and self.settings.alpha:
            self._update_priorities(ids, update.priorities)

    def offer_weights(self, updates: int) -> bool:
        if is_due := updates % self._config.actors.sync_interval == 0:
            self.actors.weights.publish()
        return is_due

    def open_feeder(self, buffers: Buffers) -> Feeder | None:
        if len(self.stores) > 1 or not (publisher := publisher_of(self.actors.weights)):
            return None
        if buffers.priorities is not None and buffers.priorities.shape != buffers.weights.shape:
            return None  # `feedback` explains what is wrong
        parts = self.settings, self.replay, self._sampler, self.actors
        return ReplayFeeder(self._config, *parts, publisher, buffers, self._dataset())

    def _dataset(self) -> tuple[_native.Replay, int] | tuple[()]:
        """Returns any replay that has the first rows of each batch, and their number."""
        return ()

    def metrics(self) -> dict[str, float]:
        values: dict[str, float] = {"replay/size": self._size()}
        if (past_warmup := self.replay.inserted - self.settings.warmup) > 0:
            values["replay/samples_per_insert"] = samples = self.replay.sampled / past_warmup
            updates, wanted = self.settings.updates_per_step, self.settings.samples_per_insert
            if updates and wanted:
                values["replay/updates_per_step"] = updates * samples / wanted
        return values

    def describe(self) -> dict[str, str]:
        settings = self.settings
        if settings.updates_per_step:
            ratio = f"updates per step {settings.updates_per_step:g}"
        elif settings.samples_per_insert:
            ratio = f"samples per insert {settings.samples_per_insert:g}"
        else:
            ratio = "samples per insert unlimited"
        prioritized = f"prioritized (alpha {settings.alpha:g}, beta {settings.beta:g})"
        others = "".join(
            f"; a separate replay for the {name}" for name in self.stores if name != MAIN
        )
        if copies := self._config.hindsight:
            others += f"; {copies} relabelled goals for each real one"
        return super().describe() | {
            "replay": f"{prioritized if settings.alpha else 'uniform'}, "
            f"capacity {settings.capacity:,}{others}",
            "sampling": f"batch {settings.batch_size}, warm-up {settings.warmup:,}, "
            f"prefetch {self._prefetch}, {ratio}",
        }

    def why_no_updates(self) -> str:
        items, warmup = self._size(), self.settings.warmup
        return f"the replay got {items:,} items, and its warm-up takes {warmup:,}"

    def state_dict(self, paused: bool) -> dict[str, Any]:
        return self.actors.state_dict(paused)

    def load_state_dict(self, state: dict[str, Any], updates: int) -> None:
        super().load_state_dict(state, updates)
        self._set_beta(updates)

    def _size(self) -> int:
        """Returns the number of items, not counting relabelled ones."""
        return min(len(self.replay), self.replay.inserted, self.settings.capacity)

    def _set_beta(self, updates: int) -> None:
        if self.settings.beta_updates:
            self.replay.set_beta(self.settings.beta_after(updates))

    def _update_priorities(self, ids: Array, priorities: Tensor) -> None:
        if self._defers_priorities:
            earlier, self._deferred = self._deferred, (ids, Download({"priorities": priorities}))
            if earlier is None:
                return
            ids, priorities = earlier[0], earlier[1].result()["priorities"]
        self.replay.update_priorities(ids, priorities.float().numpy(force=True))

    def _completed(self, batch: Batch) -> Batch:
        """Returns the main replay's batch with what the other stores add to it."""
        for name, replay in self.stores.items():
            if name != MAIN and (sampled := replay.sample(self.settings.batch_size)):
                batch.data.update({f"{name}.{field}": rows for field, rows in sampled[0].items()})
        return batch

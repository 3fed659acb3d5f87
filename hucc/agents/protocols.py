"""What an agent may use of the run's config and of a policy.

Both are defined in folders above this one, so agents know them only by these descriptions.
"""

from typing import Any, Protocol

from torch import nn

from hucc.core.spaces import Array
from hucc.envs.config import EnvConfig
from hucc.replay.config import ReplayConfig


class ActorSettings(Protocol):
    @property
    def threads(self) -> int: ...
    @property
    def envs(self) -> int: ...  # over all threads


class EvalSettings(Protocol):
    @property
    def episodes(self) -> int: ...


class RunSettings(Protocol):
    """A part of `hucc.config.Config`."""

    @property
    def seed(self) -> int: ...
    @property
    def env(self) -> EnvConfig: ...
    @property
    def replay(self) -> ReplayConfig: ...
    @property
    def actors(self) -> ActorSettings: ...
    @property
    def eval(self) -> EvalSettings: ...
    @property
    def dump_state_counts(self) -> int | None: ...
    @property
    def state_count_bonus(self) -> float: ...


class GreedyPolicy(Protocol):
    """A part of `hucc.evaluation.policy.Policy`."""

    model: nn.ModuleDict

    def __call__(self, observations: Any) -> Array: ...

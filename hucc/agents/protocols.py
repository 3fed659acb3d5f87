"""The parts of the run's config and of a policy that an agent may use.

Both classes are defined in packages that import this one, so agents refer to them by protocol.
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
    """The attributes of `hucc.config.Config` that agents use."""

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
    """The attributes of `hucc.evaluation.policy.Policy` that agents use."""

    model: nn.ModuleDict

    def __call__(self, observations: Any) -> Array: ...

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hucc.core.schema import Choice
from hucc.envs.wrappers.config import BatchWrapperConfig

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


def lacks_discrete_actions(spaces: "Spaces") -> str | None:
    from gymnasium.spaces import Discrete

    return None if isinstance(spaces.action, Discrete) else "Discrete actions"


class AgentConfig(Choice):
    """An algorithm's settings: a field a key."""

    @abstractmethod
    def build(self, spaces: "Spaces") -> "Agent":
        """The agent for an env with these spaces."""

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        """What it needs that such an env doesn't have, worded to follow "needs"."""
        return None

    def check(self, spaces: "Spaces") -> None:
        """Raises ConfigError if, with these settings, no machine could train it on such an env."""

    def env_wrappers(self) -> Sequence[BatchWrapperConfig]:
        """Those that it puts around the env's own."""
        return ()

    def implied_settings(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """What follows from these for the whole config, which is `given`. It is saved with it."""
        return {}

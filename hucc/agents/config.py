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
    """The base class for an algorithm's settings. Each field is a config key under `agent`."""

    @abstractmethod
    def build(self, spaces: "Spaces") -> "Agent":
        """Builds the agent.

        Args:
            spaces: The observation and action spaces of one env, after its wrappers.

        Raises:
            ConfigError: If the settings don't suit these spaces.
        """

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        """Checks whether the algorithm supports an env. By default it supports every env.

        Args:
            spaces: The observation and action spaces of one env.

        Returns:
            None if the env is supported. Otherwise the unmet requirement, as a phrase that follows
            "needs" in an error message, such as "Discrete actions".
        """
        return None

    def check(self, spaces: "Spaces") -> None:
        """Raises ConfigError if no machine could train with these settings on such an env."""

    def env_wrappers(self) -> Sequence[BatchWrapperConfig]:
        """Returns the wrappers that the agent applies on top of `env.wrappers`."""
        return ()

    def implied_settings(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns settings that the agent derives, to be merged into the config and saved with it.

        `given` is the whole config before the merge.
        """
        return {}

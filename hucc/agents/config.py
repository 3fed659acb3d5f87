from abc import abstractmethod
from typing import TYPE_CHECKING

from hucc.schema import Choice

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.spaces import Spaces


class AgentConfig(Choice):
    @abstractmethod
    def build(self, spaces: "Spaces") -> "Agent":
        """The agent for an env with these spaces. Raises ConfigError if it cannot act there."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from hucc.agents.variants import load_variant
from hucc.core.errors import ConfigError
from hucc.core.schema import Choice, Plain, load_object
from hucc.envs.wrappers.config import BatchWrapperConfig

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


def lacks_discrete_actions(spaces: "Spaces") -> str | None:
    from gymnasium.spaces import Discrete

    return None if isinstance(spaces.action, Discrete) else "Discrete actions"


def lacks_continuous_actions(spaces: "Spaces") -> str | None:
    from gymnasium.spaces import Box

    is_continuous = isinstance(spaces.action, Box) and spaces.action.low.dtype.kind == "f"
    return None if is_continuous else "continuous actions (a Box of floats)"


class AgentConfig(Choice):
    """The base class for an algorithm's settings. Each field is a config key under `agent`."""

    plays_teams: ClassVar[bool] = False  # whether it can train the players of a team
    needs_byte_mask: ClassVar[bool] = False  # whether hucc must make a mask one array of bytes
    has_replay: ClassVar[bool] = True  # false if the agent's writer is `Rollouts`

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

        If it does not, hucc offers it other forms of the env's actions, such as one Discrete for
        all combinations of a MultiDiscrete.

        Args:
            spaces: The observation and action spaces of one env.

        Returns:
            None if the env is supported. Otherwise the unmet requirement, as a phrase that follows
            "needs" in an error message, such as "Discrete actions".
        """
        return None

    def check(self, spaces: "Spaces") -> None:
        """Raises ConfigError if no machine could train with these settings on such an env."""

    def unused_keys(self) -> Mapping[str, str]:
        """Returns the dotted keys that these settings leave without effect, each with a reason."""
        return {}

    def owning_networks(self) -> Mapping[str, Sequence[str]]:
        """Returns the networks to which a dotted key, or a tensor of `inherited_state`, belongs.

        With `init_parts`, such a tensor is inherited only if all of its networks are taken.
        """
        return {}

    def env_wrappers(self) -> Sequence[BatchWrapperConfig]:
        """Returns the wrappers that the agent applies on top of `env.wrappers`."""
        return ()

    def implied_settings(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns settings that the agent derives, to be merged into the config and saved with it.

        `given` is the whole config before the merge.
        """
        return {}


class BuiltInConfig(AgentConfig):
    """The settings with which a subclass takes the place of a built-in agent's learner."""

    learner: str | None = None
    learner_args: dict[str, Plain] = Field(default_factory=dict)

    built_in_learner: ClassVar[str]  # as module:Class, so that a config does not import torch

    def check_learner(self) -> None:
        """Like `learner_class`, but imports nothing if the learner is the built-in one."""
        if self.learner or self.learner_args:
            self.learner_class()

    def learner_class(self) -> Any:
        """Returns the learner's class. Raises ConfigError if the user's cannot be used."""
        built_in = load_object(self.built_in_learner, "agent")
        if self.learner:
            return load_variant(self.learner, built_in, self.learner_args, self._unused_methods())
        if self.learner_args:
            raise ConfigError("agent.learner_args: these are for a class in agent.learner. Set it.")
        return built_in

    def _unused_methods(self) -> Mapping[str, str]:
        """Returns the learner's methods that these settings turn off, each with its key."""
        return {}

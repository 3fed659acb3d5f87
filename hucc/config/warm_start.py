"""Which part of earlier weights a run takes, and how it then begins to act."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from hucc.agents.config import AgentConfig
from hucc.core.schedules import Schedule
from hucc.core.schema import listed
from hucc_launch.common.settings import is_under

# The keys that make a run begin with random actions.
RANDOM_START_KEYS = ("agent.random_steps", "agent.epsilon")


class Part(NamedTuple):
    """A module or a tensor, by its dotted name in the earlier weights and in this run's model."""

    there: str  # empty for all of the earlier weights
    here: str

    @classmethod
    def parse(cls, text: str) -> "Part":
        there, colon, here = text.partition(":")
        return cls(there, here if colon else there)

    def renamed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the earlier values that belong to this part, under their names here."""
        if not self.there:
            return {f"{self.here}.{name}": value for name, value in values.items()}
        own = (name for name in values if is_under(name, [self.there]))
        return {self.here + name.removeprefix(self.there): values[name] for name in own}


def _distinct(texts: tuple[str, ...]) -> tuple[str, ...]:
    names = sorted(Part.parse(each).here for each in texts)
    if "" in names:
        raise ValueError("should have names such as pi, or pairs such as THERE:HERE")
    if any(is_under(name, names[:index]) for index, name in enumerate(names)):
        raise ValueError("should name each part of the model only once")
    return tuple(sorted(texts))


PartNames = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(listed), AfterValidator(_distinct)
]


def follows(name: str, agent: AgentConfig, parts: Sequence[str] | None) -> bool:
    """Whether a run that takes these parts takes the networks to which a key or tensor belongs."""
    if parts is None:
        return True
    networks, taken = agent.owning_networks().get(name), [Part.parse(each).here for each in parts]
    return bool(networks and all(is_under(network, taken) for network in networks))


def without_random_start(
    agent: AgentConfig, parts: Sequence[str] | None, asked: Collection[str]
) -> dict[str, Any]:
    """Returns the agent's settings with which a trained policy acts from the first step.

    `asked` are the keys that the user has set, which keep their values.
    """
    changes: dict[str, Any] = {}
    for key in RANDOM_START_KEYS:
        is_asked = any(is_under(each, [key]) for each in asked)
        if key in agent.owning_networks() and follows(key, agent, parts) and not is_asked:
            value = getattr(agent, name := key.removeprefix("agent."))
            if not isinstance(value, Schedule):
                changes[name] = 0
            elif value.values[-1] < value.values[0]:
                changes[name] = value.values[-1]
    return changes

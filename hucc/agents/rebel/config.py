from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field

from hucc.agents.config import BuiltInConfig
from hucc.core.schema import Count, Fraction

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


def _even(count: int) -> int:
    if count % 2:
        raise ValueError("should be even, because the players take turns")
    return count


Iterations = Annotated[Count, Field(le=10**6), AfterValidator(_even)]


class RebelConfig(BuiltInConfig):
    solver: Literal["cfr", "fp"]
    iterations: Iterations
    eval_iterations: Iterations | None
    depth: Annotated[Count, Field(le=1000)]
    exploration: Fraction
    policy_network: bool
    policy_bits: Literal[8, 32]
    policy_capacity: Annotated[Count, Field(le=2**36)] | None

    built_in_learner = "hucc.agents.rebel:RebelLearner"

    def _unused_methods(self) -> Mapping[str, str]:
        return {} if self.policy_network else {"policy_loss": "agent.policy_network=true"}

    def unused_keys(self) -> Mapping[str, str]:
        priorities = "replay.alpha", "replay.beta", "replay.beta_updates"
        unused = dict.fromkeys(priorities, "ReBeL's examples have no priorities")
        if not self.policy_network:
            keys = "agent.policy_bits", "agent.policy_capacity"
            unused |= dict.fromkeys(keys, "agent.policy_network is false")
        return unused

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        from hucc.envs.compiled.zero_sum import game_of

        return None if game_of(spaces) else "env=liars_dice or env=kuhn_poker"

    def check(self, spaces: "Spaces") -> None:
        from hucc.agents.rebel.whole_games import require_memory
        from hucc.envs.compiled.zero_sum import game_of

        game = game_of(spaces)
        assert game is not None
        require_memory(game, 0)

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.rebel.agent import Rebel

        return Rebel(self, spaces)

"""A trained policy that explores, as its actors did when it was saved."""

from typing import Any

from hucc.agents.base import Agent, Decision
from hucc.core.errors import HuccError
from hucc.core.schedules import Clock
from hucc.evaluation.policy import Policy, Trained


class ExploringPolicy(Policy):
    """It takes observations after hucc's wrappers. Schedules stand at the checkpoint's step."""

    def __init__(self, trained: Trained) -> None:
        if type(trained.agent).act is Agent.act:
            raise HuccError(
                f"--explore: agent={trained.config.agent.kind} has no `act` of its own, so it "
                "would play greedily. Leave the option out."
            )
        super().__init__(trained.agent, trained.model)
        self._clock = Clock(trained.config.max_steps, trained.step)

    def _decide(self, observation: Any) -> Decision:
        with self._clock.in_use():
            return self._agent.act(self.model, observation, self._state)

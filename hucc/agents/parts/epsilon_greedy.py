"""Policies that take the action with the largest Q-value, or a random one."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hucc import _native
from hucc.agents.apex.config import QConfig
from hucc.agents.base import Decision
from hucc.agents.parts.policy import Decide, PolicyPart
from hucc.agents.parts.q_values import QHead, best_action, value_of
from hucc.core.schedules import Schedule
from hucc.core.spaces import Array, Arrays, Field, Fields, Spaces, unbounded
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference


class EpsilonLadder(NamedTuple):
    """An epsilon for each env. Env i of N gets base^(1 + spread * i / (N - 1))."""

    base: float
    spread: float

    def rungs(self, count: int) -> Array:
        return (self.base ** (1 + self.spread * np.linspace(0, 1, count))).astype(np.float32)


class EpsilonGreedy(PolicyPart):
    """Acts on the network "q". With a ladder, an env's epsilon is a field of its state.

    `greedy` takes a random action with the chance `eval_epsilon`.

    Attributes:
        head: Turns the network's outputs into Q-values.
        network: The input and output of "q".
    """

    compiled_methods = ("q_values", "epsilons", "head.q_values", "head.q_of", "head.mask")
    calls_greedy = True
    team: tuple[int, ...] = ()  # the shape of the player axis

    def __init__(self, spaces: Spaces, config: QConfig, epsilon: Schedule | EpsilonLadder) -> None:
        self.head = QHead.of(spaces, config)
        self._epsilon, self._eval_epsilon = epsilon, config.eval_epsilon
        self.network = Spaces(spaces.observation, unbounded(self.head.outputs))

    def initial_state(self, envs: int) -> Arrays:
        return {} if isinstance(self._epsilon, Schedule) else {"epsilon": self._epsilon.rungs(envs)}

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        action, following, _ = self._best(model, observation, state)
        if self._eval_epsilon:
            action = self._explore(action, observation, self._eval_epsilon)
        return Decision(action, following)

    def act(
        self, model: nn.ModuleDict, observation: Any, state: Tensors, greedy: Decide | None
    ) -> Decision:
        action, following, _ = (greedy or self._best)(model, observation, state)
        epsilon, drawn = self.epsilons(state)
        return Decision(self._explore(action, observation, epsilon), {**following, **drawn})

    def compiled(self, inference: Inference, thread: int) -> _native.Function | None:
        if self.head.atoms > 1:
            return None
        network, head = inference.network(thread, "q", self.network), self.head
        policy = _native.EpsilonGreedy(network, head.dueling, head.first_action, head.mask_field)
        if isinstance(self._epsilon, Schedule):
            return inference.scheduled(policy, "epsilon", self._epsilon)
        return policy

    def for_writer(self, act: Decide) -> tuple[Decide, Fields]:
        """Adds the values that first priorities are made of, and SAD's greedy action."""

        def with_values(model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
            decision, first = act(model, observation, state), self.head.first_action
            q, mask, _ = self.q_values(model, observation, state)
            best, taken = best_action(q, mask), decision.action.flatten() - first
            own = {"value": value_of(q, best), "action_value": value_of(q, taken)}
            own["greedy_action"] = best + first
            own = {name: rows.view(-1, *self.team) for name, rows in own.items()}
            return decision._replace(extras={**own, **decision.extras})

        fields = dict.fromkeys(("value", "action_value"), Field(self.team, "float32"))
        return with_values, fields | {"greedy_action": Field(self.team, "int64")}

    def q_values(
        self, model: nn.ModuleDict, observation: Any, state: Tensors
    ) -> tuple[Tensor, Tensor | None, Tensors]:
        """Returns the Q-values and the mask, both [envs * players, actions], and the next state."""
        return self.head.q_values(model["q"], observation), self.head.mask(observation), {}

    def epsilons(self, state: Tensors) -> tuple[float | Tensor, Tensors]:
        """Returns the present epsilon, and any change to the state."""
        return self._epsilon.now() if isinstance(self._epsilon, Schedule) else state["epsilon"], {}

    def _best(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        q, mask, following = self.q_values(model, observation, state)
        action = best_action(q, mask).view(-1, *self.team)
        return Decision(action + self.head.first_action, following)

    def _explore(self, action: Tensor, observation: Any, epsilon: float | Tensor) -> Tensor:
        chances = torch.rand(*action.shape, self.head.actions + 1, device=action.device)
        explores, chances = chances[..., 0] < epsilon, chances[..., 1:]
        if (mask := self.head.mask(observation)) is not None:
            chances = chances + mask
        return torch.where(explores, chances.argmax(-1) + self.head.first_action, action)

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from hucc import _native
from hucc.agents.apex.acting import QHead, epsilon_ladder
from hucc.agents.apex.config import ApexConfig, QConfig
from hucc.agents.apex.losses import best_action, value_of
from hucc.agents.base import Decision
from hucc.agents.built_in import FastActingAgent
from hucc.core.spaces import Arrays, Field, Spaces, unbounded
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference
from hucc.models.tree import SpacesTree
from hucc.replay.writers import NStep, Writer

_GREEDY_METHODS = ("greedy", "_q_values", "head.q_values", "head.q_of", "head.mask")


class QAgent(FastActingAgent):
    """An agent that acts epsilon-greedily on the network "q"."""

    _replaced_methods = ("act", "extra_fields", "_epsilon", *_GREEDY_METHODS)
    head: QHead
    _team: tuple[int, ...] = ()  # the shape of the player axis

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        q, mask, following = self._q_values(model, observation, state)
        action = best_action(q, mask).view(-1, *self._team)
        return Decision(action + self.head.first_action, following)

    def act(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        action, following, _ = self.greedy(model, observation, state)
        epsilon, drawn = self._epsilon(state)
        chances = torch.rand(*action.shape, self.head.actions + 1, device=action.device)
        explores, chances = chances[..., 0] < epsilon, chances[..., 1:]
        if (mask := self.head.mask(observation)) is not None:
            chances = chances + mask
        at_random = chances.argmax(-1) + self.head.first_action
        return Decision(torch.where(explores, at_random, action), {**following, **drawn})

    @abstractmethod
    def _q_values(
        self, model: nn.ModuleDict, observation: Any, state: Tensors
    ) -> tuple[Tensor, Tensor | None, Tensors]:
        """Returns the Q-values and the mask, both [envs * players, actions], and the next state."""

    def _epsilon(self, state: Tensors) -> tuple[Any, Tensors]:
        """Returns epsilon, and any change to the state."""
        return state["epsilon"], {}

    def _policy_from_act(self, inference: Inference, thread: int) -> _native.Function:
        """Adds what the fast policy also gives: values for priorities, and SAD's greedy action."""

        def act(model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
            decision, first = self.act(model, observation, state), self.head.first_action
            q, mask, _ = self._q_values(model, observation, state)
            best, taken = best_action(q, mask), decision.action.flatten() - first
            own = {"value": value_of(q, best), "action_value": value_of(q, taken)}
            own["greedy_action"] = best + first
            own = {name: rows.view(-1, *self._team) for name, rows in own.items()}
            return decision._replace(extras={**own, **decision.extras})

        fields = dict.fromkeys(("value", "action_value"), Field(self._team, "float32"))
        fields["greedy_action"] = Field(self._team, "int64")
        return self._batched(inference, thread, act, fields | self.extra_fields())


class FeedForwardQAgent(QAgent):
    def __init__(self, config: QConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.head = QHead.of(self.spaces, config.dueling)
        scores = unbounded(self.head.actions + self.head.dueling)
        self._network = Spaces(self.spaces.observation, scores)

    def model_spaces(self) -> SpacesTree:
        return {"q": self._network}

    def writer(self) -> Writer:
        return NStep(self.config.n_step, self.config.gamma)

    def _q_values(
        self, model: nn.ModuleDict, observation: Any, state: Tensors
    ) -> tuple[Tensor, Tensor | None, Tensors]:
        return self.head.q_values(model["q"], observation), self.head.mask(observation), {}

    def _epsilon_greedy(self, inference: Inference, thread: int) -> _native.Function:
        network, head = inference.network(thread, "q", self._network), self.head
        return _native.EpsilonGreedy(network, head.dueling, head.first_action, head.mask_field)


class Apex(FeedForwardQAgent):
    """Each env explores with an epsilon of its own, which is the field "epsilon" of its state."""

    config: ApexConfig

    def initial_state(self, envs: int) -> Arrays:
        return {"epsilon": epsilon_ladder(envs, self.config.epsilon, self.config.epsilon_spread)}

    def _fast_policy(self, inference: Inference, thread: int) -> _native.Function:
        return self._epsilon_greedy(inference, thread)

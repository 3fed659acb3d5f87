"""An agent in pure Python: expected SARSA, with a softmax over its Q-values as the policy."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium.spaces import Box, Discrete, flatdim
from torch import Tensor, nn

import hucc


class SarsaConfig(hucc.AgentConfig):
    gamma: float
    temperature: float
    target_interval: int

    @classmethod
    def lacks(cls, spaces: hucc.Spaces) -> str | None:
        return None if isinstance(spaces.action, Discrete) else "Discrete actions"

    def build(self, spaces: hucc.Spaces) -> hucc.Agent:
        return Sarsa(self, spaces)


class Sarsa(hucc.Agent):
    def __init__(self, config: SarsaConfig, spaces: hucc.Spaces) -> None:
        super().__init__(spaces)
        self.config = config

    def model_spaces(self) -> dict[str, hucc.Spaces]:
        values = Box(-torch.inf, torch.inf, (flatdim(self.spaces.action),))
        return {"q": hucc.Spaces(self.spaces.observation, values)}

    def writer(self) -> hucc.NStep:
        return hucc.NStep(1, self.config.gamma)

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Any) -> hucc.Decision:
        return hucc.Decision(model["q"](observation).argmax(1))

    def act(self, model: nn.ModuleDict, observation: Any, state: Any) -> hucc.Decision:
        return hucc.Decision(self.probabilities(model["q"](observation)).multinomial(1)[:, 0])

    def probabilities(self, q: Tensor) -> Tensor:
        return (q / self.config.temperature).softmax(1)

    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> hucc.Learner:
        return SarsaLearner(self, model["q"], optimizers["q"])


class SarsaLearner(hucc.Learner):
    def __init__(self, agent: Sarsa, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.agent, self.network, self.optimizer = agent, network, optimizer
        self.target = self.add_target(network, polyak=0)
        self.every(agent.config.target_interval, self.move_targets)

    def update(self, data: dict[str, Tensor], weights: Tensor) -> hucc.Update:
        now, later = self.agent.layout.at(data, 0), self.agent.layout.at(data, 1)
        next_q = self.target(later)
        next_value = (self.agent.probabilities(next_q) * next_q).sum(1)
        q = self.network(now).gather(1, data["action"][:, None])[:, 0]
        error = data["reward"] + data["discount"] * next_value - q
        loss = (weights * error.square()).mean()

        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return hucc.Update({"loss": loss, "q": q}, priorities=error.detach().abs() + 1e-3)

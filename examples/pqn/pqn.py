"""PQN (Gallici et al., 2025): Q-learning on rollouts, with no replay and no target network.

hucc train --config-dir conf experiment=pqn env=gym env.id=Acrobot-v1
"""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium.spaces import Box, Discrete, flatdim
from torch import Tensor, nn

import hucc


class PqnConfig(hucc.AgentConfig):
    gamma: float
    q_lambda: float
    epsilon: hucc.Schedule
    steps: int
    minibatches: int
    epochs: int

    has_replay = False  # so that the keys under `replay` are refused

    @classmethod
    def lacks(cls, spaces: hucc.Spaces) -> str | None:
        is_usable = isinstance(spaces.action, Discrete) and spaces.action.start == 0
        return None if is_usable else "Discrete actions that start at 0"

    def build(self, spaces: hucc.Spaces) -> hucc.Agent:
        return Pqn(self, spaces)


class Pqn(hucc.Agent):
    def __init__(self, config: PqnConfig, spaces: hucc.Spaces) -> None:
        super().__init__(spaces)
        self.config, self.actions = config, flatdim(spaces.action)

    def model_spaces(self) -> dict[str, hucc.Spaces]:
        values = Box(-torch.inf, torch.inf, (self.actions,))
        return {"q": hucc.Spaces(self.spaces.observation, values)}

    def writer(self) -> hucc.Rollouts:
        return hucc.Rollouts(self.config.steps, self.config.minibatches, self.config.epochs)

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Any) -> hucc.Decision:
        return hucc.Decision(model["q"](observation).argmax(1))

    def act(self, model: nn.ModuleDict, observation: Any, state: Any) -> hucc.Decision:
        best = self.greedy(model, observation, state).action
        explores = torch.rand(best.shape, device=best.device) < self.config.epsilon.now()
        return hucc.Decision(torch.where(explores, torch.randint_like(best, self.actions), best))

    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> hucc.Learner:
        return PqnLearner(self, model["q"], optimizers["q"])


class PqnLearner(hucc.Learner):
    capturable = True

    def __init__(self, agent: Pqn, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.agent, self.network, self.optimizer = agent, network, optimizer

    def rollout_targets(self, rollout: dict[str, Tensor]) -> dict[str, Tensor]:
        config, layout = self.agent.config, self.agent.layout
        steps = {name: rows.flatten(1, 2) for name, rows in rollout.items() if name[:3] == "obs"}
        value, next_value = (
            self.network(layout.at(steps, t)).amax(1).view_as(rollout["reward"]) for t in (0, 1)
        )
        errors = hucc.advantages(rollout, value, next_value, config.gamma, config.q_lambda)
        return {"return": value + errors}

    def update(self, data: dict[str, Tensor], weights: Tensor) -> hucc.Update:
        q = self.network(self.agent.layout.at(data, 0)).gather(1, data["action"][:, None])[:, 0]
        loss = (weights * (data["return"] - q).square()).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return hucc.Update({"loss": loss, "q": q})

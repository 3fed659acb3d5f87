"""A user's agent in pure Python, with a nested model, carried state and an extra field."""

import torch
from gymnasium.spaces import Box, flatdim
from torch import nn

from hucc.agents.base import Agent, Decision, Objective
from hucc.agents.config import AgentConfig
from hucc.agents.learner import Learner, Update
from hucc.core.spaces import Field, Spaces
from hucc.models.config import ModelConfig
from hucc.replay.writers import NStep


class ClockConfig(AgentConfig):
    loss_scale: float = 1.0

    def build(self, spaces):
        return Clock(self, spaces)


class Clock(Agent):
    """Counts the steps of each episode, and learns to predict the reward."""

    objective = Objective("eval/episode_length", maximize=False)

    def __init__(self, config, spaces):
        super().__init__(spaces)
        self.config = config

    def model_spaces(self):
        one = Spaces(self.spaces.observation, Box(-1, 1, (1,)))
        return {"hi": {"pi": one, "inner": {"q": one}}, "lo": one}

    def writer(self):
        return NStep(1, 0.5)

    def initial_state(self, envs):
        return {"clock": torch.zeros(envs).numpy()}

    def extra_fields(self):
        return {"time": Field((), "float32"), "training": Field((), "bool")}

    def greedy(self, model, observation, state):
        return Decision(state["clock"].long() % 2, {"clock": state["clock"] + 1})

    def act(self, model, observation, state):
        clock = state["clock"]
        extras = {"time": clock, "training": torch.full(clock.shape, model["lo"].training)}
        return Decision(torch.randint(2, clock.shape), {"clock": clock + 1}, extras)

    def learner(self, model, optimizers):
        return ClockLearner(self.config, model["hi"]["inner"]["q"], optimizers["hi"]["inner"]["q"])


class ClockLearner(Learner):
    def __init__(self, config, network, optimizer):
        self.config, self.network, self.optimizer = config, network, optimizer

    def update(self, data, weights):
        loss = (self.network(data["obs"][0])[:, 0] - data["reward"]).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return Update({"loss": loss.item() * self.config.loss_scale})


class Undeclared(nn.Sequential):
    def forward(self, x):
        return super().forward(x)


class DropoutConfig(ModelConfig):
    """A model that runs in torch."""

    def build(self, spaces):
        inputs, outputs = spaces.observation.shape[0], spaces.action.shape[0]
        return Undeclared(
            nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.Dropout(0.5), nn.Linear(16, outputs)
        )


def count_envs(policy, envs, config):
    return {"eval/return": len(envs), "eval/training": policy.model.training}


class JoiningConfig(ModelConfig):
    """A linear critic."""

    def build(self, spaces):
        return Joining(flatdim(spaces.observation), 1)


class Joining(nn.Linear):
    def forward(self, parts):
        return super().forward(torch.cat([parts["observation"], parts["action"]], 1))

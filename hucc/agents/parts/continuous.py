"""Policies for continuous actions, which pass the output of the network "pi" through a tanh."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from hucc import _native
from hucc.agents.base import Decision
from hucc.agents.parts.actor_critic import ActorCriticNetworks
from hucc.agents.parts.policy import Decide, PolicyPart
from hucc.agents.sac.losses import squashed_mean, squashed_sample
from hucc.core.schedules import Schedule, steps_so_far
from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference


class SquashedPolicy(PolicyPart):
    """It acts uniformly at random for the run's first `random_steps`."""

    compiled_methods = ("sample", "actions.to_env")

    def __init__(self, networks: ActorCriticNetworks, random_steps: int) -> None:
        self.networks, self.actions, self._random_steps = networks, networks.actions, random_steps

    @abstractmethod
    def mode(self, outputs: Tensor) -> Tensor:
        """Returns the greedy action in [-1, 1], given the network's outputs."""

    @abstractmethod
    def sample(self, outputs: Tensor) -> Tensor:
        """Returns an exploring action on that scale."""

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        outputs = self.networks.policy_outputs(model, observation)
        return Decision(self.actions.to_env(self.mode(outputs)))

    def act(
        self, model: nn.ModuleDict, observation: Any, state: Tensors, greedy: Decide | None
    ) -> Decision:
        action = self.sample(self.networks.policy_outputs(model, observation))
        if (is_early := steps_so_far() < self._random_steps) is not False:
            at_random = torch.empty_like(action).uniform_(-1, 1)
            action = at_random if is_early is True else torch.where(is_early, at_random, action)
        return Decision(self.actions.to_env(action))

    def _compiled(
        self, inference: Inference, thread: int, log_std_range: tuple[float, float] | None
    ) -> _native.Function:
        return _native.SquashedGaussian(
            self.networks.compiled_policy_outputs(inference, thread),
            inference.progress,
            Layout(self.networks.spaces.action, "action").fields,
            self.actions.low.tolist(),
            self.actions.high.tolist(),
            log_std_range,
            self._random_steps,
        )


class SquashedGaussian(SquashedPolicy):
    """The network gives the means of a Gaussian, followed by its log standard deviations."""

    def __init__(
        self, networks: ActorCriticNetworks, random_steps: int, log_std_range: tuple[float, float]
    ) -> None:
        super().__init__(networks, random_steps)
        self._log_std_range = log_std_range

    def mode(self, outputs: Tensor) -> Tensor:
        return squashed_mean(outputs)

    def sample(self, outputs: Tensor) -> Tensor:
        return squashed_sample(outputs, log_std_range=self._log_std_range)[0]

    def compiled(self, inference: Inference, thread: int) -> _native.Function:
        return self._compiled(inference, thread, self._log_std_range)


class NoisyDeterministic(SquashedPolicy):
    """The network gives the action, and Gaussian noise is added after the tanh to explore."""

    def __init__(self, networks: ActorCriticNetworks, random_steps: int, noise: Schedule) -> None:
        super().__init__(networks, random_steps)
        self._noise = noise

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs.tanh()

    def sample(self, outputs: Tensor) -> Tensor:
        noise: Tensor = self._noise.now() * torch.randn_like(outputs)
        return outputs.tanh() + noise

    def compiled(self, inference: Inference, thread: int) -> _native.Function:
        return inference.scheduled(self._compiled(inference, thread, None), "noise", self._noise)

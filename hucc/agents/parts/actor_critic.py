"""The networks of the agents that have a policy and critics of its continuous actions."""

import functools
import math
from typing import Any

from gymnasium.spaces import Box, Dict
from torch import Tensor, nn

from hucc import _native
from hucc.agents.parts.action_range import ActionRange
from hucc.agents.parts.shared_encoder import SharedEncoder
from hucc.agents.sac.config import ActorCriticConfig
from hucc.core.spaces import Field, Layout, Spaces, unbounded
from hucc.core.tensors import Tensors
from hucc.models.config import ModelConfig
from hucc.models.inference import Inference
from hucc.models.recorded import Computation
from hucc.models.tree import CustomSpec, EnsembleSpec, Features, Leaf, SpacesTree
from hucc.replay.writers import NStep


class ActorCriticNetworks:
    """The policy "pi" and the critics "q", and what they see: observations, or their features.

    Attributes:
        spaces: The agent's.
        actions: Maps between the env's actions and the networks', which are in [-1, 1].
        inputs: The space of what "pi" and "q" get of an observation.
    """

    def __init__(self, config: ActorCriticConfig, spaces: Spaces, outputs_per_element: int) -> None:
        self._config, self.spaces = config, spaces
        self.actions = ActionRange(spaces.action, config.action_limit)
        self._outputs = outputs_per_element * self.actions.size
        width = config.encoder_width
        self.inputs = Features(-1, 1, (width,)) if width else spaces.observation
        self._policy = Spaces(self.inputs, unbounded(self._outputs))

    def specs(self) -> SpacesTree:
        config, action = self._config, Box(-1, 1, (self.actions.size,))
        critic_input = Dict([("observation", self.inputs), ("action", action)])
        critic = Spaces(critic_input, unbounded(config.critic_outputs))
        specs: dict[str, Leaf] = {"pi": self._policy, "q": EnsembleSpec(critic, config.critics)}
        if not (width := config.encoder_width):
            return specs
        encoder = Spaces(self.spaces.observation, unbounded(width))
        return {"encoder": CustomSpec(functools.partial(_build_encoder, encoder, width)), **specs}

    def policy_outputs(self, model: nn.ModuleDict, observation: Any) -> Tensor:
        seen = model["encoder"](observation) if self._config.encoder_width else observation
        outputs: Tensor = model["pi"](seen)
        return outputs

    def compiled_policy_outputs(self, inference: Inference, thread: int) -> _native.Function:
        if not self._config.encoder_width:
            return inference.network(thread, "pi", self._policy)
        layout, outputs = Layout(self.spaces.observation), Field((self._outputs,), "float32")

        def call(model: nn.ModuleDict, inputs: Tensors) -> Tensors:
            return {"output": self.policy_outputs(model, layout.nest(inputs))}

        both = Computation("encoder and pi", "", call, layout, lambda _: {}, {"output": outputs})
        return inference.function(thread, both)


def transition_writer(config: ActorCriticConfig) -> NStep:
    """A run replaces a null gamma before it builds actors. Until then, only the layout counts."""
    gamma = math.nan if config.gamma is None else config.gamma
    return NStep(config.n_step, gamma)


def _build_encoder(spaces: Spaces, width: int, config: ModelConfig) -> nn.Module:
    return SharedEncoder(config.build(spaces), width)

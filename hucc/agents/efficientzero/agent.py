import functools
import math
from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import nn

from hucc import _native
from hucc.agents.base import Decision
from hucc.agents.built_in import FastActingAgent
from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.efficientzero.networks import Network
from hucc.agents.efficientzero.search import legal_actions, search
from hucc.agents.efficientzero.simulation import SimulatorCache
from hucc.agents.protocols import RunSettings
from hucc.core.errors import ConfigError
from hucc.core.schedules import steps_so_far
from hucc.core.spaces import MASK_KEY, Field, Fields, Spaces
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference
from hucc.models.tree import CustomSpec, SpacesTree
from hucc.replay.writers import Blocks, Writer


class EfficientZero(FastActingAgent):
    config: EfficientZeroConfig
    prefers_torch = "it searches"

    def __init__(self, config: EfficientZeroConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        assert isinstance(spaces.action, Discrete)
        self._actions, self._first_action = int(spaces.action.n), int(spaces.action.start)
        mask = self.layout.fields.get(f"obs.{MASK_KEY}")
        if mask and mask.shape[-1:] != (self._actions,):
            raise ConfigError(
                f"env: the observation's {MASK_KEY} has shape {mask.shape}, but it needs one "
                f"element per action. Make it MultiBinary({self._actions})."
            )

    def check(self, config: RunSettings) -> None:
        if config.replay.batch_size < 2:
            raise ConfigError(
                "replay.batch_size: batch normalisation needs at least 2 items. Increase it."
            )

    def working_bytes(self, config: RunSettings, model: nn.ModuleDict) -> int:
        """Returns the bytes that the searches need for their hidden states and trees."""
        network: Any = model["network"]
        node = 4 * (math.prod(network.shape) + network.memory_width) + 16 * self._actions + 36
        roots = config.actors.envs + config.replay.batch_size * (self.config.unroll + 1)
        return int(node * roots * self.config.simulations)

    def model_spaces(self) -> SpacesTree:
        return {"network": CustomSpec(functools.partial(Network, self.config, self.spaces))}

    def writer(self) -> Writer:
        config = self.config
        return Blocks(config.block, config.unroll + config.td_steps, config.pool)

    def extra_fields(self) -> Fields:
        fields = {"policy": Field((self._actions,), "float32")}
        if self.config.first_priority == "error":
            fields["priority"] = Field((), "float32")
        return fields

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        """Searches without exploration noise, and breaks ties with a fixed seed."""
        network: Any = model["network"]
        found = search(network, self.config, observation, seed=0, explores=False)
        return Decision(found["action"] + self._first_action)

    def act(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        """Searches with exploration. The extras have the search's policy, which is a target."""
        return self._explore(model["network"], observation, None)

    def _fast_policy(self, inference: Inference, thread: int) -> _native.Function:
        simulators = SimulatorCache("The actors' search", self.config.simulations)

        def self_play(model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
            return self._explore(model["network"], observation, simulators)

        return self._batched(inference, thread, self_play, self.extra_fields())

    def _explore(
        self, network: Any, observation: Any, simulators: SimulatorCache | None
    ) -> Decision:
        config, steps = self.config, steps_so_far()
        if steps < config.random_steps:
            return self._random_decision(observation)
        rows = len(next(iter(self.layout.flatten(observation).values())))
        simulator = simulators.get(network, rows) if simulators else None
        found = search(network, config, observation, int(torch.randint(2**62, ())), True, simulator)
        inverse_temperature = 2 ** sum(steps >= drop for drop in config.temperature_drops)
        if config.search == "puct":
            probs = (found["visits"].log() * inverse_temperature).softmax(1)
            action = torch.multinomial(probs, 1).squeeze(1)
        else:
            # Gumbel noise alone stops exploring once the prior is confident, even if it is wrong.
            # So some actions are sampled from the visit counts instead.
            explores_by_visits = (
                torch.rand_like(found["value"]) < config.gumbel_exploration / inverse_temperature
            )
            by_visits = torch.multinomial(found["visits"], 1).squeeze(1)
            action = torch.where(explores_by_visits, by_visits, found["action"])
        error = (found["predicted"] - found["value"]).abs()
        return Decision(
            action + self._first_action, {}, {"policy": found["policy"], "priority": error}
        )

    def _random_decision(self, observation: Any) -> Decision:
        rows = next(iter(self.layout.flatten(observation).values()))
        probs = torch.ones(len(rows), self._actions, device=rows.device)
        if (legal := legal_actions(observation, self._actions)) is not None:
            probs *= legal | ~legal.any(1, keepdim=True)
        action = torch.multinomial(probs, 1).squeeze(1) + self._first_action
        policy = probs / probs.sum(1, keepdim=True)
        return Decision(action, {}, {"policy": policy, "priority": probs.new_ones(len(rows))})

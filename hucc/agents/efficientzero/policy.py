from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import nn

from hucc.agents.base import Decision
from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.efficientzero.search import legal_actions, search
from hucc.agents.efficientzero.simulation import SimulatorCache
from hucc.agents.parts.policy import Decide, PolicyPart
from hucc.core.errors import ConfigError
from hucc.core.schedules import steps_so_far
from hucc.core.spaces import MASK_KEY, Field, Fields, Layout, Spaces
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference


class TreeSearch(PolicyPart):
    """Searches with the model that "network" has learnt. `actions` is their number."""

    prefers_torch = "it searches"

    def __init__(self, config: EfficientZeroConfig, spaces: Spaces) -> None:
        self.config, self._layout = config, Layout(spaces.observation)
        assert isinstance(spaces.action, Discrete)
        self.actions, self._first_action = int(spaces.action.n), int(spaces.action.start)
        mask = self._layout.fields.get(f"obs.{MASK_KEY}")
        if mask and mask.shape[-1:] != (self.actions,):
            raise ConfigError(
                f"env: the observation's {MASK_KEY} has shape {mask.shape}, but it needs one "
                f"element per action. Make it MultiBinary({self.actions})."
            )

    def extra_fields(self) -> Fields:
        fields = {"policy": Field((self.actions,), "float32")}
        if self.config.first_priority == "error":
            fields["priority"] = Field((), "float32")
        return fields

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        """Searches without exploration noise, and breaks ties with a fixed seed."""
        network: Any = model["network"]
        found = search(network, self.config, observation, seed=0, explores=False)
        return Decision(found["action"] + self._first_action)

    def act(
        self, model: nn.ModuleDict, observation: Any, state: Tensors, greedy: Decide | None
    ) -> Decision:
        """Searches with exploration. The extras have the search's policy, which is a target."""
        return self._explore(model["network"], observation, None)

    def compiled(self, inference: Inference, thread: int) -> Decide:
        """Returns `act` with simulators that last from one call to the next."""
        simulators = SimulatorCache("The actors' search", self.config.simulations)

        def self_play(model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
            return self._explore(model["network"], observation, simulators)

        return self_play

    def _explore(
        self, network: Any, observation: Any, simulators: SimulatorCache | None
    ) -> Decision:
        config, steps = self.config, steps_so_far()
        if steps < config.random_steps:
            return self._random_decision(observation)
        rows = len(next(iter(self._layout.flatten(observation).values())))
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
        rows = next(iter(self._layout.flatten(observation).values()))
        probs = torch.ones(len(rows), self.actions, device=rows.device)
        if (legal := legal_actions(observation, self.actions)) is not None:
            probs *= legal | ~legal.any(1, keepdim=True)
        action = torch.multinomial(probs, 1).squeeze(1) + self._first_action
        policy = probs / probs.sum(1, keepdim=True)
        return Decision(action, {}, {"policy": policy, "priority": probs.new_ones(len(rows))})

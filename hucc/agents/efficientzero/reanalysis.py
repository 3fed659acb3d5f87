"""Computes the training targets for a batch of replay items, using a target network."""

from typing import Any

import torch
from torch import Tensor

from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.efficientzero.losses import (
    bootstrap_indices,
    expectation,
    prefix_targets,
    td_horizons,
    value_targets,
)
from hucc.agents.efficientzero.networks import Network
from hucc.agents.efficientzero.search import search
from hucc.agents.efficientzero.simulation import SimulatorCache
from hucc.agents.rescaling import inverse_rescale
from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors


class Reanalysis:
    """Computes time-major targets: [U + 1, B, ...] for states, and [U, B] for transitions.

    After termination, the targets describe an absorbing state with zero reward for every action,
    because search cannot tell that an episode is over. Steps after a time limit have no targets.
    """

    def __init__(self, config: EfficientZeroConfig, layout: Layout, first_action: int) -> None:
        self._config, self._layout, self._first_action = config, layout, first_action
        self._simulators = SimulatorCache("Reanalysis", config.simulations)

    @torch.no_grad()
    def __call__(self, network: Network, data: Tensors, ages: Tensor, seed: int) -> Tensors:
        config, unroll = self._config, self._config.unroll
        steps, terminated, reward = data["steps"], data["terminated"], data["reward"].T
        time = torch.arange(unroll + 1, device=steps.device).unsqueeze(1)
        decided = time < steps

        horizons = torch.full_like(steps, config.td_steps)
        if config.offpolicy_correction:
            horizons = td_horizons(ages, config.td_steps, config.offpolicy_steps)
        places = bootstrap_indices(steps, horizons, unroll)
        values = self._values(network, data, places, seed)

        taken = data["action"].T[:unroll] - self._first_action
        generator = torch.Generator().manual_seed(seed)
        any_action = torch.randint(network.actions, taken.shape, generator=generator)
        return {name: data[name][: unroll + 1] for name in self._layout.fields} | {
            "action": torch.where(decided[:-1], taken, any_action.to(taken.device)),
            "policy": self._policies(network, data, decided, ages, seed),
            "value": value_targets(reward, steps, terminated, places, values, config.gamma),
            "prefix": prefix_targets(reward[:unroll], config.horizon),
            "has_value": decided | terminated,
            "is_observed": decided | ((time == steps) & ~terminated),
        }

    def _values(self, network: Network, data: Tensors, places: Tensor, seed: int) -> Tensor:
        rows = torch.arange(places.shape[1], device=places.device).repeat(len(places))
        observation = self._observations(data, places.flatten(), rows)
        if self._config.search_bootstrap:
            values = self._search(network, observation, seed + 1, places.numel())["value"]
        else:
            values = inverse_rescale(
                expectation(network.predict(network.representation(observation))[0])
            )
        return values.view_as(places)

    def _policies(
        self, network: Network, data: Tensors, decided: Tensor, ages: Tensor, seed: int
    ) -> Tensor:
        """Returns the policy targets, which are zero after the last valid step.

        The oldest items get targets from a new search. The rest keep their stored policies.
        """
        policies = data["policy"][:, : len(decided)].transpose(0, 1).clone()
        stale = torch.zeros_like(decided)
        stale[:, ages.topk(round(self._config.reanalyse * len(ages))).indices] = True
        times, rows = (stale & decided).nonzero(as_tuple=True)
        if len(rows):
            observation = self._observations(data, times, rows)
            found = self._search(network, observation, seed, decided.numel())
            policies[times, rows] = found["policy"]
        return policies

    def _search(self, network: Network, observation: Any, seed: int, max_trees: int) -> Tensors:
        simulator = self._simulators.get(network, max_trees)
        return search(network, self._config, observation, seed, True, simulator)

    def _observations(self, data: Tensors, times: Tensor, rows: Tensor) -> Any:
        return self._layout.nest({name: data[name][times, rows] for name in self._layout.fields})

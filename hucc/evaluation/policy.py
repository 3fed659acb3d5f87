"""A trained agent that acts on Gymnasium's observations."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from hucc.agents.base import Agent
from hucc.checkpoints.store import read_checkpoint, read_newest_sound
from hucc.checkpoints.weights import load_weights
from hucc.config import Config, parse_config
from hucc.config.compatibility import build_agent
from hucc.core.devices import resolve_device
from hucc.core.errors import ConfigError
from hucc.core.spaces import Array, Arrays, Layout, Spaces, rebuild_space
from hucc.core.tensors import Tensors, upload
from hucc.envs.wrappers.chain import ObservationAdapter, WrapperStack
from hucc.models.tree import build_model


class Policy:
    """Acts greedily on a batch of observations, as Gymnasium's vector envs give and take them.

    With `wrapping`, it takes an env's own observations, and applies the run's wrappers itself.
    """

    def __init__(
        self, agent: Agent, model: nn.ModuleDict, wrapping: WrapperStack | None = None
    ) -> None:
        self.model = model
        self._agent = agent
        self._wrapping = wrapping if wrapping and wrapping.configs else None
        self._layout = Layout(self._wrapping.inner.observation) if self._wrapping else agent.layout
        self._rows: int | None = None
        self._initial_state: Tensors = {}
        self._state: Tensors = {}
        self._lens: ObservationAdapter | None = None

    @torch.no_grad()
    def __call__(self, observations: Any) -> Array:
        arrays = self._checked(observations)
        device = next(self.model.parameters()).device
        if (rows := len(next(iter(arrays.values())))) != self._rows:
            self._rows = rows
            self._state = self._initial_state = upload(self._agent.initial_state(rows), device)
            self._lens = ObservationAdapter(self._wrapping, rows) if self._wrapping else None
        if self._lens:
            arrays = self._lens.observe(arrays)
        observation = self._agent.layout.nest(upload(arrays, device))
        decision = self._agent.greedy(self.model, observation, self._state)
        self._state = {**self._state, **decision.state}
        actions = decision.action.numpy(force=True)
        return self._lens.chain.action(actions) if self._lens else actions

    def reset(self, ended: ArrayLike | None = None) -> None:
        """Clears the recurrent state: of every env, or of those where `ended` is true."""
        if ended is None:
            self._rows = None
            return
        if self._lens:
            self._lens.fresh |= np.asarray(ended, bool)
        for name, initial in self._initial_state.items():
            rows = torch.as_tensor(np.asarray(ended, bool), device=initial.device)
            rows = rows.reshape(-1, *[1] * (initial.dim() - 1))
            self._state = {**self._state, name: torch.where(rows, initial, self._state[name])}

    def _checked(self, observations: Any) -> Arrays:
        layout = self._layout
        try:
            flat = layout.flatten(observations)
        except (KeyError, IndexError, TypeError) as error:
            raise ValueError(f"observations should be a batch of {layout.space}") from error
        arrays = {name: np.array(flat[name], field.dtype) for name, field in layout.fields.items()}
        for name, array in arrays.items():
            shape = layout.fields[name].shape
            if array.ndim == 0 or array.shape[1:] != shape:
                raise ValueError(
                    f"{name} should have the shape {('batch', *shape)}, not {array.shape}. "
                    "A single observation needs a leading axis of one."
                )
        return arrays


class Trained(NamedTuple):
    config: Config
    step: int
    agent: Agent
    model: nn.ModuleDict
    wrapping: WrapperStack


class SavedPolicy(Policy):
    """A policy that knows its run's config."""

    def __init__(self, trained: Trained) -> None:
        super().__init__(trained.agent, trained.model, trained.wrapping)
        self.config, self._trained = trained.config, trained

    def clone(self, *overrides: str, device: str | None = None) -> "SavedPolicy":
        """A copy with weights of its own, and with settings changed, such as "agent.vdn=false"."""
        old = self._trained
        # Or env.eval would hide changes to the keys that it has.
        playing = old.config.model_copy(update={"env": old.config.env.for_evaluation()})
        config = playing.with_overrides(overrides)
        if config.device != old.config.device:
            device = config.device
        device = device or str(next(old.model.parameters()).device)
        if config.env.batch_wrappers != old.config.env.batch_wrappers:
            raise ConfigError(
                "env.wrappers: a clone keeps those that its weights were trained with."
            )
        state = {"step": old.step, "model": old.model.state_dict(), "wrappers": old.wrapping.shared}
        return SavedPolicy(_rebuild(config, old.wrapping.inner, state, device))


def load_policy(run_dir: str | os.PathLike[str], device: str = "cpu") -> SavedPolicy:
    """The policy of a run's newest checkpoint, or of one checkpoint file."""
    return SavedPolicy(load_trained(Path(run_dir), device))


def load_trained(source: Path, device: str) -> Trained:
    read = read_checkpoint if source.is_file() else read_newest_sound
    state = read(source, "config", "spaces", "wrappers", "model", "step")
    spaces = Spaces(*map(rebuild_space, state["spaces"]))
    return _rebuild(parse_config(state["config"]), spaces, state, device)


def _rebuild(config: Config, spaces: Spaces, state: Mapping[str, Any], device: str) -> Trained:
    agent, wrapping = build_agent(config, spaces)
    wrapping.load(state["wrappers"])
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        model = build_model(config.model, agent.model_spaces())
    load_weights(model, state["model"], "model: the saved weights don't fit these settings")
    return Trained(config, state["step"], agent, model.to(resolve_device(device)).eval(), wrapping)

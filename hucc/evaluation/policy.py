"""Policies that run a trained agent on Gymnasium observations."""

import contextlib
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from hucc.agents.acting import policy_function
from hucc.agents.base import Agent, Decision
from hucc.checkpoints.migrations import saved_config
from hucc.checkpoints.store import read_checkpoint, read_newest_intact
from hucc.checkpoints.weights import load_weights
from hucc.config import Config
from hucc.config.compatibility import build_agent
from hucc.config.run import no_weights_at
from hucc.core.action_spaces import flat_masks, mask_parts, mask_width
from hucc.core.devices import device_of, resolve_device
from hucc.core.errors import ConfigError, HuccError
from hucc.core.spaces import MASK_KEY, Array, Arrays, Layout, Spaces, rebuild_space
from hucc.core.tensors import Tensors, upload
from hucc.envs.masks import MaskGuard
from hucc.envs.wrappers.chain import ObservationAdapter, WrapperStack
from hucc.models.edits import attributes_of, load_attributes, require_edits
from hucc.models.inference import Inference, Weights
from hucc.models.tree import build_agents_model


class Policy:
    """Maps a batch of observations to greedy actions, in the format of Gymnasium's vector envs.

    If `wrapping` is given, the policy takes the unwrapped env's observations and applies the run's
    wrappers itself.
    """

    def __init__(
        self, agent: Agent, model: nn.ModuleDict, wrapping: WrapperStack | None = None
    ) -> None:
        self.model = model
        self._agent = agent
        self._wrapping = wrapping if wrapping and wrapping.configs else None
        self._layout = Layout(self._wrapping.inner.observation) if self._wrapping else agent.layout
        self._action = Layout(wrapping.inner.action, "action") if wrapping else None
        self._actions = wrapping.inner.action if wrapping else None
        self._rows: int | None = None
        self._initial_state: Tensors = {}
        self._state: Tensors = {}
        self._adapter: ObservationAdapter | None = None

    @torch.no_grad()
    def __call__(self, observations: Any) -> Any:
        """Returns the greedy actions, and advances the recurrent state and the wrappers by a step.

        Each row of the batch keeps its own state between calls. A change of batch size resets every
        row.

        Args:
            observations: An array of shape [batch, *observation shape], or dicts and tuples of such
                arrays, nested like the observation space.

        Returns:
            NumPy arrays of shape [batch, ...], nested like the action space.

        Raises:
            ValueError: The observations do not match the space, or lack the batch axis.
        """
        arrays = self._checked(self._with_flat_mask(observations))
        device = next(self.model.parameters()).device
        if (rows := len(next(iter(arrays.values())))) != self._rows:
            self._rows = rows
            self._state = self._initial_state = upload(self._agent.initial_state(rows), device)
            self._adapter = ObservationAdapter(self._wrapping, rows) if self._wrapping else None
        if self._adapter:
            arrays = self._adapter.observe(arrays)
        observation = self._agent.layout.nest(upload(arrays, device))
        decision = self._decide(observation)
        self._state = {**self._state, **decision.state}
        actions = decision.action.numpy(force=True)
        if self._adapter:
            actions = self._adapter.chain.action(actions)
        return _in_dtypes_of(self._action, actions) if self._action else actions

    def reset(self, ended: ArrayLike | None = None) -> None:
        """Clears the recurrent state and the wrappers' state, such as stacked frames.

        Args:
            ended: Booleans of shape [batch], true for the envs whose next observation starts a new
                episode. None resets every env.
        """
        if ended is None:
            self._rows = None
            return
        if self._adapter:
            self._adapter.fresh |= np.asarray(ended, bool)
        for name, initial in self._initial_state.items():
            rows = torch.as_tensor(np.asarray(ended, bool), device=initial.device)
            rows = rows.reshape(-1, *[1] * (initial.dim() - 1))
            self._state = {**self._state, name: torch.where(rows, initial, self._state[name])}

    def _decide(self, observation: Any) -> Decision:
        return self._agent.greedy(self.model, observation, self._state)

    def _with_flat_mask(self, observations: Any) -> Any:
        """A mask from an env's info may be nested like the action, and the policy's is flat."""
        field = self._layout.fields.get(f"obs.{MASK_KEY}")
        mask = observations.get(MASK_KEY) if isinstance(observations, dict) else None
        if not (field and self._actions and isinstance(mask, dict | tuple)):
            return observations
        first = next(part for part, _ in mask_parts(mask, self._actions) if part is not None)
        flat = flat_masks(mask, self._actions, len(first), mask_width(self._actions))
        return observations | {MASK_KEY: flat}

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


def _in_dtypes_of(layout: Layout, actions: Any) -> Any:
    """Narrows any array whose dtype its space would not accept."""
    flat = layout.flatten(actions)
    for name, (_, space) in layout.leaves.items():
        if not np.can_cast(flat[name].dtype, np.dtype(space.dtype)):
            flat[name] = flat[name].astype(space.dtype)
    return layout.nest(flat)


class Trained(NamedTuple):
    """The parts of a run that are rebuilt from a checkpoint."""

    config: Config
    step: int
    agent: Agent
    model: nn.ModuleDict
    wrapping: WrapperStack


class SavedPolicy(Policy):
    """A policy that was loaded from a checkpoint. Create one with `hucc.load_policy`.

    It takes the env's observations before hucc's wrappers, and applies those wrappers itself.

    Attributes:
        config: The run's validated config.
        model: The networks, in a nested `nn.ModuleDict`, in eval mode.
    """

    def __init__(self, trained: Trained) -> None:
        super().__init__(trained.agent, trained.model, trained.wrapping)
        self.config, self._trained = trained.config, trained
        self._guard = MaskGuard.of(Spaces(self._layout.space, trained.wrapping.inner.action))

    def __call__(self, observations: Any) -> Any:
        """Returns the greedy actions, as `Policy` does.

        Raises:
            ValueError: The observations do not match the space, or a mask allows no action.
            HuccError: The agent chose an action that the mask forbids.
        """
        if not self._guard:
            return super().__call__(observations)
        arrays = self._checked(self._with_flat_mask(observations))
        if (is_empty := self._guard.empty_rows(arrays)).any():
            raise ValueError(
                f"the {MASK_KEY} of row {is_empty.argmax()} allows no action. If that is the last "
                "observation of an episode, whose action is not used, give it a mask of ones."
            )
        actions = super().__call__(observations)
        assert self._action
        self._guard.check(arrays, self._action.flatten(actions))
        return actions

    def clone(self, *overrides: str, device: str | None = None) -> "SavedPolicy":
        """Returns a copy that has its own weights and a fresh recurrent state.

        Args:
            *overrides: Settings to change, as on the command line, such as "agent.vdn=false".
            device: The copy's device, which defaults to this policy's. An override that changes the
                config's `device` takes precedence.

        Raises:
            ConfigError: An override is invalid, changes hucc's wrappers, or changes the shapes of
                the weights.
        """
        old = self._trained
        # Apply env.eval first. Otherwise its values would take precedence over the overrides.
        eval_config = old.config.model_copy(update={"env": old.config.env.for_evaluation()})
        config = eval_config.with_overrides(overrides)
        if config.device != old.config.device:
            device = config.device
        device = device or str(next(old.model.parameters()).device)
        if config.env.batch_wrappers != old.config.env.batch_wrappers:
            raise ConfigError(
                "env.wrappers: a clone must keep the wrappers that its weights were trained with. "
                "Remove this override."
            )
        state = {
            "step": old.step,
            "model": old.model.state_dict(),
            "model_attributes": attributes_of(old.model),
            "wrappers": old.wrapping.shared,
        }
        return SavedPolicy(_rebuild(config, old.wrapping.inner, state, device))


class RecordedPolicy:
    """Plays as a policy does with its present weights, through a record of the agent's `greedy`."""

    def __init__(self, policy: Policy, rows: int) -> None:
        """Raises ConfigError if `greedy` must run in torch."""
        self._checked, self._initial_state = policy._checked, policy._agent.initial_state(rows)
        self._weights = Weights(policy.model)
        inference = Inference.of(policy.model, rows, "compiled", self._weights)
        self._function = policy_function(policy._agent, inference, 0, explore=False)
        self._seeds = itertools.count(torch.initial_seed() // 2)
        self._state = self._initial_state

    def renew(self) -> None:
        """Takes the model's present weights, and then plays as a new one would."""
        self._weights.publish()
        self._seeds = itertools.count(torch.initial_seed() // 2)
        self.reset()

    def __call__(self, observations: Any) -> Array:
        outputs = self._function(self._checked(observations) | self._state, next(self._seeds))
        self._state = {name: outputs[f"next.{name}"] for name in self._state}
        action: Array = outputs["action"]
        return action

    def reset(self) -> None:
        self._state = self._initial_state


class LastingPolicy(Policy):
    """Keeps its records. Nothing but the values of its weights may change between their uses."""

    def __init__(self, agent: Agent, model: nn.ModuleDict) -> None:
        super().__init__(agent, model)
        self.records: dict[int, RecordedPolicy] = {}  # by their numbers of rows


def fastest_form(policy: Policy, rows: int) -> Policy | RecordedPolicy:
    """Returns the policy, or a faster equivalent for `rows` envs and its present weights."""
    records = policy.records if isinstance(policy, LastingPolicy) else {}
    if rows in records:
        records[rows].renew()
        return records[rows]
    is_plain = type(policy) in (Policy, LastingPolicy) and not policy._wrapping
    if is_plain and device_of(policy.model).type == "cpu":
        with contextlib.suppress(ConfigError):
            return records.setdefault(rows, RecordedPolicy(policy, rows))
    return policy


def load_policy(run_dir: str | os.PathLike[str], device: str = "cpu") -> SavedPolicy:
    """Loads a trained policy.

    Args:
        run_dir: A run folder, whose newest undamaged checkpoint is used, or one checkpoint file,
            such as RUN/checkpoints/best.npz.
        device: One of "auto", "cpu", "cuda", "cuda:N" and "mps".

    Returns:
        A policy that maps a batch of observations to greedy actions.

    Raises:
        HuccError: There is no readable checkpoint, or it was written in a newer format.
        ConfigError: The device or the saved config is invalid.
    """
    return SavedPolicy(load_trained(Path(run_dir), device))


def load_trained(source: Path, device: str) -> Trained:
    if source.parent.name == "checkpoints" and not source.exists():
        raise HuccError(f"run: {no_weights_at(source)}")
    read = read_checkpoint if source.is_file() else read_newest_intact
    keys = "config", "spaces", "wrappers", "model", "step", "edits", "model_attributes"
    state = read(source, *keys)
    spaces = Spaces(*map(rebuild_space, state["spaces"]))
    return _rebuild(saved_config(state), spaces, state, device)


def _rebuild(config: Config, spaces: Spaces, state: Mapping[str, Any], device: str) -> Trained:
    agent, wrapping = build_agent(config, spaces)
    wrapping.load(state["wrappers"])
    with torch.random.fork_rng(devices=[]):  # preserves the caller's random state
        model = build_agents_model(config.model, agent.model_spaces())
    remedy = "Build such a model in a ModelConfig, and give it these weights with init_from."
    load_attributes(model, state.get("model_attributes", {}))
    require_edits(model, state.get("edits", {}), remedy)
    load_weights(model, state["model"], "model: the saved weights don't fit these settings")
    return Trained(config, state["step"], agent, model.to(resolve_device(device)).eval(), wrapping)

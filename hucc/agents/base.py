"""The interface between an algorithm and the code that sets up and runs training."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor, nn

from hucc.agents.learner import Learner
from hucc.agents.protocols import RunSettings
from hucc.core.spaces import (
    Arrays,
    Fields,
    Layout,
    Spaces,
    is_hidden,
    without,
)
from hucc.core.tensors import Tensors
from hucc.models.tree import SpacesTree
from hucc.replay.writers import MAIN, ItemLayout, Rollouts, Writer


class Objective(NamedTuple):
    """The evaluation metric that measures a run's success.

    Attributes:
        metric: The name of a metric that the agent's evaluation returns.
        maximize: Whether higher values are better.
    """

    metric: str = "eval/return"
    maximize: bool = True

    def reaches(self, value: float, goal: float) -> bool:
        return value >= goal if self.maximize else value <= goal


class Decision(NamedTuple):
    """A policy's output for a batch of observations. Every tensor is [batch, ...].

    Attributes:
        action: The actions, in the env's action space.
        state: New values for fields of the policy's state (see `Agent.initial_state`). A field that
            is left out keeps its value.
        extras: The values to store in the replay for the fields that `Agent.extra_fields` declares.
    """

    action: Tensor
    state: Mapping[str, Tensor] = MappingProxyType({})
    extras: Mapping[str, Tensor] = MappingProxyType({})


class Agent(ABC):
    """An RL algorithm, configured for an env with the given spaces.

    An agent holds no weights and never changes after construction, so any thread may call it. A
    subclass implements `model_spaces`, `writer`, `learner` and `greedy`.

    A subclass's `act` and `greedy` run in torch unless it has the line `capturable = True`. That
    promises that each row's result depends only on that row, on schedules and on the model's
    tensors, and lets actors and evaluations repeat a record of them without Python.

    Args:
        spaces: The observation and action spaces of one env.

    Attributes:
        spaces: The env's spaces, without the observation keys that are hidden from the agent.
        layout: Converts between nested observations and the flat fields that the replay stores.
        action_fields: The shape and dtype of each action field.
        objective: The metric that measures a run's success.
        step_unit: The name of a step in logs and progress reports.
        side_channels: Observation keys that start with `_` are hidden from the agent, unless its
            class lists them here.
        evaluate: An optional function `(policy, envs, config) -> metrics` that replaces the default
            evaluation, for agents that greedy episodes cannot measure.
    """

    objective = Objective()
    step_unit = "env steps"
    side_channels: Collection[str] = ()
    evaluate: Any = None
    wrapper_statistics: Sequence[Arrays] = ()  # what each of the config's `env_wrappers` collects

    def __init__(self, spaces: Spaces) -> None:
        seen = without(spaces.observation, lambda k: is_hidden(k) and k not in self.side_channels)
        self.spaces = Spaces(seen, spaces.action)
        self.layout = Layout(seen)
        self.action_fields = Layout(spaces.action, "action").fields

    @abstractmethod
    def model_spaces(self) -> SpacesTree:
        """Describes the networks to build.

        Returns:
            A dict, possibly nested, with the same keys as the model will have. Each leaf is a
            `Spaces` that gives a module's input and output, or a spec from `hucc.models.tree`.
        """

    def writer(self) -> Writer | Rollouts:
        """Returns how steps are stored: `NStep` or `Sequences` in a replay, or `Rollouts`.

        Raises:
            NotImplementedError: By default. Only an agent whose policy has an actor of its own
                overrides `item_layouts` instead.
        """
        raise NotImplementedError(
            f"{type(self).__name__} does not define how steps are stored. Implement writer()."
        )

    def item_layouts(self, stacks: Collection[str]) -> dict[str, ItemLayout]:
        """Returns the item layout of each of the agent's replays, by name.

        The MAIN replay controls the rate limiter and receives the priority updates. Each batch from
        it is joined by a batch from every other replay, with fields named REPLAY.FIELD.

        Args:
            stacks: The names of the observation fields that are frame stacks.
        """
        layout = self.writer().layout(self.layout.fields, self.action_fields | self.extra_fields())
        stacks = tuple(name for name in stacks if name in layout.step_fields)
        return {MAIN: layout._replace(stacks=stacks)}

    def check(self, config: RunSettings) -> None:
        """Raises ConfigError if the agent cannot train with these settings on this machine."""

    def working_bytes(self, config: RunSettings, model: nn.ModuleDict) -> int:
        """Returns the bytes of memory needed besides the models, the replays and their batches."""
        return 0

    @abstractmethod
    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> Learner:
        """Builds the learner.

        Args:
            model: The networks that `model_spaces` describes, on the learner's device.
            optimizers: An optimiser for each trainable network, nested like `model`.
        """

    @abstractmethod
    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        """Chooses the best actions, for evaluation and `load_policy`.

        Args:
            model: The networks, in eval mode.
            observation: A batch of observations, nested like `spaces.observation`. Every tensor is
                [batch, ...] and is on the model's device.
            state: The policy's state, with the fields of `initial_state`, each [batch, ...].

        Returns:
            The actions, and the fields of the state that change.
        """

    def act(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        """Chooses exploratory actions, for training. By default it calls `greedy`.

        Args:
            model: The actors' copy of the networks, in eval mode.
            observation: A batch of observations, as for `greedy`.
            state: The policy's state, as for `greedy`.

        Returns:
            The actions, the fields of the state that change, and a value for each of
            `extra_fields`.
        """
        return self.greedy(model, observation, state)

    def initial_state(self, envs: int) -> Arrays:
        """Returns the policy's state at the start of an episode. By default there is no state.

        The state is carried from step to step. It can hold recurrent memory, or a per-env constant
        such as epsilon.

        Args:
            envs: The number of envs, over all actor threads.

        Returns:
            A numpy array of shape [envs, ...] for each field of the state.
        """
        return {}

    def extra_fields(self) -> Fields:
        """Returns the per-step shape and dtype of each field of `Decision.extras`, by name.

        `act` must return these fields, and the replay stores them with the action.
        """
        return {}

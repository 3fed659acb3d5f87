"""A trained policy as one torch module, from flat inputs to flat outputs."""

import torch
from torch import Tensor, nn

from hucc.agents.efficientzero.agent import EfficientZero
from hucc.agents.rebel.agent import Rebel
from hucc.agents.sac.config import ReturnStatisticsConfig
from hucc.core.errors import HuccError
from hucc.core.spaces import Field, Fields, Layout, is_hidden, without
from hucc.core.tensors import upload
from hucc.envs.wrappers.chain import WrapperStack
from hucc.evaluation.policy import Trained
from hucc.tools.onnx_export import wrappers
from hucc.tools.onnx_export.examples import random_observations
from hucc.tools.onnx_export.wrappers import STEPS, STEPS_FIELD

STATE, NEXT_STATE = "state.", "next_state."
_AGENT = "agent."


class PolicyGraph(nn.Module):
    """Takes the observation's fields and the state, and returns the action's and the next state.

    Every field of the state is zero at the start of an episode.

    Attributes:
        wrapping: The wrappers that it applies.
        layout: That of the observations that it takes.
        state: The fields of its state.
        inputs: The fields of its arguments, in order.
        outputs: The names of its results, in order.
    """

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        self.agent, self.model = agent, _ = trained.agent, trained.model
        if isinstance(agent, EfficientZero | Rebel):
            raise HuccError(
                f"--onnx: agent={trained.config.agent.kind} acts by search, which is not part of "
                "its networks. Use hucc.load_policy instead."
            )
        self.wrapping = _exported_wrapping(trained)
        self._wrappers = self.wrapping.chain(1, training=False).wrappers
        observation, action = self.wrapping.inner
        if not self._wrappers:
            observation = without(
                observation, lambda k: is_hidden(k) and k not in agent.side_channels
            )
        self.layout, self._action = Layout(observation), Layout(action, "action")
        self._initial = upload(agent.initial_state(1), torch.device("cpu"))
        self.state = self._state_fields()
        self.inputs = self.layout.fields | {STATE + k: field for k, field in self.state.items()}
        self.outputs = [*self._action.fields, *(NEXT_STATE + name for name in self.state)]

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.inputs, arguments, strict=True))
        observation, state = self.layout.nest(inputs), {k: inputs[STATE + k] for k in self.state}
        for index, wrapper in enumerate(self._wrappers):
            observation = wrappers.observe(wrapper, index, observation, state)
        carried = {}
        for name, first in self._initial.items():
            if (earlier := state.get(_AGENT + name)) is None:
                carried[name] = first.expand(arguments[0].shape[0], *first.shape[1:])
            elif STEPS in state:
                carried[name] = wrappers.at_start(state[STEPS], first, earlier)
            else:
                carried[name] = earlier
        seen = self.agent.layout.nest(self.agent.layout.flatten(observation))
        action, following, _ = self.agent.greedy(self.model, seen, carried)
        state |= {_AGENT + name: rows for name, rows in following.items()}
        if STEPS in state:
            state[STEPS] = state[STEPS] + 1
        for wrapper in reversed(self._wrappers):
            action = wrappers.act(wrapper, action)
        return *self._action.flatten(action).values(), *(state[name] for name in self.state)

    @torch.no_grad()
    def _state_fields(self) -> Fields:
        """Leaves out the agent's fields that greedy actions never change, such as epsilon."""
        fields: Fields = {}
        for index, wrapper in enumerate(self._wrappers):
            fields |= wrappers.state_fields(wrapper, index)
        blank = self.agent.layout.nest(
            upload(random_observations(self.agent.layout, 1), torch.device("cpu"))
        )
        for name in self.agent.greedy(self.model, blank, self._initial).state:
            fields[_AGENT + name] = Field.of_rows(self._initial[name].numpy())
            if self._initial[name].any():
                fields[STEPS] = STEPS_FIELD
        return fields


def _exported_wrapping(trained: Trained) -> WrapperStack:
    """An agent's own wrappers may set its task, such as random goals. The caller then does that."""
    own = trained.config.agent.env_wrappers()
    if all(isinstance(each, ReturnStatisticsConfig) for each in own):
        return trained.wrapping.part(0, len(trained.wrapping.configs) - len(own))
    if len(own) < len(trained.wrapping.configs):
        raise HuccError(
            f"--onnx: agent={trained.config.agent.kind} can be exported only if it was trained "
            "without env.wrappers, and on an array of actions."
        )
    return WrapperStack([], trained.wrapping.spaces)

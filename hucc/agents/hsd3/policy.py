from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hucc.agents.base import Decision
from hucc.agents.hsd3.config import Hsd3Config
from hucc.agents.parts.action_range import ActionRange
from hucc.agents.parts.policy import Decide, PolicyPart
from hucc.agents.sac.losses import squashed_mean, squashed_sample
from hucc.agents.skills.goals import BODY_KEY, GoalSpace
from hucc.capture.recording import active_recorder
from hucc.core.errors import ConfigError
from hucc.core.spaces import (
    GOAL_KEY,
    Array,
    Arrays,
    Field,
    Fields,
    Layout,
    Spaces,
    is_hidden,
    without,
)
from hucc.core.tensors import Constant, Tensors


class HierarchicalPolicy(PolicyPart):
    """Makes a high-level decision every `interval` steps, and has the skills pursue it.

    The state holds the current decision: `subset`, `goal` in [-1, 1], and `target`, which
    is that goal in the units of the env's features. `phase` counts the steps since the decision.

    Attributes:
        masks: [subsets, features], which marks the features of each subset.
    """

    def __init__(self, config: Hsd3Config, spaces: Spaces) -> None:
        self.config = config
        assert config.goals is not None
        self.goals = goals = GoalSpace(config.goals, spaces.observation)
        self.masks = torch.from_numpy(_allowed_masks(config, goals))
        constants = self.masks.numpy(), goals.seen, goals.middle, goals.half, goals.relative
        self._constants = list(map(Constant, constants))
        self.high_level_layout = Layout(without(spaces.observation, is_hidden))
        self.actions = ActionRange(spaces.action, config.action_limit)

    def initial_state(self, envs: int) -> Arrays:
        indices = {name: np.zeros(envs, np.int64) for name in ("phase", "subset")}
        shape = envs, self.goals.size
        return indices | {name: np.zeros(shape, np.float32) for name in ("goal", "target")}

    def extra_fields(self) -> Fields:
        index, goal = Field((), "int64"), Field((self.goals.size,), "float32")
        return {"phase": index, "subset": index, "goal": goal, "boundary": Field((), "bool")}

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        return self._decide(model, observation, state, explore=False)

    def act(
        self, model: nn.ModuleDict, observation: Any, state: Tensors, greedy: Decide | None
    ) -> Decision:
        return self._decide(model, observation, state, explore=True)

    def _decide(self, model: Any, observation: Any, state: Tensors, explore: bool) -> Decision:
        features, phase = observation[GOAL_KEY], state["phase"]
        masks, visible, middle, half, relative = (c.on(features.device) for c in self._constants)
        due = phase == 0
        subset, goal, target = state["subset"], state["goal"], state["target"]
        if torch.onnx.is_in_onnx_export() or active_recorder() or due.any():
            seen = self.high_level_layout.nest(self.high_level_layout.flatten(observation))
            new_subset, new_goal = _choose(model["hi"], seen, masks, explore)
            new_target = middle + half * new_goal + relative * features
            subset = torch.where(due, new_subset, subset)
            goal = torch.where(due[:, None], new_goal, goal)
            target = torch.where(due[:, None], new_target, target)

        mask, body = masks[subset], observation[BODY_KEY][:, visible]
        moments = model["lo"]["pi"](
            {BODY_KEY: body, "mask": mask, "offset": (target - features) * mask}
        )
        decided = {"subset": subset, "goal": goal}
        return Decision(
            self.actions.to_env(squashed_mean(moments)),
            decided | {"target": target, "phase": (phase + 1) % self.config.interval},
            decided | {"phase": phase, "boundary": due},
        )


def _choose(hi: Any, observation: Any, masks: Tensor, explore: bool) -> tuple[Tensor, Tensor]:
    """Returns a subset index [B], and a goal [B, D] that is zero outside that subset."""
    logits = hi["pi_task"](observation)
    subset = torch.multinomial(logits.softmax(1), 1)[:, 0] if explore else logits.argmax(1)
    heads = hi["pi_subgoal"](observation).unflatten(1, (len(masks), -1))
    moments = heads[torch.arange(subset.shape[0], device=subset.device), subset]
    return subset, (squashed_sample(moments)[0] if explore else squashed_mean(moments)) * masks[
        subset
    ]


def _allowed_masks(config: Hsd3Config, goals: GoalSpace) -> Array:
    if config.subset is None:
        return goals.masks
    groups = goals.names[-1]
    wanted = set(groups if config.subset == ("all",) else config.subset)
    if unknown := sorted(wanted - set(groups)):
        raise ConfigError(
            f"agent.subset: there is no group {unknown[0]}. Choose from {list(groups)}."
        )
    return goals.masks[[set(names) == wanted for names in goals.names]]

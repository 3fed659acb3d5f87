from typing import Any

import numpy as np
from torch import nn

from hucc import _native
from hucc.agents.base import Decision
from hucc.agents.parts.policy import Decide, PolicyPart
from hucc.agents.ppo.config import PpoConfig
from hucc.agents.ppo.distributions import Mixed, distribution_for
from hucc.core.spaces import Arrays, Fields, Spaces, unbounded
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference

NETWORKS = "actor_critic"
_LOG_STD = f"{NETWORKS}.log_std.values"


class DistributionPolicy(PolicyPart):
    """Samples from the distribution whose parameters are the first outputs of "pi".

    Attributes:
        network: The input and output of "pi". If it is shared, its last output is the value.
    """

    compiled_methods = ("_decide", "distribution.choose", "distribution.evaluate")

    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        self.config, self.distribution = config, distribution_for(spaces, _LOG_STD)
        width = self.distribution.width
        outputs = unbounded(width + 1 if config.is_shared else width)
        self.network = Spaces(spaces.observation, outputs)

    def extra_fields(self) -> Fields:
        return dict(self.distribution.extra_fields)

    def initial_state(self, envs: int) -> Arrays:
        width, layers = self.config.lstm_width, self.config.lstm_layers
        return {"hidden": np.zeros((envs, layers, 2, width), np.float32)} if width else {}

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        return self._decide(model[NETWORKS], observation, state, explore=False)

    def act(
        self, model: nn.ModuleDict, observation: Any, state: Tensors, greedy: Decide | None
    ) -> Decision:
        return self._decide(model[NETWORKS], observation, state, explore=True)

    def _decide(self, networks: Any, observation: Any, state: Tensors, explore: bool) -> Decision:
        following = {}
        if self.config.lstm_width:
            outputs, following["hidden"] = networks["pi"](observation, state["hidden"])
        else:
            outputs = networks["pi"](observation)
        parameters = outputs[:, : self.distribution.width]
        action, extras = self.distribution.choose(networks, parameters, observation, explore)
        return Decision(action, following, extras)

    def compiled(self, inference: Inference, thread: int) -> _native.Function | None:
        lacks_log_std = self.distribution.deviations and not inference.is_published(_LOG_STD)
        if isinstance(self.distribution, Mixed) or lacks_log_std:
            return None
        network = inference.network(thread, f"{NETWORKS}.pi", self.network)
        return self.distribution.compiled(network, inference)

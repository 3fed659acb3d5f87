import functools
from typing import Any

import numpy as np
from torch import nn

from hucc import _native
from hucc.agents.base import Decision
from hucc.agents.built_in import FastActingAgent
from hucc.agents.ppo.config import PpoConfig
from hucc.agents.ppo.distributions import Mixed, distribution_for
from hucc.agents.ppo.networks import POLICY_GAIN, VALUE_GAIN, LogStd, build_orthogonal
from hucc.core.spaces import Arrays, Fields, Spaces, unbounded
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference
from hucc.models.tree import CustomSpec, JointSpec, Leaf, RecurrentSpec, SpacesTree
from hucc.replay.writers import Rollouts

NETWORKS = "actor_critic"
_LOG_STD = f"{NETWORKS}.log_std.values"


class Ppo(FastActingAgent):
    """The model has one entry, "actor_critic", whose modules share an optimiser.

    "pi" gives the distribution's parameters, and "v" the value. If they are shared, there is no
    "v", and the value is the last output of "pi". Continuous actions also have "log_std".
    """

    config: PpoConfig
    _replaced_methods = (
        "act",
        "extra_fields",
        "_decide",
        "distribution.choose",
        "distribution.evaluate",
    )

    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.distribution = distribution_for(self.spaces, _LOG_STD)
        self._is_shared = bool(config.shared or config.lstm_width)
        width = self.distribution.width
        outputs = unbounded(width + 1 if self._is_shared else width)  # the last one is the value
        self._policy_spaces = Spaces(self.spaces.observation, outputs)

    def model_spaces(self) -> SpacesTree:
        config, width = self.config, self.distribution.width
        policy: Leaf = self._policy_spaces
        if config.lstm_width:
            policy = RecurrentSpec(self._policy_spaces, config.lstm_width, config.lstm_layers)
        policy_head, value_head = (width, POLICY_GAIN), (1, VALUE_GAIN)
        if self._is_shared:
            modules = {"pi": self._initialized(policy, policy_head, value_head)}
        else:
            value = self._initialized(Spaces(self.spaces.observation, unbounded(1)), value_head)
            modules = {"pi": self._initialized(policy, policy_head), "v": value}
        if deviations := self.distribution.deviations:
            modules["log_std"] = CustomSpec(lambda _: LogStd(deviations, config.initial_log_std))
        return {NETWORKS: JointSpec(modules)}

    def writer(self) -> Rollouts:
        config = self.config
        return Rollouts(
            config.steps,
            config.minibatches,
            config.epochs,
            sequences=bool(config.lstm_width),
            refresh_targets=config.recompute_advantages,
        )

    def extra_fields(self) -> Fields:
        return dict(self.distribution.extra_fields)

    def initial_state(self, envs: int) -> Arrays:
        width, layers = self.config.lstm_width, self.config.lstm_layers
        return {"hidden": np.zeros((envs, layers, 2, width), np.float32)} if width else {}

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        return self._decide(model[NETWORKS], observation, state, explore=False)

    def act(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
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

    def _fast_policy(self, inference: Inference, thread: int) -> _native.Function:
        lacks_log_std = self.distribution.deviations and not inference.is_published(_LOG_STD)
        if isinstance(self.distribution, Mixed) or lacks_log_std:
            return self._policy_from_act(inference, thread)
        network = inference.network(thread, f"{NETWORKS}.pi", self._policy_spaces)
        return self.distribution.compiled(network, inference)

    def _initialized(self, spec: Leaf, *heads: tuple[int, float]) -> Leaf:
        if not self.config.orthogonal_init:
            return spec
        return CustomSpec(functools.partial(build_orthogonal, spec, heads))

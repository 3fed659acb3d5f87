from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from hucc.agents.base import Learner, Update
from hucc.agents.rebel.losses import policy_loss, value_loss
from hucc.core.tensors import Tensors
from hucc.models.optimizers import minimize_mean


class RebelLearner(Learner):
    def __init__(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        self._model, self._optimizers = model, optimizers

    def update(self, data: Tensors, weights: Tensor) -> Update:
        metrics = {"loss": value_loss(self._model["value"](data["obs"]), data["target"])}
        minimize_mean(metrics["loss"], self._optimizers["value"])
        if (targets := data.get("policy.target")) is not None:
            logits = self._model["policy"](data["policy.obs"]).view(targets.shape)
            metrics["policy_loss"] = policy_loss(logits, targets, data["policy.legal"])
            minimize_mean(metrics["policy_loss"], self._optimizers["policy"])
        return Update(metrics)

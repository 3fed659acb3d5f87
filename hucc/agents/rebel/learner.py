from typing import Any

from torch import Tensor

from hucc.agents.built_in_learner import BuiltInLearner
from hucc.agents.learner import Update
from hucc.agents.rebel import losses
from hucc.core.tensors import Tensors
from hucc.models.optimizers import minimize_mean


class RebelLearner(BuiltInLearner[Any, Any]):
    """Fits the networks to the values and the strategies that search has found."""

    def update(self, data: Tensors, weights: Tensor) -> Update:
        values = self.model["value"](data["obs"])
        loss = self._checked("value_loss", self.value_loss(values, data["target"]), values)
        minimize_mean(loss, self.optimizers["value"])
        if (targets := data.get("policy.target")) is None:
            return Update({"loss": loss})
        logits = self.model["policy"](data["policy.obs"]).view(targets.shape)
        policy_loss = self.policy_loss(logits, targets, data["policy.legal"])
        policy_loss = self._checked("policy_loss", policy_loss, logits[..., 0])
        minimize_mean(policy_loss, self.optimizers["policy"])
        return Update({"loss": loss, "policy_loss": policy_loss})

    def value_loss(self, values: Tensor, targets: Tensor) -> Tensor:
        """Returns twice the Huber loss. All three are [batch, hands]."""
        return losses.value_loss(values, targets)

    def policy_loss(self, logits: Tensor, targets: Tensor, legal: Tensor) -> Tensor:
        """Returns the KL divergence, [batch, hands].

        `logits` and the unnormalised `targets` are [batch, hands, actions], and `legal` is bool
        [batch, actions].
        """
        return losses.policy_loss(logits, targets, legal)

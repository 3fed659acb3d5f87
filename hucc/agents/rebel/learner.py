from torch import Tensor

from hucc.agents.built_in_learner import BuiltInLearner
from hucc.agents.learner import Update
from hucc.agents.rebel import losses
from hucc.agents.rebel.agent import Rebel
from hucc.agents.rebel.config import RebelConfig
from hucc.core.tensors import Tensors
from hucc.models.optimizers import minimize_mean


class RebelLearner(BuiltInLearner[Rebel, RebelConfig]):
    """Fits the networks to the values and the strategies that search has found."""

    def update(self, data: Tensors, weights: Tensor) -> Update:
        with self._showing(batch=data):
            self._fit_values(data)
            if "policy.target" in data:
                self._fit_policy(data)
        return self._logged_update()

    def _fit_values(self, data: Tensors) -> None:
        values = self.model["value"](data["obs"])
        loss = self._checked("value_loss", self.value_loss(values, data["target"]), values)
        minimize_mean(loss, self.optimizers["value"])
        self.log_metric("loss", loss)

    def _fit_policy(self, data: Tensors) -> None:
        targets = data["policy.target"]
        logits = self.model["policy"](data["policy.obs"]).view(targets.shape)
        policy_loss = self.policy_loss(logits, targets, data["policy.legal"])
        policy_loss = self._checked("policy_loss", policy_loss, logits[..., 0])
        minimize_mean(policy_loss, self.optimizers["policy"])
        self.log_metric("policy_loss", policy_loss)

    def value_loss(self, values: Tensor, targets: Tensor) -> Tensor:
        """Returns twice the Huber loss. All three are [batch, hands]."""
        return losses.value_loss(values, targets)

    def policy_loss(self, logits: Tensor, targets: Tensor, legal: Tensor) -> Tensor:
        """Returns the KL divergence, [batch, hands].

        `logits` and the unnormalised `targets` are [batch, hands, actions], and `legal` is bool
        [batch, actions].
        """
        return losses.policy_loss(logits, targets, legal)

from torch import Tensor
from torch.nn import functional

from hucc.agents.apex.learner import ApexLearner


class DqnLearner(ApexLearner):
    """Ape-X's update, with a squared loss."""

    def td_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Returns the squared error of each taken action's Q-value. All three are [batch]."""
        return functional.mse_loss(q, target, reduction="none")

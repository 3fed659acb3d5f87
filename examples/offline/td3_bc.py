"""TD3+BC (Fujimoto and Gu, 2021): TD3, whose policy also stays near the dataset's actions."""

from torch import Tensor

from hucc.agents.td3 import Td3Learner


class Td3Bc(Td3Learner):
    capturable = True
    alpha = 2.5

    def policy_loss(self, q: Tensor) -> Tensor:
        distance = (self.policy_action - self.taken_action).square().mean(1)
        return distance - self.alpha * q[0] / q[0].abs().mean().detach()

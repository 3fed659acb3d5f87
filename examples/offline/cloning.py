"""Behaviour cloning: TD3's policy regresses on the dataset's actions, and no critic learns."""

from torch import Tensor

from hucc import Update
from hucc.agents.td3 import Td3Learner


class Cloning(Td3Learner):
    capturable = True

    def update(self, data: dict[str, Tensor], weights: Tensor) -> Update:
        action = self.model["pi"](self.observation(data, 0)).tanh()
        loss = (action - self.agent.actions.to_unit(data["action"])).square().mean(1)
        self.minimize(loss * weights, "pi")
        return Update({"loss": loss})

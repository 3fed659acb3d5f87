"""Munchausen DQN (Vieillard et al., 2020), as a variant of hucc's DQN.

hucc train agent=dqn agent.learner=munchausen:Munchausen +agent.learner_args.tau=0.1
"""

from torch import Tensor

from hucc.agents.dqn import DqnLearner


class Munchausen(DqnLearner):
    capturable = True
    alpha, tau = 0.9, 0.03

    def td_target(self, data: dict[str, Tensor]) -> Tensor:
        now, later = (self.q_values(self.target, self.agent.layout.at(data, t)) for t in (0, 1))
        log_policy = (now / self.tau).log_softmax(1).gather(1, data["action"][:, None])[:, 0]
        bonus = self.alpha * (self.tau * log_policy).clamp(-1, 0)
        soft_value = self.tau * (later / self.tau).logsumexp(1)
        return data["reward"] + bonus + data["discount"] * soft_value

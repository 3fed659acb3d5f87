from hucc.agents.apex.learner import ApexLearner


class DqnLearner(ApexLearner):
    """Ape-X's update, with a squared loss by default."""

    _default_loss = "squared"

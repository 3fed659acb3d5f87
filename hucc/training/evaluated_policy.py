"""Lets a run's evaluations share a record of `greedy`, which is slower to make than to play."""

from hucc.evaluation.policy import LastingPolicy, Policy
from hucc.evaluation.scoring import play_episodes
from hucc.models.copying import eval_view
from hucc.models.plain_attributes import plain_tensors
from hucc.models.snapshot import ModelSnapshot
from hucc.training.parts import TrainingSetup


class EvaluatedPolicy:
    def __init__(self, setup: TrainingSetup) -> None:
        self._setup, self._code_runs = setup, 0
        self._kept: tuple[LastingPolicy, ModelSnapshot] | None = None

    def get(self) -> Policy:
        """Returns the last evaluation's policy if only the weights have changed, or a new one."""
        setup, model, user_code = self._setup, self._setup.model, self._setup.user_code
        # An eval view has its own copy of a tensor that is neither a parameter nor a buffer.
        may_go_stale = user_code.has_run or plain_tensors(dict(model.named_modules()))
        if may_go_stale or setup.evaluate is not play_episodes:
            self._kept = None
            return setup.policy
        if not (self._kept and self._code_runs == user_code.runs and self._kept[1].is_current()):
            self._kept = LastingPolicy(setup.agent, eval_view(model)), ModelSnapshot(model)
            self._code_runs = user_code.runs
        return self._kept[0]

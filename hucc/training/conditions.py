"""Lists what a run has found in its env that makes it differ from first-release runs.

The first release read such an env differently under the same config. Reports therefore do not pool
runs whose conditions differ. Nor do they pool runs that found other data at one dataset's path.
"""

from hucc.checkpoints.migrations import was_taken_for_a_team
from hucc.evaluation.scoring import longest_episode
from hucc.training.parts import TrainingSetup


def conditions_of(setup: TrainingSetup) -> list[str]:
    config, envs = setup.config, setup.eval_envs
    conditions = {
        "mask obeyed": envs.adds_mask and getattr(config.env, "mask_from_info", True) is None,
        "unwrapped scores": envs.unwraps_scores,
        "not a team": not config.env.is_team and was_taken_for_a_team(config, setup.wrapping.inner),
        "uncut episodes": longest_episode(envs, config) > config.eval.max_episode_steps,
        f"dataset {setup.source.dataset_digest}": bool(setup.source.dataset_digest),
    }
    return [name for name, holds in conditions.items() if holds]

"""Pre-trains a Walker skill on each goal group alone.

If a group is learnt well alone, then a low rate with all 31 subsets comes from the budget, and not
from a fault in the goals or rewards. Runs are kept in build/walker-goals, so an interrupted script
continues where it was.
"""

import argparse
from pathlib import Path
from typing import Any

import gymnasium
from common import print_table
from gymnasium.spaces import Box, Dict

import hucc
from hucc.config import Config
from hucc.core.spaces import GOAL_KEY
from hucc_launch.folders.metrics import last_row

FOLDER = Path(__file__).parents[1] / "build" / "walker-goals"
FEATURES = {"z": [0], "x": [1], "pitch": [2], "left_foot": [3, 4], "right_foot": [5, 6]}
GOALS = 1000


class KeepFeatures(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], indices: list[int]) -> None:
        super().__init__(env)
        assert isinstance(env.observation_space, Dict)
        self._indices = list(indices)
        kept = Box(-float("inf"), float("inf"), (len(indices),))
        self.observation_space = Dict([*(env.observation_space.spaces | {GOAL_KEY: kept}).items()])

    def observation(self, observation: Any) -> Any:
        return observation | {GOAL_KEY: observation[GOAL_KEY][self._indices]}


def alone(config: Config, name: str) -> Config:
    groups = [each for each in config.to_dict()["agent"]["goals"]["groups"] if each["name"] == name]
    wrapper = {"kind": "walker_goals:KeepFeatures", "indices": FEATURES[name]}
    return config.with_changes(
        {"env": {"wrappers": [wrapper]}, "agent": {"goals": {"groups": groups}}}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=FEATURES)
    parser.add_argument("--steps", type=int, default=150_000)
    arguments = parser.parse_args()
    config = hucc.compose(
        "experiment=walker_pretrain", "seed=100", "eval.interval=null", f"eval.episodes={GOALS}"
    )
    rows = []
    for name in arguments.groups:
        row = [name]
        for steps in (1, arguments.steps):
            own = alone(config, name).with_changes({"max_steps": steps})
            hucc.train(own, run := FOLDER / f"{name}-{steps}")
            final = last_row(run)  # for an untrained run, hucc.train returns no score
            row += [f"{final['eval/goal_rate']:.0%}", f"{final['eval/fall_rate']:.0%}"]
        rows.append(row)
    print_table(["Group", "Untrained: reached", "falls", "Trained: reached", "falls"], rows)


if __name__ == "__main__":
    main()

import argparse
import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="hucc eval",
        description="Scores a checkpoint, by default on the episodes that its run evaluated on.",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, or a checkpoint file")
    parser.add_argument("--episodes", metavar="N", help="in place of the run's eval.episodes")
    parser.add_argument("--seed", metavar="N", help="plays other episodes than the run's")
    parser.add_argument("--device", default="cpu", help="auto, cpu (the default), cuda or cuda:N")
    parser.add_argument("--json", action="store_true", help="prints one JSON object")
    options = parser.parse_args(arguments)

    import torch

    from hucc.evaluation import build_eval_envs, evaluation_function, run_evaluation
    from hucc.policy import load_trained

    torch.set_num_threads(1)
    policy, config, step = load_trained(options.run, options.device)
    episodes = options.episodes or config.eval.episodes
    config = config.with_changes(
        {"seed": options.seed or config.seed, "eval": {"episodes": episodes}}
    )
    with closing(build_eval_envs(config)) as envs:
        scores = run_evaluation(evaluation_function(config), policy, envs, config)
    result = {"step": step, "episodes": config.eval.episodes, **(scores or {})}
    if options.json:
        print(json.dumps(result))
    else:
        for name, value in result.items():
            print(f"{name:<22}{value:,.10g}")

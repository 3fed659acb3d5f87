import json
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from hucc.cli.arguments import count
from hucc.core.errors import HuccError
from hucc_launch.cli.parser import folder_parser
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.run_folder import RunFolder, find_runs


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser("crossplay", "Scores every ordered pair of a sweep's runs as one team.")
    parser.add_argument(
        "--episodes", type=count, default=1000, metavar="N", help="episodes per pair (default 1000)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="seeds the games")
    parser.add_argument("--device", default="cpu", help="auto, cpu (the default), cuda or cuda:N")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="the heat map (default: crossplay.png in DIR)"
    )
    parser.add_argument("--json", action="store_true", help="prints one JSON object")
    options = parser.parse_args(arguments)
    found = sorted(find_runs(options.dir), key=lambda run: run.record().number)
    if not (runs := [run for run in found if newest_checkpoint(run.path)]):
        raise HuccError(f"No run in {options.dir} has a checkpoint yet.")

    import numpy as np

    from hucc.evaluation.policy import load_policy
    from hucc.tools.crossplay import crossplay
    from hucc.tools.heat_map import save_heat_map

    names = _names(runs)
    policies = [load_policy(run.path, options.device) for run in runs]
    scores, cut_share = crossplay(policies, names, options.episodes, options.seed)
    is_self_play = np.eye(len(runs), dtype=bool)
    means = {
        "self_play": scores[is_self_play].mean(),
        "cross_play": scores[~is_self_play].mean() if len(runs) > 1 else None,
    }
    summary = ", ".join(f"{k.replace('_', '-')} {v:.2f}" for k, v in means.items() if v is not None)
    plot = options.plot or options.dir / "crossplay.png"
    if options.json:
        listed = [
            {"dir": str(run.path), "name": name} for run, name in zip(runs, names, strict=True)
        ]
        result = {"runs": listed, "returns": scores.tolist(), **means, "cut_share": cut_share}
        print(json.dumps(result | {"plot": str(plot)}))
    else:
        numbers = [str(index + 1) for index in range(len(runs))]
        rows = [[i, name, *row] for i, name, row in zip(numbers, names, scores, strict=True)]
        header = ["", "first seat", *numbers]
        print(tabulate(rows, header, "plain", floatfmt=".2f", disable_numparse=[0, 1]))
        print(f"Mean return over {options.episodes:,} games per pair: {summary}.")
        if cut_share:
            print(f"eval.max_episode_steps cut {cut_share:.1%} of the games.")
        if left_out := len(found) - len(runs):
            print(f"Runs left out because they have no checkpoint: {left_out}.")
        print(plot)
    save_heat_map(
        plot, scores, names, summary.capitalize(), "first seat", "other seats", "mean return"
    )


def _names(runs: Sequence[RunFolder]) -> list[str]:
    """Names each run by the overrides that distinguish it from the others."""
    overrides = [run.record().overrides for run in runs]
    common = set.intersection(*map(set, overrides))
    names = [" ".join(each for each in own if each not in common) for own in overrides]
    return [
        name if name and names.count(name) == 1 else f"{name} {run.path.name}".strip()
        for name, run in zip(names, runs, strict=True)
    ]

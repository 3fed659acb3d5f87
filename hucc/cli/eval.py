import json
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tabulate import tabulate

from hucc.cli import playing
from hucc.cli.arguments import writable
from hucc.core.errors import HuccError
from hucc_launch.cli.parser import Parser
from hucc_launch.common.errors import one_line
from hucc_launch.common.settings import key_of

_OPTIMISM = (
    "This score is optimistic, because the episodes of seed {} chose this checkpoint. Leave the "
    "seed out to play fresh ones."
)


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="hucc eval",
        description="Scores a checkpoint on the episodes that its run evaluated on. A best "
        "checkpoint was chosen by those, so it plays fresh ones.",
        epilog="example: hucc eval outputs/first env.max_episode_steps=1000 --episodes 100",
    )
    playing.add_arguments(parser)
    parser.add_argument("--episodes", metavar="N", help="the same as eval.episodes=N")
    parser.add_argument("--seed", metavar="N", help="the same as seed=N, to play other episodes")
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="records an episode as .gif or .mp4"
    )
    parser.add_argument(
        "--policy-out", type=writable, metavar="FILE", help="writes ReBeL's whole policy as JSON"
    )
    parser.add_argument("--json", action="store_true", help="prints one JSON object")
    options = parser.parse_intermixed_args(arguments)

    import gymnasium

    from hucc.core.seeding import derive_seed
    from hucc.evaluation.exploring import ExploringPolicy
    from hucc.evaluation.policy import Policy
    from hucc.evaluation.scoring import (
        build_eval_envs,
        evaluation_function,
        run_evaluation,
        wrap_as_trained,
    )
    from hucc.tools.policy_table import evaluation_that_exports

    short_forms = {"eval.episodes": options.episodes, "seed": options.seed}
    overrides = options.overrides + [f"{k}={v}" for k, v in short_forms.items() if v is not None]
    trained = playing.load(options, overrides, unused=["actors", "learner"])._trained
    config, step, agent, model, wrapping = trained
    policy = ExploringPolicy(trained) if options.explore else Policy(agent, model)
    if config.seed == _seed_that_chose(options.run):
        if "seed" in map(key_of, overrides):
            print(_OPTIMISM.format(config.seed), file=sys.stderr)
        else:
            config = config.with_changes({"seed": derive_seed(config.seed, "fresh")})
    out = options.policy_out
    evaluate = evaluation_that_exports(agent, out) if out else evaluation_function(config, agent)
    with closing(build_eval_envs(config)) as bare:
        if options.explore and bare.greedy_action is not None:
            raise HuccError(
                "--explore: this env also shows the greedy action, which only the actors give it. "
                "Use hucc collect --explore, which prints the mean return."
            )
        scores = run_evaluation(evaluate, policy, wrap_as_trained(bare, wrapping), config)
    if options.video:
        from hucc.evaluation.video import record_episode, save_video

        try:
            save_video(record_episode(policy, config, wrapping), options.video)
        except (OSError, gymnasium.error.Error) as error:
            raise HuccError(
                f"--video: cannot record to {options.video}: {one_line(error)}"
            ) from error
    result = {"step": step, "episodes": config.eval.episodes, **(scores or {})}
    if options.json:
        print(json.dumps(result))
    else:
        rows = [(name, f"{value:,.10g}") for name, value in result.items()]
        print(tabulate(rows, tablefmt="plain", disable_numparse=True))


def _seed_that_chose(source: Path) -> int | None:
    """Returns the run's seed if this is a best checkpoint, also one that has been renamed."""
    from hucc.checkpoints.migrations import saved_config
    from hucc.checkpoints.store import read_checkpoint

    if not source.is_file():
        return None
    state = read_checkpoint(source)
    is_best = "scores" in state and source.name != f"eval-{state['step']}.npz"
    return saved_config(state).seed if is_best else None

from collections.abc import Sequence
from pathlib import Path

from hucc.cli import playing
from hucc.cli.arguments import count
from hucc.core.errors import HuccError
from hucc_launch.cli.parser import Parser
from hucc_launch.common.text import size


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="hucc collect",
        description="Fills a dataset with a trained agent's episodes, in its evaluation env.",
        epilog="example: hucc collect outputs/hanabi --episodes 1000 --action-matrix moves.png",
    )
    playing.add_arguments(parser)
    parser.add_argument(
        "--episodes",
        type=count,
        required=True,
        metavar="N",
        help="the exact number of episodes to play",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the dataset (default: episodes.npz in the run folder)",
    )
    parser.add_argument(
        "--action-matrix", type=Path, metavar="FILE", help="plots which action follows which"
    )
    options = parser.parse_intermixed_args(arguments)

    from gymnasium.spaces import Discrete

    from hucc.core.spaces import Layout, player_space
    from hucc.tools.collect import collect

    policy = playing.load(options, options.overrides)
    spaces = policy._trained.agent.spaces
    moves = player_space(spaces.action) if policy.config.env.is_team else spaces.action
    if options.action_matrix and not isinstance(moves, Discrete):
        raise HuccError(f"--action-matrix: needs Discrete actions, but the env has {moves}.")
    path = (
        options.out
        or (options.run.parent if options.run.is_file() else options.run) / "episodes.npz"
    )
    dataset = collect(policy, options.episodes, path, explore=options.explore)
    print(
        f"{path}: {options.episodes:,} episodes, {len(dataset['reward']):,} steps, "
        f"{size(path.stat().st_size)}; mean return {dataset['episode.return'].mean():.4g}"
    )
    if cut := dataset["episode.cut"].mean():
        print(f"eval.max_episode_steps cut {cut:.1%} of the episodes.")
    if options.action_matrix and isinstance(moves, Discrete):
        from hucc.replay.dataset import action_matrix
        from hucc.tools.heat_map import save_heat_map

        names = policy.config.env.action_names() or [str(moves.start + i) for i in range(moves.n)]
        pass_action = names.index("pass") if "pass" in names else None
        wrapping = policy._trained.wrapping
        taken = Layout(wrapping.inner.action, "action").nest(dataset)
        taken = wrapping.chain(1, training=False).agent_action(taken)
        matrix = action_matrix(dataset | {"action": taken - moves.start}, len(names), pass_action)
        texts = "Which action follows which", "action", "next action", "fraction of the row"
        save_heat_map(
            options.action_matrix, matrix[:pass_action, :pass_action], names[:pass_action], *texts
        )
        print(options.action_matrix)

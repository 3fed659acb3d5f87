import json
import time
from collections.abc import Sequence

from hucc import _native
from hucc.agents.rebel.whole_games import require_memory, tree_bytes, write_policy
from hucc.cli.arguments import count, writable
from hucc.core.errors import ConfigError
from hucc.envs.compiled.config import GameConfig
from hucc.hydra_ext.composition import compose
from hucc_launch.cli.parser import Parser

# Limits the work (nodes x hands x iterations) in one native call, so that Ctrl-C acts promptly.
_CELLS_PER_CALL = 1e7


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="hucc solve",
        description="Solves a whole game, without a network, and gives the exact exploitability "
        "of the average strategy and its value to the first player.",
        epilog="example: hucc solve env=liars_dice env.dice=2 env.faces=3",
    )
    parser.add_argument(
        "overrides", nargs="*", help="the game: env=liars_dice (the default) or env=kuhn_poker"
    )
    parser.add_argument(
        "--solver",
        choices=("cfr", "fp"),
        default="cfr",
        help="linear CFR (the default) or linear fictitious play",
    )
    parser.add_argument(
        "--iterations",
        type=count,
        default=1024,
        metavar="N",
        help="each iteration updates one player (default 1024)",
    )
    parser.add_argument(
        "--policy-out", type=writable, metavar="FILE", help="writes the policy as JSON"
    )
    parser.add_argument("--json", action="store_true", help="prints one JSON object")
    options = parser.parse_intermixed_args(arguments)

    game = _game(options.overrides)
    require_memory(game, tree_bytes(game, tables=5) + tree_bytes(game, tables=4))
    table = _native.GameTable(game)
    solver, average = _native.Solver(table, _native.Method[options.solver]), _native.Profile(table)
    per_call, seconds = max(1, int(_CELLS_PER_CALL / game.count_nodes() / game.hands)), 0.0
    if not options.json:
        print(f"{'iterations':>12}{'exploitability':>16}{'value':>12}{'seconds':>10}")
    while solver.iterations < options.iterations:
        goal, start = min(max(2, 2 * solver.iterations), options.iterations), time.perf_counter()
        while left := goal - solver.iterations:
            solver.iterate(min(left, per_call))
        seconds += time.perf_counter() - start
        average.adopt(solver.sums())
        exploitability, value = average.score()
        if not options.json:
            print(f"{goal:>12,}{exploitability:>16.6f}{value:>12.6f}{seconds:>10.3f}", flush=True)
    if options.policy_out:
        write_policy(average, options.policy_out)
    if options.json:
        scores = {"exploitability": exploitability, "value": value}
        print(json.dumps({"iterations": goal, **scores, "seconds": seconds}))


def _game(overrides: Sequence[str]) -> _native.Game:
    keys = [each.partition("=")[0].lstrip("+") for each in overrides]
    if others := [key for key in keys if key.split(".")[0] not in ("env", "experiment")]:
        raise ConfigError(
            f"{others[0]}: hucc solve accepts only env and experiment overrides. "
            "Configure the solver with --solver and --iterations."
        )
    if "env" not in keys and "experiment" not in keys:
        overrides = ["env=liars_dice", *overrides]
    env = compose(*overrides).env
    if not isinstance(env, GameConfig):
        raise ConfigError(f"env: {env.kind} cannot be solved. Choose liars_dice or kuhn_poker.")
    return env.game()

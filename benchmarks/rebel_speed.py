"""Compares full-game CFR with OpenSpiel's C++ solver, and compiled self-play with torch's.

Self-play runs on one thread with the preset's settings. The network is trained briefly first,
because its strategies decide how many leaves need a value. The last row compares each kind of
inference at its best number of games.
"""

import statistics
import tempfile
import time

import pyspiel
from common import headline, print_table, rate

import hucc
from hucc import _native
from hucc.training.experience.replay_source import ReplaySource

ROUNDS, GAMES, SECONDS = 3, (8, 32, 128, 512), 2
PRESET = "experiment=liars_dice_rebel", "device=cpu", "learner.threads=1"


def solver_rates() -> tuple[float, float]:
    """Returns the iterations per second of OpenSpiel and of hucc.

    An iteration here updates both players. hucc is timed over its first 512.
    """
    peer = pyspiel.CFRSolver(pyspiel.load_game("liars_dice", {"numdice": 1, "dice_sides": 4}))
    table = _native.GameTable(_native.LiarsDice(1, 4))
    ours = rate(lambda: _native.Solver(table, _native.Method["cfr"]).iterate(1024), 1)
    return rate(peer.evaluate_and_update_policy, 1.5), 512 * ours


def self_play_rate(weights: str, inference: str, games: int) -> float:
    """Returns examples per second, timed over whole actor steps in lockstep with no learner."""
    settings = f"inference={inference}", f"actors.envs_per_thread={games}", f"init_from={weights}"
    unpaced = "actors.threads=1", "deterministic=true", "replay.warmup=6e5", "max_steps=1e10"
    with hucc.setup_training(hucc.compose(*PRESET, *settings, *unpaced)) as setup:
        source = setup.source
        assert isinstance(source, ReplaySource)
        for _ in range(2):  # skip the games' openings
            source.next_batch()
        first, start = source.steps, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SECONDS:
            source.next_batch()
        return (source.steps - first) / elapsed


def main() -> None:
    peer, ours = map(statistics.median, zip(*(solver_rates() for _ in range(ROUNDS)), strict=True))
    cells = f"{ours:,.0f} iterations/s", f"OpenSpiel: {peer:,.0f}"
    headline("CFR on Liar's Dice", *cells, ours / peer)
    with tempfile.TemporaryDirectory() as weights:
        brief = "max_steps=2e4", "agent.iterations=128", "eval.episodes=1"
        hucc.train(hucc.compose(*PRESET, *brief), weights)
        modes = "torch", "compiled"
        rates = {games: [self_play_rate(weights, mode, games) for mode in modes] for games in GAMES}
    best = [max(column) for column in zip(*rates.values(), strict=True)]
    print_table(
        ["Games at once", "torch, examples a second", "Compiled", "Ratio"],
        [
            (games, f"{torch:,.0f}", f"{compiled:,.0f}", f"{compiled / torch:.2f}")
            for games, (torch, compiled) in [*rates.items(), ("the best of each", best)]
        ],
        "self-play",
    )


if __name__ == "__main__":
    main()

"""Compares SAC's updates per second on Pendulum with those of rejax and RLtools, on one core.

All sides use one env, and make one update on a batch of 256 per step. rejax's env is compiled and
RLtools' is Gymnasium's, so hucc runs with each. hucc's time includes logging and its capture.
"""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path

from common import headline, print_table
from limits import sac_flops, share_of_arithmetic
from processes import hucc_command, peer_command, timed

from hucc_launch.folders.metrics import read_metrics

WARMUP = 256
UPDATES = {64: 10_000, 256: 800}
PEERS = "rejax", "RLtools"
Timing = tuple[float, float]  # updates per second, and the seconds of the whole command


def time_peer(peer: str, width: int) -> Timing:
    whole_s, found = timed(peer_command(peer.lower(), "sac", width, UPDATES[width]), cores=[0])
    return found["updates"] / found["seconds"], whole_s


def time_hucc(more: str, cores: int, width: int, share: float = 1) -> Timing:
    settings = (
        f"experiment=pendulum_sac device=cpu model.hidden=[{width},{width}] {more} "
        f"learner.threads={cores} actors.envs_per_thread=1 replay.samples_per_insert=256 "
        f"replay.warmup={WARMUP} agent.random_steps={WARMUP} eval.episodes=1 eval.interval=null "
        f"max_steps={WARMUP + int(share * UPDATES[width])}"
    )
    with tempfile.TemporaryDirectory() as folder:
        command = hucc_command("train", *settings.split(), f"hydra.run.dir={folder}")
        whole_s, _ = timed(command, range(cores))
        last = read_metrics(Path(folder))[-1]
    return last["train/updates"] / last["time"], whole_s if share == 1 else 0


SIDES = {
    **{peer: functools.partial(time_peer, peer) for peer in PEERS},
    "hucc": functools.partial(time_hucc, "", 1),
    "hucc, Gymnasium's env": functools.partial(time_hucc, "env=gym env.id=Pendulum-v1", 1),
    "hucc, two cores and threads": functools.partial(time_hucc, "", 2),
    "hucc, `learner.graph=false`": functools.partial(
        time_hucc, "learner.graph=false", 1, share=0.2
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, rows = range(parser.parse_args().rounds), []
    for width in UPDATES:
        # The sides take turns, so that drift in the machine's speed affects them equally.
        found = zip(*([side(width) for side in SIDES.values()] for _ in rounds), strict=True)
        medians = {
            name: [statistics.median(each) for each in zip(*timings, strict=True)]
            for name, timings in zip(SIDES, found, strict=True)
        }
        peer = max(PEERS, key=medians.__getitem__)
        (ours, our_s), (theirs, their_s) = medians["hucc"], medians[peer]
        rows += [
            [f"2x{width}", name, f"{rate:,.0f}", f"{rate / theirs:.2f}", f"{s:.1f}" if s else ""]
            for name, (rate, s) in medians.items()
        ]
        headline(
            f"SAC with 2x{width} networks",
            f"{ours:,.0f} updates/s; whole command {our_s:.1f} s",
            f"{peer}: {theirs:,.0f}; {their_s:.1f} s",
            ours / theirs,
            share_of_arithmetic(ours * sac_flops(width), 1),
        )
    header = ["Networks", "Trainer", "Updates a second", "Times the best peer", "Whole command, s"]
    print_table(header, rows, "sac")


if __name__ == "__main__":
    main()

"""Compares the steps a second that PPO trains with rejax's at equal settings, on one core.

It does so for `bench_ppo`, and for the defaults of `agent=ppo`, which are CleanRL's sizes.
rejax's time leaves out its compilation, while hucc's includes logging and its capture. This also
times a SAC variant with another critic loss, beside the built-in learner.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from common import headline, print_table
from limits import mlp_flops, share_of_arithmetic
from processes import hucc_command, peer_command, timed

from hucc_launch.folders.metrics import read_metrics

STEPS = 2**21
VARIANT = """\
from hucc.agents.sac import SacLearner

class Robust(SacLearner):
    capturable = True

    def critic_loss(self, q, target):
        return (q - target).abs()
"""


def time_hucc(*settings: str) -> tuple[float, float]:
    """Returns the steps a second, and the seconds of the whole command."""
    with tempfile.TemporaryDirectory() as folder:
        command = hucc_command("train", "device=cpu", *settings, f"hydra.run.dir={folder}")
        whole_s, _ = timed(command, cores=[0])
        last = read_metrics(Path(folder))[-1]
    return last["step"] / last["time"], whole_s


def time_rejax(envs: int, length: int, rate: float) -> tuple[float, float]:
    whole_s, found = timed(peer_command("rejax", "ppo", STEPS, envs, length, rate), cores=[0])
    return found["steps"] / found["seconds"], whole_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    ppo, sac = ("experiment=bench_ppo", f"max_steps={STEPS}"), ("experiment=pendulum_sac",)
    defaults = "agent=ppo", "eval.interval=null", f"max_steps={STEPS}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mine.py").write_text(VARIANT)
        os.environ["PYTHONPATH"] = folder
        rounds = [
            [
                time_rejax(64, 64, 2e-3),
                time_hucc(*ppo),
                time_rejax(4, 128, 2.5e-4),
                time_hucc(*defaults),
                time_hucc(*sac),
                time_hucc(*sac, "agent.learner=mine:Robust"),
            ]
            for _ in range(parser.parse_args().rounds)
        ]
    *sides, built_in, variant = (
        [statistics.median(each) for each in zip(*side, strict=True)]
        for side in zip(*rounds, strict=True)
    )
    works = "PPO on CartPole", "PPO at CleanRL's sizes"
    for work, theirs, ours in zip(works, sides[::2], sides[1::2], strict=True):
        # For each step, each of the two networks makes one pass at first and three in every epoch.
        flops = ours[0] * 26 * mlp_flops([4, 64, 64, 2])
        headline(
            work,
            f"{ours[0]:,.0f} steps/s; whole command {ours[1]:.1f} s",
            f"rejax: {theirs[0]:,.0f}; {theirs[1]:.1f} s",
            ours[0] / theirs[0],
            share_of_arithmetic(flops, 1),
        )
    rows = [
        [name, f"{rate:,.0f}", f"{rate / built_in[0]:.0%}"]
        for name, (rate, _) in (("`SacLearner`", built_in), ("`Robust`", variant))
    ]
    print_table(["Learner", "Steps a second", "Share"], rows, "variant")


if __name__ == "__main__":
    main()

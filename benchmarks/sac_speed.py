"""Compares SAC's env steps per second on Pendulum with Stable-Baselines3's, at equal settings.

Both sides use one Gymnasium env, and make one update on a batch of 256 per step. Each uses one or
two threads, whichever is faster. hucc's time covers a whole run's training, including logging.
"""

import statistics
import tempfile
import time

import torch
from common import headline, print_table
from limits import sac_flops, share_of_arithmetic
from stable_baselines3 import SAC

import hucc

WARMUP, ROUNDS = 256, 3
STEPS = {64: 800, 256: 300}


def peer_rate(width: int, threads: int) -> float:
    torch.set_num_threads(threads)
    network = {"net_arch": [width, width]}
    model = SAC(
        "MlpPolicy", "Pendulum-v1", learning_starts=WARMUP, policy_kwargs=network, device="cpu"
    )
    model.learn(WARMUP + 10)
    start = time.perf_counter()
    model.learn(STEPS[width], reset_num_timesteps=False)
    return STEPS[width] / (time.perf_counter() - start)


def our_rate(width: int, threads: int) -> float:
    settings = (
        f"experiment=pendulum_sac env=gym env.id=Pendulum-v1 device=cpu "
        f"model.hidden=[{width},{width}] "
        f"learner.threads={threads} actors.envs_per_thread=1 replay.samples_per_insert=256 "
        f"replay.warmup={WARMUP} agent.random_steps={WARMUP} max_steps={WARMUP + 2 * STEPS[width]}"
    )
    with tempfile.TemporaryDirectory() as folder:
        result = hucc.train(hucc.compose(*settings.split(), "eval.episodes=1"), folder)
    return (result["step"] - WARMUP) / result["time"]


def main() -> None:
    sides = {"Stable-Baselines3": peer_rate, "hucc": our_rate}
    rows = []
    for width in STEPS:
        rates: dict[tuple[str, int], list[float]] = {
            (name, n): [] for name in sides for n in (1, 2)
        }
        for _ in range(ROUNDS):  # interleaved, so that drift in speed affects all sides equally
            for (name, threads), found in rates.items():
                found.append(sides[name](width, threads))
        medians = {key: statistics.median(found) for key, found in rates.items()}
        peer = max(medians["Stable-Baselines3", threads] for threads in (1, 2))
        for name in sides:
            one, two = medians[name, 1], medians[name, 2]
            rows.append(
                [f"2x{width}", name, f"{one:.0f}", f"{two:.0f}", f"{max(one, two) / peer:.2f}"]
            )
        best, cores = max((medians["hucc", threads], threads) for threads in (1, 2))
        share = share_of_arithmetic(best * sac_flops(width), cores)
        cells = f"{best:.0f} updates/s", f"Stable-Baselines3: {peer:.0f}"
        headline(f"SAC with 2x{width} networks", *cells, best / peer, share)
    print_table(["Networks", "Trainer", "One thread", "Two threads", "Times the peer"], rows, "sac")


if __name__ == "__main__":
    main()

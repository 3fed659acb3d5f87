"""Measures contention for the replay among many actor threads.

With more threads than cores, this shows the cost of context switches and of a lock whose holder is
descheduled. It cannot show the cost of cache lines moving between many cores.
"""

import statistics

from common import print_table

import hucc
from hucc.tools.bench import measure_act_rate

ROUNDS = 3
LAYOUTS = (2, 768), (8, 768), (64, 768), (2, 48), (64, 48), (2, 1), (64, 1)


def main() -> None:
    rows = []
    for threads, envs in LAYOUTS:
        settings = f"actors.threads={threads}", f"actors.envs_per_thread={envs}"
        config = hucc.compose("experiment=bench_cartpole", *settings)
        rounds = [measure_act_rate(config, 0.2) for _ in range(ROUNDS)]
        keys = "act_rate", "act_rate_sampling", "sample_rate"
        medians = (statistics.median(each[key] for each in rounds) for key in keys)
        rows.append([threads, envs, *(f"{each / 1e6:.2f}M" for each in medians)])
    header = ["Threads", "Envs each", "Steps a second", "while one samples", "Items sampled"]
    print_table(header, rows, "contention")


if __name__ == "__main__":
    main()

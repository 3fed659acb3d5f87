"""RLtools' side of the SAC benchmark. It runs in its own environment, and prints JSON.

Usage: run_rltools.py sac WIDTH UPDATES
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

# OpenBLAS is faster than MKL for this, and fastest when it chooses its own kernels.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "RL_TOOLS_DISABLE_MKL": "1"}
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import gymnasium
import numpy as np
import rltools

BATCH = 256


def make_env() -> Any:
    bound = np.ones(1, np.float32)
    env = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -bound, bound)
    env.reset(seed=0)
    return env


def main(width: int, updates: int) -> None:
    settings = {f"{part}_BATCH_SIZE": BATCH for part in ("ACTOR", "CRITIC")}
    settings |= {f"{part}_HIDDEN_DIM": width for part in ("ACTOR", "CRITIC")}
    settings |= {"N_WARMUP_STEPS": BATCH, "STEP_LIMIT": BATCH + updates + 1}
    options = {"force_recompile": True, "enable_evaluation": False, "enable_blas": True}
    state = rltools.SAC(make_env, interface_name=f"sac_{width}", **options, **settings).State(0)
    # Without OpenBLAS, RLtools runs ten times slower and does not say so.
    if "libopenblasp" not in Path("/proc/self/maps").read_text():
        raise SystemExit("RLtools has not linked against OpenBLAS. Install libopenblas-dev.")
    for _ in range(BATCH):
        state.step()
    start = time.perf_counter()
    for _ in range(updates):
        state.step()
    print(json.dumps({"updates": updates, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*map(int, sys.argv[2:]))

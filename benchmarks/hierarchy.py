"""Compares HSD-3 and SD with flat SAC on the point-mass task.

Flat SAC gets as many steps as pre-training and the task together. It runs twice: with the settings
of HSD-3's upper levels, and with its own defaults.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from common import print_table

import hucc
from hucc.config import Config
from hucc_launch.folders.metrics import read_metrics


def compare(seed: int, folder: Path) -> list[str]:
    def success(config: Config, name: str) -> str:
        final = hucc.train(config, folder / name)["eval/return"]
        best = max(row.get("eval/return", 0) for row in read_metrics(folder / name))
        return f"{final:.0%}" + (f" ({best:.0%} at best)" if best > final else "")

    pretraining = hucc.compose("experiment=pointmass_pretrain", f"seed={seed}")
    goal_rate = hucc.train(pretraining, folder / "skills")["eval/goal_rate"]
    hsd3 = hucc.compose(
        "experiment=pointmass_hsd3", f"agent.skills={folder}/skills", f"seed={seed}"
    )
    budget = {"max_steps": pretraining.max_steps + hsd3.max_steps}
    shared = hsd3.agent.to_dict().items()
    agent = {
        key: value
        for key, value in shared
        if key in ("gamma", "polyak", "temperature", "temperature_lr")
    }
    flat = {"agent": agent | {"kind": "sac", "n_step": 5, "random_steps": hsd3.replay.warmup}}
    alike: dict[str, Any] = hsd3.to_dict() | budget | flat | {"model": {}}
    plain = hucc.compose("env=pointmass", "agent=sac", f"seed={seed}")
    return [
        str(seed),
        f"{goal_rate:.0%}",
        success(hsd3, "hsd3"),
        success(hsd3.with_changes({"agent": {"subset": "all"}}), "sd"),
        success(plain.with_changes(alike), "alike"),
        success(plain.with_changes(budget | {"eval": hsd3.eval.to_dict()}), "plain"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=[0, 1, 2])
    rows = []
    for seed in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(compare(seed, Path(folder)))
    print_table(
        ["Seed", "Skills: goals reached", "HSD-3", "SD", "SAC, alike", "SAC, defaults"], rows
    )


if __name__ == "__main__":
    main()

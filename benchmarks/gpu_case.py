"""Trains one case of gpu_cases.toml on a device, and resumes it in torch and with a record.

`make gpu-check` runs this for every case. Its last line has the rates of both.
"""

import argparse
import json
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

import hucc

_CASES = tomllib.loads(Path(__file__).with_name("gpu_cases.toml").read_text())
_EVALUATION = "eval.interval=null", "eval.episodes=2", "eval.envs=2", "eval.max_episode_steps=20"
_COMMON = *_EVALUATION, "log.interval=1000000000", "inference=torch"
_MIN_UPDATES = 5  # the first three of an attempt run in torch


def train(overrides: Sequence[str], run: Path) -> list[float]:
    """Makes one attempt, and returns the run's seconds, updates and steps so far."""
    with hucc.setup_training(hucc.compose(*overrides)) as setup:
        print(setup)
        if (setup.device.type == "cpu") != (setup.config.device == "cpu"):
            sys.exit("error: The run has fallen back to the CPU.")
        hucc.train(setup, run)
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    return [last["time"], last.get("train/updates", 0), last["step"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=_CASES)
    parser.add_argument("device", choices=("cuda", "cpu"))
    parser.add_argument("folder", type=Path, help="a new folder for the run")
    parser.add_argument("--seconds", type=float, default=3, help="how long to measure each rate")
    options = parser.parse_args()
    device, run = options.device, options.folder.absolute() / "run"
    overrides = [*_CASES[options.case], *_COMMON, f"device={device}", f"actors.devices=[{device}]"]
    if options.case != "ppo":
        overrides.append("checkpoint.keep_replay=true")
    if options.case == "hsd3":  # it trains its own skills, so that it can pass if that case fails
        skills = run.with_name("skills")
        hucc.train(hucc.compose(*_CASES["skills"], *_COMMON, "device=cpu"), skills)
        overrides.append(f"agent.skills='{skills}'")
    # The first attempt absorbs one-off costs, such as loading CUDA's libraries.
    before, rates = train([*overrides, "learner.graph=false"], run), []
    for label, graph in (("in torch", "false"), ("captured", "true")):
        for factor in (1, 4, 16, 64):
            limits = "max_steps=1e9", f"max_time_s={before[0] + factor * options.seconds}"
            after = train([*overrides, *limits, f"learner.graph={graph}"], run)
            seconds, updates, steps = (new - old for new, old in zip(after, before, strict=True))
            before = after
            if updates >= _MIN_UPDATES and steps > 0:
                break
        else:
            sys.exit(f"error: The run stalled {label}: {updates} updates and {steps} steps.")
        rates.append(f"{label} {updates / seconds:,.0f} updates/s, {steps / seconds:,.0f} steps/s")
    if (run / "train.log").read_text().count("Resuming from step") < len(rates):
        sys.exit(f"error: {run}/train.log does not show that the run has resumed.")
    print("; ".join(rates))


if __name__ == "__main__":
    main()

"""Trains one case of gpu_cases.toml on a device, resumes it, and measures its rates.

`make gpu-check` runs this for every case. It uses only hucc's public API, its commands, and the
files in a run folder. The rates go to FOLDER/results.json.
"""

import argparse
import contextlib
import functools
import io
import json
import re
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import hucc
from hucc.cli import main as hucc_command

_CASES = tomllib.loads(Path(__file__).with_name("gpu_cases.toml").read_text())
# How long a rate is measured. A longer time is used if nothing happened in the shorter one.
_DURATIONS_S = (2.0, 8.0)
_QUICK_DURATIONS_S = (0.125, 0.5, *_DURATIONS_S)
_CONVOLUTIONAL = "cnn", "resnet"  # only a CUDA graph can capture these
_ON_POLICY = ("ppo",)  # without a replay, neither the learner nor the actors can work alone
_UNLIMITED = 10**9
_COMMON = (
    "eval.interval=null",
    "eval.episodes=2",
    "eval.envs=2",
    "eval.max_episode_steps=20",
    f"log.interval={_UNLIMITED}",
    # A rehearsal on the CPU then runs the same torch code as a GPU, and not hucc's own kernels.
    "inference=torch",
    "learner.compiled=false",
)


class CheckError(Exception):
    """The run did not use the device, did not resume, or made no progress."""


class Counters(NamedTuple):
    """A run's totals over all its attempts."""

    steps: int
    updates: int
    seconds: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=_CASES)
    parser.add_argument("device", choices=("cuda", "cpu"))
    parser.add_argument("folder", type=Path, help="a new folder for the run and the results")
    parser.add_argument("--quick", action="store_true", help="measure too briefly for true rates")
    options = parser.parse_args()
    durations_s = _QUICK_DURATIONS_S if options.quick else _DURATIONS_S
    device, run = "cuda:0" if options.device == "cuda" else "cpu", options.folder / "run"
    overrides = [*_CASES[options.case], *_COMMON, f"device={device}", f"actors.devices=[{device}]"]
    if options.case == "hsd3":  # It trains its own skills, so that it can pass if that case fails.
        skills = options.folder.absolute() / "skills"
        hucc.train(hucc.compose(*_CASES["skills"], *_COMMON, "device=cpu"), skills)
        overrides.append(f"agent.skills='{skills}'")
    results: dict[str, float | str] = {}

    def record(**values: float | str) -> None:
        results.update(values)
        (options.folder / "results.json").write_text(json.dumps(results))

    # The first attempt also absorbs one-off costs, such as loading CUDA's libraries.
    if options.case in _ON_POLICY:
        first = train(overrides, device, run)
    else:
        overrides.append("checkpoint.keep_replay=true")
        first = train([*overrides, "final_updates=3"], device, run)
    if not first.updates:
        raise CheckError(f"The learner made no updates in {first.steps:,} steps.")
    training = [*overrides, f"max_steps={_UNLIMITED}"]
    resumed = functools.partial(resume, device=device, run=run, durations_s=durations_s)
    second = resumed(training, first, acts=True)
    seconds = second.seconds - first.seconds
    record(
        training_updates_per_s=(second.updates - first.updates) / seconds,
        training_steps_per_s=(second.steps - first.steps) / seconds,
        note=f"Learned and acted on {device}, and resumed from step {first.steps:,}.",
    )
    if options.case in _ON_POLICY:
        third = resumed([*training, "learner.graph=true"], second, acts=True)
        rate = (third.steps - second.steps) / (third.seconds - second.seconds)
        record(note=f"{results['note']} With captured updates: {rate:,.0f} steps/s.")
        return
    # The run is now past its max_steps, so only the learner works.
    third = resumed([*overrides, f"final_updates={_UNLIMITED}"], second, acts=False)
    record(
        learner_updates_per_s=(third.updates - second.updates) / (third.seconds - second.seconds)
    )
    if device != "cpu" or options.case not in _CONVOLUTIONAL:
        captured = [*overrides, f"final_updates={_UNLIMITED}", "learner.graph=true"]
        fourth = resumed(captured, third, acts=False)
        seconds = fourth.seconds - third.seconds
        record(captured_updates_per_s=(fourth.updates - third.updates) / seconds)
    record(actor_steps_per_s=act_rate(overrides, durations_s))


def train(overrides: Sequence[str], device: str, run: Path) -> Counters:
    """Trains for one attempt, and returns the run's totals.

    Args:
        overrides: The run's settings.
        device: The device on which the learner and the actors must run.
        run: The run's folder.
    """
    with hucc.setup_training(hucc.compose(*overrides)) as setup:
        print(setup)
        # hucc falls back to the CPU when it finds no GPU, so the config alone proves nothing.
        learner = {str(setup.device), *(str(each.device) for each in setup.model.parameters())}
        actors = set(re.findall(r"torch on (\w+(?::\d+)?)", repr(setup)))
        if learner != {device} or actors != {device}:
            raise CheckError(
                f"The run should use {device}, but the learner is on {sorted(learner)} and the "
                f"actors are on {sorted(actors)}."
            )
        hucc.train(setup, run)
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    steps = last["step"] - int(last.get("train/final_updates", 0))
    return Counters(steps, int(last["train/updates"]), last["time"])


def resume(
    overrides: Sequence[str],
    before: Counters,
    acts: bool,
    device: str,
    run: Path,
    durations_s: Sequence[float],
) -> Counters:
    """Continues a run from its checkpoint for a few seconds, and returns the run's totals.

    Args:
        overrides: The run's settings.
        before: The totals at the checkpoint.
        acts: Whether the actors must make progress, as well as the learner.
        device: The device on which the learner and the actors must run.
        run: The run's folder.
        durations_s: The times to try, until the run makes progress in one.
    """
    for duration_s in durations_s:
        after = train([*overrides, f"max_time_s={before.seconds + duration_s}"], device, run)
        if not re.search(rf"(?i)resum.* {before.steps:,}\b", (run / "train.log").read_text()):
            raise CheckError(f"{run}/train.log does not show a resume from step {before.steps:,}.")
        if after.updates > before.updates and (after.steps > before.steps or not acts):
            return after
    raise CheckError(f"The resumed run stalled: it went from {before} to {after}.")


def act_rate(overrides: Sequence[str], durations_s: Sequence[float]) -> float:
    """Returns the actors' steps a second without a learner, as `hucc bench` measures them."""
    for duration_s in durations_s:
        # The actors run alone for six windows, of which the last three count.
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            hucc_command(["bench", *overrides, f"--window-s={duration_s / 6}", "--json"])
        if rate := float(json.loads(printed.getvalue())["act_rate"]):
            return rate
    raise CheckError("The actors took no steps while `hucc bench` measured them.")


if __name__ == "__main__":
    try:
        main()
    except CheckError as error:
        sys.exit(f"error: {error}")

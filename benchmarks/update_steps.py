"""Prints the time that each step of a captured update takes. Arguments are those of `hucc train`.

For example: python benchmarks/update_steps.py experiment=pendulum_sac max_steps=2000
"""

import collections
import sys
import tempfile
import time
from typing import Any
from unittest import mock

from hucc.capture.program import Program
from hucc.capture.values import Step
from hucc.cli import main as run_command
from hucc.training.updates.cpu_graph import CpuGraph

RUNS = 200


def describe(step: Step) -> str:
    names = [each.name for each in step.arguments if hasattr(each, "name")]
    if step.method == "fused":
        names = [f"{len(step.arguments[0])} on {len(step.values)} arrays"]
    layouts = [f"{list(each.shape)}:{','.join(map(str, each.strides))}" for each in step.values]
    return " ".join([step.method, *names, *layouts[:5]])


def print_times(program: Program) -> None:
    totals: dict[str, list[float]] = collections.defaultdict(list)
    for step, seconds in zip(program.steps, program.native.time(RUNS), strict=True):
        print(f"{seconds * 1e6:9.2f} us  {describe(step)}")
        totals[step.method].append(seconds)
    for method, times in totals.items():
        print(f"{sum(times) * 1e6:9.2f} us  in {len(times)} x {method}")
    whole = []
    for _ in range(RUNS):
        start = time.perf_counter()
        program.native.run()
        whole.append(time.perf_counter() - start)
    print(f"{min(whole) * 1e6:9.2f} us  for the whole update, without the clock between its steps")


def program_of(arguments: list[str]) -> Program:
    """Trains with these arguments of `hucc train`, and returns the program of the run's update."""
    programs = []

    class Noted(CpuGraph):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            programs.append(self.program)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("hucc.training.updates.capture.CpuGraph", Noted),
    ):
        sys.argv[1:] = ["train", *arguments, "eval.interval=null", f"hydra.run.dir={folder}"]
        run_command()
    return programs[-1]


if __name__ == "__main__":
    print_times(program_of(sys.argv[1:]))

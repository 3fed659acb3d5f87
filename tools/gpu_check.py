"""`make gpu-check`: installs hucc offline, runs the CUDA tests, and trains and measures each agent.

Run it with the interpreter that has torch. It imports only the standard library, and runs every
step in a process of its own, with a time limit.
"""

import argparse
import json
import os
import platform
import shutil
import signal
import sys
import time
import tomllib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from gpu_report import Row, judge_tests, render
from offline_install import require_provided_packages, venv_variables
from timed_commands import Outcome, run_command, time_limit
from wheelhouse_contents import ROOT, WHEELHOUSE, Manifest, WheelhouseError

_WORK = ROOT / "build" / "gpu-check"
_PYTHON = _WORK / "venv" / "bin" / "python"
_DEVICE_TESTS = ROOT / "tests" / "training" / "test_devices.py"
_BUDGET_S = 560.0  # This leaves time to kill a step and write the table within ten minutes.
_RESERVE_S = 30.0  # A step must leave this much of the budget for each later step.
_PROBE_S, _INSTALL_S, _TESTS_S, _CASE_S = 90.0, 300.0, 300.0, 90.0
_FAILURE_LINES = 20
_PROBE = """
import json, sys, torch
count = torch.cuda.device_count() if sys.argv[1] == "cuda" and torch.cuda.is_available() else 0
print("PROBE", json.dumps([torch.__version__, list(map(torch.cuda.get_device_name, range(count)))]))
"""


class Check:
    """One run of all the steps.

    Args:
        device: "cuda", or "cpu" for a rehearsal.
        out: The folder for the table and the log.
    """

    def __init__(self, device: str, out: Path) -> None:
        self._device, self._start = device, time.monotonic()
        self._table, self._log = out / "gpu-check.md", out / "gpu-check.log"
        self._rows: list[Row] = []
        self._gpus = 0
        self._steps: dict[str, Callable[[str], Row]] = {"install": self._install}
        self._steps["tests"] = self._test
        self._steps |= dict.fromkeys(case_names(), self._train)

    def run(self) -> bool:
        """Runs the steps, rewriting the table after each, and returns whether all passed."""
        for earlier in (self._table, self._log):
            earlier.unlink(missing_ok=True)
        title = "GPU check" if self._device == "cuda" else "Rehearsal on the CPU: no GPU was used"
        report = partial(render, title, self._describe_machine(), self._rows, len(self._steps))
        Manifest.read_for_this_python(WHEELHOUSE)
        for name, step in self._steps.items():
            if self._rows and not self._rows[0].passed:
                row = Row(name, False, 0, "The step did not run, because the installation failed.")
            else:
                row = step(name)
            print(f"{name}: {'pass' if row.passed else 'FAIL'}. {row.note}", flush=True)
            self._rows.append(row)
            self._table.write_text(report(self._elapsed_s()))
        print(
            f"\n{self._table.read_text()}\nThe table is in {self._table}, beside {self._log.name}."
        )
        return all(row.passed for row in self._rows)

    def _describe_machine(self) -> str:
        """Returns a line about the hardware and versions. Raises if a needed GPU is missing."""
        require_provided_packages()
        probe = self._run([sys.executable, "-c", _PROBE, self._device], _PROBE_S, in_venv=False)
        if probe.failure:
            raise WheelhouseError(f"torch does not work in {sys.executable}. {probe.failure}")
        torch, gpus = json.loads(probe.output.partition("PROBE")[2].splitlines()[0])
        if self._device == "cuda" and not gpus:
            raise WheelhouseError(
                f"torch {torch} in {sys.executable} finds no CUDA GPU. To rehearse on the CPU, run "
                "`make gpu-check DEVICE=cpu`."
            )
        self._gpus, gpu = len(gpus), "none"
        if gpus:
            query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
            driver = self._run(query, 10, in_venv=False)
            gpu = f"{', '.join(gpus)}. Driver: {'unknown' if driver.failure else driver.last_line}"
        return (
            f"GPU: {gpu}. torch: {torch}. Python: {platform.python_version()}. "
            f"CPU cores: {len(os.sched_getaffinity(0))}."
        )

    def _install(self, name: str) -> Row:
        script = ROOT / "tools" / "offline_install.py"
        done = self._run([sys.executable, script, _WORK / "venv"], _INSTALL_S, in_venv=False)
        return Row(name, not done.failure, done.seconds, done.failure or done.last_line)

    def _test(self, name: str) -> Row:
        junit = _WORK / "tests.xml"
        command: list[str | Path] = [_PYTHON, "-m", "pytest", _DEVICE_TESTS]
        command += ["-v", "--tb=short", "--timeout=120", f"--junitxml={junit}"]
        command += ["-p", "pytest_timeout", "-p", "no:cacheprovider", f"--basetemp={_WORK}/tests"]
        done = self._run([*command, "-m", "cuda"] if self._gpus else command, _TESTS_S)
        if not junit.exists():
            return Row(name, False, done.seconds, done.failure or "pytest wrote no results.")
        passed, summary = judge_tests(junit, self._gpus)
        if passed and done.failure:
            passed, summary = False, f"{summary} {done.failure}"
        return Row(name, passed, done.seconds, summary)

    def _train(self, name: str) -> Row:
        script, folder = ROOT / "benchmarks" / "gpu_case.py", _WORK / "runs" / name
        done = self._run([_PYTHON, script, name, self._device, folder], _CASE_S)
        file = folder / "results.json"  # A case that fails may still have measured something.
        rates = json.loads(file.read_text()) if file.exists() else {}
        note = rates.pop("note", "")
        return Row(name, not done.failure, done.seconds, done.failure or note, rates)

    def _run(self, command: Sequence[str | Path], most_s: float, in_venv: bool = True) -> Outcome:
        later_steps = len(self._steps) - len(self._rows) - 1
        limit_s = time_limit(_BUDGET_S - self._elapsed_s(), later_steps, _RESERVE_S, most_s)
        # Otherwise pytest would load every plugin in the node's own environment.
        fixed = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUNBUFFERED": "1"}
        env = (venv_variables() if in_venv else dict(os.environ)) | fixed
        # In the checkout's root, Python would import hucc's sources and not the installed package.
        done = run_command(command, limit_s, self._log, _WORK if in_venv else Path.cwd(), env)
        if done.failure:
            print(*done.output.splitlines()[-_FAILURE_LINES:], sep="\n")
        return done

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._start


def case_names() -> list[str]:
    """Returns the names of the training runs that benchmarks/gpu_case.py offers."""
    return list(tomllib.loads((ROOT / "benchmarks" / "gpu_cases.toml").read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device = parser.parse_args().device
    # Exiting through an exception lets the running step be killed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    out = Path(os.environ.get("OUT") or _WORK).absolute()
    shutil.rmtree(_WORK, ignore_errors=True)
    for folder in (_WORK, out):
        folder.mkdir(parents=True, exist_ok=True)
    sys.exit(0 if Check(device, out).run() else 1)


if __name__ == "__main__":
    try:
        main()
    except WheelhouseError as error:
        sys.exit(f"error: {error}")

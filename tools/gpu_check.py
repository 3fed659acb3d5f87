"""`make gpu-check`: installs hucc offline, runs the CUDA tests, and trains and measures each agent.

Run it with the interpreter that has torch. Each step is a process of its own, with a time limit.
"""

import argparse
import os
import platform
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
from collections.abc import Sequence
from pathlib import Path

from offline_install import VARIABLES, has_current_wheel
from wheelhouse import ROOT

_WORK = ROOT / "build" / "gpu-check"
_BUDGET_S = 570  # leaves time to end a step and to write the table within ten minutes
_STEP_S, _CASE_S = 240, 60


def run_step(command: Sequence[str | Path], limit_s: float, log: Path) -> tuple[bool, str]:
    """Returns whether the command succeeded in time, and its last line. Its output is logged."""
    if limit_s < 1:
        return False, "No time was left."
    # Otherwise pytest would load every plugin in the node's own environment.
    variables = VARIABLES | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUNBUFFERED": "1"}
    with log.open("a") as file:
        print(f"\n$ {shlex.join(map(str, command))}", file=file, flush=True)
        limited = ["timeout", "--signal=KILL", f"{limit_s:.0f}", *command]  # with its children
        start = time.monotonic()
        step = subprocess.Popen(limited, stdout=file, stderr=file, env=variables)
    try:
        code = step.wait()
    finally:
        step.terminate()  # Ctrl-C does not reach its process group
    if code and time.monotonic() - start >= round(limit_s):
        return False, f"It took more than {limit_s:.0f} s."
    return code == 0, log.read_text(errors="replace").strip().rpartition("\n")[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device, deadline = parser.parse_args().device, time.monotonic() + _BUDGET_S
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(
            f"error: torch {torch.__version__} in {sys.executable} finds no CUDA GPU. To rehearse "
            "on the CPU, run `make gpu-check DEVICE=cpu`."
        )
    has_current_wheel()  # exits if there is no wheelhouse
    out = Path(os.environ.get("OUT") or _WORK).absolute()
    shutil.rmtree(_WORK, ignore_errors=True)
    for folder in (_WORK, out):
        folder.mkdir(parents=True, exist_ok=True)
    os.chdir(_WORK)  # in the checkout, Python would import hucc's source and not the installed one
    table, log, python = out / "gpu-check.md", out / "gpu-check.log", _WORK / "venv/bin/python"
    log.write_text("")

    tests: list[str | Path] = [python, "-m", "pytest", ROOT / "tests/training/test_devices.py"]
    tests += ["-v", "--tb=short", "-p", "pytest_timeout", "-p", "no:cacheprovider"]
    tests += ["--timeout=120", "--basetemp=tests", "-m", "cuda" if device == "cuda" else "not cuda"]
    install: list[str | Path] = [sys.executable, ROOT / "tools/offline_install.py", "venv"]
    steps = {"install": install, "tests": tests}
    cases = tomllib.loads((ROOT / "benchmarks/gpu_cases.toml").read_text())
    for name in cases:
        steps[name] = [python, ROOT / "benchmarks/gpu_case.py", name, device, f"runs/{name}"]

    gpu = torch.cuda.get_device_name() if device == "cuda" else "no GPU (a rehearsal)"
    machine = f"torch {torch.__version__}, Python {platform.python_version()}"
    lines = [f"# Check on {gpu}, {machine}", "", "| Step | Result | Seconds | Note |", "|-|-|-:|-|"]
    print(*lines, sep="\n", flush=True)
    passed = 0
    for name, command in steps.items():
        start = time.monotonic()
        limit_s = min(_CASE_S if name in cases else _STEP_S, deadline - start)
        has_passed, note = run_step(command, limit_s, log)
        passed += has_passed
        cells = name, "pass" if has_passed else "FAIL", f"{time.monotonic() - start:.0f}", note
        lines.append(f"| {' | '.join(cell.strip('= ').replace('|', '/') for cell in cells)} |")
        print(lines[-1], flush=True)
        verdict = f"{passed} of {len(steps)} steps passed. Their output is in {log.name}."
        table.write_text("\n".join([*lines, "", verdict, ""]))
        if name == "install" and not has_passed:
            break
    print(f"\n{verdict}\nThat file and this table are in {out}.")
    sys.exit(passed < len(steps))


if __name__ == "__main__":
    main()

"""The logic of `make wheelhouse` and `make gpu-check` that needs no network and no build."""

import dataclasses
import json
import os
import platform
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT, run, wait_until

import hucc

sys.path.append(str(ROOT / "tools"))
from gpu_report import Row, judge_tests, render
from offline_install import create_borrowing_venv
from timed_commands import run_command, time_limit
from wheelhouse_contents import Manifest, WheelhouseError, runtime_requirements, source_digest

CASES = tomllib.loads((ROOT / "benchmarks" / "gpu_cases.toml").read_text())
PYPROJECT = """
[project]
dependencies = ["Torch>=2.4", "numpy", "typing_extensions", "rich>=13", "matplotlib>=3.8"]
optional-dependencies = {atari = ["ale-py>=0.12", "torch"]}
[tool.scikit-build]
cmake.source-dir = "native"
wheel.packages = {hucc = "hucc"}
"""
PYTHON = "{}.{}".format(*sys.version_info)
PASSED = '<testcase name="a"/>'


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    for name in ("native/core.cc", "hucc/run.py", "conf/config.yaml"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "hucc" / "conf").symlink_to("../conf")
    return tmp_path


def test_requirements_never_include_torch_and_include_plots_only_on_request(checkout):
    assert runtime_requirements(checkout) == ["rich>=13"]
    expected = ["rich>=13", "matplotlib>=3.8", "ale-py>=0.12"]
    assert runtime_requirements(checkout, ["atari", "matplotlib"]) == expected
    with pytest.raises(WheelhouseError, match=r"no extra named atary\. Choose from atari"):
        runtime_requirements(checkout, ["atary"])


@pytest.mark.parametrize("name", ["native/core.cc", "hucc/new.py", "conf/config.yaml"])
def test_the_prebuilt_wheel_is_not_used_after_a_source_changes(checkout, name):
    manifest = Manifest(PYTHON, platform.machine(), "2.17", source_digest(checkout))
    (checkout / "hucc" / "run.pyc").touch()
    assert manifest.reason_to_compile(checkout) is None
    assert "glibc" in dataclasses.replace(manifest, glibc="2.100").reason_to_compile(checkout)
    (checkout / name).write_text("changed")
    assert "checkout has changed" in manifest.reason_to_compile(checkout)


def test_a_missing_wheelhouse_or_one_for_another_python_is_refused(tmp_path):
    with pytest.raises(WheelhouseError, match=f"missing.*make wheelhouse NODE_PYTHON={PYTHON}"):
        Manifest.read_for_this_python(tmp_path)
    Manifest("3.99", platform.machine(), "2.17", None).write(tmp_path)
    with pytest.raises(WheelhouseError, match=r"is for Python 3\.99"):
        Manifest.read_for_this_python(tmp_path)


def test_a_new_venv_borrows_torch_from_this_one_and_prefers_its_own_packages(tmp_path):
    python = create_borrowing_venv(tmp_path / "venv")
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "rich.py").write_text("OWN = True")
    code = "import importlib.util, rich; print(rich.OWN, bool(importlib.util.find_spec('torch')))"
    assert run(python, "-c", code, cwd=tmp_path).stdout == "True True\n"


def skipped(reason):
    return f'<testcase name="b"><skipped message="{reason}"/></testcase>'


@pytest.mark.parametrize(
    ("cases", "gpus", "passes", "summary"),
    [
        (PASSED, 1, True, "1 passed."),
        ("", 1, False, "0 passed."),
        (PASSED + '<testcase name="b"><error/></testcase>', 1, False, "1 failed (b)"),
        (PASSED + '<testcase name="b"><failure/></testcase>', 0, False, "1 failed (b)"),
        (PASSED + skipped("needs CUDA"), 0, True, "1 skipped for lack of a GPU"),
        (PASSED + skipped("needs CUDA"), 1, False, "1 must not be skipped (b)"),
        (PASSED + skipped("needs two GPUs"), 1, True, "1 skipped for lack of a second GPU"),
        (PASSED + skipped("needs two GPUs"), 2, False, "1 must not be skipped (b)"),
        (skipped("needs two GPUs"), 1, False, "0 passed"),
    ],
)
def test_a_skipped_or_absent_cuda_test_is_not_a_pass(tmp_path, cases, gpus, passes, summary):
    (tmp_path / "tests.xml").write_text(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
    found = judge_tests(tmp_path / "tests.xml", gpus)
    assert found[0] == passes
    assert summary in found[1]


def test_every_step_gets_time_within_the_budget_even_if_all_hang():
    left_s, limits = 100, []
    for later_steps in (3, 2, 1, 0):
        limits.append(time_limit(left_s, later_steps, reserve_s=10, most_s=60))
        left_s -= limits[-1]
    assert limits == [60, 20, 10, 10]
    assert time_limit(8, 3, reserve_s=10, most_s=60) == 2
    assert time_limit(-1, 0, reserve_s=10, most_s=60) == 0


def test_a_step_that_hangs_is_killed_with_its_children(tmp_path):
    def shell(script, limit_s):
        return run_command(["sh", "-c", script], limit_s, tmp_path / "log", tmp_path, os.environ)

    def has_ended(pid):
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    hung = shell("sleep 60 & echo $!; wait", 1)
    assert "time limit of 1 s" in hung.failure
    wait_until(lambda: has_ended(int(hung.output)), timeout_s=5)
    assert shell("echo first; echo the cause >&2; exit 3", 60).failure == "the cause"
    assert "signal 11" in shell("kill -SEGV $$", 60).failure
    assert shell("true", 60).failure is None


def test_the_table_passes_only_when_every_step_has_passed():
    good, bad = Row("sac", True, 9, "", {"actor_steps_per_s": 1234.5}), Row("x", False, 1, "a|b\nc")
    assert "**PASS**" in render("", "", [good], steps=1, seconds=10)
    assert "**INCOMPLETE**" in render("", "", [good], steps=2, seconds=10)
    report = render("", "", [good, bad], steps=2, seconds=10)
    assert "| sac | pass | 9 |  |  | 1,234 |  |  |  |" in report
    assert r"| x | FAIL | 1 |  |  |  |  |  | a\|b c |" in report
    assert "**FAIL**: 1 of 2 steps passed, in 10 s." in report


def test_the_cases_are_valid_and_cover_every_agent():
    # The config of hsd3 is valid only with trained skills.
    kinds = {hucc.compose(*CASES[name]).agent.kind for name in CASES.keys() - {"hsd3"}}
    assert kinds | {"hsd3"} == {path.stem for path in ROOT.glob("conf/agent/*.yaml")}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_each_case_passes_its_rehearsal(case, tmp_path):
    script = ROOT / "benchmarks" / "gpu_case.py"
    run(sys.executable, script, case, "cpu", tmp_path, "--quick", preload="torch")
    assert json.loads((tmp_path / "results.json").read_text())["training_updates_per_s"] > 0


def test_without_a_gpu_the_check_stops_with_one_line(tmp_path):
    for folder in ("tools", "benchmarks"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OUT": ""}
    done = run(sys.executable, "tools/gpu_check.py", cwd=tmp_path, env=env, check=False)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "finds no CUDA GPU" in line
    assert "DEVICE=cpu" in line

"""The logic of `make wheelhouse` and `make gpu-check` that needs no network and no build."""

import json
import os
import platform
import re
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT, run, wait_until

import hucc

sys.path.append(str(ROOT / "tools"))
from gpu_check import run_step
from offline_install import create_borrowing_venv, has_current_wheel
from wheelhouse import requirements, source_digest

CASES = tomllib.loads((ROOT / "benchmarks" / "gpu_cases.toml").read_text())


def test_requirements_never_include_torch_and_include_plots_only_on_request():
    assert "rich>=13" in requirements()
    assert not re.search("torch|numpy|matplotlib", " ".join(requirements()))
    added = set(requirements(["atari", "matplotlib"])) - set(requirements())
    assert {line.partition(">")[0] for line in added} == {"ale-py", "matplotlib"}
    with pytest.raises(SystemExit, match=r"no extra named atary\. Choose from atari"):
        requirements(["atary"])


@pytest.mark.parametrize("changed", ["native/core.cc", "hucc/new.py", "conf/config.yaml"])
def test_the_digest_follows_the_source_and_not_what_is_generated(tmp_path, changed):
    for name in ("pyproject.toml", "native/core.cc", "hucc/run.py", "conf/config.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "hucc" / "conf").symlink_to("../conf")
    before = source_digest(tmp_path)
    (tmp_path / "hucc" / "run.pyc").touch()
    assert source_digest(tmp_path) == before
    (tmp_path / changed).write_text("changed")
    assert source_digest(tmp_path) != before


def test_a_wheelhouse_must_suit_this_python_and_its_wheel_this_source(tmp_path):
    def has_wheel(python, source):
        manifest = {"node": [python, platform.machine()], "source": source}
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        return has_current_wheel(tmp_path)

    python = "{}.{}".format(*sys.version_info)
    for refused in (lambda: has_current_wheel(tmp_path), lambda: has_wheel("3.99", None)):
        with pytest.raises(SystemExit, match=f"make wheelhouse NODE_PYTHON={python}"):
            refused()
    assert has_wheel(python, source_digest())
    assert not has_wheel(python, "another")


def test_a_new_venv_borrows_torch_from_this_one_and_prefers_its_own_packages(tmp_path):
    python = create_borrowing_venv(tmp_path / "venv")
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "rich.py").write_text("OWN = True")
    code = "import importlib.util, rich; print(rich.OWN, bool(importlib.util.find_spec('torch')))"
    assert run(python, "-c", code, cwd=tmp_path).stdout == "True True\n"


def test_a_step_that_fails_gives_its_last_line_and_one_that_hangs_is_killed_whole(tmp_path):
    def shell(script, limit_s):
        return run_step(["sh", "-c", script], limit_s, tmp_path / "log")

    def has_ended(pid):
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    assert shell("sleep 60 & echo $!; wait", 1) == (False, "It took more than 1 s.")
    wait_until(lambda: has_ended((tmp_path / "log").read_text().split()[-1]), timeout_s=5)
    assert shell("echo first; echo the cause >&2; exit 3", 60) == (False, "the cause")
    assert shell("echo fine", 60) == (True, "fine")
    assert shell("true", -3) == (False, "No time was left.")


def test_the_cases_are_valid_and_cover_every_agent():
    # The config of hsd3 is valid only with trained skills.
    kinds = {hucc.compose(*CASES[name]).agent.kind for name in CASES.keys() - {"hsd3"}}
    assert kinds | {"hsd3"} == {path.stem for path in ROOT.glob("conf/agent/*.yaml")}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_each_case_passes_its_rehearsal(case, tmp_path):
    script = ROOT / "benchmarks" / "gpu_case.py"
    done = run(sys.executable, script, case, "cpu", tmp_path, "--seconds=0.25", preload="torch")
    assert re.search(r"in torch [1-9].*; captured [1-9].* steps/s\n$", done.stdout)


def test_without_a_gpu_the_check_stops_with_one_line():
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = run(sys.executable, ROOT / "tools" / "gpu_check.py", env=env, check=False)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "finds no CUDA GPU" in line
    assert "DEVICE=cpu" in line

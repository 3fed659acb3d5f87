"""Runs the tests that need a GPU on the stand-in accelerator."""

import re
import sys

import pytest
from helpers import ROOT, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("chosen", ["resumes", "not resumes"])
def test_the_gpu_tests_pass_on_the_stand_in(chosen, tmp_path):
    command = sys.executable, "-m", "pytest", "-p", "standin_device", "-m", "cuda", "-k", chosen
    output = run(
        *command, f"--basetemp={tmp_path}", "tests/training/test_devices.py", cwd=ROOT
    ).stdout
    assert int(re.search(r"(\d+) passed", output)[1]) >= 9
    assert "needs CUDA" not in output

"""In CI, no test is skipped in silence."""

import shutil
import sys

import pytest
from helpers import TESTS, environment, run

SKIPPING = """
import pytest
from helpers import needs_hardware

@needs_hardware(False, "a quantum computer")
def test_hardware(): ...

@pytest.mark.skip
def test_marked(): ...

@pytest.mark.xfail
def test_expected(): raise ValueError

def test_called(): pytest.skip("needs a package")
"""


@pytest.mark.parametrize(
    ("ci", "summary"), [("", "4 skipped, 1 xfailed"), ("true", "2 failed, 1 skipped, 2 errors")]
)
def test_only_missing_hardware_excuses_a_test_in_ci(tmp_path, ci, summary):
    shutil.copy(TESTS / "conftest.py", tmp_path)
    (tmp_path / "test_some.py").write_text(SKIPPING)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('absent')")
    command = sys.executable, "-m", "pytest", "--continue-on-collection-errors", "--basetemp=base"
    env = environment(CI=ci, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    done = run(*command, cwd=tmp_path, env=env, preload="torch", check=False)
    assert summary in done.stdout.splitlines()[-1]
    assert done.returncode == (1 if ci else 0)

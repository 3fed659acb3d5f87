import gc
import os

import pytest
from helpers import NO_HARDWARE

pytest_plugins = ["clusters", "small_agents"]

# cuBLAS reads this once, so a deterministic run cannot set it after another test has used the GPU.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


@pytest.fixture(scope="session", autouse=True)
def _own_key(tmp_path_factory):
    """Keeps the key of ids and labels out of the user's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # The longest tests, which have their own timeouts, go first. Or a core would idle at the end.
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)
    for item in items:
        if {"slurm", "two_nodes", "own_cluster"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all of torch and all the tests again


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))


def _failed_if_skipped_in_ci(report):
    """CI has all the software that the tests need, so only missing hardware excuses one."""
    if os.environ.get("CI") and report.skipped and NO_HARDWARE not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"CI allows a skip only for missing hardware: {report.longrepr}"
        vars(report).pop("wasxfail", None)  # or pytest would not count the failure
    return report

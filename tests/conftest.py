import os

import pytest

pytest_plugins = ["small_agents"]

# cuBLAS reads this once, so a deterministic run cannot set it after another test has used the GPU.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


@pytest.fixture(scope="session", autouse=True)
def _own_key(tmp_path_factory):
    """Keeps the key of ids and labels out of the user's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"slurm", "own_cluster"} & {*item.fixturenames} or "remote" in _parameters(item):
            item.add_marker(pytest.mark.slow)


def _parameters(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return [value for value in values if isinstance(value, str)]

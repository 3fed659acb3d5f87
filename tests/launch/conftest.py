import contextlib

import pytest
from helpers import environment
from projects import Project


@pytest.fixture
def local(tmp_path):
    with contextlib.closing(Project(tmp_path, "local", environment())) as project:
        yield project


@pytest.fixture
def remote(tmp_path, slurm):
    with contextlib.closing(Project(tmp_path, "slurm", slurm)) as project:
        yield project


@pytest.fixture(params=["local", "remote"])
def either(request):
    return request.getfixturevalue(request.param)

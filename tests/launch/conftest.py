import contextlib

import pytest
from helpers import environment
from projects import Project
from simulated_project import SimulatedProject


@pytest.fixture
def local(tmp_path):
    with contextlib.closing(Project(tmp_path, "local", environment())) as project:
        yield project


@pytest.fixture
def remote(tmp_path, slurm):
    with contextlib.closing(Project(tmp_path, "slurm", slurm)) as project:
        yield project


@pytest.fixture
def simulated(tmp_path, monkeypatch):
    with contextlib.closing(SimulatedProject(tmp_path, monkeypatch)) as project:
        yield project

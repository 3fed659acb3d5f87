import contextlib
import os
import shutil
import socket
import tempfile

import pytest
from helpers import TESTS, environment, run
from projects import Project


@contextlib.contextmanager
def cluster(extra="", accounting=True, nodes=1, login=False):
    """The environment in which commands reach a private SLURM."""
    if os.geteuid() != 0 or not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        reason = "needs root and the packages listed in tests/mini-slurm.sh"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    folder = tempfile.mkdtemp(prefix="slurm")  # short, as it holds sockets
    env = environment(
        SLURM_CONF=f"{folder}/slurm.conf",
        MINI_SLURM_PORT=str(_free_ports(3 + nodes)),
        MINI_SLURM_NODES=str(nodes),
        MINI_SLURM_LOGIN=str(int(login)),
        GLOO_SOCKET_IFNAME="lo",
        MINI_SLURM_EXTRA=f"MaxArraySize=10\n{extra}",
        MINI_SLURM_ACCOUNTING=str(int(accounting)),
    )
    run("bash", TESTS / "mini-slurm.sh", "start", folder, env=env)
    try:
        yield env
    finally:
        run("bash", TESTS / "mini-slurm.sh", "stop", folder, env=env)
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def _shared_cluster():
    with cluster() as env:
        yield env


@pytest.fixture
def slurm(_shared_cluster):
    yield _shared_cluster
    run("scancel", "--me", env=_shared_cluster)


@pytest.fixture
def own_cluster():
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(cluster(*args, **options))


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


def _free_ports(count):
    first = 17000 + os.getpid() % 1000 * 10
    while True:
        try:
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            first += 10
        else:
            return first

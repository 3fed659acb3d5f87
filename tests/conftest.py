import os
import shutil
import socket
import tempfile

import pytest
from helpers import TESTS, environment, run


@pytest.fixture(scope="session")
def slurm():
    """The environment in which commands reach a private SLURM."""
    if os.geteuid() != 0 or not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        reason = "needs root and the packages listed in tests/mini-slurm.sh"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    folder = tempfile.mkdtemp(prefix="slurm")  # short, as it holds sockets
    env = environment(SLURM_CONF=f"{folder}/slurm.conf", MINI_SLURM_PORT=str(_free_ports(3)))
    run("bash", TESTS / "mini-slurm.sh", "start", folder, env=env)
    yield env
    run("bash", TESTS / "mini-slurm.sh", "stop", folder, env=env)
    shutil.rmtree(folder)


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

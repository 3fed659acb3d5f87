"""A pytest plugin with one real SLURM for the whole run, which the first test to need it starts.

Each of pytest's workers has two nodes of its own there, and sees only its own jobs. So a test can
fill, preempt or drain a node, and cancel all its jobs, while other tests run.
"""

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest
from helpers import TESTS, environment, run

SCRIPT = TESTS / "mini-slurm.sh"
_FOLDER = pytest.StashKey[Path]()


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.stash[_FOLDER] = Path(config.workerinput["slurm_folder"])
    else:
        folder = config.stash[_FOLDER] = _new_folder()
        config.add_cleanup(lambda: _remove(folder))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["slurm_folder"] = str(node.config.stash[_FOLDER])


@pytest.fixture
def slurm(request, tmp_path_factory):
    """The environment in which commands reach SLURM. Jobs run on the node that NODES names."""
    with _share(request.config, tmp_path_factory.mktemp("bin"), node_count=1) as env:
        yield env


@pytest.fixture
def two_nodes(request, tmp_path_factory):
    """The same with two nodes, whose names NODES joins with a comma."""
    with _share(request.config, tmp_path_factory.mktemp("bin"), node_count=2) as env:
        yield env


@pytest.fixture
def own_cluster():
    """Starts another SLURM, for a test whose subject is a different slurm.conf."""
    with contextlib.ExitStack() as stack:

        def start(*args, **options):
            stack.callback(_remove, folder := _new_folder())
            _start(folder, *args, **options)
            return _environment(folder, NODES="node1")

        yield start


def require_slurm():
    if os.geteuid() != 0 or not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip("needs root and the packages listed in tests/mini-slurm.sh")


@contextlib.contextmanager
def _share(config, wrappers, node_count):
    """Yields the environment of this worker's share of the cluster."""
    folder, worker = config.stash[_FOLDER], getattr(config, "workerinput", {})
    workers = worker.get("workercount", 1)
    index = int(worker.get("workerid", "gw0").removeprefix("gw")) % workers
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "started").exists():
            licenses = ",".join(f"worker{number}:10000" for number in range(workers))
            _start(folder, f"Licenses={licenses}", nodes=2 * workers)
            (folder / "started").touch()

    nodes = [f"node{number + 1}" for number in range(2 * workers)]
    own = nodes[2 * index :][:node_count]
    others = ",".join(node for node in nodes if node not in own)
    # A waiting job that names its node holds up only that node, and not its whole partition.
    placement = f"--nodelist={own[0]}" if node_count == 1 else f"--exclude='{others}'"
    label = f"--licenses=worker{index}"  # which, unlike an account, no test needs for itself
    sbatch, squeue, scancel = map(shutil.which, ("sbatch", "squeue", "scancel"))
    scripts = {
        "sbatch": f'exec {sbatch} {label} {placement} "$@"',
        "squeue": f'exec {squeue} {label} "$@"',
        "scancel": f'[ "$*" = --me ] || exec {scancel} "$@"\n'
        f"{squeue} {label} --noheader --format=%F | sort -u | xargs -r {scancel} --quiet",
    }
    for name, script in scripts.items():
        (wrappers / name).write_text(f"#!/bin/sh\n{script}\n")
        (wrappers / name).chmod(0o755)
    env = _environment(folder, NODES=",".join(own), PATH=f"{wrappers}:{os.environ['PATH']}")
    try:
        yield env
    finally:
        run("scancel", "--me", env=env)


def _new_folder():
    return Path(tempfile.mkdtemp(prefix="slurm"))  # short, as it holds sockets


def _environment(folder, **more):
    return environment(SLURM_CONF=f"{folder}/slurm.conf", GLOO_SOCKET_IFNAME="lo", **more)


def _start(folder, extra="", accounting=True, nodes=1, login=False):
    require_slurm()
    env = environment(
        MINI_SLURM_PORT=str(_free_ports(3 + nodes)),
        MINI_SLURM_NODES=str(nodes),
        MINI_SLURM_LOGIN=str(int(login)),
        MINI_SLURM_EXTRA=f"MaxArraySize=10\n{extra}",
        MINI_SLURM_ACCOUNTING=str(int(accounting)),
    )
    run("bash", SCRIPT, "start", folder, env=env)


def _remove(folder):
    if (folder / "slurm.conf").exists():
        run("bash", SCRIPT, "stop", folder)
    shutil.rmtree(folder)


def _free_ports(count):
    first = 17000 + os.getpid() % 500 * 20
    while True:
        try:
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            first += 20
        else:
            return first

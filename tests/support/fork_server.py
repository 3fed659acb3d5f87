"""Does the slow imports once, and forks for each command: `fork_server.py SOCKET PRELOAD`.

forking.py starts it. A request is a socket and the command's three streams. The command's
description arrives on that socket, and its process ID and then its exit code go back.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import pkgutil
import runpy
import socket
import subprocess
import sys
import tempfile
import types
import weakref
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

_CLONE_NEWNET = 0x40000000


def preload(level):
    gc.disable()
    import_modules_of("hucc_launch.submitting")
    # These two parsers are slow on their first use.
    OverridesParser.create().parse_overrides(["a/b=c,d", "+e.f=0.1", "g='h'", "i=range(1,2)"])
    OmegaConf.to_container(OmegaConf.create({"a": {"b": 0}, "c": "${a.b}/${a.b}"}), resolve=True)
    if level in ("config", "torch"):
        importlib.import_module("hucc.cli.train")
    if level == "torch":
        importlib.import_module("hucc.hydra_ext.preloading").preload()
    for finalizer in list(weakref.finalize._registry):
        finalizer.atexit = False  # or each command would unregister all of torch's operators
    gc.freeze()  # or a collection would copy every page that the commands share
    gc.enable()


def import_modules_of(package):
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


def serve(requests):
    """Returns only in the process of a command, with its description."""
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            return fork_and_report(socket.socket(fileno=descriptors[0]), descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def fork_and_report(channel, streams):
    """Stays behind as the command's parent, since only a parent learns an exit code."""
    with channel:
        command = json.loads(channel.recv(1 << 20))
        pid = os.fork()
        if pid == 0:
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
        for stream in streams:
            os.close(stream)
        if pid == 0:
            return command
        with contextlib.suppress(ConnectionError):
            channel.send(b"%d" % pid)
            channel.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)


def isolate():
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def become(arguments, env, cwd, is_isolated, umask, cpus):
    """Does what a new interpreter would do with these arguments."""
    if is_isolated:
        isolate()
    os.chdir(cwd)
    os.umask(umask)
    os.sched_setaffinity(0, cpus)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if env.get("PYTHONPATH"):
        sys.path[:0] = map(os.path.abspath, env["PYTHONPATH"].split(os.pathsep))
    sys.orig_argv = [sys.executable, *arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = ["-m", *rest]
            sys.path.insert(0, str(Path.cwd()))
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            sys.path.insert(0, "")
            exec(compile(code, "<string>", "exec"), vars(main))
        case [script, *_]:
            sys.argv = list(arguments)
            sys.path.insert(0, str(Path(script).resolve().parent))
            main.__file__ = str(Path(script).absolute())
            exec(compile(Path(script).read_bytes(), main.__file__, "exec"), vars(main))


if __name__ == "__main__":
    preload(sys.argv[2])
    become(**serve(socket.socket(fileno=int(sys.argv[1]))))

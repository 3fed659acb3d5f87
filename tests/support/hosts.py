"""Debian's sshd on loopback, with its own keys and config, and an account that only it knows.

It has a mount namespace, so the machine's accounts stay as they are. There the account also sees
this Python in the server's folder, since the real one may lie in root's home.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from helpers import ROOT, run, wait_until

UID = 64222
_SSHD = "/usr/sbin/sshd"
_SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/key.pub
AuthenticationMethods publickey
Banner {folder}/banner
PidFile none
StrictModes no
SetEnv LD_LIBRARY_PATH={folder}/python/lib
"""
_CLIENT = """\
Host cluster
    User root
Host *
    HostName 127.0.0.1
    Port {port}
    User guest
    IdentityFile {folder}/key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    GlobalKnownHostsFile none
    StrictHostKeyChecking accept-new
    BatchMode yes
    RequestTTY force
"""
_START = """\
mount -t tmpfs none /run && mkdir /run/sshd && mount --bind passwd /etc/passwd &&
mount --bind -o ro "$1" python && mount --bind -o ro "$2" site-packages &&
exec "$3" -D -f "$PWD/sshd_config" -E "$PWD/log"
"""


class Server:
    """`box` is the account guest, which has the launcher alone. `cluster` is root, for SLURM."""

    def __init__(self):
        if os.geteuid() or not (Path(_SSHD).exists() and shutil.which("rsync")):
            pytest.skip("needs root, openssh-server and rsync")
        self.folder = folder = Path(tempfile.mkdtemp(prefix="ssh"))  # short, as it holds sockets
        self.home, self.python = folder / "guest", folder / "venv" / "bin" / "python"
        folder.chmod(0o755)
        for name in ("guest", "root", "python", "site-packages", "venv/bin"):
            (folder / name).mkdir(parents=True)
        os.chown(self.home, UID, UID)
        self._install()
        with socket.create_server(("127.0.0.1", 0)) as free:
            facts = {"port": free.getsockname()[1], "folder": folder}
        for name in ("host_key", "key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
        files = {
            "sshd_config": _SERVER.format(**facts),
            "ssh_config": _CLIENT.format(**facts),
            "banner": "Authorised use only.\n",
            "shell": '#!/bin/sh\nprintf "Welcome"; echo "Quota" >&2; exec /bin/dash "$@"\n',
            "passwd": f"root:*:0:0::{folder}/root:/bin/bash\n"
            f"guest:*:{UID}:{UID}::{self.home}:{folder}/shell\nsshd:*:1:1::/run/sshd:/bin/false\n",
            "log": "",
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        (folder / "shell").chmod(0o755)
        seen = sys.base_prefix, sysconfig.get_path("purelib"), _SSHD
        self._sshd = subprocess.Popen(["unshare", "-m", "sh", "-c", _START, "-", *seen], cwd=folder)
        wait_until(lambda: "listening" in (folder / "log").read_text(), timeout_s=30)

    def _install(self):
        name = f"python{sysconfig.get_python_version()}"
        self.python.symlink_to(self.folder / "python" / "bin" / name)
        (self.folder / "venv" / "pyvenv.cfg").write_text(f"home = {self.folder}/python/bin\n")
        self.packages = self.folder / "venv" / "lib" / name / "site-packages"
        for package in ("hucc_launch", "hydra_plugins"):
            shutil.copytree(ROOT / "launch" / package, self.packages / package)
        (self.packages / "others.pth").write_text(f"{self.folder}/site-packages\n")

    def connect(self, project):
        """Gives a project's commands this server's ssh config, and a profile for `box`."""
        project.shim("ssh", f'exec $real -F {self.folder}/ssh_config "$@"')
        own = project.sweep.parent
        project.env |= {"XDG_RUNTIME_DIR": str(self.folder), "XDG_CACHE_HOME": str(own / "cache")}
        self.profile(project, "box", f"setup: PATH={self.python.parent}:$PATH")

    def profile(self, project, host, text):
        path = Path(project.env["XDG_CONFIG_HOME"], "hucc", "hosts", f"{host}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")

    def cut(self):
        """Kills the shared connections."""
        for path in self.folder.glob("hucc-*/*"):
            asked = "ssh", "-F", self.folder / "ssh_config", "-S", path, "-O", "check", "box"
            if found := re.search(r"pid=(\d+)", run(*asked, check=False).stderr):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(found[1]), signal.SIGKILL)

    def close(self):
        self.cut()
        self._sshd.terminate()
        self._sshd.wait()
        shutil.rmtree(self.folder)

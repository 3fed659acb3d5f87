"""Copies the project to a host, and runs the sweep's own command there."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from hucc_launch.common.files import write_text
from hucc_launch.common.machine import git_commit
from hucc_launch.common.secrets import keyed_digest, user_key
from hucc_launch.common.text import PROGRAM
from hucc_launch.jobs.sources import Sources, is_installed
from hucc_launch.planning.app import entry_of
from hucc_launch.remote.commands import printer
from hucc_launch.remote.host import Host
from hucc_launch.remote.project import Project


def submit(master: DictConfig, task: Callable[..., Any], needs_results: bool) -> int:
    """Returns the command's exit code. Nothing is resolved here, so no variable's value is sent."""
    keys = master.hydra.launcher
    host = Host(str(keys.host))
    sources = Sources.of(entry_of(task, 0), list(keys.snapshot_exclude))
    configs = (each for each in master.hydra.runtime.config_sources if each.schema == "file")
    sources.config_folders = [str(Path(each.path).resolve()) for each in configs]
    project = Project(sources, keys.snapshot_max_mb, str(Path.cwd()))
    host.packages = project.packages
    words = [_as_there(word, project) for word in sys.orig_argv[1:]]
    if is_script := Path(words[0]).is_file() and is_installed(Path(words[0]).resolve()):
        words[0] = Path(words[0]).name

    # Until the command's end has been seen, a repeat has the same token, and so the same folder.
    note = _unfinished() / keyed_digest(user_key(), [host.name, str(Path.cwd()), words])
    is_repeat = note.exists()
    token = note.read_text() if is_repeat else os.urandom(8).hex()
    project.send(host, token)
    if is_repeat:
        print("This command was interrupted before, and goes on in the same folder.", flush=True)
    write_text(note, token)
    arguments = {
        "token": token,
        "recipe": project.recipe,
        "import_path": project.import_path,
        "words": words,
        "is_installed": is_script,
        "is_exclusive": needs_results,  # such a sweeper would propose its trials twice
        "commit": git_commit(),
    }
    try:
        code = host.run("submit", arguments, printer(host))
    except KeyboardInterrupt:
        print(f"The sweep goes on. To end it: {PROGRAM} cancel {host.name}:DIR", file=sys.stderr)
        return 130
    if code == 0 or not (is_repeat or code > 128):
        note.unlink(missing_ok=True)
    return code


def _as_there(word: str, project: Project) -> str:
    """Makes the path of a script or a config folder relative, so that it leads to the copy."""
    option, equals, path = word.partition("=") if word.startswith("--") else ("", "", word)
    if path.startswith("/") and project.holds(real := Path(path).resolve()):
        return f"{option}{equals}{os.path.relpath(real)}"
    return word


def _unfinished() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    (folder := state / "hucc" / "unfinished").mkdir(0o700, parents=True, exist_ok=True)
    return folder

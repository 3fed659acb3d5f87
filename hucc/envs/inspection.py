"""Finds an env's spaces and memory use before a run starts, so the launcher can plan a sweep."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from hucc.core.errors import HuccError
from hucc.core.spaces import Layout, Spaces
from hucc.envs.config import EnvConfig
from hucc.envs.vector import VectorEnv
from hucc.envs.wrappers.chain import WrapperStack
from hucc_launch.common.errors import last_line
from hucc_launch.common.machine import resident_bytes

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from {} import _serve; _serve(sys.argv[1])"


class EnvFacts(NamedTuple):
    spaces: Spaces
    stacks: tuple[str, ...]  # the fields that are stacks of frames
    step_bytes: int  # the size of one observation in the replay, after hucc's wrappers
    # These two are measured only by `inspect_in_subprocess`.
    instance_bytes: int = 0  # the memory of each additional env in a process
    process_bytes: int = 0  # the memory of a process that has imported the env but built none


def inspect_in_process(config: EnvConfig) -> EnvFacts:
    """Inspects the env by building one instance in this process."""
    with _one_env(config) as envs:
        spaces, stacks = envs.spaces, envs.stacks
    chain = WrapperStack(config.batch_wrappers, spaces).chain(1, False, stacks)
    fields = Layout(chain.spaces.observation).fields.items()
    stored = (f.bytes // (f.shape[0] if name in chain.stacks else 1) for name, f in fields)
    return EnvFacts(spaces, stacks, sum(stored))


def inspect_in_subprocess(config: EnvConfig, timeout_s: float) -> EnvFacts:
    """Inspects the env in a subprocess, because a user's env may hang or crash on a login node.

    Raises:
        HuccError: The env failed or timed out. The message is a clause about a sweep's runs ("their
            env ..."), which the launcher inserts as the reason in a warning.
    """
    with tempfile.TemporaryDirectory() as folder:
        file, errors = Path(folder, "env.pickle"), Path(folder, "errors.txt")
        file.write_bytes(pickle.dumps(config))
        with errors.open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-c", _BOOT.format(__name__), file, *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )
        try:
            code = process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise HuccError("their env takes too long to start here") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # also kills any simulator it started
            process.wait()
        if code:
            cause = last_line(errors.read_bytes()) or f"exit code {code}"
            raise HuccError(f"their env does not start here ({cause})")
        facts: EnvFacts = pickle.loads(file.read_bytes())
    return facts


def _one_env(config: EnvConfig) -> contextlib.closing[VectorEnv]:
    if getattr(config, "workers", 0):
        config = config.model_copy(update={"workers": 0})
    return contextlib.closing(config.build(1))


def _serve(file: str) -> None:
    config = pickle.loads(Path(file).read_bytes())
    with _one_env(config):  # the first instance also loads the modules and data that all share
        with_one = resident_bytes(private=True)
        with _one_env(config):
            instance = max(0, resident_bytes(private=True) - with_one)
    facts = inspect_in_process(config)._replace(
        instance_bytes=instance, process_bytes=with_one - instance
    )
    Path(file).write_bytes(pickle.dumps(facts))

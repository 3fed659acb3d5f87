"""Starts or joins a Ray cluster, with token authentication."""

import contextlib
import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hucc.config.sections import RayConfig
from hucc.core.errors import ConfigError
from hucc.core.extras import require_ray
from hucc_launch.common.errors import one_line

log = logging.getLogger(__name__)

_STORE_BYTES = 1 << 30  # a private Ray's object store; the default is a third of the memory
_MODE, _TOKEN, _TOKEN_PATH = "RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"
_DEFAULT_TOKEN_FILE = "~/.ray/auth_token"
# Despite its name, a value of 0 keeps Ray on loopback on Linux too.
_ALLOW_CLUSTER = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


@contextlib.contextmanager
def connected(config: RayConfig, cpus_each: int) -> Iterator[Any]:
    """Connects to Ray and yields the `ray` module. An existing connection is used and left open."""
    require_ray()
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if ray.is_initialized():
        yield ray
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(_using_token(ray, _token_variables(config.address)))
        if not config.address:
            stack.enter_context(_on_loopback(ray))
        stack.callback(ray.shutdown)
        if config.address:
            _join(ray, config.address)
        else:
            _start(ray, config, cpus_each)
        yield ray


def _start(ray: Any, config: RayConfig, cpus_each: int) -> None:
    try:
        ray.init(
            "local",
            logging_level=logging.ERROR,
            num_cpus=config.workers * cpus_each,
            include_dashboard=False,
            object_store_memory=_STORE_BYTES,
        )
    except (ConnectionError, ValueError) as error:
        raise ConfigError(f"actors.ray: cannot start a private Ray: {one_line(error)}") from None
    found = ray.cluster_resources().get("GPU", 0)
    if config.workers * config.gpus > found:
        raise ConfigError(
            f"actors.ray.gpus: {config.workers} workers need {config.workers * config.gpus:g} "
            f"GPUs, and this machine has {found:g}. Lower actors.ray.gpus or actors.ray.workers."
        )


def _join(ray: Any, address: str) -> None:
    try:
        _try_token(ray, address)
        ray.init(address, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise ConfigError(f"actors.ray.address: {_explain_refusal(address)}") from None
    except (ConnectionError, ValueError) as error:
        raise ConfigError(
            f"actors.ray.address: cannot reach Ray at {address}: {one_line(error)}"
        ) from None


def _try_token(ray: Any, address: str) -> None:
    """Raises Ray's AuthenticationError at once if the cluster will not accept this process.

    Before Ray 2.61, `ray.init` retries a refused token for 20 s and then reports only that it
    could not connect. Any other failure is left for `ray.init` to retry and report.
    """
    try:
        # This check comes first because a request without a required token aborts the process.
        ray._private.worker.ensure_token_if_auth_enabled(create_token_if_missing=False)
        if "://" not in address:
            resolved = ray._private.services.canonicalize_bootstrap_address(address)
            ray._raylet.GcsClient(address=resolved)
    except ray.exceptions.AuthenticationError:
        raise
    except Exception as error:
        log.debug("The token could not be checked in advance: %s", one_line(error))


def _explain_refusal(address: str) -> str:
    remedy = f"Put the cluster's token in {_TOKEN}, or in a file that {_TOKEN_PATH} names."
    if (mode := os.environ.get(_MODE) or "token").lower() != "token":
        return f"Ray at {address} needs a token, but {_MODE} is {mode}. Unset {_MODE}. {remedy}"
    source = _token_source()
    cause = f"did not accept the token in {source}" if source else "needs a token, and none is set"
    return f"Ray at {address} {cause}. {remedy} If the cluster uses no token, set {_MODE}=disabled."


def _token_variables(address: str | None) -> dict[str, str]:
    """Returns the variables to add to the user's own, so that Ray uses a token.

    Only for a cluster that it joins may the user choose another mode.
    """
    if address and (os.environ.get(_MODE) or "token").lower() != "token":
        return {}
    source = _token_source()
    if source == _TOKEN_PATH and not _holds_text(path := os.environ[_TOKEN_PATH]):
        # Some versions of Ray would abort the process.
        raise ConfigError(
            f"actors.ray.address: {_TOKEN_PATH} names {path}, which is empty or cannot be read. "
            f"Put the token in that file, or unset {_TOKEN_PATH}."
        )
    if not address and source not in (_TOKEN, _TOKEN_PATH):
        # Without a token in the environment, Ray would save one in the user's home folder.
        return {_MODE: "token", _TOKEN: secrets.token_hex(32)}
    # Before Ray 2.61, a token is not always sent unless the mode is set too.
    return {_MODE: "token"}


def _token_source() -> str | None:
    """Returns the variable or file from which Ray will take its token, in Ray's own order."""
    for name in (_TOKEN, _TOKEN_PATH):
        if os.environ.get(name):
            return name
    return _DEFAULT_TOKEN_FILE if _holds_text(Path(_DEFAULT_TOKEN_FILE).expanduser()) else None


def _holds_text(path: str | Path) -> bool:
    try:
        return bool(Path(path).read_bytes().strip())
    except OSError:
        return False


@contextlib.contextmanager
def _using_token(ray: Any, variables: Mapping[str, str]) -> Iterator[None]:
    """Sets variables for Ray in this process and its children, and restores them afterwards."""

    def reload() -> None:
        # Ray caches the mode and the token for the life of the process, even across a shutdown.
        ray._raylet.Config.initialize("")
        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()

    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        reload()
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)
        reload()


@contextlib.contextmanager
def _on_loopback(ray: Any) -> Iterator[None]:
    """Binds a Ray started in the block to loopback, unless the user has set Ray's variable."""
    if _ALLOW_CLUSTER in os.environ:
        yield
        return
    # Ray's child processes read the variable, but this process read it when it imported Ray.
    constants = ray._private.ray_constants
    previous, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    os.environ[_ALLOW_CLUSTER] = "0"
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = previous
        os.environ.pop(_ALLOW_CLUSTER, None)


def worker_environment(cpus: int) -> dict[str, str]:
    """Returns the environment variables for a worker.

    The workers of a launched run import its code snapshot from the sweep's folder.
    """
    variables = {"HUCC_CPUS": str(cpus)}
    if path := os.environ.get("PYTHONPATH"):
        variables["PYTHONPATH"] = path
    return variables

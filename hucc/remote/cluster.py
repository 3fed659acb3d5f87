"""Starting Ray, or joining it."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

from hucc.config import RayConfig
from hucc.envs.extras import require_extra
from hucc.errors import ConfigError
from hucc_launch.errors import one_line

_STORE_BYTES = 1 << 30  # of a private Ray, whose own default is a third of the machine


@contextlib.contextmanager
def connected(config: RayConfig, cpus_each: int) -> Iterator[Any]:
    """The module `ray`. If the caller has connected already, that connection is used and kept."""
    require_extra("ray", "ray", "actors")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if config.address is None:  # for all its name, this keeps Ray on loopback on Linux too
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    if ray.is_initialized():
        yield ray
        return
    private = {
        "num_cpus": config.workers * cpus_each,
        "include_dashboard": False,
        "object_store_memory": _STORE_BYTES,
    }
    try:
        ray.init(
            config.address or "local",
            logging_level=logging.ERROR,
            **({} if config.address else private),
        )
    except (ConnectionError, ValueError) as error:
        raise ConfigError(
            f"actors.ray.address: cannot reach Ray at {config.address}: {one_line(error)}"
        ) from None
    try:
        found = ray.cluster_resources().get("GPU", 0)
        if config.address is None and config.workers * config.gpus > found:
            raise ConfigError(
                f"actors.ray.gpus: {config.workers} workers need {config.workers * config.gpus:g} "
                f"GPUs, and this machine has {found:g}. Lower it."
            )
        yield ray
    finally:
        ray.shutdown()


def worker_environment(cpus: int) -> dict[str, str]:
    """A launched run's workers import its frozen code, from the sweep's folder."""
    variables = {"HUCC_CPUS": str(cpus)}
    if path := os.environ.get("PYTHONPATH"):
        variables["PYTHONPATH"] = path
        if "HUCC_TREE" in os.environ:  # which only this node has
            variables["HUCC_TREE"] = f"{path.split(os.pathsep)[0]}/tree"
    return variables

import importlib.metadata
import importlib.util
import re

from hucc.core.errors import ConfigError


def require_extra(module: str, extra: str, key: str = "env") -> None:
    """Raises ConfigError unless `module`, which the pip extra `extra` provides, is installed."""
    if importlib.util.find_spec(module) is None:
        raise ConfigError(
            f"{key}: needs the extra {extra}, which is not installed. In hucc's folder, run: "
            f"pip install '.[{extra}]'"
        )


def require_ray() -> None:
    """Raises ConfigError unless a Ray with token authentication is installed."""
    require_extra("ray", "ray", "actors")
    version = importlib.metadata.version("ray")
    if [int(part) for part in re.findall(r"\d+", version)] < [2, 52]:
        raise ConfigError(
            f"actors: Ray {version} has no tokens, so any user who reaches its ports could run "
            "code as you. Run: pip install 'ray>=2.52'"
        )

import importlib.util

from hucc.core.errors import ConfigError


def require_extra(module: str, extra: str, key: str = "env") -> None:
    """Raises ConfigError unless `module`, which the pip extra `extra` provides, is installed."""
    if importlib.util.find_spec(module) is None:
        raise ConfigError(
            f"{key}: needs the extra {extra}, which is not installed. In hucc's folder, run: "
            f"pip install '.[{extra}]'"
        )

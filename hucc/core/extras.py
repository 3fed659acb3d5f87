import importlib.util

from hucc.core.errors import ConfigError


def require_extra(module: str, extra: str, key: str = "env") -> None:
    if importlib.util.find_spec(module) is None:
        raise ConfigError(
            f"{key}: it needs the extra {extra}. In hucc's folder, run: pip install '.[{extra}]'"
        )

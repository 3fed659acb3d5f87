import importlib.util

from hucc.errors import ConfigError


def require_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ConfigError(
            f"env: it needs the extra {extra}. In hucc's folder, run: pip install '.[{extra}]'"
        )

from hucc_launch.errors import LaunchError


class HuccError(LaunchError):
    """A fault whose message names the cause and the remedy."""


class ConfigError(HuccError, ValueError):
    """A setting that cannot work. The message starts with its key."""


class ActorError(HuccError):
    """An actor or an env raised, or is stuck."""


class EvaluationError(HuccError):
    """The evaluation raised, or is stuck."""


class DivergedError(HuccError):
    """A loss or a weight is no longer a number."""

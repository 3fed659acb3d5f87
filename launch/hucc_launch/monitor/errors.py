from hucc_launch.common.errors import LaunchError


class MonitorError(LaunchError):
    """The monitor cannot work, and trying again will not help."""

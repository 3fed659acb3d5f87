"""The polling interval and the message shared by the actor and evaluation watchdogs."""

# How long the main thread waits for another thread before it checks for errors and signals again.
POLL_S = 0.05


def stuck_message(who: str, stage: str, limit_s: float) -> str:
    return (
        f"{who} has been stuck for {limit_s:g} s while {stage}. "
        "If it is only slow, raise actors.stuck_after_s."
    )

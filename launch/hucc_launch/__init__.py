"""Run folders, for any Hydra app. Imports neither hucc nor torch."""

__all__: list[str] = []

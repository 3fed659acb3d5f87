"""Picks runs by their state and their settings."""

import functools
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from hucc_launch.common.errors import LaunchError, suggest
from hucc_launch.common.settings import digest, key_of
from hucc_launch.jobs.status import RunStatus


def with_settings(runs: Sequence[RunStatus], conditions: Sequence[str]) -> list[RunStatus]:
    """Returns the runs that meet every condition, each a KEY=VALUE or KEY=A,B as in a sweep."""
    wanted = [(key_of(each), _digests(each)) for each in conditions]
    settings = [_settings(run) for run in runs]
    known = {key for each in settings for key in each}
    for key, _ in wanted:
        if key not in known:
            raise LaunchError(f"{key}: no run here has this setting. {suggest(key, known)}")
    return [
        run
        for run, own in zip(runs, settings, strict=True)
        if all(own.get(key, set()) & values for key, values in wanted)
    ]


@functools.cache
def _digests(condition: str) -> set[str]:
    key, equals, text = condition.partition("=")
    if not (key and equals):
        raise LaunchError(f"{condition}: should have the form KEY=VALUE, or KEY=A,B for either.")
    try:
        parsed = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:  # such as a path with accents
        return {digest(text)}
    if not parsed.is_sweep_override():
        return {digest(parsed.value())}
    texts = parsed.sweep_string_iterator()
    return {value for each in texts for value in _digests(f"{key}={each}")}


def _settings(run: RunStatus) -> dict[str, set[str]]:
    """Returns the digests of each key's resolved value, and of the value that was typed."""
    found: dict[str, set[str]] = {}
    for key, value in run.folder.shown_settings(run.record).items():
        found[key] = {digest(value)}
        if key.endswith(".kind"):
            found[key.removesuffix(".kind")] = found[key]
    for line in (each for each in run.record.overrides if "=" in each):
        found[key_of(line)] = found.get(key_of(line), set()) | _digests(line)
    return found

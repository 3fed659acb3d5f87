"""Tells a search's seeds from its settings, and finds the keys that a confirmation changes."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.interpolation import dotted
from hucc_launch.common.settings import flat_items, is_seed, key_of
from hucc_launch.common.text import listed
from hucc_launch.folders.record import Lines
from hucc_launch.planning.composer import Composed

_LOOKS_LIKE_A_SEED = re.compile(r"(_seed|\bseeds|\brandom_state)$")
_REFERS_TO_A_SEED = re.compile(r"\$\{[\w.]*\bseed\}")


class Seeds(NamedTuple):
    named: Sequence[str]  # the seed keys, if the command or the app names them

    def among(self, overrides: Sequence[str]) -> Lines:
        return tuple(line for line in overrides if is_seed(key_of(line), self.named))

    def without(self, overrides: Sequence[str]) -> list[str]:
        return [line for line in overrides if not is_seed(key_of(line), self.named)]

    def refuse_lookalikes(self, swept: Iterable[str]) -> None:
        """A search or pruning that took a seed for a setting would choose the luckiest."""
        if not self.named and (key := next(filter(_LOOKS_LIKE_A_SEED.search, swept), None)):
            raise LaunchError(
                f"hydra.launcher.seed_keys: {key} may be a seed or a setting. Name the keys that "
                f"hold a run's seed, as in 'hydra.launcher.seed_keys=[{key}]'."
            )

    def to_change(self, seeds: Sequence[Lines], run: Composed) -> list[str]:
        """Returns the keys that get fresh seeds, each with any + that its override needs.

        Args:
            seeds: The overrides of seed keys, for each run of a trial.
            run: Any one of the runs.
        """
        written = {key_of(line): line.partition("=")[0] for line in seeds[0]}
        varied = [key_of(lines[0]) for lines in zip(*seeds, strict=True) if len(set(lines)) > 1]
        if keys := self.named or varied or (["seed"] if "seed" in written else []):
            return [written.get(key, key) for key in keys]
        texts = {dotted(path): str(text) for path, (text, _) in run.interpolations.texts.items()}
        found = [key for key, _ in flat_items(run.config) if is_seed(key)]
        keys = [key for key in found if not _REFERS_TO_A_SEED.search(texts.get(key, ""))]
        if len(keys) == 1:
            return [written.get(keys[0], keys[0])]
        has = f"several: {listed(keys)}" if keys else "none that is named `seed`"
        raise LaunchError(
            f"hydra.launcher.seed_keys: a confirmation changes the seed, and the config has {has}. "
            f"Name those to change, as in 'hydra.launcher.seed_keys=[{','.join(keys) or 'KEY'}]'."
        )

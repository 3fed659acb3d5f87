"""What the launcher is told about hucc's configs. Imports no torch."""

import functools
import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hucc.config import BUDGET_KEYS, INERT_KEYS, parse_config
from hucc.envs.extras import require_extra
from hucc.errors import ConfigError
from hucc.schema import load_object
from hucc_launch.planning.app import Needs, Rules
from hucc_launch.settings import digest

if TYPE_CHECKING:
    from hucc.spaces import Spaces

# For estimates: an item without its observation, a line of metrics in both formats, and the rest.
_ITEM_BYTES, _LINE_BYTES, _FOLDER_BYTES = 44, 800, 500_000


class RunRules(Rules):
    budget_keys = BUDGET_KEYS
    ignored_keys = INERT_KEYS
    declares_objective = True

    def validate(self, config: dict[str, Any]) -> dict[str, Any]:
        parsed = parse_config(config)
        parsed.env.check()
        if parsed.env.eval:
            parsed.env.for_evaluation().check()
        if parsed.env.is_harmless:
            from hucc.fitting import require_fit

            require_fit(parsed, _spaces(parsed.env.model_dump_json())[0])
        if parsed.actors.ray:
            require_extra("ray", "ray", "actors")
        if parsed.init_from and not Path(parsed.init_from).is_file():
            raise ConfigError(f"init_from: there are no weights at {parsed.init_from}.")
        if parsed.eval.function:
            load_object(parsed.eval.function, "eval.function")
        return parsed.to_dict()

    def lineage(self, config: dict[str, Any], overrides: Sequence[str]) -> str:
        """Parsing gives a key that is newer than the config its default."""
        try:
            return digest(self.identity(parse_config(config).to_dict()))
        except ConfigError:
            return "not one of today's"

    def extends(self, budget: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
        # Whether a higher goal is a harder one depends on the agent, so the run decides.
        goal_moved = budget["stop_at_return"] != earlier.get(
            "stop_at_return", budget["stop_at_return"]
        )
        return goal_moved or super().extends(budget, {**earlier, "stop_at_return": None})

    def needs(self, config: dict[str, Any]) -> Needs:
        actors, env = config["actors"], config["env"]
        per_device = (actors["threads_per_device"] or 0) * len(actors["devices"] or [None])
        acting = (per_device or actors["threads"]) * max(
            1, env.get("workers", 0), env.get("threads", 0)
        )
        if ray := actors["ray"]:
            acting = 1 if ray["address"] else acting * ray["workers"]
        devices = [config["device"], *(actors["devices"] or ())]
        gpus = [int(name.partition(":")[2] or 0) + 1 for name in devices if name.startswith("cuda")]
        return Needs(acting + (config["learner"]["threads"] or 1), max(gpus, default=None))

    def code_files(self, config: dict[str, Any]) -> list[str]:
        return _code_files(json.dumps(config["env"]))

    def disk_bytes(self, config: dict[str, Any]) -> tuple[int, int]:
        parsed = parse_config(config)
        row = _ITEM_BYTES + _observation_bytes(json.dumps(config["env"]))
        replay = row * min(parsed.max_steps, 2 * parsed.replay.capacity)  # for two checkpoints
        rest = _FOLDER_BYTES + _LINE_BYTES * parsed.max_steps // parsed.log.interval
        return rest + replay, rest + replay * parsed.keeps_replay


@functools.cache
def _code_files(env: str) -> list[str]:
    config = parse_config({"env": json.loads(env)}).env
    return [*config.code_files(), *config.for_evaluation().code_files()]


@functools.cache
def _spaces(env: str) -> tuple["Spaces", tuple[str, ...]]:
    """With the fields that are stacks."""
    with closing(parse_config({"env": json.loads(env)}).env.build(1)) as envs:
        return envs.spaces, envs.stacks


@functools.cache
def _observation_bytes(env: str) -> int:
    from hucc.envs.wrappers.chain import Wrapping
    from hucc.spaces import Layout

    (spaces, stacks), config = _spaces(env), parse_config({"env": json.loads(env)}).env
    chain = Wrapping(config.batch_wrappers, spaces).chain(1, False, stacks)
    fields = Layout(chain.spaces.observation).fields.items()
    return sum(f.bytes // (f.shape[0] if name in chain.stacks else 1) for name, f in fields)

"""Tells the launcher how to validate, identify and size hucc's configs, without importing torch."""

import functools
import json
import math
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hucc.agents.config import BuiltInConfig
from hucc.config import Config, parse_config
from hucc.config.continuing import budget_of, why_another_experiment, why_past_budget
from hucc.config.keys import BUDGET_KEYS, FORKABLE_AGENT_KEYS, RESOURCE_KEYS
from hucc.config.run import no_weights_at
from hucc.config.unused import ACTION_KEYS, env_facts, refuse_unused, unused_keys
from hucc.config.warm_start import RANDOM_START_KEYS
from hucc.core.errors import ConfigError, HuccError
from hucc.core.extras import require_ray
from hucc.core.run_weights import EARLIER_FOLDER, following
from hucc.core.schema import load_object
from hucc.envs.config import EnvConfig
from hucc.hydra_ext.composition import keys_in, keys_set_by
from hucc.hydra_ext.suggestions import explain_misspelling
from hucc.training.precision import check_actor_precision
from hucc_launch.common.errors import one_line
from hucc_launch.common.needs import Needs
from hucc_launch.common.rules import Rules
from hucc_launch.common.settings import digest, flat_items
from hucc_launch.folders.record import State
from hucc_launch.folders.run_folder import RunFolder

if TYPE_CHECKING:
    from hucc.core.spaces import Spaces
    from hucc.envs.inspection import EnvFacts

# Sizes for estimating disk use: a replay item without its observation, a line of metrics in both
# JSON and TensorBoard form, and the rest of a run folder.
_ITEM_BYTES, _LINE_BYTES, _FOLDER_BYTES = 44, 800, 500_000
# The templates in sweep folders of format 1 name the log handler by this path.
_FORMAT_1_HANDLER = "hucc.records.display.ConsoleHandler"
# The time limit for starting one of the user's envs at submission. Once the inspections have taken
# this long in total, no more envs are started.
_INSPECTION_S = 30.0
# What these keys meant in a stored config depends on its env, or on its release. So they are
# compared only once a stored run has been found by its other keys.
_NOT_IN_LINEAGE = (
    *(*ACTION_KEYS, "agent.vdn", "env.team", "env.mask_from_info"),
    *("env.autoreset_mode", "env.wrappers_end_episodes"),
)
_MAXIMIZES = {
    **dict.fromkeys(("eval/return", "eval/goal_rate", "train/episode_return"), True),
    **dict.fromkeys(("eval/exploitability", "train/loss", "step", "time"), False),
}


class RunRules(Rules):
    budget_keys = BUDGET_KEYS
    ignored_keys = RESOURCE_KEYS
    seed_keys = ("seed",)
    stage_keys = ("init_from", "agent.skills")
    maximizes = _MAXIMIZES
    knows_new_keys = True
    compares_budgets = True
    tasks_change_result = True
    declares_objective = True
    warm_start = True
    immutable_files = ("checkpoints/*", "videos/*")

    def __init__(self, budget_keys: Sequence[str] = (), ignored_keys: Sequence[str] = ()) -> None:
        super().__init__(budget_keys, ignored_keys)
        self.describe_sweep = _write_hparams_columns
        self._needs: dict[str, Needs] = {}
        self._inspected: dict[str, EnvFacts | HuccError] = {}
        self._fitting_datasets: set[tuple[str, str]] = set()  # each with its env
        self._last_parsed: tuple[dict[str, Any], Config] | None = None
        self._inspection_s = _INSPECTION_S  # the time left for inspections

    def validate(self, config: dict[str, Any]) -> dict[str, Any]:
        return self.validate_after(config, {})

    def validate_after(self, config: dict[str, Any], earlier: Mapping[str, Path]) -> dict[str, Any]:
        with following(earlier):
            parsed = parse_config(config)
        check_actor_precision(parsed)
        parsed.env.check()
        if parsed.env.eval:
            parsed.env.for_evaluation().check()
        if parsed.env.is_safe_to_build:
            from hucc.config.compatibility import require_compatible

            require_compatible(parsed, env_facts(parsed).spaces)
        if parsed.replay.dataset_rows:
            self._check_dataset(parsed)
        if parsed.actors.ray:
            require_ray()
        settings = dict(flat_items(parsed.to_dict()))
        for key in self.stage_keys:
            name = settings.get(key)
            if name and not (key in earlier or EARLIER_FOLDER in name or Path(name).is_file()):
                raise ConfigError(f"{key}: {no_weights_at(Path(name))}")
        if stages := {key: earlier[key] for key in self.stage_keys if key in earlier}:
            from hucc.hydra_ext.earlier_stage import require_fitting_stages

            require_fitting_stages(parsed, stages, self._spaces_of)
        model = parsed.model  # hucc's own layers all have biases
        parsed.optim.check(has_biases=":" not in model.kind and not model.modules)
        if parsed.eval.function:
            load_object(parsed.eval.function, "eval.function")
        for callback in parsed.callbacks:
            callback.check()
        if isinstance(parsed.agent, BuiltInConfig):
            parsed.agent.check_learner()
        self._last_parsed = parsed.to_dict(), parsed
        return self._last_parsed[0]

    def _check_dataset(self, config: Config) -> None:
        from hucc.config.datasets import require_fitting
        from hucc.replay.episodes import open_dataset

        name = str(config.replay.dataset)
        key = name, config.env.model_dump_json()
        if EARLIER_FOLDER not in name and key not in self._fitting_datasets:
            require_fitting(config, open_dataset(name), self._spaces_of(config))
            self._fitting_datasets.add(key)

    def implied(self, config: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
        if not config["init_from"]:
            return config
        return parse_config(config, asked=keys_in(overrides)).to_dict()

    def _spaces_of(self, config: Config) -> "Spaces | None":
        if config.env.is_safe_to_build:
            return env_facts(config).spaces
        try:
            return self._inspect(config.env).spaces
        except HuccError:
            return None

    def check_population(self, config: dict[str, Any], keys: Sequence[str], interval: int) -> None:
        parsed = parse_config(config)
        if fixed := [key for key in keys if not parsed.may_change_in_fork(key)]:
            own = [f"agent.{name}" for name in FORKABLE_AGENT_KEYS if name in config["agent"]]
            raise ConfigError(
                f"{fixed[0]}: a fork cannot change this key. With search=pbt, vary the keys under "
                f"optim, or {', '.join(own)}."
            )
        if (parsed.eval.interval or math.inf) > interval:
            raise ConfigError(
                f"eval.interval: search=pbt compares runs every {interval:,} steps, by their "
                "evaluations. Set it to at most that, or raise hydra.sweeper.pbt_interval."
            )

    def maximizes_own(self, config: dict[str, Any]) -> bool | None:
        is_built_in = isinstance(parse_config(config).agent, BuiltInConfig)
        return config["agent"]["kind"] != "rebel" if is_built_in else None

    def decides_other_keys(self, key: str) -> bool:
        return key.startswith(("model.", "optim.")) and key.endswith(".kind")

    def explain(self, error: BaseException) -> str | None:
        return explain_misspelling(error)

    @classmethod
    def upgrade_template(cls, config: Any) -> None:
        for handler in config.hydra.job_logging.get("handlers", {}).values():
            if handler.get("class") == _FORMAT_1_HANDLER:
                handler["class"] = "hucc.training.metrics.display.ConsoleHandler"

    @classmethod
    def preload(cls) -> None:
        from hucc.hydra_ext.preloading import preload

        preload()

    def identity(self, config: dict[str, Any], also_ignored: Sequence[str] = ()) -> dict[str, Any]:
        env = config.get("env", {})
        if "team" not in env and not env.get("mask_from_info"):  # then false was the default
            also_ignored = [*also_ignored, "env.mask_from_info"]
        return super().identity(config, also_ignored)

    def lineage(self, config: dict[str, Any], overrides: Sequence[str]) -> str:
        """Returns a digest that is stable when keys are added, since parsing fills defaults."""
        try:
            parsed = parse_config(config)
        except ConfigError:
            return "not one of today's"
        ignored = [*unused_keys(parsed), *_NOT_IN_LINEAGE]
        if parsed.init_from:  # warm starts once began at random, and the command should say so
            ignored += RANDOM_START_KEYS
        identity = self.identity(parsed.to_dict(), ignored)
        return digest([identity, bool(config["env"].get("mask_from_info"))])

    def budget(self, config: dict[str, Any]) -> dict[str, Any]:
        return super().budget(config) | budget_of(self._parsed(config))

    def extends(self, budget: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
        # Whether a higher stop_at_return is harder to reach depends on the agent's objective. So
        # any change counts as an extension, and the run decides whether to train further.
        goal = budget["stop_at_return"]
        amounts = {key: budget[key] for key in self.budget_keys if key != "stop_at_return"}
        return goal != earlier.get("stop_at_return", goal) or super().extends(amounts, earlier)

    def why_another_run(self, config: dict[str, Any], folder: Path) -> str | None:
        run = RunFolder(folder)
        if not (saved := run.config()):
            return None
        now, then = parse_config(config), parse_config(saved)
        if reason := why_another_experiment(now, then, folder):
            return reason
        is_larger = self.extends(self.budget(config), self.budget(saved))
        is_left_as_it_is = run.record().state is State.DONE and not is_larger
        return None if is_left_as_it_is else why_past_budget(now, then, folder)

    def unused_keys(self, config: dict[str, Any]) -> list[str]:
        return list(unused_keys(self._parsed(config), inspects_env=True))

    def check_command(self, configs: Sequence[dict[str, Any]], overrides: Collection[str]) -> None:
        refuse_unused(keys_set_by(overrides, parse_config(configs[0])), map(parse_config, configs))
        if all(map(_ends_within_warmup, map(parse_config, configs))):
            raise ConfigError(
                "replay.warmup: every run would reach max_steps within its warm-up, and so make no "
                "update and have no score. Raise max_steps, or lower replay.warmup."
            )

    def _parsed(self, config: dict[str, Any]) -> Config:
        """Returns the typed config. The launcher asks several things about one run in a row."""
        if not self._last_parsed or self._last_parsed[0] is not config:
            self._last_parsed = config, parse_config(config)
        return self._last_parsed[1]

    def needs(self, config: dict[str, Any], sizes_memory: bool) -> Needs:
        # An agent's float settings affect a run's size only by being zero or not, so the cache key
        # ignores their values.
        agent = {k: bool(v) if isinstance(v, float) else v for k, v in config["agent"].items()}
        key = json.dumps([config | {"seed": None, "optim": None, "agent": agent}, sizes_memory])
        if key not in self._needs:
            self._needs[key] = self._estimate(parse_config(config), sizes_memory)
        return self._needs[key]

    def _estimate(self, config: Config, sizes_memory: bool) -> Needs:
        from hucc.hydra_ext.sizing import needs_of

        try:
            if config.env.is_safe_to_build:
                return needs_of(config, env_facts(config))
            return needs_of(config, self._inspect(config.env) if sizes_memory else None)
        except ConfigError:
            raise
        except Exception as error:  # for example, a user's model may not support the meta device
            reason = (
                str(error)
                if type(error) is HuccError
                else f"the estimate failed ({one_line(error)})"
            )
            return needs_of(config, None)._replace(unknown_memory=reason)

    def _inspect(self, env: EnvConfig) -> "EnvFacts":
        from hucc.envs.inspection import inspect_in_subprocess

        if (key := env.model_dump_json()) not in self._inspected:
            start = time.monotonic()
            try:
                if self._inspection_s <= 0:
                    raise HuccError("starting all their envs here would take too long")
                self._inspected[key] = inspect_in_subprocess(env, _INSPECTION_S)
            except HuccError as error:
                self._inspected[key] = error
            self._inspection_s -= time.monotonic() - start
        if isinstance(found := self._inspected[key], HuccError):
            raise found
        return found

    def code_files(self, config: dict[str, Any]) -> list[str]:
        return _code_files(json.dumps(config["env"]))

    def disk_bytes(self, config: dict[str, Any]) -> tuple[int, int]:
        parsed = parse_config(config)
        row = _ITEM_BYTES + env_facts(parsed).step_bytes
        replay = row * min(parsed.max_steps, 2 * parsed.replay.capacity)  # for two checkpoints
        replay = 0 if parsed.replay.is_offline else replay
        rest = _FOLDER_BYTES + _LINE_BYTES * parsed.max_steps // parsed.log.interval
        return rest + replay, (rest + replay if parsed.keeps_replay else rest)


def _ends_within_warmup(config: Config) -> bool:
    """Whether that is certain. Only for some agents is a step known to make one item at most."""
    agent = config.agent
    is_known = isinstance(agent, BuiltInConfig) and agent.has_replay and not agent.plays_teams
    is_known = is_known and not config.replay.is_offline
    return is_known and not config.final_updates and config.max_steps < config.replay.warmup


def _write_hparams_columns(
    folder: Path, runs: Sequence[dict[str, Any]], swept: Sequence[str]
) -> None:
    from hucc.core.tensorboard import write_columns

    first = [name for key in swept for name in (key, f"{key}.kind")]
    write_columns(folder, [run for run in runs if run], first)


@functools.cache
def _code_files(env: str) -> list[str]:
    config = parse_config({"env": json.loads(env)}).env
    return [*config.code_files(), *config.for_evaluation().code_files()]

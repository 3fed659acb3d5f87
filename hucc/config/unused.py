"""Finds the keys that a run's other settings leave without effect, and refuses to set them."""

import functools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from hucc.agents.ppo.config import PpoConfig
from hucc.agents.sac.config import ActorCriticConfig
from hucc.config.groups import AGENTS
from hucc.config.run import Config, ConfigLike, parse_config, resolved
from hucc.config.sections import ActorsConfig
from hucc.core.errors import ConfigError
from hucc.envs.config import GymConfig
from hucc_launch.common.settings import flat_items, is_under

if TYPE_CHECKING:
    from hucc.envs.inspection import EnvFacts

REPLAY_KEYS = ("replay", "actors.sync_interval", "final_updates", "checkpoint.keep_replay")
# Only a run that steps envs for training uses these.
_ACTING_KEYS = (
    *("replay.capacity", "replay.warmup", "replay.samples_per_insert", "replay.updates_per_step"),
    *(f"actors.{name}" for name in ActorsConfig.model_fields if name != "stuck_after_s"),
    "checkpoint.keep_replay",
)
_EXPLORATION_KEYS = ("agent.random_steps", "agent.noise", "agent.epsilon", "agent.epsilon_spread")
_OFFLINE = "replay.dataset_share is 1, and so no env is stepped for training"
# Whether these have an effect depends on the env's actions.
ACTION_KEYS = ("agent.initial_log_std", "agent.action_limit")
# At 0 or false, these say what is true of a run that does not use them.
_OFF_AT_ZERO = (
    *("final_updates", "checkpoint.keep_replay", "replay.alpha", "replay.beta", "replay.prefetch"),
    *("agent.epsilon_spread", "agent.consistency_weight", "agent.noise_share"),
    "agent.random_steps",
)


def unused_keys(config: Config, inspects_env: bool = False) -> dict[str, str]:
    """Returns each key that has no effect, nor have the keys under it, with the reason.

    With `inspects_env`, this builds the env if that is known to be quick and safe.
    """
    found = [*_of_the_run(config)]
    # A user's agent or learner may read any of the agent's keys.
    if config.agent.kind in AGENTS and not getattr(config.agent, "learner", None):
        found += _of_the_agent(config)
        if inspects_env and config.env.is_safe_to_build:
            found += _of_the_actions(config)
        found += (([key], reason) for key, reason in config.agent.unused_keys().items())
    unused: dict[str, str] = {}
    for keys, reason in found:
        unused |= {key: reason for key in keys if not is_under(key, unused)}
    return unused


def changed_replay_keys(config: Config) -> list[str]:
    """Returns the keys that only an agent with a replay uses, where they are not the defaults."""
    return [key for key in config.keys_that_differ(parse_config({})) if is_under(key, REPLAY_KEYS)]


def refuse_unused(keys: Collection[str], runs: Iterable[Config]) -> None:
    """Raises ConfigError if none of a command's runs uses one of the keys that the command sets."""
    faults: dict[str, str] = {}
    for config in runs:
        unused = unused_keys(config, inspects_env=any(key in keys for key in ACTION_KEYS))
        if not (keys := [key for key in keys if is_under(key, unused)]):
            return
        values = dict(flat_items(config.to_dict()))
        for key in keys:
            if key not in _OFF_AT_ZERO or values.get(key):
                reason = next(why for root, why in unused.items() if is_under(key, [root]))
                faults.setdefault(key, f"{key}: has no effect, because {reason}. Remove it.")
    if lines := [faults[key] for key in keys if key in faults]:
        raise ConfigError("\n".join(lines))


def refuse_unused_values(source: ConfigLike, config: Config) -> None:
    """Like `refuse_unused` for the settings that `config` was parsed from.

    These may list every key, so only values that differ from the defaults count as set.
    """
    if isinstance(source, Config):
        return
    given, _ = resolved(source)
    keys = [key for key, _ in flat_items(given)]
    unused = unused_keys(config, inspects_env=any(key in keys for key in ACTION_KEYS))
    if keys := [key for key in keys if is_under(key, unused)]:
        refuse_unused(config.keys_that_differ(parse_config(_without(given, keys))), [config])


def env_facts(config: Config) -> "EnvFacts":
    """Returns the spaces and sizes of an env that is safe to build. Each is built only once."""
    return _facts(config.env.model_dump_json())


@functools.cache
def _facts(env: str) -> "EnvFacts":
    from hucc.envs.inspection import inspect_in_process

    return inspect_in_process(parse_config({"env": json.loads(env)}).env)


def _of_the_run(config: Config) -> Iterator[tuple[Collection[str], str]]:
    env, replay, model, visdom = config.env, config.replay, config.model, config.visdom
    if not config.agent.has_replay:
        yield REPLAY_KEYS, f"agent={config.agent.kind} learns from rollouts, and has no replay"
    if not replay.dataset:
        yield ["replay.dataset_share"], "replay.dataset is null"
    elif not replay.dataset_share:
        yield ["replay.dataset"], "replay.dataset_share is 0"
    if replay.is_offline:
        yield _ACTING_KEYS, _OFFLINE
    if not config.init_from:
        yield ["init_parts"], "init_from is null"
    if not replay.alpha:
        yield ["replay.beta", "replay.beta_updates"], "the replay is uniform (replay.alpha is 0)"
    if replay.beta == 1:
        yield ["replay.beta_updates"], "replay.beta is 1 from the start"
    if isinstance(env, GymConfig) and not (env.vectorized or env.for_evaluation().vectorized):
        yield ["env.autoreset_mode"], "env.vectorized is false"
    if config.deterministic:
        yield ["replay.prefetch"], "deterministic is true"
    if config.actors.threads_per_device:
        yield ["actors.threads"], "actors.threads_per_device replaces it"
    optim = dict(flat_items(config.optim.to_dict(), "optim."))
    if not any(value for key, value in optim.items() if key.endswith(".lr_drops")):
        yield [key for key in optim if key.endswith(".lr_drop_factor")], "optim.lr_drops is empty"
    if model.kind in ("mlp", "d2rl") and not (model.modules or getattr(model, "hidden", ())):
        yield ["model.activation", "model.layer_norm"], "model.hidden is empty"
    if not config.video.enabled:
        yield ["video.interval_s"], "video.enabled is false"
    if not visdom.enabled:
        keys = [f"visdom.{name}" for name, _ in visdom if name != "enabled"]
        yield keys, "visdom.enabled is false"
    elif visdom.offline:
        yield ["visdom.host", "visdom.port"], "visdom.offline is true"


def _of_the_agent(config: Config) -> Iterator[tuple[Collection[str], str]]:
    """Yields the agent's keys that other groups turn off."""
    agent, is_uniform = config.agent, not config.replay.alpha
    if config.replay.is_offline:
        yield _EXPLORATION_KEYS, _OFFLINE
    if agent.kind == "r2d2" and is_uniform:
        yield ["agent.priority_max"], "the replay is uniform (replay.alpha is 0)"
    if agent.kind == "r2d2" and not config.env.is_team:
        yield ["agent.vdn"], "the env is not a team (env.team=true makes it one)"
    has_ladder = config.actors.envs > 1 or getattr(agent, "epsilon_rungs", None)
    if agent.kind in ("apex", "r2d2") and not (has_ladder or config.actors.threads_per_device):
        yield ["agent.epsilon_spread"], "the actors have only one env"
    if agent.kind == "efficientzero" and is_uniform:
        yield ["agent.first_priority"], "the replay is uniform (replay.alpha is 0)"
    if agent.kind == "efficientzero" and config.model.kind == "resnet":
        yield ["agent.state_width"], "the latent states of model=resnet are feature maps"


def _of_the_actions(config: Config) -> Iterator[tuple[Collection[str], str]]:
    if not isinstance(config.agent, PpoConfig | ActorCriticConfig):
        return
    from gymnasium.spaces import Box, flatten_space

    if not isinstance(actions := flatten_space(env_facts(config).spaces.action), Box):
        return
    if isinstance(config.agent, PpoConfig) and actions.low.dtype.kind != "f":
        yield ["agent.initial_log_std"], "the env's actions are discrete"
    if isinstance(config.agent, ActorCriticConfig) and actions.is_bounded():
        yield ["agent.action_limit"], "the env's actions have bounds of their own"


def _without(settings: Mapping[str, Any], keys: Collection[str], prefix: str = "") -> Any:
    return {
        name: _without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in settings.items()
        if f"{prefix}{name}" not in keys
    }

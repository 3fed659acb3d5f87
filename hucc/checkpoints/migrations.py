"""Gives a checkpoint's config the keys that it lacks, with the values that it was trained under.

Without `model.channel_axis`, the rule was "colours". Without `env.team`, R2D2 took an env for a
team if its spaces looked like one's. `_EARLIER_ENV` has the other keys.
"""

from collections.abc import Collection, Mapping
from typing import Any

from hucc.agents.r2d2.config import R2d2Config
from hucc.config import Config, parse_config
from hucc.config.warm_start import RANDOM_START_KEYS
from hucc.core.spaces import Layout, Spaces, rebuild_space, team_size
from hucc.envs.wrappers.chain import WrapperStack
from hucc.models.image_axes import channels_last
from hucc_launch.common.settings import is_under

_KEY, _IMAGE_MODELS = "channel_axis", ("cnn", "resnet")
_EARLIER_ENV = {
    "mask_from_info": False,
    "autoreset_mode": "next_step",
    "wrappers_end_episodes": True,
}


def saved_config(state: Mapping[str, Any]) -> Config:
    """Returns a checkpoint's config, given its keys "config" and "spaces"."""
    config = parse_config(state["config"], state.get("secrets"))
    config.require_values("model", "agent")
    lacking = config.env.to_dict().keys() - state["config"]["env"].keys()
    env = {key: value for key, value in _EARLIER_ENV.items() if key in lacking}
    model = _unset(state["config"]["model"])
    if not (model or lacking):
        return config
    inner = Spaces(*map(rebuild_space, state["spaces"]))
    layout = Layout(WrapperStack(config.env.batch_wrappers, inner).spaces.observation)
    if model and channels_last(layout, "auto") == channels_last(layout, "colours"):
        model = {}
    if "team" in lacking and was_taken_for_a_team(config, inner):
        env["team"] = True
    return config.with_changes({"model": model, "env": env})


def saved_device(state: Mapping[str, Any]) -> str:
    """Returns the type of the learner's device, given the keys "device", "config" and "random"."""
    had_gpu = state["config"]["device"] != "cpu" and state["random"] and state["random"]["cuda"]
    return state["device"] or ("cuda" if had_gpu else "cpu")


def was_taken_for_a_team(config: Config, inner: Spaces) -> bool:
    """Returns whether the first release made a team of an env with these spaces."""
    if not (isinstance(config.agent, R2d2Config) and config.agent.team):
        return False
    spaces = WrapperStack(config.env.batch_wrappers, inner).spaces
    shapes = [field.shape for field in Layout(spaces.observation).fields.values()]
    return {shape[:1] for shape in shapes} == {(team_size(spaces),)} and max(map(len, shapes)) > 1


def with_settings_of(earlier: Config, config: Config) -> Config:
    """Returns the config that resumes an earlier run, whose values it takes where it has none."""
    then, now = earlier.env.to_dict(), config.env.to_dict()
    shared = then.keys() & now.keys() & {"team", *_EARLIER_ENV}
    env = {key: then[key] for key in shared if now[key] is None}
    return with_axes_of(earlier, config.with_changes({"env": env}) if env else config)


def with_random_start_of(earlier: Config, config: Config, asked: Collection[str]) -> Config:
    """Returns the config that resumes a warm start which has begun at random, as all once did.

    `asked` are the keys that the user has set, which keep their values.
    """
    if not config.init_from:
        return config
    differing = [*earlier.warm_started(asked=()).keys_that_differ(config), *asked]
    keys = (key for key in RANDOM_START_KEYS if not any(is_under(x, [key]) for x in differing))
    then = earlier.agent.to_dict()
    names = then.keys() & {key.removeprefix("agent.") for key in keys}
    return config.with_changes({"agent": {name: then[name] for name in names}})


def with_axes_of(earlier: Config, config: Config) -> Config:
    """Returns `config`, with the earlier run's rule "colours" wherever it has "auto"."""
    changes = _inherited(earlier.model.to_dict(), config.model.to_dict())
    return config.with_changes({"model": changes}) if changes else config


def _unset(model: Mapping[str, Any]) -> dict[str, Any]:
    inner = {name: _unset(part) for name, part in model.items() if isinstance(part, Mapping)}
    own = {_KEY: "colours"} if model.get("kind") in _IMAGE_MODELS and _KEY not in model else {}
    return own | {name: part for name, part in inner.items() if part}


def _inherited(earlier: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    parts = ((name, part) for name, part in model.items() if isinstance(part, Mapping))
    inner = {name: _inherited(earlier.get(name, earlier), part) for name, part in parts}
    own = {_KEY: "colours"} if (earlier.get(_KEY), model.get(_KEY)) == ("colours", "auto") else {}
    return own | {name: part for name, part in inner.items() if part}

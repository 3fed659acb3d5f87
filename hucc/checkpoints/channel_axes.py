"""Keeps the settings with which a checkpoint was trained, where its config lacks their keys.

Without `model.channel_axis`, the rule was "colours". Without `env.mask_from_info`, a mask in the
info was ignored. Without `env.team`, R2D2 took an env for a team if its spaces looked like one's.
"""

from collections.abc import Mapping
from typing import Any

from hucc.agents.r2d2.config import R2d2Config
from hucc.config import Config, parse_config
from hucc.core.spaces import Layout, Spaces, rebuild_space, team_size
from hucc.envs.wrappers.chain import WrapperStack
from hucc.models.image_axes import channels_last

_KEY, _IMAGE_MODELS = "channel_axis", ("cnn", "resnet")
_ENV_KEYS = "mask_from_info", "team"


def saved_config(state: Mapping[str, Any]) -> Config:
    """Returns a checkpoint's config, given its keys "config" and "spaces"."""
    config = parse_config(state["config"], state.get("secrets"))
    config.require_values("model", "agent")
    lacking = config.env.to_dict().keys() & set(_ENV_KEYS) - state["config"]["env"].keys()
    model, env = _unset(state["config"]["model"]), dict[str, bool]()
    if not (model or lacking):
        return config
    inner = Spaces(*map(rebuild_space, state["spaces"]))
    spaces = WrapperStack(config.env.batch_wrappers, inner).spaces
    layout = Layout(spaces.observation)
    if model and channels_last(layout, "auto") == channels_last(layout, "colours"):
        model = {}
    if "mask_from_info" in lacking:
        env["mask_from_info"] = False
    if "team" in lacking and isinstance(config.agent, R2d2Config) and config.agent.team:
        shapes = [field.shape for field in layout.fields.values()]
        has_rows = {shape[:1] for shape in shapes} == {(team_size(spaces),)}
        if has_rows and max(map(len, shapes)) > 1:
            env["team"] = True
    return config.with_changes({"model": model, "env": env})


def with_settings_of(earlier: Config, config: Config) -> Config:
    """Returns the config that resumes an earlier run, whose values it takes where it has none."""
    then, now = earlier.env.to_dict(), config.env.to_dict()
    env = {key: then[key] for key in _ENV_KEYS if key in then.keys() & now and now[key] is None}
    return with_axes_of(earlier, config.with_changes({"env": env}) if env else config)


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

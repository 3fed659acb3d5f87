"""Keeps the image axes with which a checkpoint's weights were trained.

A checkpoint whose config has no `model.channel_axis` was trained with the rule "colours".
"""

from collections.abc import Mapping
from typing import Any

from hucc.config import Config, parse_config
from hucc.core.spaces import Layout, Spaces, rebuild_space
from hucc.envs.wrappers.chain import WrapperStack
from hucc.models.image_axes import channels_last

_KEY, _IMAGE_MODELS = "channel_axis", ("cnn", "resnet")


def saved_config(state: Mapping[str, Any]) -> Config:
    """Returns a checkpoint's config, given its keys "config" and "spaces"."""
    config = parse_config(state["config"])
    if not (changes := _unset(state["config"]["model"])):
        return config
    spaces = Spaces(*map(rebuild_space, state["spaces"]))
    layout = Layout(WrapperStack(config.env.batch_wrappers, spaces).spaces.observation)
    if channels_last(layout, "auto") == channels_last(layout, "colours"):
        return config
    return config.with_changes({"model": changes})


def with_settings_of(earlier: Config, config: Config) -> Config:
    """Returns the config that resumes an earlier run, whose values it takes where it has none."""
    return with_axes_of(earlier, config)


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

"""Turns Hydra's errors about misspelt keys and options into messages that suggest the right one."""

import re

from hydra.errors import MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from hucc.config import parse_config
from hucc.config.groups import GROUPS
from hucc_launch.common.errors import nearest, suggest
from hucc_launch.common.settings import flat_items

_GROUPS_WITHOUT_A_KEY = ("experiment", "hydra/launcher", "hydra/sweeper")


def explain_misspelling(error: BaseException) -> str | None:
    """Returns a message with a suggestion, or None if the error is not about an unknown name."""
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        advice = suggest(name, error.options)
        if group == "optim" or (group == "model" and ":" in name):
            advice += f" A class is named with {group}.kind=NAME."
        return f"{group}: there is no {name!r}. {advice}"
    cause, found = error.__cause__, re.match(r"Could not override '(.*)'\.", str(error))
    if found and isinstance(cause, ConfigAttributeError | ConfigKeyError):
        return _unknown_key(found[1], cause)
    return None


def _unknown_key(key: str, cause: ConfigAttributeError | ConfigKeyError) -> str:
    parent, _, name = key.rpartition(".")
    # Find the config node in which Hydra's lookup failed, and the keys that this node has.
    node, above = cause.parent_node, str(cause.full_key).rpartition(".")[0]
    having = [
        f"{parent}={kind}"
        for group in GROUPS
        for kind, cls in group.built_in.items()
        if group.name == parent and name in cls.model_fields
    ]
    if having and isinstance(node, DictConfig) and f"{parent}={node.get('kind')}" not in having:
        return (
            f"{key}: is not a setting of {parent}={node.get('kind')}, but of {', '.join(having)}. "
            f"Remove it, or choose one of those. In a sweep, give each {parent} its own command, "
            "with the same hydra.sweep.dir."
        )
    if having:
        return f"{key}: is not in the config. To add it, write +{key}=VALUE."

    present = list(map(str, node)) if isinstance(node, DictConfig) else []
    defaults = parse_config({}).to_dict()
    known = {*defaults, *_GROUPS_WITHOUT_A_KEY, *dict(flat_items(defaults))}
    known |= {f"{above}.{each}" if above else each for each in present}
    parent_exists = bool(parent) and above == parent
    if parent_exists:  # the candidates share this parent, so compare only the last part
        match = (near := nearest(name, present)) and f"{parent}.{near}"
    else:
        match = nearest(key, known)
    elsewhere = sorted(each for each in known if each.endswith(f".{name}") and each[:6] != "hydra.")
    if elsewhere and not (parent and match):
        match = elsewhere[0]
    if re.search(r"\.(args|eval|info)", parent) or (parent_exists and not present and not match):
        return f"{key}: is not in the config. To add it, write +{key}=VALUE."
    advice = f"Did you mean {match}?" if match else "--help lists the settings."
    return f"{key}: is not a setting. {advice}"

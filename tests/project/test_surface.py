"""Pins what the manual shows, in surface.txt: names, signatures, commands, options and keys.

The manual includes the files of conf/, to which it refers for a run's keys. Run this file as a
program to pin what the manual has gained. Deleting a line breaks users' programs, so it is done by
hand, with an upgrade step in the changelog.
"""

import argparse
import contextlib
import functools
import importlib
import inspect
import io
import json
import pkgutil
import re
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

from hydra.core.config_store import ConfigStore

import hucc
import hucc_launch
import hydra_plugins.hucc_plugins.plugins  # noqa: F401 (it registers the launcher's keys)
from hucc.agents.sac import SacLearner
from hucc.cli import COMMANDS, main
from hucc.cli.train import HYDRA_OPTIONS
from hucc.config import Config
from hucc.config.callbacks import RunningRun
from hucc.config.groups import AGENTS, GROUPS
from hucc.config.sections import RayConfig
from hucc.core.schema import Choice, Section
from hucc.core.spaces import Layout
from hucc.envs.vector import Step, VectorEnv
from hucc.envs.wrappers.config import BatchWrapperConfig
from hucc.evaluation.policy import SavedPolicy
from hucc.replay.batch import Batch
from hucc.training.parts import TrainingSetup

ROOT = Path(__file__).parents[2]
SURFACE = ROOT / "tests" / "surface.txt"
PAGES = {
    path.stem: path.read_text().replace("\\\n", "")
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if path.stem not in ("architecture", "performance")  # which are for developers
}
MANUAL = "\n".join(PAGES.values())
# The members that the manual shows. Those of the built-in learners are read from their table.
MEMBERS = {
    hucc.Agent: "model_spaces writer learner greedy act initial_state extra_fields objective "
    "side_channels spaces layout",
    hucc.AgentConfig: "build lacks has_replay plays_teams",
    hucc.Callback: "on_start on_evaluation on_checkpoint on_end state_dict load_state_dict",
    hucc.Learner: "update every prepare rollout_targets state_dict load_state_dict "
    "inherited_state running_averages updates batch observation log_metric reset add_network "
    "add_target move_targets minimize",
    hucc.ModelConfig: "build",
    hucc.PrioritizedReplay: "add sample update_priorities from_dataset",
    hucc.Schedule: "now",
    Batch: "data ids weights",
    Layout: "at",
    RunningRun: "setup folder step log stop",
    SacLearner: "critic_batches merged_priorities policy_action taken_action action_log_prob "
    "critic_predictions joint_predictions critic_head",
    SavedPolicy: "__call__ reset clone model config",
    TrainingSetup: "config device envs eval_envs agent learner model optimizers policy evaluate "
    "close __enter__",
    VectorEnv: "reset step infos",
}


def is_shown(word, text=MANUAL):
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text))


def with_signature(name, value):
    if not callable(value) or (isinstance(value, type) and issubclass(value, Exception | Section)):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"{name}{bare}"


def has_member(cls, name):
    makers = (each.__init__ for each in cls.__mro__ if inspect.isfunction(each.__init__))
    is_assigned = any(name in each.__code__.co_names for each in makers)
    return hasattr(cls, name) or name in cls.__annotations__ or is_assigned


def members(cls, names):
    for name in names:
        if has_member(cls, name):
            yield with_signature(f"{cls.__name__}.{name}", getattr(cls, name, None))


def python_names():
    for package in (hucc, hucc_launch):
        for name in package.__all__:
            yield with_signature(f"{package.__name__}.{name}", getattr(package, name))
    yield with_signature("hucc.setup.setup_training", hucc.setup.setup_training)
    yield with_signature("Step", Step)  # which the manual unpacks
    for cls, names in MEMBERS.items():
        yield from members(cls, names.split())
    for kind in AGENTS:
        if kind == "xqc":  # which is SAC with other settings
            continue
        package = importlib.import_module(f"hucc.agents.{kind}")
        for name in package.__all__:
            cls, full_name = getattr(package, name), f"{package.__name__}.{name}"
            if issubclass(cls, hucc.Learner):  # which users subclass, and never call
                row = re.search(rf"^\| `{name}` (.*)", PAGES["variants"], re.MULTILINE)[1]
                yield full_name
                yield from members(cls, re.findall(r"`(\w+)", row))
            else:
                yield with_signature(full_name, cls)


@functools.cache
def options_of(command):
    if command == "train":
        return set(HYDRA_OPTIONS) - {"--help"}
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as helping,
        contextlib.suppress(SystemExit),
    ):
        pkgutil.resolve_name(f"{COMMANDS[command].package}.{command}:main")(["--help"])
    actions = helping.call_args.args[0]._actions
    assert all(action.help for action in actions), f"an option of hucc {command} has no help"
    return {form for action in actions for form in action.option_strings} - {"-h", "--help"}


def commands():
    """An option belongs to the last command before it on its page that has such an option."""
    yield from (f"hucc {command}" for command in COMMANDS)
    for page in PAGES.values():
        named = []
        for command, option in re.findall(r"hucc (\w+)|(?<![\w-])(--?[a-z][\w-]*)", page):
            if command in COMMANDS:
                named.append(command)
            elif owners := [each for each in named if option in options_of(each)]:
                yield f"hucc {owners[-1]} {option}"


def printed_row(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main([*arguments, "--json"])
    return json.loads(printed.getvalue())[0]


def json_keys():
    with (
        tempfile.TemporaryDirectory() as folder,
        tarfile.open(ROOT / "tests/checkpoints/formats/1-ppo-and-searches.tar.xz") as archive,
    ):
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in 3.11.4
        archive.extractall(folder)
        for name, options in {"report": [], "report --task": ["--task", "env.kind"]}.items():
            best = printed_row("report", f"{folder}/search", *options)
            for key in (*best, *(f"confirmed.{each}" for each in best.get("confirmed") or ())):
                if f"`{key.rpartition('.')[2]}`" in PAGES["reports"]:
                    yield f"hucc {name} --json: {key}"
        if "state" in printed_row("status", f"{folder}/search"):
            yield "hucc status --json: state"


def keys(cls, prefix=""):
    for name, field in cls.model_fields.items():
        inner = field.annotation
        if not (isinstance(inner, type) and issubclass(inner, Section)) or inner is hucc.Schedule:
            if name not in ("kind", "modules"):
                yield prefix + name
        elif not issubclass(inner, Choice):
            yield from keys(inner, f"{prefix}{name}.")


def settings():
    yield from keys(Config)
    yield from keys(RayConfig, "actors.ray.")
    yield from keys(hucc.Schedule, "a schedule: ")
    for group in GROUPS:
        for kind, cls in group.built_in.items():
            yield from keys(cls, f"{group.name}={kind} {group.name}.")
    for kind, cls in BatchWrapperConfig.kinds().items():
        yield f"env.wrappers: {kind}"
        yield from keys(cls, f"env.wrappers: {kind}.")
    conf = ROOT / "conf"
    for path in (*conf.glob("*/*.yaml"), *conf.glob("hydra/launcher/*.yaml")):
        yield f"{path.parent.relative_to(conf)}={path.stem}"


def launcher_settings():
    for group, name in [
        ("launcher", "hucc_local"),
        ("launcher", "hucc_slurm"),
        ("sweeper", "hucc"),
    ]:
        node = ConfigStore.instance().load(f"hydra/{group}/{name}.yaml").node
        yield from (f"hydra.{group}.{key}" for key in node if key[0] != "_" and is_shown(key))
        if is_shown(name):
            yield f"hydra/{group}={name}"


@functools.cache
def surface():
    parts = python_names, commands, json_keys, settings, launcher_settings
    return {line for part in parts for line in part()}


def test_the_surface_is_as_pinned():
    pinned = set(SURFACE.read_text().splitlines())
    assert sorted(pinned - surface()) == [], "these have left the code or the manual, or changed"
    assert sorted(surface() - pinned) == [], "the manual has gained these: run this file"


def test_the_manual_shows_every_public_name_and_command():
    names = [f"hucc.{name}" for name in hucc.__all__] + [f"hucc {name}" for name in COMMANDS]
    names += [*hucc_launch.__all__, *" ".join(MEMBERS.values()).split()]
    assert [name for name in names if not (name.startswith("__") or is_shown(name))] == []


def test_every_name_in_the_manual_exists():
    for name in set(re.findall(r"(?<![\w/.-])hucc(?:_launch)?(?:\.\w+)+", MANUAL)):
        if name != "hucc.agents.NAME":
            pkgutil.resolve_name(name)


def test_every_method_in_the_manuals_tables_is_pinned_with_its_arguments():
    rows = re.findall(r"^\|.*", PAGES["extending"] + PAGES["python"], re.MULTILINE)
    calls = re.findall(r"[|,] `(\w+\([\w, ]*\))`", "\n".join(rows))
    pinned = re.sub(r"self(, )?", "", SURFACE.read_text())
    assert calls
    assert [call for call in calls if f".{call}\n" not in pinned] == []


def test_every_option_in_the_manuals_commands_exists():
    lines = re.findall(r"(?:^|`)hucc (\w+)([^`#\n]*)", MANUAL, re.MULTILINE)
    shown = {
        (command, option)
        for command, rest in lines
        for option in re.findall(r"--[\w-]+", rest)
        if option != "--help"
    }
    assert shown
    assert [
        (command, option) for command, option in shown if option not in options_of(command)
    ] == []


def test_the_library_takes_only_the_compiled_module_from_its_own_entrance():
    """The import contract cannot tell `from hucc import _native` from other such imports."""
    sources = (file.read_text() for file in ROOT.glob("hucc/**/*.py"))
    names = {name for text in sources for name in re.findall(r"from hucc import (.*)", text)}
    assert names == {"_native"}


if __name__ == "__main__":
    lines = surface() | set(SURFACE.read_text().splitlines())
    SURFACE.write_text("".join(f"{line}\n" for line in sorted(lines)))

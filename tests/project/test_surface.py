"""What a program may rely on. A line of surface.txt is never removed or changed once released.

After adding to the surface, run this file as a program to list the additions there.
"""

import argparse
import contextlib
import importlib
import inspect
import io
import json
import re
import tempfile
from pathlib import Path
from unittest import mock

from hydra.core.config_store import ConfigStore

import hucc
import hucc_launch
from hucc.cli import COMMANDS, main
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
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.options import Options
from hucc_launch.search.definition import CONFIRMATION, Role
from hydra_plugins.hucc_plugins.plugins import SweeperOptions

SURFACE = Path(__file__).parents[1] / "surface.txt"
# The members that the manual names. A class's others are private.
MEMBERS = {
    hucc.Agent: "model_spaces writer learner greedy act initial_state extra_fields objective "
    "side_channels spaces layout",
    Layout: "at",
    VectorEnv: "reset step infos __len__",
    hucc.AgentConfig: "build lacks",
    hucc.ModelConfig: "build",
    hucc.Learner: "update prepare rollout_targets state_dict load_state_dict",
    hucc.Schedule: "now",
    hucc.Callback: "on_start on_evaluation on_checkpoint on_end state_dict load_state_dict",
    RunningRun: "setup folder step log stop",
    hucc.PrioritizedReplay: "add sample update_priorities from_dataset __len__",
    SavedPolicy: "__call__ reset clone model config",
    Batch: "data ids weights",
    TrainingSetup: "config device envs eval_envs agent learner model optimizers policy evaluate "
    "close __enter__",
}


def shown(name, value):
    if not callable(value) or (isinstance(value, type) and issubclass(value, Exception | Section)):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"{name}{bare}"


def sets(cls, name):
    makers = (each.__init__ for each in cls.__mro__ if inspect.isfunction(each.__init__))
    return any(name in each.__code__.co_names for each in makers)


def python_names():
    for package in (hucc, hucc_launch):
        yield from (shown(f"{package.__name__}.{n}", getattr(package, n)) for n in package.__all__)
    yield shown("hucc.setup.setup_training", hucc.setup.setup_training)
    for cls, names in MEMBERS.items():
        for name in names.split():
            if hasattr(cls, name) or name in cls.__annotations__ or sets(cls, name):
                yield shown(f"{cls.__name__}.{name}", getattr(cls, name, None))
    yield shown("Step", Step)
    for kind in AGENTS:
        package = importlib.import_module(f"hucc.agents.{kind}")
        for name in package.__all__:
            yield shown(f"{package.__name__}.{name}", cls := getattr(package, name))
            methods = (
                inspect.getmembers(cls, inspect.isfunction) if name.endswith("Learner") else ()
            )
            own = ((key, each) for key, each in methods if not hasattr(hucc.Learner, key))
            yield from (shown(f"{name}.{key}", each) for key, each in own if key[0] != "_")


def commands():
    for command in COMMANDS:
        yield f"hucc {command}"
        if command == "train":  # whose options are Hydra's
            continue
        with (
            mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as helping,
            contextlib.suppress(SystemExit),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            importlib.import_module(f"{COMMANDS[command].package}.{command}").main(["--help"])
        for action in helping.call_args.args[0]._actions:
            assert action.help, f"hucc {command} {action.dest} has no help"
            forms = action.option_strings or [action.metavar or action.dest]
            yield from (f"hucc {command} {form}" for form in forms if action.dest != "help")


def json_keys():
    """Yields the keys that each command prints with --json, for a sweep of two small teams."""
    with tempfile.TemporaryDirectory() as folder:
        for seed in (0, 1):
            config = hucc.compose(
                "experiment=tiny_hanabi", "max_steps=200", "final_updates=1", f"seed={seed}"
            )
            hucc.train(config, Path(folder, str(seed)))
        run = RunFolder(Path(folder, "1"))
        run.update(search=Role("", "", CONFIRMATION, 0, (), ())._asdict())
        given = {
            "bench": ["--window-s", 0.01, "replay.warmup=1"],
            "crossplay": [folder, "--episodes", 1],
            "eval": [run.path],
            "report": [folder],
            "report --task": ["env.kind", folder],
            "solve": ["--iterations", 2],
            "status": [folder],
        }
        for command, arguments in given.items():
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                main([*command.split(), *map(str, arguments), "--json"])
            row = found[0] if isinstance(found := json.loads(printed.getvalue()), list) else found
            inner = (f"confirmed.{key}" for key in row.get("confirmed", ()))
            yield from (f"hucc {command} --json: {key}" for key in (*row, *inner))


def keys(cls, prefix=""):
    for name, field in cls.model_fields.items():
        inner = field.annotation
        if not (isinstance(inner, type) and issubclass(inner, Section)):
            yield from [] if name == "modules" else [prefix + name]
        elif not issubclass(inner, Choice):
            yield from keys(inner, f"{prefix}{name}.")


def settings():
    yield from keys(Config)
    yield from keys(RayConfig, "actors.ray.")
    for group in GROUPS:
        for kind, cls in group.built_in.items():
            yield from keys(cls, f"{group.name}={kind} {group.name}.")
    for kind, cls in BatchWrapperConfig.kinds().items():
        yield from (f"env.wrappers: {kind}{key}" for key in ("", *keys(cls, ".")))
    conf = Path(hucc.__file__).with_name("conf")
    for path in (*conf.glob("*/*.yaml"), *conf.glob("hydra/launcher/*.yaml")):
        yield f"{path.parent.relative_to(conf)}={path.stem}"
    for group in ("launcher", "sweeper"):
        plugins = ConfigStore.instance().list(f"hydra/{group}")
        yield from (f"hydra/{group}={Path(each).stem}" for each in plugins if "hucc" in each)
    for group, options in (("launcher", Options), ("sweeper", SweeperOptions)):
        yield from (f"hydra.{group}.{key}" for key in options.__annotations__ if key[0] != "_")


def surface():
    return [
        line for part in (python_names, commands, json_keys, settings) for line in sorted(part())
    ]


def without_later_options(line):
    """A function may gain optional arguments after those that it had."""
    while (shorter := re.sub(r", \w+=(\(\)|[^,()]*)\)$", ")", line)) != line:
        yield (line := shorter)


def test_the_public_surface_is_as_pinned():
    pinned, found = set(SURFACE.read_text().splitlines()), set(surface())
    kept = found | {older for line in found for older in without_later_options(line)}
    assert not pinned - kept, "programs rely on these"
    assert not found - pinned, "these are new: make them private, or run this file to pin them"


def test_the_manual_names_every_public_name_and_command():
    manual = "".join(path.read_text() for path in SURFACE.parents[1].glob("docs/*.md"))
    names = *(f"hucc.{name}" for name in hucc.__all__), *(f"hucc {name}" for name in COMMANDS)
    assert [name for name in names if not re.search(rf"{name}\b", manual)] == []


def test_the_library_takes_only_the_compiled_module_from_its_own_entrance():
    """The import contract cannot tell `from hucc import _native` from other such imports."""
    sources = (file.read_text() for file in Path(hucc.__file__).parent.rglob("*.py"))
    assert {name for text in sources for name in re.findall(r"from hucc import (.*)", text)} == {
        "_native"
    }


if __name__ == "__main__":
    with SURFACE.open("a+") as file:
        pinned = SURFACE.read_text().splitlines()
        file.writelines(f"{line}\n" for line in surface() if line not in pinned)

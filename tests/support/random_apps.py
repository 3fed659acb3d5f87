"""Generates small Hydra apps with their configs and commands. Each run records what it sees."""

import random
import sys
from pathlib import Path

import pytest
import yaml

APP = """\
import functools, json, os, sys
from dataclasses import dataclass
from pathlib import Path
import hydra, numpy
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

register = OmegaConf.register_new_resolver
register("pair", lambda value: (value, value))
register("path", lambda value: Path(str(value)))
register("double", lambda value: numpy.float32(2 * value))
register("set", lambda value: {{str(value)}})
register("cached", lambda value: [value], use_cache=True)
register("sibling", lambda *, _parent_: len(_parent_))

@dataclass
class Typed:
    rate: float = "${{x}}"
    name: str = "${{x}}"
    file: Path = Path("a/b")
    size: tuple[int, int] = (1, 2)

ConfigStore.instance().store("schema", Typed, group="typed")

def note(line):
    with Path(HydraConfig.get().runtime.output_dir, "events.txt").open("a") as file:
        print(line, file=file)

class Events(Callback):
    def on_job_start(self, config, **_):
        note(f"start {{config.x}} {{config.hydra.job.num}}")
    def on_job_end(self, config, job_return, **_):
        note(f"end {{job_return.return_value}} {{job_return.overrides}} {{job_return.cfg.x}}")

def read(node, key):
    try:
        value = node[key]
        if isinstance(value, DictConfig):
            return {{repr(name): read(value, name) for name in value}}
        shown = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_list(value) else value
        return f"{{type(value).__name__}} {{shown!r}}"
    except Exception as error:
        return type(error).__name__

def task(cfg):
    own, seen = HydraConfig.get(), {{}}
    OmegaConf.clear_resolver("late")  # Hydra's launcher runs all jobs in one process
    os.environ.pop("SET_BY_TASK", None)
    seen["text"] = repr(OmegaConf.to_container(cfg))
    seen["before"] = read([cfg], 0)
    register("late", lambda: 5)
    os.environ["SET_BY_TASK"] = "yes"
    for key, value in {updates}:
        OmegaConf.update(cfg, key, value, merge=False)
    seen["after"] = read([cfg], 0)
    seen["flags"] = OmegaConf.is_struct(cfg), OmegaConf.is_readonly(cfg), OmegaConf.is_readonly(own)
    seen["schema"] = OmegaConf.get_type(cfg.typed).__name__
    seen["job"] = read(own, "job")
    seen["choices"] = {{k: v for k, v in own.runtime.choices.items() if "hydra" not in k}}
    seen["overrides"] = list(own.overrides.task)
    seen["mode"], seen["version"] = own.mode.name, hydra.__version__
    seen["places"] = __file__, sys.path[0], hydra.utils.to_absolute_path("data")
    seen["folder"] = os.getcwd().replace(own.runtime.output_dir, "the run's")
    seen["variable"] = os.environ.get("SET_BY_HYDRA")
    seen["composed"] = repr(OmegaConf.to_container(hydra.compose("config", ["part=b"])))
    for name in ("config", "overrides"):
        seen[name + ".yaml"] = Path(own.runtime.output_dir, ".hydra", name + ".yaml").read_text()
    Path(own.runtime.output_dir, "seen.json").write_text(json.dumps(seen))
    return cfg.x

class Callable:
    def __call__(self, cfg):
        return task(cfg)

if __name__ == "__main__":
    hydra.main({place}, "config", version_base="1.3")({task})()
"""
TASKS = ["task", "Callable()", "functools.partial(task)", "lambda cfg: task(cfg)"]
VALUES = [0, -3, 1.0, 1e-8, float("inf"), True, None, "", "1e6", "null", "été", "a: b", "???"]
VALUES += [r"\${x}", [], [1, [2.5, None]], {}, {1: "one"}, "007", " padded "]
# KEY stands for an earlier key, which may itself be an interpolation.
INTERPOLATIONS = ["${KEY}", "<${KEY}>", "${pair:${KEY}}", "${path:${KEY}}", "${set:${KEY}}"]
INTERPOLATIONS += ["${double:${x}}", "${cached:${x}}", "${sibling:}", "${late:}", "${nowhere}"]
INTERPOLATIONS += ["${oc.select:KEY,none}", "${oc.select:absent,${KEY}}", "${oc.decode:'[1,b]'}"]
INTERPOLATIONS += ["${oc.env:SET_BY_TASK,no}", "${oc.env:SET_BY_HYDRA,no}", "${oc.env:HOME}"]
INTERPOLATIONS += ["${oc.dict.keys:part}", "${oc.create:{a:${x}}}", "${part}", "${part.width}"]
INTERPOLATIONS += ["${hydra:job.num}", "${hydra:job.override_dirname}", "${hydra:runtime.cwd}"]
INTERPOLATIONS += ["${hydra:runtime.choices.part}", ["${KEY}", {"in": "${x}"}], {"a": "${..x}"}]
OVERRIDES = ["part=a,b", "part.width=1e3", "+extra=[1,2]", "++part.depth='${x}'", "~spare"]
OVERRIDES += ["+text='a, b'", "typed.rate=3", "+part@second=b", "spare={b:2}", "+nothing=null"]
OVERRIDES += ["hydra.job.chdir=true", "+hydra.job.env_set.SET_BY_HYDRA=set", "hydra.job.name=n"]
OVERRIDES += ["+hydra.callbacks.events._target_=__main__.Events", "typed.size=[3,4]"]
OVERRIDES += ["hydra.job.config.override_dirname.exclude_keys=[x]"]


# What only Hydra 1.4 has.
NEWER_INTERPOLATIONS = ["${hydra_override_dirname:}", "${hydra_override_dirname:{kv_sep:-}}"]
NEWER_INTERPOLATIONS += [r"\???"]
NEWER_OVERRIDES = ["row=extend_list(3)", "row[0]=5"]


def write_random_app(folder, seed, version):
    """Writes app.py and its configs. Returns the overrides of a sweep of it."""
    rng = random.Random(seed)
    interpolations, choices = INTERPOLATIONS, OVERRIDES
    if version == "1.4":
        interpolations = INTERPOLATIONS + NEWER_INTERPOLATIONS
        # Its own sweeper respells a deletion as `~spare=null`, and then refuses that.
        choices = [each for each in OVERRIDES + NEWER_OVERRIDES if each != "~spare"]
    config = {"x": 0, "spare": {"b": 1}, "row": [1, 2]}
    keys = [f"k{number}" for number in range(24)]
    for number, key in enumerate(keys):
        value = rng.choice(interpolations if number and rng.random() < 0.7 else VALUES)
        earlier = rng.choice(["x", *keys[:number]])
        config[key] = yaml.safe_load(yaml.safe_dump(value).replace("KEY", earlier))
    files = {
        "config": {"defaults": [{"part": "a"}, {"typed": "schema"}, "_self_"]} | config,
        "part/a": {"width": 1, "twice": "${.width}${.width}"},
        "part/b": {"width": "${x}", "more": [1]},
    }
    for name, content in files.items():
        (file := folder / "conf" / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(yaml.safe_dump(content, sort_keys=False))
    updates = [(key, rng.choice([17, "set", [3]])) for key in rng.sample(keys, 5)]
    task = TASKS[seed % len(TASKS)]
    place = repr(str(folder / "conf") if "partial" in task else "conf")  # as Hydra needs
    (folder / "app.py").write_text(APP.format(updates=updates, task=task, place=place))

    overrides = ["x=1,2", *(each for each in choices if rng.random() < 0.5)]
    given = ["4", "'${x}'", "word"]
    scalars = [key for key in keys if not isinstance(config[key], dict | list)]
    overrides += [f"{key}={rng.choice(given)}" for key in rng.sample(scalars, 2)]
    if "~spare" in overrides and "spare={b:2}" in overrides:
        overrides.remove("~spare")
    rng.shuffle(overrides)
    return overrides


def hydra_variables(version):
    """Returns the environment variables with which a process gets Hydra 1.3 or 1.4."""
    if version == "1.3":
        return {"PYTHONPATH": ""}
    if not (own_install := Path(sys.prefix, f"hydra-{version}")).exists():
        pytest.skip("needs `make install`")
    return {"PYTHONPATH": str(own_install)}

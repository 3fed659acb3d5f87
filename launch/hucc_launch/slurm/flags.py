"""sbatch's flags, as launcher keys and the SBATCH_* variables of the user's shell set them.

sbatch lets a variable override a batch script. Here the launcher's keys come first: a variable
applies only where the script sets nothing that contradicts it.
"""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import counted
from hucc_launch.options import Options

# Flags without their dashes. A flag that takes no value has True.
Flags = Mapping[str, Any]

MEMORY_FLAGS = ("mem", "mem-per-cpu", "mem-per-gpu")
CPU_FLAGS = ("cpus-per-task", "cpus-per-gpu")
_GPU_FLAGS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
# The generic resources that are a GPU, or a part of one.
_GPU_RESOURCE = re.compile(r"(?:^|,)(?:gres[:/])?(?:gpu|shard|mps)\b")
_KEYS_THAT_ARE_FLAGS = (
    "nodes cpus_per_task cpus_per_gpu gpus_per_node gpus_per_task gres mem_per_cpu mem_per_gpu "
    "account partition qos constraint exclude comment"
)
# Any other variable SBATCH_SOME_NAME stands for the flag --some-name.
_IRREGULAR_VARIABLES = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
}
# The launcher itself decides which tasks to submit, when they are warned, and where their log goes.
# It also must not wait for them.
_RESERVED = ("array", "signal", "output", "error", "open-mode", "wait")


def option_flags(options: Options) -> dict[str, Any]:
    """The flags that the launcher's keys stand for."""
    flags = {name: getattr(options, name) for name in _KEYS_THAT_ARE_FLAGS.split()} | {
        "job-name": options.name,
        "time": math.ceil(options.timeout_min),
        "ntasks-per-node": options.tasks_per_node,
        "mem": None if options.mem_gb is None else f"{math.ceil(options.mem_gb * 1024)}M",
        "requeue": True,
    }
    flags = {name.replace("_", "-"): value for name, value in flags.items()}
    flags |= {_checked(name): value for name, value in options.additional_parameters.items()}
    if flags.get("no-requeue"):
        del flags["requeue"]
    return {
        name: value for name, value in flags.items() if value is not None and value is not False
    }


def effective_flags(options: Options) -> dict[str, Any]:
    """The flags that sbatch will use: those of the keys, and those of the variables that apply."""
    flags = option_flags(options)
    return flags | {_flag_of(name): os.environ[name] for name in applied_variables(flags)}


def script_flags(script: str) -> Flags:
    """The flags in a batch script's header, with their values as they are written there."""
    found = re.findall(r"^#SBATCH --([\w-]+)(?:='?(.*?)'?)?$", script, re.MULTILINE)
    return {name: value or True for name, value in found}


def overridden_variables(flags: Flags) -> list[str]:
    """The variables that are set and would change these flags. sbatch is called without them."""
    subjects = {_subject(name, value) for name, value in flags.items()} | {*flags, *_RESERVED}
    return [
        name
        for name in _variables()
        if {_flag_of(name), _subject(_flag_of(name), os.environ[name])} & subjects
    ]


def applied_variables(flags: Flags) -> list[str]:
    """The variables that are set and add to these flags."""
    overridden = overridden_variables(flags)
    return [name for name in _variables() if name not in overridden]


def mentions_gpus(flags: Flags) -> bool:
    """Whether these flags say how many GPUs a job gets, even if that is none."""
    return any(_subject(name, value) == "gpus" for name, value in flags.items())


def gpus_per_node(flags: Flags) -> int:
    """How many GPUs these flags ask for on each node. A part of a GPU counts as one."""
    shares = {
        "gpus": 1 / _count(flags.get("nodes", 1)),
        "gpus-per-task": _count(flags.get("ntasks-per-node", 1)),
    }
    counts = [
        math.ceil(_count(part) * shares.get(name, 1))
        for name in _GPU_FLAGS
        for part in str(flags.get(name, 0)).split(",")
    ]
    for part in str(flags.get("gres", "")).split(","):
        if found := _GPU_RESOURCE.match(part):
            counts.append(_count(part) if found[0].endswith("gpu") else min(1, _count(part)))
    return sum(counts)


def memory_per_node(flags: Flags) -> float | None:
    """How many bytes these flags ask for on each node, or None if they leave that to the site."""
    counts = {"mem": 1, "mem-per-cpu": cpus_per_node(flags), "mem-per-gpu": gpus_per_node(flags)}
    for name, count in counts.items():
        if found := re.match(r"([\d.]+)([KMGT]?)", str(flags.get(name, "")).upper()):
            size = float(found[1]) * 1024 ** ("KMGT".index(found[2] or "M") + 1)
            return size * count if size else math.inf  # 0 asks for all of the node's
    return None


def cpus_per_node(flags: Flags) -> int:
    if "cpus-per-gpu" in flags:
        return _count(flags["cpus-per-gpu"]) * gpus_per_node(flags)
    return _count(flags.get("cpus-per-task", 1)) * _count(flags.get("ntasks-per-node", 1))


def describe_request(options: Options) -> str:
    """A job's resources in words, such as "4 runs, 8 CPUs, 1 GPU, 90 min"."""
    flags = effective_flags(options) if options.on_slurm else option_flags(options)
    memory = memory_per_node(flags)
    parts = [
        counted(options.runs_per_job, "run"),
        flags.keys() & CPU_FLAGS and counted(cpus_per_node(flags), "CPU"),
        counted(gpus_per_node(flags), "GPU"),
        memory and ("all memory" if memory == math.inf else f"{memory / 2**30:.4g} GB"),
    ]
    on_each = f" on each of {options.nodes} nodes" if options.nodes > 1 else ""
    partition = f", partition {flags['partition']}" if "partition" in flags else ""
    per_node = ", ".join(str(part) for part in parts if part)
    return f"{per_node}{on_each}, {options.timeout_min:g} min{partition}"


def _count(value: Any) -> int:
    """The number in 2, gpu:2 or a100:2. A resource without one, such as gpu:a100, counts as 1."""
    last = str(value).rpartition(":")[2]
    return int(last) if last.isdigit() else 1


def _variables() -> list[str]:
    return sorted(n for n in os.environ if n.startswith("SBATCH_") or n in _IRREGULAR_VARIABLES)


def _flag_of(variable: str) -> str:
    regular = variable.removeprefix("SBATCH_").lower().replace("_", "-")
    return _IRREGULAR_VARIABLES.get(variable, regular)


def _subject(flag: str, value: Any) -> str:
    """Flags with the same subject contradict each other."""
    if flag == "gres":
        is_about_gpus = _GPU_RESOURCE.search(str(value)) or str(value).lower() in ("", "none")
        return "gpus" if is_about_gpus else flag
    for rivals in (_GPU_FLAGS, MEMORY_FLAGS, CPU_FLAGS, ("requeue", "no-requeue")):
        if flag in rivals:
            return rivals[0]
    return flag


def _checked(name: str) -> str:
    flag = name.replace("_", "-")
    if not flag.replace("-", "").isalnum() or flag == "array":
        raise LaunchError(f"hydra.launcher.additional_parameters: cannot pass {name!r} to sbatch.")
    return "clusters" if flag == "cluster" else flag  # sbatch takes both spellings

"""Works out sbatch's flags from the launcher's keys and the shell's SBATCH_* variables.

sbatch lets a variable override a batch script. Here the launcher's keys take precedence: a variable
applies only if the script sets nothing that contradicts it. Its value is then copied into the job's
options, so that a later submission from another shell asks for the same resources.
"""

import dataclasses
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
_KEYS_NAMED_AS_FLAGS = (
    "nodes cpus_per_task cpus_per_gpu gpus_per_node gpus_per_task gres mem_per_cpu mem_per_gpu "
    "account partition qos constraint exclude comment"
)
_KEY_FLAGS = {key: key.replace("_", "-") for key in _KEYS_NAMED_AS_FLAGS.split()} | {
    "name": "job-name",
    "timeout_min": "time",
    "tasks_per_node": "ntasks-per-node",
    "mem_gb": "mem",
}
# These flags need no value. Their variables reach sbatch through its environment.
_SWITCHES = (
    *("exclusive", "get-user-env", "ignore-pbs", "no-kill", "no-requeue", "overcommit"),
    *("requeue", "spread-job", "use-min-nodes", "verbose", "wait"),
)
_FLAGS_WITH_VARIABLES = (
    "account acctg-freq batch cluster-constraint clusters constraint container container-id "
    "core-spec cpus-per-gpu delay-boot distribution error export gpu-bind gpu-freq gpus "
    "gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name mem-bind "
    "mem-per-cpu mem-per-gpu network open-mode output partition power profile qos reservation "
    "signal thread-spec threads-per-core tres-bind tres-per-task wait-all-nodes wckey"
)
# The variables that sbatch reads, with their flags.
_VARIABLES = {
    f"SBATCH_{flag.upper().replace('-', '_')}": flag
    for flag in (*_FLAGS_WITH_VARIABLES.split(), *_SWITCHES)
    if flag != "verbose"
} | {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_DEBUG": "verbose",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
}
# The launcher sets which tasks to submit, when they are signalled and where their logs go. Also,
# sbatch must not wait for them.
_RESERVED = ("array", "signal", "output", "error", "open-mode", "wait")


def option_flags(options: Options) -> dict[str, Any]:
    """Returns the flags that the launcher's keys set."""
    flags = {flag: getattr(options, key) for key, flag in _KEY_FLAGS.items()} | {
        "time": math.ceil(options.timeout_min),
        "mem": None if options.mem_gb is None else f"{math.ceil(options.mem_gb * 1024)}M",
        "requeue": True,
    }
    flags |= {_checked(name): value for name, value in options.additional_parameters.items()}
    if flags.get("no-requeue"):
        del flags["requeue"]
    return {
        name: value for name, value in flags.items() if value is not None and value is not False
    }


def effective_flags(options: Options) -> dict[str, Any]:
    """Returns the flags that sbatch will use, from the keys and the variables that apply."""
    flags = option_flags(options)
    return flags | {_VARIABLES[name]: os.environ[name] for name in applied_variables(flags)}


def with_variables(options: Options) -> Options:
    """Returns the options with the values of the variables that apply as additional parameters."""
    applied = {_VARIABLES[name]: name for name in applied_variables(option_flags(options))}
    values = {flag: os.environ[name] for flag, name in applied.items() if flag not in _SWITCHES}
    return dataclasses.replace(
        options, additional_parameters=options.additional_parameters | values
    )


def without_conflicts(options: Options, changes: Mapping[str, Any]) -> Options:
    """Returns the options without the settings that would contradict these changes of keys.

    For example, a new `mem_gb` replaces an earlier `mem_per_cpu`.
    """
    new = [(_KEY_FLAGS[key], value) for key, value in changes.items() if key in _KEY_FLAGS]
    subjects = {_subject(flag, value) for flag, value in new if value is not None}
    subjects |= {flag for flag, _ in new}

    def conflicts(flag: str, value: Any) -> bool:
        return bool({flag, _subject(flag, value)} & subjects)

    unset: dict[str, Any] = {
        key: None
        for key, flag in _KEY_FLAGS.items()
        if key not in changes and conflicts(flag, getattr(options, key))
    }
    parameters = options.additional_parameters.items()
    return dataclasses.replace(
        options,
        **unset,
        additional_parameters={k: v for k, v in parameters if not conflicts(_checked(k), v)},
    )


def script_flags(script: str) -> Flags:
    """Returns the flags in a batch script's header, with their values as written there."""
    found = re.findall(r"^#SBATCH --([\w-]+)(?:='?(.*?)'?)?$", script, re.MULTILINE)
    return {name: value or True for name, value in found}


def overridden_variables(flags: Flags) -> list[str]:
    """Returns the shell variables that would change these flags. sbatch is called without them."""
    subjects = {_subject(name, value) for name, value in flags.items()} | {*flags, *_RESERVED}
    return [
        name
        for name in shell_variables()
        if {_VARIABLES[name], _subject(_VARIABLES[name], os.environ[name])} & subjects
    ]


def applied_variables(flags: Flags) -> list[str]:
    """Returns the shell variables that add to these flags."""
    overridden = overridden_variables(flags)
    return [name for name in shell_variables() if name not in overridden]


def describe_variables(flags: Flags) -> list[str]:
    """Returns notes on what the shell's variables do to a job with these flags."""
    notes, applied = [], []
    for name in sorted(n for n in os.environ if n.startswith("SBATCH_") or n in _VARIABLES):
        setting = f"{name}={os.environ[name]}"
        if name not in _VARIABLES:
            notes.append(f"{setting} in your shell has no effect, because sbatch does not read it.")
        elif name in applied_variables(flags) or _includes(flags, name):
            applied.append(setting)
        else:
            notes.append(
                f"{setting} in your shell is ignored, because the launcher sets that option "
                "itself, and its keys take precedence."
            )
    if applied:
        notes.append(f"Your shell adds to what the jobs ask for: {', '.join(applied)}")
    return notes


def _includes(flags: Flags, variable: str) -> bool:
    """Whether the flags already hold every comma-separated part of the variable's value."""
    parts = str(flags.get(_VARIABLES[variable])).split(",")
    return {*os.environ[variable].split(",")} <= {*parts}


def mentions_gpus(flags: Flags) -> bool:
    """Whether these flags say how many GPUs a job gets, even if that is none."""
    return any(_subject(name, value) == "gpus" for name, value in flags.items())


def gpus_per_node(flags: Flags) -> int:
    """How many GPUs these flags ask for on each node. A part of a GPU counts as one."""
    tasks = tasks_per_node(flags)
    factors = {"gpus": 1 / _count(flags.get("nodes", 1)), "gpus-per-task": tasks}
    factors["tres-per-task"] = tasks
    totals = []
    for name in (*_GPU_FLAGS, "gres", "tres-per-task"):
        parts = str(flags.get(name, 0)).split(",")
        count = sum(map(_count if name in _GPU_FLAGS else _gpus_in_resource, parts))
        totals.append(math.ceil(count * factors.get(name, 1)))
    return max(totals)  # several of these flags describe the same GPUs


def _gpus_in_resource(resource: str) -> int:
    if not (found := _GPU_RESOURCE.match(resource)):
        return 0
    return _count(resource) if found[0].endswith("gpu") else min(1, _count(resource))


def memory_per_node(flags: Flags) -> float | None:
    """How many bytes these flags ask for on each node, or None if they leave that to the site."""
    counts = {"mem": 1, "mem-per-cpu": cpus_per_node(flags), "mem-per-gpu": gpus_per_node(flags)}
    for name, count in counts.items():
        if found := re.match(r"([\d.]+)([KMGT]?)", str(flags.get(name, "")).upper()):
            size = float(found[1]) * 1024 ** ("KMGT".index(found[2] or "M") + 1)
            return size * count if size else math.inf  # 0 asks for all of the node's memory
    return None


def tasks_per_node(flags: Flags) -> int:
    if "ntasks" in flags:
        return math.ceil(_count(flags["ntasks"]) / _count(flags.get("nodes", 1)))
    return _count(flags.get("ntasks-per-node", 1))


def cpus_per_node(flags: Flags) -> int:
    if "cpus-per-gpu" in flags:
        return _count(flags["cpus-per-gpu"]) * gpus_per_node(flags)
    return _count(flags.get("cpus-per-task", 1)) * tasks_per_node(flags)


def describe_request(options: Options) -> str:
    """Describes a job's resources, for example "4 runs, 8 CPUs, 1 GPU, 90 min"."""
    flags = effective_flags(options)
    memory, runs = memory_per_node(flags), counted(options.runs_per_job, "run")
    parts = [
        f"{runs} at a time" if options.workers else runs,
        flags.keys() & CPU_FLAGS and counted(cpus_per_node(flags), "CPU"),
        counted(gpus_per_node(flags), "GPU"),
        memory and ("all memory" if memory == math.inf else f"{memory / 2**30:.4g} GB"),
    ]
    on_each = f" on each of {options.nodes} nodes" if options.nodes > 1 else ""
    partition = f", partition {flags['partition']}" if "partition" in flags else ""
    per_node = ", ".join(str(part) for part in parts if part)
    return f"{per_node}{on_each}, {options.timeout_min:g} min{partition}"


def _count(value: Any) -> int:
    """Returns the number in "2", "gpu:2" or "a100:2", or 1 if there is none, as in "gpu:a100"."""
    last = re.split("[:=]", str(value))[-1]
    return int(last) if last.isdigit() else 1


def shell_variables() -> list[str]:
    return sorted(os.environ.keys() & _VARIABLES.keys())


def _subject(flag: str, value: Any) -> str:
    """Returns what a flag controls. Flags with the same subject contradict each other."""
    if flag in ("gres", "tres-per-task"):
        is_about_gpus = _GPU_RESOURCE.search(str(value)) or str(value).lower() in ("", "none")
        return "gpus" if is_about_gpus else flag
    for alternatives in (_GPU_FLAGS, MEMORY_FLAGS, CPU_FLAGS, ("requeue", "no-requeue")):
        if flag in alternatives:
            return alternatives[0]
    return flag


def _checked(name: str) -> str:
    flag = name.replace("_", "-")
    if not flag.replace("-", "").isalnum() or flag == "array":
        raise LaunchError(f"hydra.launcher.additional_parameters: cannot pass {name!r} to sbatch.")
    return "clusters" if flag == "cluster" else flag  # sbatch takes both spellings

"""Sizes a job from its runs' requirements, except where the user has set a resource."""

import dataclasses
import math

from hucc_launch.common.needs import Needs
from hucc_launch.common.text import counted
from hucc_launch.jobs.scheduler import Request
from hucc_launch.options import Options
from hucc_launch.slurm import flags
from hucc_launch.slurm.site import Site

_GIB = 2**30  # the unit of mem_gb


def request_for(options: Options, needs: Needs | None, site: Site) -> Request:
    """Returns a job's request. Packed runs add up their CPUs and memory, and share their GPUs."""
    options = flags.with_variables(options)
    if needs is None:
        return Request(options, needs)
    given, sized = flags.effective_flags(options), options
    if not flags.mentions_gpus(given) and (gpus := _gpus_per_node(options, needs)):
        gres = ",".join(filter(None, [given.get("gres"), f"gpu:{gpus}"]))
        if "gres" in options.additional_parameters:
            parameters = options.additional_parameters | {"gres": gres}
            sized = dataclasses.replace(sized, additional_parameters=parameters)
        else:
            sized = dataclasses.replace(sized, gres=gres)
    if not given.keys() & flags.CPU_FLAGS:
        sized = dataclasses.replace(sized, cpus_per_task=_cpus_per_task(sized, needs))
    memory = _memory_per_node(sized, needs)
    if memory and not sets_memory(options) and memory > site.default_memory(sized):
        sized = dataclasses.replace(sized, mem_gb=float(math.ceil(memory / _GIB)))
    before, after = dataclasses.asdict(options), dataclasses.asdict(sized)
    return Request(sized, needs, {key: before[key] for key in before if before[key] != after[key]})


def sets_memory(options: Options) -> bool:
    return bool(flags.effective_flags(options).keys() & flags.MEMORY_FLAGS)


def shortfalls(request: Request) -> list[str]:
    """Returns a warning for each resource of which a SLURM job gets less than its runs need."""
    options, needs, _ = request
    if needs is None:
        return []
    asked, warnings = flags.effective_flags(options), []
    gpus, memory = flags.gpus_per_node(asked), flags.memory_per_node(asked)
    if not gpus and (needs.gpu_advice or _gpus_per_node(options, needs)):
        warnings.append(
            "These runs are sized for a GPU, but their jobs ask for none, so they will be slow. "
            + (needs.gpu_advice or "Set hydra.launcher.gres=gpu:1.")
        )
    elif (seen := _gpus_per_run(options, needs)) < needs.numbered_gpus:
        warnings.append(
            f"These runs name cuda:{needs.numbered_gpus - 1}, but each will see only "
            f"{counted(seen, 'GPU')}, and will fail. Ask for more GPUs, or use a lower index."
        )
    elif gpus < (wanted := _gpus_per_node(options, needs)):
        users = "its ranks" if _tasks(options) > 1 else "its learner and its actors"
        warnings.append(
            f"Each run could use {wanted} GPUs on a node, but its job asks for {gpus}, which "
            f"{users} will share. Set hydra.launcher.gres=gpu:{wanted}, or leave it unset."
        )
    if memory is not None and memory < (needed := _memory_per_node(options, needs)):
        warnings.append(
            f"Each job needs about {needed / _GIB:.3g} GB of memory on a node, but asks for "
            f"{memory / _GIB:.3g} GB. Raise hydra.launcher.mem_gb, or leave it unset."
        )
    if needs.unknown_memory and memory is None:
        warnings.append(
            f"The memory that these runs need is not known, because {needs.unknown_memory}. "
            "Their jobs get the site's default, unless you set hydra.launcher.mem_gb."
        )
    return warnings


def _gpus_per_node(options: Options, needs: Needs) -> int:
    gpus = max(needs.numbered_gpus, needs.gpus_per_task * _tasks(options))
    return gpus + 1 if _takes_spare_gpus(options, needs) else gpus


def _takes_spare_gpus(options: Options, needs: Needs) -> bool:
    return needs.cpus_per_spare_gpu is not None and options.nodes * _tasks(options) == 1


def _gpus_per_run(options: Options, needs: Needs) -> int:
    """Returns the most GPUs that one run sees after the job has divided them among its runs."""
    asked = flags.effective_flags(options)
    gpus = flags.gpus_per_node(asked)
    if "gpus-per-task" in asked:  # this flag hides each task's GPUs from the other tasks
        gpus //= _tasks(options)
    return math.ceil(gpus / needs.gpu_groups(gpus, options.runs_per_job))


def _cpus_per_task(options: Options, needs: Needs) -> int:
    cpus = needs.cpus
    if needs.cpus_per_spare_gpu and _takes_spare_gpus(options, needs):
        # `needs.cpus` already covers the first spare GPU, and the run has one GPU of its own.
        cpus += needs.cpus_per_spare_gpu * max(0, _gpus_per_run(options, needs) - 2)
    return cpus * options.runs_per_job


def _memory_per_node(options: Options, needs: Needs) -> int:
    each = needs.memory
    if flags.gpus_per_node(flags.effective_flags(options)):
        each += needs.memory_if_given_gpu
    return each * options.runs_per_job * _tasks(options)


def _tasks(options: Options) -> int:
    return flags.tasks_per_node(flags.option_flags(options))

"""What jobs ask for, and how their runs share it."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from helpers import ROOT, wait_until
from projects import HOLD, Project, wanted

import hucc
from hucc.envs.inspection import inspect_in_subprocess
from hucc_launch.common.needs import Needs
from hucc_launch.jobs.slots import make_slots
from hucc_launch.local import make_local_slots
from hucc_launch.options import Options
from hucc_launch.slurm import commands
from hucc_launch.slurm.flags import describe_request, describe_variables, option_flags, script_flags
from hucc_launch.slurm.resources import shortfalls
from hucc_launch.slurm.site import Site

NEED_A_GPU = [
    path.stem for path in ROOT.glob("conf/experiment/*.yaml") if "needs a GPU" in path.read_text()
]
SPARE = "actors.devices=spare actors.threads_per_device=4"


@pytest.fixture(autouse=True)
def _plain_site(monkeypatch):
    """In this process, SLURM is never asked, and torch is a CPU build."""
    monkeypatch.setattr(commands, "show", lambda *_: "")
    monkeypatch.setattr("hucc.hydra_ext.sizing._torch_has_cuda", lambda: False)


def request(overrides, keys=""):
    launcher = ["hydra/launcher=slurm", *(f"++hydra.launcher.{key}" for key in keys.split())]
    return wanted(overrides, launcher=launcher)[0].request


@pytest.mark.parametrize(
    ("overrides", "keys", "asked"),
    [
        ("", "", "1 run, 2 CPUs, 0 GPUs"),
        ("actors.threads=4 device=cuda:1", "", "1 run, 5 CPUs, 2 GPUs"),
        ("actors.threads=3", "mem_gb=${actors.threads}", "1 run, 4 CPUs, 0 GPUs, 3 GB"),
        ("device=cuda", "tasks_per_node=4", "1 run, 8 CPUs, 4 GPUs"),
        ("device=cuda", "tasks_per_node=2 nodes=3", "1 run, 4 CPUs, 2 GPUs on each of 3 nodes"),
        ("device=cuda", "tasks_per_node=4 gpus_per_task=1", "1 run, 8 CPUs, 4 GPUs"),
        ("device=cuda", "runs_per_job=4", "4 runs, 8 CPUs, 1 GPU"),
        ("actors.devices=[cuda:1]", "runs_per_job=2", "2 runs, 4 CPUs, 2 GPUs"),
        (SPARE, "", "1 run, 5 CPUs, 2 GPUs"),
        (SPARE, "gres=gpu:a100:4", "1 run, 13 CPUs, 4 GPUs"),
        (SPARE, "gpus_per_node=6 runs_per_job=2", "2 runs, 18 CPUs, 6 GPUs"),
        (SPARE, "tasks_per_node=2", "1 run, 10 CPUs, 2 GPUs"),
        (f"{SPARE} device=cpu", "", "1 run, 5 CPUs, 0 GPUs"),
        ("actors=ray actors.ray.workers=6 actors.ray.gpus=0.25", "", "1 run, 7 CPUs, 2 GPUs"),
        ("device=cuda", "gres=scratch:10", "1 run, 2 CPUs, 1 GPU"),
        ("device=cuda", "gres=shard:2", "1 run, 2 CPUs, 1 GPU"),
        ("device=cuda", "additional_parameters.gpus_per_node=3", "1 run, 2 CPUs, 3 GPUs"),
        ("device=cuda", "additional_parameters.cpus-per-task=7", "1 run, 7 CPUs, 1 GPU"),
        ("device=cuda", "additional_parameters.ntasks=3", "1 run, 6 CPUs, 3 GPUs"),
        (
            "device=cuda",
            "additional_parameters.tres-per-task='gres/gpu=2'",
            "1 run, 2 CPUs, 2 GPUs",
        ),
        ("device=cuda", "gres=gpu:2 gpus_per_node=2", "1 run, 2 CPUs, 2 GPUs"),
        ("experiment=hanabi_sad", "", "1 run, 3 CPUs, 1 GPU, 12 GB"),
        ("experiment=hanabi_sad", "runs_per_job=2", "2 runs, 6 CPUs, 1 GPU, 23 GB"),
        ("experiment=hanabi_sad", "tasks_per_node=2", "1 run, 6 CPUs, 2 GPUs, 23 GB"),
        ("experiment=hanabi_sad", "mem_per_cpu=8G", "1 run, 3 CPUs, 1 GPU, 24 GB"),
        ("experiment=hanabi_sad", "cpus_per_task=16", "1 run, 16 CPUs, 1 GPU"),
        ("experiment=hanabi_sad max_steps=1000", "", "1 run, 3 CPUs, 1 GPU"),
    ],
)
@pytest.mark.slow
def test_a_job_asks_for_what_its_runs_need(overrides, keys, asked):
    found = request(overrides, keys)
    assert describe_request(found.options) == f"{asked}, 60 min"
    assert "3 GB" in asked or shortfalls(found) == []


@pytest.mark.parametrize("preset", NEED_A_GPU)
@pytest.mark.slow
def test_a_preset_that_needs_a_gpu_gets_one_or_a_warning(preset):
    assert request(f"experiment={preset}").options.gres == "gpu:1"
    (warning,) = shortfalls(request(f"experiment={preset} device=auto"))
    assert re.search("sized for a GPU.*Set device=cuda", warning)


@pytest.mark.parametrize(
    ("overrides", "keys", "warning"),
    [
        ("device=cuda", "gpus_per_node=0", "ask for none"),
        ("device=cuda", "gres=none", "ask for none"),
        ("model.hidden=[1024,1024]", "", "ask for none"),
        ("device=cuda", "gres=gpu:1 tasks_per_node=4", "could use 4 GPUs .* ranks will share"),
        (SPARE, "gpus_per_node=1", "could use 2 GPUs .* actors will share"),
        ("device=cuda:1", "gres=gpu:1", "name cuda:1, but each will see only 1 GPU"),
        ("device=cuda:1", "gpus_per_task=1 tasks_per_node=2", "only 1 GPU"),
        ("experiment=hanabi_sad", "mem_gb=8", r"needs about 11\.\d GB .* asks for 8 GB"),
    ],
)
def test_a_job_that_gets_too_little_is_warned_of(overrides, keys, warning):
    (found,) = shortfalls(request(overrides, keys))
    assert re.search(warning, found)


def test_the_profile_and_the_shell_come_before_the_estimate(tmp_path, monkeypatch):
    (profile := tmp_path / "profile.yaml").write_text("gpus_per_node: 2")
    monkeypatch.setenv("HUCC_PROFILE", str(profile))
    monkeypatch.setenv("SBATCH_MEM_PER_NODE", "20G")
    options = request("experiment=hanabi_sad").options
    assert (options.gres, options.mem_gb) == (None, None)
    assert describe_request(options) == "1 run, 3 CPUs, 2 GPUs, 20 GB, 60 min"


def test_a_variable_that_sbatch_does_not_read_leaves_the_job_sized(monkeypatch):
    monkeypatch.setenv("SBATCH_MEM", "1G")
    monkeypatch.setenv("SBATCH_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SBATCH_GRES", "tmp:10G")
    options = request("experiment=hanabi_sad").options
    assert describe_request(options) == "1 run, 3 CPUs, 1 GPU, 12 GB, 60 min"
    assert option_flags(options)["gres"] == "tmp:10G,gpu:1"
    notes = "\n".join(describe_variables(option_flags(options)))
    assert "SBATCH_MEM=1G in your shell has no effect" in notes
    assert notes.endswith("ask for: SBATCH_GRES=tmp:10G")


def test_cudas_memory_is_counted_when_an_automatic_device_gets_a_gpu(monkeypatch):
    monkeypatch.setattr("hucc.hydra_ext.sizing._torch_has_cuda", lambda: True)
    assert request("device=auto").options.mem_gb is None
    assert request("device=cpu", "gres=gpu:1").options.mem_gb is None
    assert request("device=auto", "gres=gpu:1").options.mem_gb == 3


@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=hanabi_sad",
        "experiment=pong_r2d2 max_steps=1e6 actors.threads=1 actors.envs_per_thread=2 eval.envs=1",
        "experiment=liars_dice_rebel_paper",
        "experiment=breakout_efficientzero eval.envs=1",
        "env=gym env.id=toys:Heavy-v0 env.workers=2 eval.envs=2 actors.envs_per_thread=2",
    ],
)
@pytest.mark.slow
def test_the_estimate_at_submission_covers_the_runs_own(overrides, monkeypatch):
    """The run's own estimate is taken with 350 MB for its process."""

    def note(config, layouts, rest, dataset):
        raise MemoryError(sum(hucc.config.memory.replay_bytes(config, layouts).values()) + rest)

    monkeypatch.setattr("hucc.setup.check_memory", note)
    monkeypatch.setattr("hucc.setup.resident_bytes", lambda: 350e6)
    with pytest.raises(MemoryError) as own:
        hucc.setup_training(hucc.compose(*overrides.split(), "device=cpu"))
    assert 1 < request(overrides).needs.memory / own.value.args[0] < 1.35


def test_an_env_that_cannot_start_at_submission_is_named_in_a_warning(tmp_path, monkeypatch):
    code = """
import gymnasium, time
def make(hangs=False):
    time.sleep(1000 * hangs)
    raise OSError("no licence server")
gymnasium.register("Licensed-v0", make)
"""
    (tmp_path / "licensed.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    settings = "env=gym env.id=licensed:Licensed-v0"
    (warning,) = shortfalls(request(settings))
    assert re.search(
        "not known, because their env does not start here .*no licence server", warning
    )
    assert shortfalls(request(settings, "mem_gb=4")) == []
    with pytest.raises(hucc.HuccError, match="too long"):
        inspect_in_subprocess(
            hucc.compose(*settings.split(), "+env.args.hangs=true").env, timeout_s=1
        )


PARTITIONS = """\
PartitionName=cpu Default=YES JobDefaults=(null) DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED
PartitionName=gpu Default=NO JobDefaults=DefMemPerGPU=30000 DefMemPerCPU=500 MaxMemPerCPU=9000
PartitionName=big Default=NO JobDefaults=(null) DefMemPerNode=64000 MaxMemPerNode=UNLIMITED
"""


@pytest.mark.parametrize(
    ("config", "keys", "megabytes"),
    [
        ("DefMemPerCPU            = 2000", {}, 8000),
        ("DefMemPerNode           = UNLIMITED", {}, float("inf")),
        ("DefMemPerCPU            = 2000", {"partition": "big"}, 64000),
        ("DefMemPerCPU            = 2000", {"partition": "gpu"}, 2000),
        ("DefMemPerCPU            = 2000", {"partition": "gpu", "gres": "gpu:2"}, 60000),
        ("DefMemPerCPU            = 2000", {"partition": "big,cpu"}, 8000),
    ],
)
def test_the_sites_default_memory_is_read(monkeypatch, config, keys, megabytes):
    monkeypatch.setattr(commands, "show", lambda s, _: config if s == "config" else PARTITIONS)
    assert Site().default_memory(Options(cpus_per_task=4, **keys)) == megabytes * 2**20


@pytest.mark.parametrize(
    ("visible", "runs", "needs", "shares"),
    [
        ("4,5", 3, None, ["4", "5", "4"]),
        ("0,1,2,3", 2, None, ["0,2", "1,3"]),
        ("", 2, None, [None, None]),
        ("0,1", 2, Needs(numbered_gpus=2), ["0,1", "0,1"]),
        ("0,1,2,3", 3, Needs(numbered_gpus=2), ["0,2", "1,3", "0,2"]),
        ("0,1", 2, Needs(gpus_per_task=1, cpus_per_spare_gpu=0), ["0,1", "0,1"]),
    ],
)
def test_a_pack_shares_its_gpus_cpus_and_memory(monkeypatch, visible, runs, needs, shares):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    slots = make_slots(runs, 6, needs)
    assert [slot.get("CUDA_VISIBLE_DEVICES") for slot in slots] == shares
    assert {slot["OMP_NUM_THREADS"] for slot in slots} == {str(6 // runs)}
    assert {slot["HUCC_MEMORY_SHARES"] for slot in slots} == {str(runs)}


TWO_GPUS = "GPU 0: NVIDIA H100 (UUID: GPU-aa)\nGPU 1: NVIDIA H100 (UUID: GPU-bb)"
SPLIT_GPU = (
    "GPU 0: NVIDIA A100 (UUID: GPU-aa)\n"
    "  MIG 3g.20gb Device 0: (UUID: MIG-a1)\n  MIG 3g.20gb Device 1: (UUID: MIG-a2)"
)


@pytest.mark.parametrize(
    ("listing", "needs", "shares"),
    [
        (TWO_GPUS, Needs(), ["0", "1", "0"]),
        (TWO_GPUS, Needs(numbered_gpus=2), [None] * 3),
        (TWO_GPUS, None, ["0,1", "1,0", "0,1"]),
        (SPLIT_GPU, Needs(), ["MIG-a1", "MIG-a2", "MIG-a1"]),
        ("No devices found.", None, [None] * 3),
    ],
)
def test_a_local_sweep_finds_the_machines_gpus(local, monkeypatch, listing, needs, shares):
    local.shim("nvidia-smi", f"echo '{listing}'")
    monkeypatch.setenv("PATH", local.env["PATH"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [slot.get("CUDA_VISIBLE_DEVICES") for slot in make_local_slots(3, 3, needs)] == shares


def gpus_seen(project):
    """For each run, CUDA_VISIBLE_DEVICES in its last attempt."""
    logs = (Path(folder, "output.log").read_text() for folder in project.column("dir"))
    return [re.findall(r"with CUDA_VISIBLE_DEVICES=(\S+)", log)[-1] for log in logs]


@pytest.mark.slow
def test_local_runs_each_get_a_gpu_and_a_share_of_the_memory(local):
    local.shim("nvidia-smi", f"echo '{TWO_GPUS}'")
    local.env.pop("CUDA_VISIBLE_DEVICES", None)
    local.train("seed=0,1", "max_steps=1100", "device=cpu", "hydra.launcher.max_parallel=2")
    assert sorted(gpus_seen(local)) == ["0", "1"]
    assert "for each of its 2 runs" in local.hucc("logs", on=local.column("dir")[0]).stdout


@pytest.mark.slow
def test_a_local_sweep_starts_only_as_many_runs_as_fit_in_memory(local):
    local.env |= {"SLURM_MEM_PER_NODE": "700", "HUCC_CPUS": "2"}
    local.train("seed=0,1", "max_steps=1100", "device=cpu")
    assert "for each of" not in local.hucc("logs", on=local.column("dir")[0]).stdout


# The cluster's GPUs are pretend, so this makes torch count those that a run can see.
SEEING = """
import json, os, pathlib, time
from hucc.models.optim import AdamConfig

if "SLURM_PROCID" in os.environ:
    import torch
    from hucc.core.devices import actor_devices, resolve_device
    from hucc_launch.common.machine import usable_memory

    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: len(visible)
    learner = resolve_device("cuda")
    actors = actor_devices(os.environ["ACTORS"].split(), learner)
    facts = [os.environ["SLURMD_NODENAME"], usable_memory().size >> 20]
    facts += [visible[device.index] for device in (learner, *actors)]
    pathlib.Path(f"seen-{os.getpid()}").write_text(json.dumps(facts))
    time.sleep(1000)
"""


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_sweeps_get_their_gpus_and_memory_on_two_nodes(tmp_path, two_nodes):
    env, nodes = two_nodes, sorted(two_nodes["NODES"].split(","))

    def sweep(name, processes, *overrides, actors=""):
        """What its jobs ask for, and what each of its runs or ranks sees."""
        (tmp_path / name).mkdir()
        with contextlib.closing(Project(tmp_path / name, "slurm", env)) as project:

            def files():
                return [file for file in project.folder.glob("seen-*") if file.stat().st_size]

            project.write("seeing.py", SEEING)
            project.env["ACTORS"] = actors
            project.train(*overrides, "optim.kind=seeing:AdamConfig", HOLD)
            asked = project.queue("%D %C %b %m")
            wait_until(lambda: set(project.queue("%T")) == {"PENDING"}, poll_s=0.5)  # idle nodes
            project.release()
            wait_until(lambda: len(files()) == processes, timeout_s=200, poll_s=0.5)
            return asked, sorted(json.loads(f.read_text()) for f in files())

    # Each job takes most of a node's memory. A run's learner is on the job's one GPU.
    asked, seen = sweep("preset", 2, "experiment=hanabi_sad", "seed=0,1")
    assert asked == ["1 3 gres:gpu:1 12G"] * 2
    assert seen == [[node, 12288, "0"] for node in nodes]

    large = "replay.capacity=3e7", "max_steps=1e9"  # 2 GB
    packed = "seed=0,1", "hydra.launcher.runs_per_job=2"
    asked, seen = sweep("pack", 2, *large, *packed, "actors.devices=[cuda:1]", actors="cuda:1")
    assert asked == ["1 4 gres:gpu:2 5G"]
    assert [facts[1:] for facts in seen] == [[2560, "0", "1"]] * 2

    ranks = "hydra.launcher.nodes=2", "hydra.launcher.tasks_per_node=2"
    asked, seen = sweep("ranks", 4, *large, *ranks, "device=cuda")
    assert asked == ["2 8 gres:gpu:2 5G"]
    assert seen == [[node, 2560, gpu] for node in nodes for gpu in "01"]

    with contextlib.closing(Project(tmp_path, "slurm", env)) as project:
        keys = [f"hydra.launcher.{key}" for key in ("runs_per_job=2", "gres=gpu:2", "wait=true")]
        project.train(
            "experiment=cartpole_apex", "agent.n_step=1,3", "seed=0,1", "max_steps=3000", *keys
        )
        assert gpus_seen(project) == ["0", "1", "0", "1"]
        report = json.loads(project.hucc("report", "--json").stdout)
    assert [standing["seeds"] for standing in report] == [2, 2]


@pytest.mark.slow
def test_a_retry_sizes_its_jobs_again(remote):
    remote.train("device=cuda", "replay.capacity=3e7", "max_steps=1e9", "seed=0,1", HOLD)
    assert remote.queue("%C %b %m") == ["2 gres:gpu:1 3G"] * 2
    remote.hucc("cancel")
    remote.hucc("retry", "runs_per_job=2")
    assert remote.queue("%C %b %m") == ["4 gres:gpu:1 5G"]
    remote.hucc("cancel")
    assert (
        "but asks for 0.977 GB"
        in remote.hucc("retry", "mem_per_cpu=250M", "gpus_per_node=2").stderr
    )
    assert remote.queue("%C %b %m") == ["4 gres:gpu:2 250M"]
    remote.hucc("cancel")
    remote.hucc("retry", "mem_gb=6", "gres=gpu:1")  # each replaces the key that contradicts it
    assert remote.queue("%C %b %m") == ["4 gres:gpu:1 6G"]


def test_what_the_shell_asked_for_holds_for_a_retry_from_another_shell(simulated, monkeypatch):
    def asked_by_retry(*changes):
        simulated.hucc("cancel")
        simulated.hucc("retry", *changes)
        flags = script_flags(simulated.cluster.live[0].script.read_text())
        return flags["gres"], flags["mem"]

    with monkeypatch.context() as shell:
        shell.setenv("SBATCH_GRES", "gpu:2")
        shell.setenv("SBATCH_MEM_PER_NODE", "3G")
        simulated.launch(HOLD)
    assert asked_by_retry() == ("gpu:2", "3G")
    assert asked_by_retry("mem_gb=1") == ("gpu:2", "1024M")

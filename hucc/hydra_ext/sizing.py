"""Estimates from a run's config, at submission, the CPUs, GPUs and memory that it needs.

Importing torch takes seconds, so it is imported only for a run that may be large.
"""

import importlib.util
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hucc.config import Config
from hucc.config.compatibility import build_agent
from hucc.config.memory import dataset_bytes, learner_bytes, ray_bytes, replay_bytes
from hucc.core.run_weights import EARLIER_FOLDER
from hucc.envs.inspection import EnvFacts
from hucc.models.config import MlpConfig, ModelConfig
from hucc.replay.episodes import open_dataset
from hucc.replay.writers import MAIN
from hucc_launch.common.needs import Needs

# A model with this many parameters learns slowly on a CPU.
_GPU_SIZED_PARAMETERS = 1_000_000
# Allowances, in bytes, for what cannot be measured before the run starts.
_PROCESS = 400_000_000  # Python, torch and the launcher's supervisor
_CUDA = 2_500_000_000  # CUDA's context and libraries on the host
_ENV_WORKER = 60_000_000
_SIMULATOR = 2_000_000  # one instance of an env that is not compiled
_MARGIN = 1.1  # for the learner's activations, and memory that is freed but not returned
# Below this many replay bytes and model parameters, a rough estimate is good enough.
_SMALL_REPLAY, _SMALL_MODEL = 200_000_000, 250_000
_ITEM_BYTES = 64  # the size of a replay item without its observation


class _Size(NamedTuple):
    bytes: int  # the total for the replays, the batches and the model
    parameters: int


def needs_of(config: Config, env: EnvFacts | None) -> Needs:
    """Returns the resources that a run needs.

    `env` is None if the env's spaces are unknown. The memory is then left unestimated, as 0.
    """
    actors, ray = config.actors, config.actors.ray
    named = [config.device, *(() if ray else actors.devices or ())]
    numbered = [int(name[5:]) + 1 for name in named if name.startswith("cuda:")]
    takes_spare = "spare" in named and config.device != "cpu"
    own_gpus = int("cuda" in named or takes_spare)
    if ray and not ray.address:
        own_gpus = max(own_gpus, math.ceil(ray.workers * ray.gpus))
    uses_gpus = bool(own_gpus or numbered)

    threads = (actors.threads_per_device or 0) * len(actors.devices or [None]) or actors.threads
    threads = max(threads, actors.first_rank_threads or 0)
    threads = 0 if config.replay.is_offline else threads
    per_thread = max(1, getattr(config.env, "workers", 0), getattr(config.env, "threads", 0))
    acting = threads * per_thread
    if ray:
        acting = 1 if ray.address else acting * ray.workers

    size = _size(config, env) if env else _Size(0, _dense_parameters(config))
    is_gpu_sized = size.parameters >= _GPU_SIZED_PARAMETERS and not uses_gpus
    takes_any_gpu = config.device == "auto" and not uses_gpus
    return Needs(
        cpus=acting + (config.learner.threads or 1),
        memory=_memory(config, env, size, threads, uses_gpus) if env else 0,
        memory_if_given_gpu=_CUDA if env and takes_any_gpu and _torch_has_cuda() else 0,
        gpus_per_task=own_gpus,
        numbered_gpus=max(numbered, default=0),
        cpus_per_spare_gpu=(actors.threads_per_device or 0) * per_thread if takes_spare else None,
        gpu_advice="Set device=cuda." if is_gpu_sized else "",
    )


def _memory(config: Config, env: EnvFacts, size: _Size, threads: int, uses_gpus: bool) -> int:
    def envs_bytes(workers: int, envs: int) -> int:
        simulators = 0 if config.env.is_compiled else envs * max(_SIMULATOR, env.instance_bytes)
        return simulators + min(workers, envs) * max(_ENV_WORKER, env.process_bytes)

    evaluation = config.env.for_evaluation()
    evaluating = envs_bytes(
        getattr(evaluation, "workers", 0), min(config.eval.envs, config.eval.episodes)
    )
    acting = threads * envs_bytes(getattr(config.env, "workers", 0), config.actors.envs_per_thread)
    process = _PROCESS + env.process_bytes
    if config.actors.ray:
        acting = ray_bytes(config, process + acting)
    cuda = _CUDA if uses_gpus and _torch_has_cuda() else 0
    return process + cuda + evaluating + acting + int(_MARGIN * size.bytes)


def _size(config: Config, env: EnvFacts) -> _Size:
    replay, steps_per_item = config.replay, getattr(config.agent, "length", 1)
    items = 0 if replay.is_offline else min(config.max_steps / steps_per_item, replay.capacity)
    items *= 1 + config.hindsight
    items += (replay.prefetch + 2) * replay.batch_size * 8  # each item holds several steps
    items += getattr(config.agent, "steps", 0) * config.actors.envs * 6  # copies of a rollout
    rough = int(items * steps_per_item * (env.step_bytes + _ITEM_BYTES))
    name = str(replay.dataset)  # an earlier stage's is not there yet
    dataset = open_dataset(name) if replay.dataset_rows and EARLIER_FOLDER not in name else None
    rough += dataset.steps * (env.step_bytes + _ITEM_BYTES) if dataset else 0
    parameters = _dense_parameters(config)
    is_dense = all(isinstance(each, MlpConfig) for each in _networks(config.model))
    if is_dense and rough < _SMALL_REPLAY and parameters < _SMALL_MODEL:
        return _Size(rough, parameters)

    import torch

    from hucc.capture.sources import is_users
    from hucc.models.tree import build_agents_model, build_model
    from hucc.training.experience.hindsight import item_layouts

    agent, wrapping = build_agent(config, env.spaces)
    layouts = item_layouts(config, agent, wrapping.chain(1, False, env.stacks).stacks)
    may_add_networks = is_users(agent) or getattr(config.agent, "learner", None)
    build = build_agents_model if may_add_networks else build_model
    with torch.device("meta"):  # the meta device allocates no weights
        model = build(config.model, agent.model_spaces())
    total = sum(replay_bytes(config, layouts).values()) + agent.working_bytes(config, model)
    total += learner_bytes(config, layouts[MAIN], model)
    total += dataset_bytes(config, dataset, layouts[MAIN]) if dataset else 0
    return _Size(total, sum(parameter.numel() for parameter in model.parameters()))


def _dense_parameters(config: Config) -> int:
    """Counts the weights between the largest network's hidden layers, plus the LSTM's weights."""
    given = (getattr(each, "hidden", ()) for each in _networks(config.model))
    hidden = (each if isinstance(each, tuple) else () for each in given)
    dense: int = max(sum(a * b for a, b in itertools.pairwise(widths)) for widths in hidden)
    width, layers = getattr(config.agent, "lstm_width", 0), getattr(config.agent, "lstm_layers", 1)
    return dense + 8 * layers * (width or 0) ** 2


def _networks(config: ModelConfig) -> Iterator[object]:
    yield config
    for name in config.modules:
        yield from _networks(config.at(name))


def _torch_has_cuda() -> bool:
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else Path()
    return any((folder / "lib" / f"libtorch_{name}.so").exists() for name in ("cuda", "hip"))

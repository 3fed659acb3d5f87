"""The first lines of a run's log: what was built."""

from typing import TYPE_CHECKING

import torch

from hucc.fitting import describe_fields
from hucc.learning.engine import parameter_count
from hucc.learning.ranks import place
from hucc.models.tree import leaves
from hucc.replay.writers import MAIN
from hucc.spaces import team_size

if TYPE_CHECKING:
    from hucc.setup import TrainingSetup


def describe(setup: "TrainingSetup") -> list[str]:
    config, replay = setup.config, setup.replay_config
    action = setup.agent.spaces.action
    shapes = describe_fields(setup.agent.spaces)
    drawn = (
        f"prioritized (alpha {replay.alpha:g}, beta {replay.beta:g})" if replay.alpha else "uniform"
    )
    others = "".join(f"; another for the {name}" for name in setup.replays if name != MAIN)
    ratio = replay.samples_per_insert
    engine = f"compiled ({setup.kernels.instruction_set})" if setup.kernels else "torch"
    engine += f" in {config.learner.precision}" * (config.learner.precision != "float32")
    engine += f" through {config.learner.torch_compile}" * bool(config.learner.torch_compile)
    threads = len(setup.kernels.crew) if setup.kernels else torch.get_num_threads()
    ranks = f", one of {place().ranks} ranks" * (place().ranks > 1)
    players = team_size(setup.agent.spaces)
    rows = [
        (
            "env",
            f"{getattr(config.env, 'id', None) or config.env.kind}: {shapes}; actions {action}",
        ),
        ("agent", config.agent.kind + f", for a team of {players}" * bool(players)),
        *(
            ("model", f"{path}: {module}, {parameter_count(module):,} parameters")
            for path, module in leaves(setup.model)
        ),
        ("learner", f"device {setup.device}, {engine}, threads {threads}{ranks}"),
        (
            "actors",
            f"threads {config.actors.threads} x envs {config.actors.envs_per_thread}"
            + (f", on each of {ray.workers} Ray workers" if (ray := config.actors.ray) else "")
            + (", in lockstep with the learner" if config.deterministic else ""),
        ),
        ("inference", setup.actors.inference),
        ("replay", f"{drawn}, capacity {replay.capacity:,}{others}"),
        (
            "sampling",
            f"batch {replay.batch_size}, warm-up {replay.warmup:,}, prefetch "
            f"{setup.actors.prefetch}, samples per insert {f'{ratio:g}' if ratio else 'not held'}",
        ),
    ]
    return [f"{label:<10}{text}" for label, text in rows]

"""`Learner.reset`: finds what a name means, and starts it afresh."""

from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.attributes import Attributes
from hucc.agents.learner_context import LearnerContext
from hucc.agents.parts.target_network import TargetNetwork
from hucc.core.errors import ConfigError
from hucc.core.seeding import derive_seed, seeded
from hucc.models.restarting import fresh_state, restart_optimizer
from hucc.models.tree import PretrainedSpec, leaves
from hucc_launch.common.text import listed


@torch.no_grad()
def reset(learner: object, context: LearnerContext, name: str) -> None:
    held, call = Attributes(learner), f"{type(learner).__name__}.reset({name!r})"
    targets: list[TargetNetwork[nn.Module]] = list(held.of_type(TargetNetwork).values())
    part = _find(name, context, held, call, skipped=[each.network for each in targets])
    if not isinstance(part, nn.Module):
        part.reset_parameters()
        return
    own = {k: x for k, x in part.state_dict(keep_vars=True).items() if isinstance(x, Tensor)}
    fresh = _fresh_state(part, context, call)
    if not own:
        raise ConfigError(f"{call}: that module has no weights. Name one that has.")
    if kept := [key for key, _ in part.named_parameters() if fresh[key].isnan().any()]:
        raise ConfigError(
            f"{call}: nothing gives {listed(kept)} new values. Give the module that holds them a "
            "method reset_parameters, which sets them as its __init__ does."
        )
    for key, tensor in own.items():
        tensor.copy_(fresh[key])
        if tensor.grad is not None:
            tensor.grad.zero_()

    tensors = set(own.values())
    optimizers = dict(leaves(context.optimizers)) | held.of_type(torch.optim.Optimizer)
    for optimizer in optimizers.values():
        restart_optimizer(optimizer, tensors)
    for target in targets:
        target.follow_structure()
        copies = target.network.state_dict()
        for key, online in target.online.state_dict(keep_vars=True).items():
            if isinstance(online, Tensor) and online in tensors:
                copies[key].copy_(online)


def _find(
    name: str, context: LearnerContext, held: Attributes, call: str, skipped: list[nn.Module]
) -> Any:
    """Returns a module, or a part such as the temperature, which has `reset_parameters`."""
    roots: dict[str, Any] = dict(context.model.items()) | context.added
    names, known = [path for path, _ in leaves(roots)], set(map(id, context.model.modules()))
    for path, value in held.of_type(object).items():
        is_part = isinstance(value, nn.Module) or hasattr(value, "reset_parameters")
        if is_part and value not in skipped and (path := path.lstrip("_")) not in roots:
            roots[path] = value
            names += [] if id(value) in known else [path]
    parts = dict(roots)
    for path, root in roots.items():
        if isinstance(root, nn.Module):
            parts = dict(root.named_modules(prefix=path, remove_duplicate=False)) | parts
    if isinstance(name, str) and name in parts:
        return parts[name]
    parent = str(name)
    while parent and parent not in parts:
        parent = parent.rpartition(".")[0]
    if isinstance(parts.get(parent), nn.Module):
        names = [parent, *(f"{parent}.{child}" for child, _ in parts[parent].named_children())]
    raise ConfigError(f"{call}: there is no such module. Choose from: {', '.join(names)}.")


def _fresh_state(module: nn.Module, context: LearnerContext, call: str) -> dict[str, Any]:
    """It is the same on every rank, and takes nothing from the run's generators."""
    networks = nn.ModuleDict(dict(context.model.items()) | context.added)
    path = next((path for path, each in networks.named_modules() if each is module), "")
    for leaf, spec in leaves(context.specs):
        is_related = f"{path}.".startswith(f"{leaf}.") or leaf.startswith(f"{path}.")
        if isinstance(spec, PretrainedSpec) and is_related:
            raise ConfigError(f"{call}: {leaf} comes from {spec.key}, and does not learn here.")
    updates, root = int(context.updates), path.partition(".")[0]
    context.resets[updates] += 1
    with seeded(derive_seed(context.seed, "reset", updates, context.resets[updates])):
        rebuilt = dict(context.build(root).named_modules()) if root in context.specs else {}
        state = fresh_state(module, rebuilt.get(path))
    # An actor's thread may have drawn from the same generators meanwhile.
    return context.broadcast(state) if context.broadcast else state

"""Tree search. The compiled Forest holds the trees, and hidden states stay on the device."""

from typing import Any

import torch
from torch import Tensor

from hucc import _native
from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.efficientzero.losses import expectation
from hucc.agents.efficientzero.networks import Network
from hucc.agents.rescaling import inverse_rescale
from hucc.core.cancellation import check_cancelled
from hucc.core.spaces import MASK_KEY, Array
from hucc.core.tensors import Tensors, upload


def legal_actions(observation: Any, actions: int) -> Tensor | None:
    """Returns the action mask as bool [B, A], or None. If masks are stacked, takes the newest."""
    if not (isinstance(observation, dict) and MASK_KEY in observation):
        return None
    mask: Tensor = observation[MASK_KEY]
    return mask.reshape(len(mask), -1, actions)[:, -1].bool().contiguous()


@torch.inference_mode()
def search(
    network: Network, config: EfficientZeroConfig, observation: Any, seed: int, explores: bool
) -> Tensors:
    """Searches from each observation of a batch.

    Returns the fields of the forest's result (see native/search/forest.h) and "predicted", which is
    the network's value estimate at each root.
    """
    roots = network.representation(observation).float()
    size, device = len(roots), roots.device
    legal = legal_actions(observation, network.actions)
    outputs = _outputs(roots.new_zeros(size), *network.predict(roots))
    forest = _native.Forest(
        outputs,
        None if legal is None else legal.numpy(force=True),
        seed,
        config.simulations,
        config.gamma,
        config.horizon,
        explores,
        config.noise_share,
        config.noise_alpha,
        config.candidates if config.search == "gumbel" else 0,
        config.gumbel_scale,
    )
    # One row per node, except the last simulation's node, which is never expanded.
    states = roots.new_empty(config.simulations, *roots.shape)
    memories = roots.new_empty(config.simulations, size, network.memory_width)
    states[0], memories[0] = roots, 0
    all_states, all_memories = states.flatten(0, 1), memories.flatten(0, 1)
    request = [torch.from_numpy(array) for array in forest.request().values()]
    for simulation in range(1, config.simulations + 1):
        check_cancelled()
        parents, actions, continues_prefix = (
            request if roots.is_cpu else (r.to(device) for r in request)
        )
        state = network.dynamics(all_states.index_select(0, parents), actions)
        seen, memory = network.step_lstm(
            network.features(state), all_memories.index_select(0, parents)
        )
        if simulation < config.simulations:
            states[simulation] = state
            torch.mul(memory, continues_prefix, out=memories[simulation])
        forest.simulate(_outputs(expectation(network.prefix_head(seen)), *network.predict(state)))
    predicted = inverse_rescale(torch.from_numpy(outputs[:, 1])).to(device)
    return upload(forest.result(), device) | {"predicted": predicted}


def _outputs(prefix: Tensor, value_logits: Tensor, policy_logits: Tensor) -> Array:
    """Packs the model's outputs into one array, so that a simulation syncs with the device once."""
    columns = prefix.unsqueeze(1), expectation(value_logits).unsqueeze(1), policy_logits
    return torch.cat(columns, 1).numpy(force=True)

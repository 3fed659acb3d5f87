"""Tree search: the compiled Forest keeps the trees, and the states stay on the model's device."""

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
    """bool [B, A]. Of a stack of masks, the newest."""
    if not (isinstance(observation, dict) and MASK_KEY in observation):
        return None
    mask: Tensor = observation[MASK_KEY]
    return mask.reshape(len(mask), -1, actions)[:, -1].bool().contiguous()


@torch.inference_mode()
def search(
    network: Network, config: EfficientZeroConfig, observation: Any, seed: int, explores: bool
) -> Tensors:
    """What native/search/forest.h lists for each root, and the value that was `predicted` there."""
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
    # A row for each node that can be a parent, which the last simulation's cannot.
    states = roots.new_empty(config.simulations, *roots.shape)
    memories = roots.new_empty(config.simulations, size, network.memory_width)
    states[0], memories[0] = roots, 0
    all_states, all_memories = states.flatten(0, 1), memories.flatten(0, 1)
    request = [torch.from_numpy(array) for array in forest.request().values()]
    for simulation in range(1, config.simulations + 1):
        check_cancelled()
        parents, actions, goes_on = request if roots.is_cpu else (r.to(device) for r in request)
        state = network.dynamics(all_states.index_select(0, parents), actions)
        seen, memory = network.remember(
            network.features(state), all_memories.index_select(0, parents)
        )
        if simulation < config.simulations:
            states[simulation] = state
            torch.mul(memory, goes_on, out=memories[simulation])
        forest.simulate(_outputs(expectation(network.prefix_head(seen)), *network.predict(state)))
    predicted = inverse_rescale(torch.from_numpy(outputs[:, 1])).to(device)
    return upload(forest.result(), device) | {"predicted": predicted}


def _outputs(prefix: Tensor, value_logits: Tensor, policy_logits: Tensor) -> Array:
    """As one array, so that a simulation waits for its device once."""
    columns = prefix.unsqueeze(1), expectation(value_logits).unsqueeze(1), policy_logits
    return torch.cat(columns, 1).numpy(force=True)

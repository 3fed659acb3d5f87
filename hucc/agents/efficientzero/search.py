"""Tree search. The compiled Forest holds the trees, and hidden states stay on the device."""

from typing import Any

import torch
from torch import Tensor

from hucc import _native
from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.efficientzero.networks import Network
from hucc.agents.efficientzero.simulation import Simulator, pack_outputs
from hucc.agents.rescaling import inverse_rescale
from hucc.core.cancellation import check_cancelled
from hucc.core.spaces import MASK_KEY
from hucc.core.tensors import Tensors, upload


def legal_actions(observation: Any, actions: int) -> Tensor | None:
    """Returns the action mask as bool [B, A], or None. If masks are stacked, takes the newest."""
    if not (isinstance(observation, dict) and MASK_KEY in observation):
        return None
    mask: Tensor = observation[MASK_KEY]
    return mask.reshape(len(mask), -1, actions)[:, -1].bool().contiguous()


@torch.inference_mode()
def search(
    network: Network,
    config: EfficientZeroConfig,
    observation: Any,
    seed: int,
    explores: bool,
    simulator: Simulator | None = None,
) -> Tensors:
    """Searches from each observation of a batch.

    Returns the fields of the forest's result (see native/search/forest.h) and "predicted", which is
    the network's value estimate at each root. A `simulator` of this network can be reused.
    """
    roots = network.representation(observation).float()
    size, device = len(roots), roots.device
    legal = legal_actions(observation, network.actions)
    outputs = pack_outputs(roots.new_zeros(size), *network.predict(roots)).numpy(force=True)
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
    simulator = simulator or Simulator(network, config.simulations, size, device)
    simulator.start(roots)
    request = forest.request()
    for simulation in range(1, config.simulations + 1):
        check_cancelled()
        forest.simulate(simulator.simulate(simulation, request))
    predicted = inverse_rescale(torch.from_numpy(outputs[:, 1])).to(device)
    return upload(forest.result(), device) | {"predicted": predicted}

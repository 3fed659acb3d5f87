"""The fixed tensors from which a record reads its batch."""

import torch
from torch import Tensor

from hucc.training.prefetcher import DeviceBatch


def is_plain(batch: DeviceBatch) -> bool:
    """Whether the batch is a dict of tensors without gradients. `prepare` may return anything."""
    return type(batch.data) is dict and all(
        isinstance(each, Tensor) and not each.requires_grad for each in batch.data.values()
    )


def has_layout_of(batch: DeviceBatch, inputs: DeviceBatch) -> bool:
    """Whether the batch has the same fields as `inputs`, with the same shapes and dtypes."""
    if not is_plain(batch) or batch.data.keys() != inputs.data.keys():
        return False
    pairs = [(batch.weights, inputs.weights), *((t, inputs.data[k]) for k, t in batch.data.items())]
    return all((new.shape, new.dtype) == (old.shape, old.dtype) for new, old in pairs)


def load_inputs(batch: DeviceBatch, inputs: DeviceBatch | None) -> DeviceBatch:
    """Copies a batch into `inputs`, or into new contiguous tensors if that is None."""
    if inputs is None:
        data = {name: t.new_empty(t.shape) for name, t in batch.data.items()}
        inputs = DeviceBatch(data, torch.empty_like(batch.weights), batch.ids)
    with torch.no_grad():
        for name, tensor in batch.data.items():
            inputs.data[name].copy_(tensor)
        inputs.weights.copy_(batch.weights)
    return inputs

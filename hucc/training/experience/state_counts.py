"""Counts the states that training visits, by hashing observations."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import nn

from hucc import _native
from hucc.core.seeding import derive_seed
from hucc.core.spaces import TIME_KEY, Array, Arrays, Field, Spaces, is_hidden, without
from hucc.core.tensors import Tensors
from hucc.envs.vector import VectorEnv
from hucc.models.encoder import Encoder
from hucc.models.recorded import Computation, record_computation


class StateCounter:
    """Hashes an observation by the signs of a fixed Gaussian projection."""

    def __init__(self, spaces: Spaces, seed: int, bonus: float) -> None:
        self._bonus, self._counts = bonus, _native.StateCounts()
        self.distinct = self._counts.distinct
        hashed = without(spaces.observation, lambda key: is_hidden(key) or key == TIME_KEY)
        self._encoder, bits = Encoder(hashed), _native.StateCounts.BITS
        rng = np.random.default_rng(derive_seed(seed, "state counts"))
        centre, scale = _standardised(self._encoder)
        weight = rng.standard_normal((bits, self._encoder.width), np.float32) * scale
        self._weights: Arrays = {"hash.weight": weight, "hash.bias": -(weight @ centre)}
        self._locker = _native.ModelLocker(
            {name: Field(array.shape, "float32") for name, array in self._weights.items()}
        )
        self._locker.publish(self._weights)

    def attach(self, envs: VectorEnv) -> None:
        """Wraps the envs so that each of their steps is counted."""
        layout, bits = self._encoder.layout, _native.StateCounts.BITS
        with torch.random.fork_rng(devices=[]):
            model = nn.ModuleDict({"hash": nn.Linear(self._encoder.width, bits)})
        outputs = {"output": Field((bits,), "float32")}
        computation = Computation("hash", "hash", self._project, layout, lambda _: {}, outputs)
        shared, _ = record_computation(computation, model, self._locker, len(envs), None)
        projection = shared.for_thread()
        envs.native = _native.CountedEnv(envs.native, projection, self._counts, self._bonus)

    def _project(self, layer: nn.Module, inputs: Tensors) -> Tensors:
        return {"output": layer(self._encoder(self._encoder.layout.nest(inputs)))}

    def state_dict(self) -> dict[str, Arrays]:
        """Returns the projection and the counts of the non-empty buckets."""
        state: dict[str, Arrays] = {"projection": self._weights}
        for size, (table,) in self._counts.state().items():
            buckets = np.flatnonzero(table).astype(np.uint32)
            state[size] = {"buckets": buckets, "counts": table[buckets]}
        return state

    def load_state_dict(self, state: dict[str, Arrays]) -> None:
        self._weights = state["projection"]
        self._locker.publish(self._weights)
        for size, (table,) in self._counts.state().items():
            table[:] = 0
            table[state[size]["buckets"]] = state[size]["counts"]


def _standardised(encoder: Encoder) -> tuple[Array, Array]:
    """Returns the centre and the scale that map each bounded float to [-1, 1].

    The signs of a projection depend only on the direction from the origin. Without centring, states
    that are all far from the origin would get nearly the same hash.
    """
    centres, scales = [], []
    for name, encoding in encoder.encodings.items():
        space, field = encoder.layout.leaves[name].space, encoder.layout.fields[name]
        width = sum(encoding.classes) or math.prod(field.shape)
        low, high = -np.ones(width), np.ones(width)
        if isinstance(space, Box) and field.dtype == "float32":
            least, most = space.low.ravel().astype(float), space.high.ravel().astype(float)
            bounded = (least < most) & (most - least < 1e6)
            low, high = np.where(bounded, least, low), np.where(bounded, most, high)
        centres.append((high + low) / 2)
        scales.append(2 / (high - low))
    return np.concatenate(centres, dtype=np.float32), np.concatenate(scales, dtype=np.float32)

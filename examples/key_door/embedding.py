"""A model for MultiDiscrete observations: an embedding of each element, summed."""

from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

import hucc


class EmbeddingConfig(hucc.ModelConfig):
    width: int

    def build(self, spaces: hucc.Spaces) -> nn.Module:
        observation: Any = spaces.observation
        return Embedding(observation.nvec.tolist(), self.width, flatdim(spaces.action))


class Embedding(nn.Module):
    def __init__(self, sizes: list[int], width: int, outputs: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, width) for size in sizes)
        last = nn.Linear(width, outputs)
        for parameter in last.parameters():  # with no favourite action, a softmax explores
            nn.init.zeros_(parameter)
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), last)

    def forward(self, observation: Tensor) -> Tensor:
        parts = [table(observation[:, i]) for i, table in enumerate(self.tables)]
        scores: Tensor = self.head(torch.stack(parts).mean(0))
        return scores

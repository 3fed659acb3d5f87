"""A model for MultiDiscrete observations: it embeds each element and averages the embeddings."""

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
        # All actions start with equal scores, so a softmax policy explores uniformly at first.
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), last)

    def forward(self, observation: Tensor) -> Tensor:
        parts = [table(observation[:, i]) for i, table in enumerate(self.tables)]
        scores: Tensor = self.head(torch.stack(parts).mean(0))
        return scores

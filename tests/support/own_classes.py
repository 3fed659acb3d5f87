"""Networks and optimisers as users write them, to be named with `kind`."""

import torch
from gymnasium.spaces import flatdim
from torch import nn

import hucc
from hucc.models.config import MlpConfig


class Net(nn.Module):
    capturable = True

    def __init__(self, inputs, outputs, hidden: int = 12, bias=True):
        super().__init__()
        self.first = nn.Linear(inputs, hidden, bias)
        self.last = nn.Linear(hidden, outputs, bias)

    def forward(self, x):
        return self.last(self.first(x).tanh())


class Scaled(Net):
    def __init__(self, inputs, outputs, scale: float, **others):
        super().__init__(inputs, outputs, **others)


class Squeezed(Net):
    def forward(self, x):
        return super().forward(x).sum(1)


class WithoutSizes(nn.Module):
    def __init__(self):
        super().__init__()


class NetConfig(hucc.ModelConfig):
    hidden: int = 7

    def build(self, spaces):
        return Net(flatdim(spaces.observation), flatdim(spaces.action), self.hidden)


class WiderMlp(MlpConfig):
    factor: int = 2


class Signs(torch.optim.Optimizer):
    """Steps against the sign of the gradients' running sum."""

    def __init__(self, params, lr=0.01, momentum=0.5):
        super().__init__(params, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for each in group["params"]:
                if not self.state[each]:
                    self.state[each]["sum"] = torch.zeros_like(each)
                total = self.state[each]["sum"].mul_(group["momentum"]).add_(each.grad)
                each.sub_(group["lr"] * total.sign())


class Declared(torch.optim.Optimizer):
    capturable = True

    def __init__(self, params, lr=0.01):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for each in group["params"]:
                each.sub_(group["lr"] * each.grad.tanh())


class Counting(torch.optim.Optimizer):
    """Breaks its declaration, as it counts its steps in Python."""

    capturable = True

    def __init__(self, params, lr=0.01):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for each in group["params"]:
                count = self.state[each]["count"] = self.state[each].get("count", 0) + 1
                each.sub_(group["lr"] * (1 + count / 1e6) * each.grad)

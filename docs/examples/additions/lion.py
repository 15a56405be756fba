"""The Lion optimiser (Chen et al. 2023), which steps by the sign of the momentum."""

import torch


class Lion(torch.optim.Optimizer):
    def __init__(self, groups, betas):
        super().__init__(groups, {"betas": betas})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            lr, (fast, slow) = group["lr"], group["betas"]
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                direction = weight.grad.lerp(momentum, fast).sign()
                weight.mul_(1 - lr * group["weight_decay"]).sub_(lr * direction)
                momentum.lerp_(weight.grad, 1 - slow)


def optimiser(groups, betas=(0.9, 0.99)):
    return Lion(groups, betas)

"""A plain loop that reads no variable and meets no other rank, so that any launcher can start it."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))  # `runpy.run_path` does not add it.

import quick_start

torch = quick_start.torch_without_compiler()


def make_optimizer():
    return torch.optim.SGD(torch.nn.Linear(8, 8).parameters(), lr=0.1)


def train(optimizer, steps=4):
    """Step N calls `aten::erfinv` N times, so a trace shows which steps it holds."""
    weight, _ = optimizer.param_groups[0]["params"]
    for step in range(steps):
        for _ in range(step):
            torch.zeros(1).erfinv()
        optimizer.zero_grad()
        weight.square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    train(make_optimizer())

"""Trains a small CNN to tell the direction of stripes in noisy images."""

import argparse
import math
from collections.abc import Iterator

import torch
from torch import nn

DIRECTIONS = 8


def batch(size: int = 64, side: int = 32) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(DIRECTIONS, (size,))
    angles, steps = labels.view(-1, 1, 1, 1) * math.pi / DIRECTIONS, torch.arange(side)
    stripes = (steps * angles.cos() + steps[:, None] * angles.sin() + 7 * torch.rand(size, 1, 1, 1)).sin()
    return stripes + torch.randn(size, 3, side, side), labels


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def train(backend: str | None, steps: int, device: str) -> Iterator[float]:
    """The loss at each step."""
    torch.manual_seed(0)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, DIRECTIONS)
    model = nn.Sequential(block(3, 16), block(16, 32), *head).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    forward = torch.compile(model, backend=backend) if backend else model
    for _ in range(steps):
        images, labels = batch()
        loss = nn.functional.cross_entropy(forward(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--eager", action="store_true", help="leave ferrodnn out, to compare")
    options = parser.parse_args()
    for step, loss in enumerate(train(None if options.eager else "ferrodnn", options.steps, options.device), 1):
        if step % 10 == 0:
            print(f"step {step}: loss {loss:.4f}")

"""An epoch of a small ResNet on images of CIFAR's size, against PyTorch."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
import torch
from _timing import machine, race, report_race
from torch import nn

import reliability_jax as rj

BATCH, CLASSES = 128, 10


def normalised(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    """A convolution, and its batch normalisation."""
    convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    """Two convolutions, and a way round them."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = normalised(inputs, outputs, 3, stride), normalised(outputs, outputs, 3)
        self.change = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.shortcut = normalised(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, h: torch.Tensor) -> torch.Tensor:
        """Their sum."""
        return torch.relu_(self.change(h) + self.shortcut(h))


def torch_resnet(blocks: list[int], width: int) -> nn.Module:
    """The layers of `rj.bnn.resnet`."""
    widths = [width * 2**stage for stage, count in enumerate(blocks) for _ in range(count)]
    body = map(Block, [width, *widths], widths)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], CLASSES)
    return nn.Sequential(normalised(3, width, 3), nn.ReLU(inplace=True), *body, *head)


def torch_epoch(blocks: list[int], width: int, layout: Any, x: Any, y: Any) -> None:
    """Adam on shuffled batches of uint8, from new weights."""
    network = torch_resnet(blocks, width).to(memory_format=layout)
    adam = torch.optim.Adam(network.parameters(), 0.01, weight_decay=1 / len(x), fused=True)
    for rows in torch.randperm(len(x)).split(BATCH):
        images = (x[rows].permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout)
        adam.zero_grad()
        nn.functional.cross_entropy(network(images), y[rows]).backward()
        adam.step()


def processor_seconds(fn: Callable[[], Any]) -> float:
    """Of one call, summed over the cores."""
    start = time.process_time()
    jax.block_until_ready(fn())
    return time.process_time() - start


def main() -> None:
    """PyTorch runs in its default layout, and in its faster one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5120)
    parser.add_argument("--blocks", type=int, nargs="+", default=[1, 1, 1])
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    flags, rng = parser.parse_args(), np.random.default_rng(0)
    x = rng.integers(0, 256, (flags.rows, 32, 32, 3), np.uint8)
    y = rng.integers(0, CLASSES, flags.rows)
    code = rj.bnn.resnet(CLASSES, flags.blocks, flags.width), rj.bnn.Categorical()
    options: Any = {"epochs": 1, "batch_size": BATCH, "optimizer": optax.adam(0.01)}
    ours = partial(rj.bnn.single, jax.random.key(0), *code, x, y, **options)

    print(f"{machine()}, torch {torch.__version__}")
    print(f"{flags.rows:,} images, blocks {flags.blocks}, width {flags.width}")
    layouts = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}
    for name, layout in layouts.items():
        tensors = torch.tensor(x), torch.tensor(y)
        peer = partial(torch_epoch, flags.blocks, flags.width, layout, *tensors)
        report_race(f"an epoch, against PyTorch with {name}", *race(ours, peer, flags.rounds), 1)
        print(f"  processor time: {processor_seconds(ours):.3g} s, {processor_seconds(peer):.3g} s")


if __name__ == "__main__":
    main()

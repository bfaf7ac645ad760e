"""Data-parallel training in which one rank starts to emit NaN, with a thread for each GPU.

A small network learns to tell two spirals apart, twice. A plain all-reduce of the gradients lets
the NaN into every rank's weights. The router leaves that rank out, names it, and goes on learning.
"""

import argparse
import copy
import math
import sys
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor, nn

import sluice
import sluice.torch

BATCH = 64


class Run(NamedTuple):
    losses: list[float]  # on held-out points, after each step
    first_bad_step: dict[int, int]  # by rank


def spirals(count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
    radius = torch.rand(count, generator=random)
    arm = torch.randint(2, (count,), generator=random)
    angle = 2.5 * math.pi * radius + math.pi * arm
    points = 3 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1)
    return points + 0.05 * torch.randn(count, 2, generator=random), arm


def train(start: nn.Module, options: argparse.Namespace, guarded: bool, group: sluice.Group) -> Run:
    device = f"cuda:{group.device}" if torch.cuda.is_available() else "cpu"
    model, random = copy.deepcopy(start).to(device), torch.Generator().manual_seed(group.rank)
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam(parameters, lr=0.02)
    held_out, answers = (t.to(device) for t in spirals(1000, torch.Generator().manual_seed(999)))
    run = Run([], {})
    for step in range(options.steps):
        points, arms = (t.to(device) for t in spirals(BATCH, random))
        if group.rank == options.bad_rank and step >= options.bad_step:
            points[0] = math.nan
        gradients = torch.autograd.grad(F.cross_entropy(model(points), arms), parameters)
        flat = torch.cat([gradient.flatten() for gradient in gradients])

        if guarded:
            flat, telemetry = sluice.torch.route(flat, group, "rank", mean=True)
            for rank in telemetry.bad_per_rank.nonzero().flatten().tolist():
                run.first_bad_step.setdefault(rank, step)
        else:
            flat = sluice.torch.all_reduce(flat, group) / group.ranks

        for parameter, mean in zip(
            parameters, flat.split([p.numel() for p in parameters]), strict=True
        ):
            parameter.grad = mean.view_as(parameter)
        optimizer.step()
        run.losses.append(F.cross_entropy(model(held_out), answers).item())
        group.check()
    return run


def plot(plain: Run, guarded: Run, path: str) -> None:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(guarded.losses, label="guarded: sluice.torch.route")
    finite = [loss for loss in plain.losses if math.isfinite(loss)]
    axes.plot(
        finite, "X--", markevery=[-1], markersize=11, label="plain all-reduce: NaN from here on"
    )
    for rank, step in guarded.first_bad_step.items():
        axes.axvline(step, color="grey", linestyle=":", label=f"the router names rank {rank}")
    axes.set(xlabel="step", ylabel="held-out cross-entropy", ylim=(0, None))
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--bad-rank", type=int, default=1)
    parser.add_argument("--bad-step", type=int, default=25, help="the first with NaN")
    parser.add_argument("--plot", default="guarded_training.png")
    options = parser.parse_args()
    if not 0 <= options.bad_rank < options.ranks or not 0 < options.bad_step < options.steps:
        parser.error("--bad-rank must be below --ranks, and --bad-step between 0 and --steps")

    torch.manual_seed(0)
    start = nn.Sequential(
        nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 2)
    )
    plain, guarded = (
        sluice.spawn(options.ranks, partial(train, start, options, guards))[0]
        for guards in (False, True)
    )
    for name, run in (("plain", plain), ("guarded", guarded)):
        before, last = run.losses[options.bad_step - 1], run.losses[-1]
        print(f"{name}: loss {before:.3f} before the NaN, and {last:.3f} at the end")
    for rank, step in guarded.first_bad_step.items():
        print(f"rank {rank} sent bad values from step {step} on")
    plot(plain, guarded, options.plot)


if __name__ == "__main__":
    try:
        main()
    except (sluice.Error, OSError) as error:
        sys.exit(f"error: {error}")

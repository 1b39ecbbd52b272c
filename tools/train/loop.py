"""The training loop, and the layers that the shipped networks share."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from tools.train.tensors import DEVICE

_CHECKPOINT_INTERVAL_S = 30


def parse_training_arguments(description: str | None, step_count: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--steps", type=int, default=step_count)
    parser.add_argument("--seconds", type=float, default=1e9, help="shorten the schedule to fit")
    parser.add_argument("--batch-scale", type=float, default=1.0, help="multiply the batch size")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    return parser.parse_args()


def build_convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    padding = 1 if size == 3 else (size - stride) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class ResidualBlock(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(*(build_convolution(channels, channels) for _ in range(2)))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def enable_mixed_precision(inputs: Tensor) -> torch.autocast:
    return torch.autocast("cuda", torch.bfloat16, enabled=inputs.is_cuda)


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates (Jordan et al. 2024). PyTorch's takes no kernels."""

    def __init__(self, matrices: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for matrix in group["params"]:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 0.07)
            update = matrix.grad.lerp(momentum, 0.93).flatten(1).bfloat16()
            update = update / (update.norm() + 1e-7)
            for _ in range(4):  # Newton-Schulz iterations, which equalise the singular values.
                gram = update @ update.T
                polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                update = torch.addmm(update, polynomial, update, beta=3.4445)
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update.view(matrix.shape), alpha=group["lr"])


def build_optimizers(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, and Adam for the rest."""
    network.to(DEVICE, memory_format=torch.channels_last)
    matrices, others = [], []
    for name, parameter in network.named_parameters():
        is_hidden = parameter.ndim > 1 and "body" in name and parameter.shape[1] > 1
        (matrices if is_hidden else others).append(parameter)
    return [Muon(matrices, 0.015, 0.02), torch.optim.Adam(others, 2e-3)]


def train_network(
    network: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    compute_losses: Callable[[int], dict[str, Tensor]],
    arguments: argparse.Namespace,
    checkpoint_path: Path,
) -> None:
    """Warm up, then decay the learning rate linearly. Resumes from `checkpoint_path`."""
    first_step = 0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location=DEVICE)
        network.load_state_dict(checkpoint["weights"])
        first_step = checkpoint["step"]
    groups = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    start_time = save_time = time.monotonic()
    history = []
    for step in range(first_step, arguments.steps):
        progress = max(
            (step + 1) / arguments.steps, (time.monotonic() - start_time) / arguments.seconds
        )
        factor = min((step + 1 - first_step) / 150, 1.0, max(1.25 * (1 - progress), 0) + 0.003)
        for group, base_rate in groups:
            group["lr"] = factor * base_rate
        network.train().zero_grad()
        losses = compute_losses(step)
        values = torch.stack(list(losses.values()))
        values.sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        for optimizer in optimizers:
            optimizer.step()
        history.append(values.detach())
        if progress >= 1 or time.monotonic() - save_time > _CHECKPOINT_INTERVAL_S:
            torch.save({"weights": network.state_dict(), "step": step + 1}, checkpoint_path)
            means = zip(losses, torch.stack(history).mean(0).tolist(), strict=True)
            print(step + 1, *(f"{name} {value:.3f}" for name, value in means), flush=True)
            save_time, history = time.monotonic(), []
        if progress >= 1:
            break
    network.eval()

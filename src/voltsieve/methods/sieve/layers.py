"""What the two pretrained networks share."""

from functools import cache
from importlib.resources import files
from typing import TypeVar

import safetensors.torch
import torch
from torch import nn

from voltsieve.engine.precision import has_bfloat16

Network = TypeVar("Network", bound=nn.Module)


def compress(values: torch.Tensor) -> torch.Tensor:
    """Nearly linear at the size of the noise and logarithmic beyond, so that no signal is too strong."""
    return values.abs().mul_(0.4).log1p_().mul_(2).copysign_(values)


def fast_precision(device: torch.device) -> torch.autocast:
    """bfloat16, on processors that multiply in it. For hidden layers and tests, never for values that are output."""
    return torch.autocast("cpu", torch.bfloat16, enabled=device.type == "cpu" and has_bfloat16(device))


@cache
def pretrained(kind: type[Network], name: str, device: torch.device) -> Network:
    """A network of that kind with the weights that ship with the package."""
    network = kind()
    network.load_state_dict(
        safetensors.torch.load((files(__package__) / "weights" / f"{name}.safetensors").read_bytes())
    )
    return network.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

"""Choosing between float32 and bfloat16 for a network's arithmetic."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware. Where torch only emulates it, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """The type called 'float32' or 'bfloat16'; for 'auto', the faster one on the device."""
    short = has_bfloat16(device) if name == "auto" else name == "bfloat16"
    return torch.bfloat16 if short else torch.float32


def channels_last(network: torch.nn.Module) -> torch.nn.Module:
    """The same network with its kernels in the layout for which convolutions are fastest."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for parameter in network.parameters():
        if parameter.ndim in layouts:
            parameter.data = parameter.data.to(memory_format=layouts[parameter.ndim])
    return network

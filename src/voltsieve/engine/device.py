"""Choosing where the arithmetic runs."""

import torch

from voltsieve.errors import VoltsieveError


def choose_device(name: str) -> torch.device:
    """The device called 'cpu', 'cuda', 'cuda:N' or 'mps'; for 'auto', a GPU if there is one."""
    gpus = ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()
    if name == "auto":
        return torch.device(gpus[0] if gpus else "cpu")
    present = ["cpu", *gpus, *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in present:
        raise VoltsieveError(f"There is no device {name!r} on this computer. Use auto or {', '.join(present)}.")
    return torch.device(name)

"""Large working arrays that each thread uses again, box after box."""

import math
import threading

import numpy as np
import torch

_kept = threading.local()


def reused(role: str, shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """An uninitialised float32 tensor, valid until this thread asks for the same `role` again.

    The first touch of fresh memory costs as much as several passes over it. It is freed when the thread ends.
    """
    if device.type != "cpu":
        return torch.empty(shape, device=device)
    buffers, size = vars(_kept), math.prod(shape)
    if len(buffers.get(role, ())) < size:
        buffers.pop(role, None)
        # numpy asks the system for huge pages. The spare part is never touched unless a slightly larger box needs it.
        buffers[role] = np.empty(int(1.05 * size), np.float32)
    return torch.from_numpy(buffers[role][:size]).view(shape)

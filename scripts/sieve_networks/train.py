"""Regenerate the weights that ship with `sieve`, from random traces and random pictures.

python scripts/sieve_networks/train.py traces
python scripts/sieve_networks/train.py images
"""

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from random_images import SIDE, random_scene
from random_traces import FRAMES, log_uniform, random_trace
from safetensors.torch import save_file
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from voltsieve.analysis.filters import blur
from voltsieve.engine.muon import Muon
from voltsieve.methods import sieve
from voltsieve.methods.sieve.image_network import ImageNetwork, Setting
from voltsieve.methods.sieve.spectrum import wiener
from voltsieve.methods.sieve.trace_network import TraceNetwork

Loss = Callable[[], torch.Tensor]


def spread(low: float, high: float, *shape: int) -> torch.Tensor:
    return torch.empty(shape).uniform_(math.log(low), math.log(high)).exp()


def coin(chance: float, *shape: int) -> torch.Tensor:
    return (torch.rand(shape) < chance).float()


def trace_task(rng: np.random.Generator) -> tuple[nn.Module, Loss]:
    network = TraceNetwork()
    pool = torch.from_numpy(np.stack([random_trace(rng) for _ in range(40_000)]))
    spiking, quiet = pool[:, 1].any(1).nonzero()[:, 0], (~pool[:, 1].any(1)).nonzero()[:, 0]

    def loss() -> torch.Tensor:
        frames = int(rng.choice([64, 256, 1024, 2048, FRAMES], p=[0.04, 0.08, 0.28, 0.45, 0.15]))
        count, start = min(64, 24_576 // frames), rng.integers(FRAMES - frames + 1)
        cell = coin(0.7, count, 1)
        # The trace of a cell usually has spikes; any other trace usually has none.
        likely = torch.where(
            cell[:, 0] > 0, spiking[torch.randint(len(spiking), (count,))], quiet[torch.randint(len(quiet), (count,))]
        )
        chosen = torch.where(coin(0.5, count) > 0, likely, torch.randint(len(pool), (count,)))
        clean, spikes = pool[chosen, :, start : start + frames].unbind(1)
        known = cell * coin(0.75, count, 1)
        sign = 1 - 2 * (torch.rand(count, 1) < 0.5 - 0.47 * known).float()
        clean = (clean - clean.mean(1, keepdim=True)) * sign * spread(0.7, 1.4, count, 1)
        noisy = clean + torch.randn_like(clean) * spread(0.95, 1.05, count, 1)
        emphasis, keeping = spread(1, 10, count, 1) - 1, cell * spread(0.2, 3, count, 1)
        estimate = network(noisy, wiener(noisy), torch.cat([known, emphasis, keeping], 1))[0]
        error = ((estimate - clean) ** 2 * (1 + emphasis * spikes**2)).mean(1)

        def height(traces: torch.Tensor) -> torch.Tensor:
            """How far the spikes stand above the frames around them."""
            around = (traces.roll(4, 1) + traces.roll(-4, 1) + traces.roll(6, 1) + traces.roll(-6, 1)) / 4
            return ((traces - around) * sign * spikes**3).sum(1)

        weight, true_height = (spikes**3).sum(1), height(clean)
        kept = height(estimate) / true_height.clamp(min=0.1)
        counted = (weight / 3).clamp(max=1) * (true_height > 0.4 * weight)
        return (error + counted * keeping[:, 0] * (0.8 - kept).clamp(0, 2) ** 2 + 0.05).log().mean()

    return network, loss


def image_task(rng: np.random.Generator) -> tuple[nn.Module, Loss]:
    network, count = ImageNetwork(), 10
    pool = torch.from_numpy(np.stack([random_scene(rng) for _ in range(30_000)]))

    def loss() -> torch.Tensor:
        batch = pool[torch.randint(len(pool), (count,))].rot90(int(rng.integers(4)), (2, 3))
        footprint, mean = (batch.flip(3) if rng.random() < 0.5 else batch).unbind(1)
        each = (count, 1, 1)
        brightness = blur(mean, 0.5).clamp(min=0) / mean.mean((1, 2), keepdim=True)
        noise = (brightness + spread(0.02, 20, *each)).sqrt()
        noise *= (torch.randn_like(noise) * coin(0.2, *each) * log_uniform(rng, 0.03, 0.3)).exp()
        noise /= noise.mean((1, 2), keepdim=True)
        strength = torch.where(coin(0.6, *each) > 0, spread(0.4, 12, *each), spread(3, 300, *each))
        # Faint footprints that cover the picture are found as easily as stronger small ones.
        strength = strength / (1 + 8 * footprint.abs().mean((1, 2), keepdim=True) * torch.rand(each))
        footprint = footprint * strength * (1 - 2 * coin(0.5, *each))
        picture = mean / mean.std((1, 2), keepdim=True) * spread(0.5, 100, *each)
        is_mean = coin(0.3, *each)
        clean = torch.lerp(footprint, picture - picture.mean((1, 2), keepdim=True), is_mean)
        guide = picture + blur(torch.randn(count, SIDE, SIDE), 1.0) * noise * spread(0.3, 2, *each)
        noisy = clean + torch.randn_like(clean) * noise
        estimate = network(noisy, Setting(noise, guide * (1 - is_mean) * coin(0.93, *each)))
        return (((estimate - clean) / noise).square().mean((1, 2)) + 0.01).sqrt().mean()

    return network, loss


TASKS = {"traces": (trace_task, 60_000), "images": (image_task, 100_000)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=TASKS)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--folder", type=Path, default=Path(sieve.__file__).parent / "weights")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    task, steps = TASKS[arguments.network]
    steps = arguments.steps or steps
    network, loss = task(np.random.default_rng(0))
    network.to(memory_format=torch.channels_last)
    nn.init.zeros_(network.last.weight), nn.init.zeros_(network.last.bias)
    hidden = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer is not network.last]
    kernels = [layer.weight for layer in hidden]
    others = [weight for weight in network.parameters() if all(weight is not kernel for kernel in kernels)]
    optimisers = [
        Muon(kernels, rate=3e-3, decay=0.04, precision=torch.float32),
        torch.optim.AdamW(others, 2e-3, betas=(0.9, 0.99), fused=True),
    ]
    schedules = [LambdaLR(optimiser, lambda step: min((step + 1) / 200, 1 - step / steps)) for optimiser in optimisers]
    losses, started = [], time.perf_counter()
    for step in range(1, steps + 1):
        network.zero_grad()
        value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5, error_if_nonfinite=True)
        for stepper in (*optimisers, *schedules):
            stepper.step()
        losses.append(value.item())
        if step % 500 == 0 or step == steps:
            print(f"step {step}: loss {np.mean(losses[-500:]):.4f}, {time.perf_counter() - started:.0f} s", flush=True)
            weights = {name: weight.half().contiguous() for name, weight in network.state_dict().items()}
            save_file(weights, arguments.folder / f"{arguments.network}.safetensors")


if __name__ == "__main__":
    main()

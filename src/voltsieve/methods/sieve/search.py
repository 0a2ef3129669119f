"""Finding the traces of whatever stands above the noise, in (t, y, x) frames with white noise of unit variance."""

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import bin_frames, local_maxima, pool
from voltsieve.methods.sieve.blobs import CELL_RADII, Blobs, noise_skew, unskew
from voltsieve.methods.sieve.linalg import eigen, orthonormal, project
from voltsieve.methods.sieve.significance import LONGEST_BIN, Activity, activity, bin_lengths, noise_edge

# In standard errors: more than a tile of pure noise gives, and less where only likely places are tested.
_THRESHOLD, _LIKELY_THRESHOLD = 5.3, 3.5
_LARGEST_EIGENPROBLEM = 330


def find_widespread(frames: torch.Tensor, most: int) -> torch.Tensor:
    """(k, t) traces with unit noise, of what is strong or large enough to show in the whole tile at once."""
    traces, footprints = frames.new_zeros(0, len(frames)), frames.new_zeros(0, frames[0].numel())
    levels = {1: frames}
    for length in bin_lengths(len(frames))[1:]:
        levels[length] = bin_frames(levels[length // 4], 4)
    for length, level in reversed(levels.items()):
        flat = level.flatten(1)
        pooled = flat if min(flat.shape) <= _LARGEST_EIGENPROBLEM else pool(level, 2).flatten(1)
        # What is a million times weaker than the whole is lost in rounding, and waits for the next round.
        floor = max(1.03 * noise_edge(pooled.shape, 6), 1e-6 * float(pooled.norm()) ** 2)
        known = orthonormal(bin_frames(traces.T, length).T)
        pooled = torch.addmm(pooled, known.T, known @ pooled, alpha=-1)
        wide = pooled.shape[0] <= pooled.shape[1]
        vectors = eigen(pooled @ pooled.T if wide else pooled.T @ pooled, above=floor)[:, : most - len(traces)]
        if vectors.shape[1]:
            images = (vectors if wide else pooled @ vectors).T @ flat
            images = orthonormal(images - images @ footprints.T @ footprints)
            footprints, traces = torch.cat([footprints, images]), torch.cat([traces, project(images, frames)])
    return traces


def find_local(frames: torch.Tensor, cells: torch.Tensor, likely: torch.Tensor, most: int) -> torch.Tensor:
    """(k, t) traces with unit noise, of the cell-sized blobs that are more active than noise.

    Less evidence is asked for at the `likely` places. Two cells that overlap may have been taken for one,
    so the halves of the (n, y, x) `cells` are compared too.
    """
    halves = _halves(cells)
    margins = activity(project(halves, frames).T) - _LIKELY_THRESHOLD
    scores, footprints, skew = [margins[margins > 0]], [halves[margins > 0]], noise_skew(frames)
    for radius in CELL_RADII:
        blobs, gathered = Blobs(skew, radius), Activity(len(frames))
        for chunk in _chunks(frames):
            responses = blobs(chunk)
            gathered.add_power(responses)
            gathered.add_spikes(unskew(responses, blobs.skew))
        margins = gathered.score() - torch.where(likely, _LIKELY_THRESHOLD, _THRESHOLD)
        peaks = (margins > 0) & local_maxima(margins)
        scores.append(margins[peaks])
        footprints.append(blobs.footprints(peaks.nonzero()))
    candidates = torch.cat(footprints)[torch.cat(scores).argsort(descending=True, stable=True)[: 4 * most]]
    # A cell shows at several radii, and a branched one at several places.
    return distinct_traces(project(candidates[_distinct(candidates, 0.3)], frames))[:most]


def find_specks(frames: torch.Tensor) -> torch.Tensor:
    """The flat indices of the single pixels that have more power than noise, from the most down."""
    gathered = Activity(len(frames))
    for chunk in _chunks(frames):
        gathered.add_power(chunk)
    scores = gathered.score()
    peaks = ((scores > _THRESHOLD) & local_maxima(scores)).flatten().nonzero()[:, 0]
    return peaks[scores.flatten()[peaks].argsort(descending=True, stable=True)]


def _chunks(frames: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return frames.split(LONGEST_BIN * max(1, 3000 // frames[0].numel()))


def distinct_traces(traces: torch.Tensor) -> torch.Tensor:
    """Those of (k, t) traces that are unlike the ones before them."""
    return traces[_distinct(F.normalize(bin_frames(traces.T, 4).T, dim=1), 0.5)]


def _halves(cells: torch.Tensor) -> torch.Tensor:
    """(4n, pixels): one side of each cell less the other, in four directions, with unit length."""
    weights = cells.clamp(min=0).pow(3)
    weights /= weights.sum((1, 2), keepdim=True) + 1e-20
    y, x = torch.meshgrid(*(torch.arange(size, device=cells.device) for size in cells.shape[1:]), indexing="ij")
    ramps = torch.stack([y, x, y + x, y - x])[:, None]
    offsets = ramps - (ramps * weights).sum((2, 3), keepdim=True)
    reach = (offsets.square() * weights).sum((2, 3), keepdim=True).sqrt() * 2 + 1e-6
    return F.normalize((torch.tanh(offsets / reach) * cells).flatten(0, 1).flatten(1), dim=1)


def _distinct(vectors: torch.Tensor, limit: float) -> list[int]:
    """The unit vectors, taken in order, that overlap none of those already taken by more than `limit`."""
    similar = ((vectors @ vectors.T).abs() > limit).cpu().numpy()
    taken: list[int] = []
    for index in range(len(vectors)):
        if not similar[index, taken].any():
            taken.append(index)
    return taken

"""Finding the traces of whatever stands above the noise, in (t, y, x) frames with white noise of unit variance."""

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import bin_frames, pool
from voltsieve.methods.sieve.blobs import Blobs, noise_skew
from voltsieve.methods.sieve.linalg import eigen, orthonormal
from voltsieve.methods.sieve.significance import binnings, excess_power, noise_edge, peakiness

# In standard errors. A tile of pure noise passes it about once in a hundred.
_THRESHOLD = 5.0


def find_widespread(frames: torch.Tensor, most: int) -> torch.Tensor:
    """(k, t) traces with unit noise, of what is strong or large enough to show in the whole tile at once."""
    traces, footprints = frames.new_zeros(0, len(frames)), frames.new_zeros(0, frames[0].numel())
    for depth, level in reversed(list(enumerate(binnings(frames)))):
        flat = level.flatten(1)
        # Long levels are pooled further, to keep the eigenproblem small.
        pooled = flat if min(flat.shape) <= 330 else pool(level, 2).flatten(1)
        known = orthonormal(bin_frames(traces.T, 4**depth).T)
        pooled = torch.addmm(pooled, known.T, known @ pooled, alpha=-1)
        wide = pooled.shape[0] <= pooled.shape[1]
        power, vectors = eigen(pooled @ pooled.T if wide else pooled.T @ pooled)
        # What is a million times weaker than the strongest is lost in rounding, and waits for the next round.
        strong = power > max(1.03 * noise_edge(*pooled.shape, 5), 1e-6 * float(flat.square().sum()))
        vectors = vectors[:, strong][:, : most - len(traces)]
        images = (vectors if wide else pooled @ vectors).T @ flat
        images = orthonormal(images - images @ footprints.T @ footprints)
        footprints, traces = torch.cat([footprints, images]), torch.cat([traces, images @ frames.flatten(1).T])
    return traces


def find_local(frames: torch.Tensor, radii: tuple[float, ...], most: int) -> torch.Tensor:
    """(k, t) traces with unit noise, of the blobs with those radii that are more active than noise."""
    skew, scores, footprints = noise_skew(frames), [], []
    for radius in radii:
        blobs = Blobs(skew, radius)
        responses = blobs(frames)
        score = torch.maximum(excess_power(responses), peakiness(blobs.unskew(responses)))
        peaks = (score > _THRESHOLD) & (score >= F.max_pool2d(score[None], 3, 1, 1)[0])
        scores.append(score[peaks]), footprints.append(blobs.footprints(peaks.nonzero()))
    candidates = torch.cat(footprints)[torch.cat(scores).argsort(descending=True, stable=True)[: 4 * most]]
    # A cell shows at several radii, and a branched one at several places.
    traces = candidates[_distinct(candidates, 0.3)] @ frames.flatten(1).T
    return traces[_distinct(F.normalize(bin_frames(traces.T, 4).T, dim=1), 0.5)][:most]


def _distinct(vectors: torch.Tensor, limit: float) -> list[int]:
    """The unit vectors, taken in order, that overlap none of those already taken by more than `limit`."""
    similar = ((vectors @ vectors.T).abs() > limit).cpu().numpy()
    taken: list[int] = []
    for index in range(len(vectors)):
        if not similar[index, taken].any():
            taken.append(index)
    return taken

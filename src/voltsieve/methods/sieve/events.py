"""The safety net: whatever stands plainly above the noise in one frame is put back, though no footprint has it."""

from functools import cache

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import blur, local_maxima, pool
from voltsieve.methods.sieve.blobs import CELL_RADII, Blobs, noise_skew, unskew

# In standard errors. A place that passes the first is matched against every template, and is an event if one
# passes the second, which noise does once in a thousand tiles. Past the third, the raw pixels are kept.
_CANDIDATE, _EVENT, _UNMISTAKABLE = 4.1, 6.4, 10.0
# An event of which the model lacks less than this share is left as the model has it.
_LEAST_LOSS = 0.05
# In pixels pooled by two: half the side of a template, and how far from a candidate it is tried.
_REACH, _SLACK = 10, 2
_AREAS = (24, 50, 80, 125, 200, 300, 480)


class EventFinder:
    """Finds events in (t, y, x) residuals that are pooled by two and have white noise of unit variance."""

    def __init__(self, sample: torch.Tensor) -> None:
        self._skew = noise_skew(sample)
        self._blobs = [Blobs(pool(self._skew, 2) / 4, radius) for radius in CELL_RADII]
        self._ring_scale = (1.36 - 1.2 * self._blobs[0].overlap(self._blobs[1])).rsqrt()
        # Photon counters have outliers that a Gaussian would not, and they show in each frame's highest pixel.
        highest = float(sample[:: max(1, len(sample) // 200)].abs().amax((1, 2)).median())
        self._speck = 7.2 + 2.8 * max(0, highest - 3.8)

    def __call__(self, rest: torch.Tensor) -> list[tuple[int, torch.Tensor, list[tuple[torch.Tensor, float]]]]:
        """For each frame with events: its index, a mask of where to keep raw pixels, and templates with their heights."""
        coarse = pool(rest, 2)
        small, large = (blobs(coarse) for blobs in self._blobs)
        rings = torch.add(large, small, alpha=-0.6).mul_(self._ring_scale).abs_()
        small, large = (
            unskew(some, blobs.skew).abs_() for some, blobs in zip((small, large), self._blobs, strict=True)
        )
        responses = torch.maximum(torch.maximum(small, large), rings)
        speckled = torch.maximum(rest.amax((1, 2)), -rest.amin((1, 2))) > self._speck
        frames = (speckled | (responses.amax((1, 2)) > _CANDIDATE)).nonzero()[:, 0]
        if not len(frames):
            return []
        rest, responses = rest[frames], responses[frames]
        plain = _grow((responses > _UNMISTAKABLE), 3) & _grow(responses > _CANDIDATE, 1)
        peaks = (responses > _CANDIDATE) & local_maxima(responses) & ~plain
        plain = _enlarge(plain, rest.shape[1:]) | _grow(rest.abs() > self._speck, 1)
        matches: dict[int, list[tuple[torch.Tensor, float]]] = {
            at: [] for at in plain.any(2).any(1).nonzero()[:, 0].tolist()
        }
        for places in peaks.nonzero().split(256):
            for at, template, height in self._match(rest, places):
                matches.setdefault(at, []).append((template, height))
        return [(int(frames[at]), plain[at], matches[at]) for at in sorted(matches)]

    def _match(self, rest: torch.Tensor, places: torch.Tensor) -> list[tuple[int, torch.Tensor, float]]:
        """The best template near each of (n, 3) places, over the whole frame and of unit length, where it is an event."""
        if not len(places):
            return []
        templates, margin = _templates(rest.device), _REACH + _SLACK
        steps = torch.arange(2 * margin + 2, device=rest.device)
        rows, columns = (2 * places[:, 1, None] + steps)[:, :, None], (2 * places[:, 2, None] + steps)[:, None]

        def pad(images: torch.Tensor) -> torch.Tensor:
            return F.pad(images, (margin, margin + 1, margin, margin + 1))

        def correlate(patches: torch.Tensor, kernels: torch.Tensor) -> torch.Tensor:
            return F.unfold(patches[:, None], 2 * _REACH + 1).mT @ kernels.flatten(1).T

        lengths = correlate(pad(torch.ones_like(rest[0]))[rows, columns], templates**2).clamp(min=0.25).sqrt()
        scores = correlate(pad(rest)[places[:, 0, None, None], rows, columns], templates) / lengths
        found = []
        for index in (scores.abs().amax((1, 2)) > _EVENT).nonzero()[:, 0].tolist():
            offset, kind = divmod(int(scores[index].abs().argmax()), len(templates))
            top, left = (
                2 * int(at) + shift for at, shift in zip(places[index, 1:], divmod(offset, 2 * _SLACK + 2), strict=True)
            )
            template = pad(torch.zeros_like(rest[0]))
            template[top : top + 2 * _REACH + 1, left : left + 2 * _REACH + 1] = templates[kind]
            template = template[margin : -margin - 1, margin : -margin - 1] / lengths[index, offset, kind]
            height = scores[index, offset, kind]
            rarity = float(unskew(height.clone(), (template**3 * self._skew).sum()).abs())
            # With few photons, chance events are higher; but one that is this high is kept all the same.
            if rarity > _EVENT or (rarity > _EVENT - 0.5 and height > _EVENT + 0.8):
                found.append((int(places[index, 0]), template, float(height)))
        return found


def restore(rest: torch.Tensor, plain: torch.Tensor, matches: list[tuple[torch.Tensor, float]]) -> torch.Tensor:
    """What to add to a frame of the model, given its (y, x) residual at full resolution and its events."""
    added = torch.zeros_like(rest)
    for pooled, height in matches:
        template = _enlarge(pooled, rest.shape) / 2
        loss = ((rest - added) * template).sum() / height
        if loss < _LEAST_LOSS:
            continue
        around = (blur((template > 0.3 * template.max()).float(), 3.5) * 10).clamp(max=1)
        # Raw pixels are the safest, but too noisy a price for a part of an event.
        added += around * (around > 0.05) * (rest - added if loss > 0.5 else blur(rest - added, 1.2, flat=True))
        added += template * ((rest - added) * template).sum() / template.square().sum()
    return torch.where(_enlarge(plain, rest.shape), rest, added)


def _grow(mask: torch.Tensor, pixels: int) -> torch.Tensor:
    return F.max_pool2d(mask.float(), 2 * pixels + 1, 1, pixels) > 0 if mask.any() else mask


def _enlarge(images: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return images.repeat_interleave(2, -2).repeat_interleave(2, -1)[..., : shape[0], : shape[1]]


@cache
def _templates(device: torch.device) -> torch.Tensor:
    """(n, y, x) ellipses and rings of cell size, pooled by two and of unit length."""
    y, x = torch.meshgrid(*[torch.arange(4 * _REACH + 2) - 2 * _REACH - 0.5] * 2, indexing="ij")
    shapes = [(torch.hypot(y, x) - radius).square().div(-3).exp() for radius in (4, 5, 6, 7, 8, 9.5)]
    for area in _AREAS:
        for stretch, turns in ((1, 1), (2, 4), (4, 8)):
            for angle in torch.arange(turns) * torch.pi / turns:
                along, across = y * angle.cos() + x * angle.sin(), x * angle.cos() - y * angle.sin()
                distance = (along**2 / stretch + across**2 * stretch).sqrt()
                shapes.append((((area / torch.pi) ** 0.5 - distance) / 2 + 0.5).clamp(0, 1))
    pooled = pool(torch.stack(shapes), 2)
    pooled *= pooled > 1e-3
    return (pooled / pooled.square().sum((1, 2), keepdim=True).sqrt()).to(device)

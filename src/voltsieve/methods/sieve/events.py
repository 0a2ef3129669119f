"""The safety net: whatever stands plainly above the noise in one frame is put back, though no footprint has it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import blur, local_maxima, pool
from voltsieve.methods.sieve.blobs import CELL_RADII, Blobs, noise_skew, unskew
from voltsieve.methods.sieve.layers import fast_precision
from voltsieve.methods.sieve.linalg import project
from voltsieve.methods.sieve.templates import REACH, SIDE, fine_templates, rough_templates

# In standard errors. A place that passes the first is matched against every template, and is an event if one
# passes the second, which noise does once in several billion pixels. Past the third, the raw pixels are kept.
_CANDIDATE, _EVENT, _UNMISTAKABLE = 3.9, 6.6, 10.0
# A first match this good is worth a wider search.
_PROMISING = 5.0
# Pooling hides more of a thin ring than of a filled shape.
_RING_BONUS = 1.08
# The least that the model must lack of an event that it shows in part: in standard errors, and as a share.
_SUSPECT, _SUSPECT_SHARE = 2.8, 0.2
# An event of which the model lacks less than this share is left as the model has it. The second is for those that
# were picked out for what they lack, which noise then has a larger part in.
_LEAST_LOSS, _LEAST_SHORTFALL = 0.05, 0.15
# In pixels: the side of the square of places where each template is tried.
_FAR = 12


@dataclass
class Events:
    """What one frame lacks."""

    raw: torch.Tensor
    """(y, x), pooled by two: where the raw pixels are kept."""
    matches: list[tuple[torch.Tensor, float]] = field(default_factory=list)
    """Each fainter event's (y, x) template, of unit length, and its height."""
    shortfalls: list[tuple[torch.Tensor, float]] = field(default_factory=list)
    """The same for those that the model shows in part."""

    def restore(self, rest: torch.Tensor) -> torch.Tensor:
        """What to add to the frame of the model, given the (y, x) residual that the model leaves."""
        added = torch.zeros_like(rest)
        for template, height in self.matches:
            loss = ((rest - added) * template).sum() / height
            if loss >= _LEAST_LOSS:
                around = (blur((template > 0.3 * template.max()).float(), 3.5) * 10).clamp(max=1)
                # Raw pixels are the safest, but too noisy a price for a part of an event.
                added += around * (around > 0.05) * (rest - added if loss > 0.5 else blur(rest - added, 1.2, flat=True))
                added += template * ((rest - added) * template).sum()
        for template, height in self.shortfalls:
            if (loss := ((rest - added) * template).sum()) / height > _LEAST_SHORTFALL:
                added += template * loss
        return torch.where(_enlarge(self.raw, rest.shape), rest, added)


class EventFinder:
    """Finds events in residuals like `sample`: (t, y, x), pooled by two, with white noise of unit variance."""

    def __init__(self, sample: torch.Tensor) -> None:
        self._skew = noise_skew(sample)
        self._small, self._large = (Blobs(pool(self._skew, 2) / 4, radius) for radius in CELL_RADII)
        self._ring_scale = (1.36 - 1.2 * self._small.overlap(self._large)).rsqrt() * _RING_BONUS
        # Photon counters have outliers that a Gaussian would not, and they show in each frame's highest pixel.
        highest = float(_peak(sample[:: max(1, len(sample) // 200)]).median())
        self._speck = 7.2 + 2.8 * max(0, highest - 3.8)

    def __call__(self, rest: torch.Tensor, in_full: Callable[[torch.Tensor], torch.Tensor]) -> dict[int, Events]:
        """The frames of `rest` that have events, in order. `in_full` gives chosen frames without the pooling."""
        coarse = pool(rest, 2)
        small, large = self._small(coarse), self._large(coarse)
        rings = torch.add(large, small, alpha=-0.6).mul_(self._ring_scale).abs_()
        speckled = _peak(rest) > self._speck
        highest = torch.maximum(torch.maximum(_peak(small), _peak(large)), rings.amax((1, 2)))
        frames = (speckled | (highest > _CANDIDATE)).nonzero()[:, 0]
        if not len(frames):
            return {}
        rest, responses = rest[frames], rings[frames]
        for filled, blobs in ((small, self._small), (large, self._large)):
            responses = torch.maximum(responses, unskew(filled[frames], blobs.skew).abs_())
        raw = _grow(responses > _UNMISTAKABLE, 3)
        raw = raw & _grow(responses > _CANDIDATE, 1) if raw.any() else raw
        peaks = (responses > _CANDIDATE) & local_maxima(responses) & ~raw
        raw = _enlarge(raw, rest.shape[1:]) | _grow(rest.abs() > self._speck, 1)
        found = {at: Events(raw[at]) for at in raw.flatten(1).any(1).nonzero()[:, 0].tolist()}
        places = self._promising(rest, peaks.nonzero())
        for some in places.split(16) if len(places) else ():
            full = in_full(frames[some[:, 0]].cpu())
            for at, frame, place in zip(some[:, 0].tolist(), full, some[:, 1:].tolist(), strict=True):
                if match := self._match(frame, *place):
                    found.setdefault(at, Events(raw[at])).matches.append(match)
        return {int(frames[at]): found[at] for at in sorted(found)}

    def caught_in_part(
        self, rest: torch.Tensor, shown: torch.Tensor, in_full: Callable[[torch.Tensor], torch.Tensor]
    ) -> Iterator[tuple[int, tuple[torch.Tensor, float]]]:
        """The frame, template and height of each event that the model shows too low, though what it lacks is not plain.

        `shown` is what is brief in the model's frames. It and `rest` are pooled by four. `in_full` gives chosen frames
        of their sum without the pooling.
        """
        lacking = torch.zeros_like(rest)
        for blobs in (self._small, self._large):
            missed, whole = blobs(rest), blobs(rest + shown)
            missed, whole = missed.mul_(whole.sign()), whole.abs_()
            suspect = (whole > _PROMISING) & (missed > (whole * _SUSPECT_SHARE).clamp_(min=_SUSPECT))
            lacking = torch.maximum(lacking, missed * suspect)
        frames = lacking.amax((1, 2)).nonzero()[:, 0]
        for at, y, x in ((lacking[frames] > 0) & local_maxima(lacking[frames])).nonzero().tolist():
            if match := self._match(in_full(frames[at : at + 1].cpu())[0], y, x):
                yield int(frames[at]), match

    @staticmethod
    def _promising(rest: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        """Those of (n, 3) places in the frames pooled by four that a rough search of `rest` does not rule out."""
        if not len(places):
            return places
        half = REACH // 2
        patches = F.pad(rest, (half, half + 3, half, half + 3)).unfold(1, REACH + 2, 2).unfold(2, REACH + 2, 2)
        scores = project(rough_templates(rest.device), patches[*places.T])
        return places[_peak(scores.T[:, None]) > _PROMISING]

    def _match(self, frame: torch.Tensor, y: int, x: int) -> tuple[torch.Tensor, float] | None:
        """The best template near a place of the frame pooled by four, and its height, if it is an event."""
        templates, discounts = fine_templates(frame.device)
        # A long or hollow event, or one at the edge of the frame, may have its centre further away.
        side, margin = 2 * REACH + _FAR, REACH + (_FAR - 4) // 2
        window = (slice(4 * y, 4 * y + side), slice(4 * x, 4 * x + side))
        padding = (margin, margin + 4, margin, margin + 4)
        patch, inside = (F.pad(image, padding)[window] for image in (frame, torch.ones_like(frame)))
        with fast_precision(frame.device):
            scores = (templates.flatten(1) @ patch.unfold(0, SIDE, 1).unfold(1, SIDE, 1).reshape(_FAR**2, -1).T).float()
        if not inside.all():
            # At the edge of the frame a template is cut short.
            rows, columns = (inside.amax(axis).unfold(0, SIDE, 1).contiguous() for axis in (1, 0))
            scores /= (rows @ (templates.square() @ columns.T)).flatten(1).clamp(min=0.25).sqrt()
        evidence, best = (scores.abs() - discounts[:, None]).flatten().max(0)
        if evidence <= _EVENT:
            return None
        score, (kind, place) = scores.flatten()[best], divmod(int(best), _FAR**2)
        top, left = divmod(place, _FAR)
        template = F.pad(torch.zeros_like(frame), padding)
        template[window] = F.pad(templates[kind], (left, _FAR - 1 - left, top, _FAR - 1 - top)) * inside
        template = template[margin : -margin - 4, margin : -margin - 4] / template.norm()
        rarity = unskew(score.clone(), 2 * (template**3 * _enlarge(self._skew, template.shape)).sum()).abs()
        # With few photons, chance events are higher; but one that is this high is kept all the same.
        if rarity - discounts[kind] > _EVENT - 0.15 or (rarity > _EVENT - 0.4 and evidence > _EVENT + 0.6):
            return template, float(score)
        return None


def _peak(frames: torch.Tensor) -> torch.Tensor:
    """The largest magnitude in each of (t, y, x) frames."""
    return torch.maximum(frames.amax((1, 2)), -frames.amin((1, 2)))


def _grow(mask: torch.Tensor, pixels: int) -> torch.Tensor:
    return F.max_pool2d(mask.float(), 2 * pixels + 1, 1, pixels) > 0 if mask.any() else mask


def _enlarge(images: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return images.repeat_interleave(2, -2).repeat_interleave(2, -1)[..., : shape[0], : shape[1]]

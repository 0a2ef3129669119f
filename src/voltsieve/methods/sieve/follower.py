"""One tile of a stream."""

import numpy as np
import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import blur, pool
from voltsieve.methods.sieve.images import ImageDenoiser
from voltsieve.methods.sieve.live_traces import HISTORY
from voltsieve.methods.sieve.model import BoxModel
from voltsieve.methods.sieve.propagation import changes
from voltsieve.methods.sieve.roster import Roster
from voltsieve.methods.sieve.tile import normalise

_DRIFT_FRAMES, _LATELY, _MEAN_INTERVAL = 200, 700, 500


class Follower:
    """One tile of a stream: its model, its latest traces, and the frames that it holds."""

    def __init__(self, model: BoxModel) -> None:
        self.model, self._find_events = model, model.event_finder()
        model.forget_frames()
        tile, self.roster = model.tile, Roster(model)
        self.place = (slice(None), *(slice(span.start, span.stop) for span in model.box.spans[1:]))
        self._sigma, self._weights = tile.sigma, torch.from_numpy(model.box.pixel_weights).to(tile.mean)
        self._shifts, self._motion = tile.mean.new_zeros(2, 0), tile.mean.new_zeros(0, HISTORY)
        self._origins = torch.zeros(0, 2, dtype=torch.long)
        self._frames, self._raw, self._gappy = tile.frames, list[np.ndarray](), False
        self._drift = torch.zeros_like(pool(tile.mean, 2))
        self._clean_mean, self._denoise = tile.clean_mean, ImageDenoiser(tile.noise, tile.precision)
        self._missed_lately = torch.zeros_like(tile.mean)
        self._missed_total, self._counted = torch.zeros_like(tile.mean), -HISTORY
        # The sample may come to show a corner of the canvas that the first frames never did.
        self._unknown = torch.where(tile.precision > 0, 0, torch.nan)
        self._any_unknown = bool(model.fixed.any() or self._unknown.isnan().any())

    def observe(self, frames: np.ndarray) -> None:
        model, tile = self.model, self.model.tile
        raw, device = frames[self.place], tile.mean.device
        # What is constant, missing or unknown is shown as it came.
        self._raw += list(raw)
        if model.aligner:
            unaligned = torch.from_numpy(raw.astype(np.float32)).to(device)
            origins = model.aligner(((unaligned - model.camera_mean) * model.camera_precision).nan_to_num_(0, 0, 0))
            self._origins = torch.cat([self._origins, origins])[-HISTORY:]
            canvas = np.empty((len(raw), *tile.mean.shape), np.float32)
            model.aligner.place(raw, origins, canvas)
        else:
            canvas = raw.astype(np.float32)
        standard = torch.from_numpy(canvas).to(device)
        self._gappy |= raw.dtype.kind == "f" and not np.isfinite(raw).all()
        normalise(standard, tile.mean, tile.precision, gappy=self._gappy or model.aligner is not None)
        if model.subpixel:
            self._shifts = torch.cat([self._shifts, model.subpixel.filters @ standard.flatten(1).T], 1)[:, -HISTORY:]
            self._motion = model.subpixel.courses(self._shifts, self._origins, [])
        self.roster.observe(standard, self._motion)
        self._frames = torch.cat([self._frames, standard])

    def render(self, traces: torch.Tensor, count: int) -> np.ndarray:
        """This tile's share of the oldest `count` frames that are held, given traces that end at the newest."""
        model, held = self.model, len(self._frames)
        courses = torch.cat([traces[:, -held:], changes(traces, [])[model.delayed, -held:], self._motion[:, -held:]])
        estimate = torch.tensordot(courses[:, :count].T, self.roster.images, 1)
        missed = self._frames[:count] - estimate
        self._correct(estimate, missed)
        self._refine_mean(missed)
        frames = torch.addcmul(self._clean_mean, estimate, self._sigma, out=estimate)
        height, width = self._weights.shape
        if model.aligner:
            origins, frames = self._origins[-held:][:count].tolist(), frames + self._unknown
            frames = torch.stack([f[y : y + height, x : x + width] for f, (y, x) in zip(frames, origins, strict=True)])
        if self._any_unknown or self._gappy:
            raw = torch.from_numpy(np.array(self._raw[:count], np.float32)).to(frames)
            frames = torch.where(model.fixed | ~(raw + frames).isfinite(), raw, frames)
        self._frames, self._raw = self._frames[count:], self._raw[count:]
        return frames.mul_(self._weights).cpu().numpy()

    def _refine_mean(self, missed: torch.Tensor) -> None:
        """Let new frames into the mean image, whose own noise is half of the error that is left."""
        before, self._counted = self._counted, self._counted + len(missed)
        if before < 0:
            return
        total = missed.sum(0)
        self._missed_total += total
        self._missed_lately.lerp_(total / len(missed), len(missed) / _LATELY)
        if self._counted // _MEAN_INTERVAL > before // _MEAN_INTERVAL:
            tile, first = self.model.tile, self.model.box.shape[0]
            change = self._missed_total / (first + self._counted)
            self._clean_mean = self._denoise.mean(
                tile.mean + self._sigma * change, tile.counts * (1 + self._counted / first)
            )
            # Bleaching takes traces beyond the range that their footprints were fitted in, and their errors with them.
            scale = (2 * _LATELY) ** 0.5
            self._clean_mean += self._sigma * self._denoise((self._missed_lately - change)[None] * scale)[0] / scale

    def _correct(self, estimate: torch.Tensor, missed: torch.Tensor) -> None:
        """Add what the first frames could not foretell: events, and slow changes once they are plain."""
        pooled = pool(missed, 2)
        self._drift.lerp_(pooled.mean(0), min(1.0, len(missed) / _DRIFT_FRAMES))
        # Six deviations of what averaging and blurring leave of the noise.
        drift = blur(self._drift, 1.0)
        excess = drift.abs().mul_((2 * _DRIFT_FRAMES) ** 0.5 / 0.3).sub_(5)
        if excess.max() > 0:
            drift *= excess.clamp_(0, 2) / 2
            enlarged = F.interpolate(drift[None, None], scale_factor=2, mode="bilinear")[0, 0] / 2
            enlarged = enlarged[: missed.shape[1], : missed.shape[2]]
            estimate += enlarged
            missed -= enlarged
            pooled -= drift
        self.roster.note(pooled)
        found = self._find_events(self.model.whiten_pooled(pooled), lambda frames: self.model.whiten(missed[frames]))
        for at, events in found.items():
            estimate[at] += events.restore(missed[at])

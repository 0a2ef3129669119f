"""Denoising footprints and the mean image, whatever the structure of their noise."""

from functools import cached_property

import torch

from voltsieve.analysis.filters import blur, pool
from voltsieve.analysis.noise import NoiseModel
from voltsieve.methods.sieve.image_network import ImageNetwork, Setting
from voltsieve.methods.sieve.layers import pretrained
from voltsieve.methods.sieve.whitening import Whitener

_PIXELS_PER_BATCH = 50_000


class ImageDenoiser:
    """Denoises standardised images of one tile, pooled by `side`.

    `precision` (y, x) is one over each pixel's noise, and zero where there is no data. `guide` is the
    tile's clean mean image.
    """

    def __init__(
        self, noise: NoiseModel, precision: torch.Tensor, side: int = 1, guide: torch.Tensor | None = None
    ) -> None:
        self.whiten = Whitener(noise, precision, side)
        self._network = pretrained(ImageNetwork, "images", precision.device)
        self._unit = float(precision.sum() / (precision > 0).sum().clamp(min=1)) or 1.0
        self._precision = pool(precision[None] / self._unit, side) / side
        # Dead and very noisy pixels borrow their neighbours' values, so that they do not spread.
        self._sound = self._precision > 0.2 * blur(self._precision, 2.0).clamp(min=0.1)
        self._flawless = bool(self._sound.all())
        self.sigma = self._patch(1 / self._precision.clamp(min=1e-3)).clamp(min=1e-3)
        self._side = side
        guide = torch.zeros_like(precision) if guide is None else guide * self._unit
        self._guide = self.whiten.decorrelate(self._patch(pool(guide[None], side)))

    @cached_property
    def _setting(self) -> Setting:
        return Setting(self.sigma, self._guide)

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """(n, y, x) images with unit noise, denoised."""
        denoised = self._denoise(images * self.sigma, self._setting) * self._precision
        return (
            denoised if self._flawless else torch.where(self._sound, denoised, denoised.clamp(images - 4, images + 4))
        )

    def mean(self, image: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        """The (y, x) mean image in the movie's units, denoised. `counts` is the number of frames behind each pixel."""
        most = counts.max().clamp(min=1)
        # A pixel that was seldom in view is far noisier than its neighbours, and must not spread either.
        known, error = self._sound & (16 * counts > most), (most / counts.clamp(min=1)).sqrt()[None]
        level, scale = image[known[0]].median().nan_to_num(), self._unit * most.sqrt()
        scaled, sigma = (image - level)[None] * scale, self.sigma * error
        setting = Setting(_borrow(sigma, known).clamp(min=1e-3), self._guide)
        denoised = self._denoise(_borrow(scaled, known), setting)
        denoised = torch.where(known, denoised, denoised.clamp(scaled - 3 * sigma, scaled + 3 * sigma))
        return torch.where(self._sound[0], denoised[0] / scale + level, image)

    def _denoise(self, images: torch.Tensor, setting: Setting) -> torch.Tensor:
        results, sigma = [], setting.noise
        for batch in images.split(max(1, _PIXELS_PER_BATCH // sigma.numel())):
            white = self.whiten.decorrelate(self._remove_stripes(self._patch(batch)))
            removed = white - self._network(white, setting)
            # Whatever the network makes of an unfamiliar picture, it may remove no more than noise could be.
            results.append(self.whiten.recorrelate(white - torch.clamp(removed, -4.5 * sigma, 4.5 * sigma)))
        return torch.cat(results)

    def _patch(self, images: torch.Tensor) -> torch.Tensor:
        return images if self._flawless else _borrow(images, self._sound)

    def _remove_stripes(self, images: torch.Tensor) -> torch.Tensor:
        """Take out the offsets of whole rows or columns. A median along the line ignores the cells on it."""
        for axis, deviation in self.whiten.line_noise.items():
            stripe = (deviation * self._unit) ** 2 * self._side
            chance = 1.6 * float(self.sigma.square().mean()) / images.shape[axis]
            fine = (images - blur(images, 2.0, flat=True)).median(axis, keepdim=True).values
            broad = blur(images.median(axis, keepdim=True).values, 2.0, flat=True)
            # Each band goes as far as noise explains its power. The shares are those of white noise, with a margin.
            for band, share in ((fine - blur(fine, 2.0, flat=True), 1.2), (broad, 0.4)):
                power = blur(band * band, images.shape[-3 - axis] / 8)
                images = images - band * (share * stripe / (power + 1e-12)).clamp(max=stripe / (stripe + chance))
        return images


def _borrow(images: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    """The images with every pixel that is not `known` replaced by the mean of those around it."""
    total, weight = (blur(x, 1.0) + 1e-3 * blur(x, 8.0) for x in (images * known, known.float()))
    return torch.where(known, images, total / (weight + 1e-9))

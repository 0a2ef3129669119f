"""The baselines. Like the other methods they work on standardised pixels, so that a hot or dead one does not spread."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage

from voltsieve.engine.executor import CHUNK_BYTES, Executor, single_threaded_torch
from voltsieve.engine.tiling import Box, TiledMovie, grow, inside, read_box
from voltsieve.errors import unknown_name
from voltsieve.methods.base import Options
from voltsieve.methods.classical import GaussianOptions, PcaOptions, WaveletOptions
from voltsieve.methods.standardise import StandardMovie, filled
from voltsieve.movie import ArrayMovie, Movie

GAUSSIAN_REACH = 4
AUTOMATIC_RANK = 64
SPARE_COMPONENTS = 10
PCA_PASSES = 4


def frozen(movie: Movie, options: Options, executor: Executor) -> Movie:
    return ArrayMovie(np.broadcast_to(StandardMovie(movie, executor).mean, movie.shape), movie.metadata)


def gaussian(movie: Movie, options: GaussianOptions, executor: Executor) -> Movie:
    def blur(frames: np.ndarray) -> np.ndarray:
        deviations = options.time_sigma, options.sigma, options.sigma
        return ndimage.gaussian_filter(frames, deviations, mode="mirror", truncate=GAUSSIAN_REACH)

    return _filtered(StandardMovie(movie, executor), blur, executor, math.ceil(GAUSSIAN_REACH * options.time_sigma))


def wavelet(movie: Movie, options: WaveletOptions, executor: Executor) -> Movie:
    import pywt
    from skimage.restoration import denoise_wavelet

    orthogonal = [name for name in pywt.wavelist(kind="discrete") if pywt.Wavelet(name).orthogonal]
    if options.wavelet not in orthogonal:
        raise unknown_name("wavelet", options.wavelet, orthogonal)
    # A frame that is too small for the transform is mirrored until it is not.
    least = (pywt.Wavelet(options.wavelet).dec_len - 1) * 2 ** (options.levels or 1)
    padding = [(0, max(0, least - size)) for size in movie.shape[1:]]

    def shrink(frame: np.ndarray) -> np.ndarray:
        padded = np.pad(frame, padding, mode="reflect")
        if not padded.any():
            return frame
        shrunk = denoise_wavelet(padded, 1.0, options.wavelet, wavelet_levels=options.levels)
        return shrunk[: frame.shape[0], : frame.shape[1]]

    return _filtered(StandardMovie(movie, executor), lambda frames: np.stack(list(map(shrink, frames))), executor)


def pca(movie: Movie, options: PcaOptions, executor: Executor) -> Movie:
    pixels = movie.size // len(movie)
    count = min((options.rank or AUTOMATIC_RANK) + SPARE_COMPONENTS, pixels, len(movie))
    executor.require(6 * 4 * pixels * count + 4 * CHUNK_BYTES)
    standard = StandardMovie(movie, executor)
    images, energies = _leading_images(standard, count, executor)
    noise_edge = (math.sqrt(standard.live.sum()) + math.sqrt(len(movie))) ** 2
    images = images[:, : options.rank or min(AUTOMATIC_RANK, int((energies > noise_edge).sum()))].contiguous()

    def project(frames: np.ndarray) -> np.ndarray:
        return (torch.from_numpy(frames).flatten(1) @ images @ images.T).numpy().reshape(frames.shape)

    return _filtered(standard, project, executor, parallel=False)


def _leading_images(movie: StandardMovie, count: int, executor: Executor) -> tuple[torch.Tensor, torch.Tensor]:
    """Orthonormal (pixels, count) images and their squared singular values, by subspace iteration over the file."""
    pixels = movie.size // len(movie)
    step = max(16, _frames_in_chunk(movie))
    images = torch.randn(pixels, count, generator=torch.Generator().manual_seed(executor.seed))

    def multiply(start: int) -> torch.Tensor:
        frames = torch.from_numpy(filled(movie.read(start, start + step))).flatten(1)
        return frames.T @ (frames @ images)

    product, size = images, 4 * pixels * (4 * step + 4 * count)
    with single_threaded_torch():
        for index in range(PCA_PASSES):
            images, product = torch.linalg.qr(product)[0], torch.zeros_like(product)
            label = f"Pass {index + 1} of {PCA_PASSES}"
            for part in executor.map(multiply, range(0, len(movie), step), label=label, bytes_each=size):
                product += part
        images, energies, _ = torch.linalg.svd(product, full_matrices=False)
    return images, energies


def _frames_in_chunk(movie: Movie) -> int:
    return max(1, CHUNK_BYTES // 8 * len(movie) // movie.size)


def _filtered(
    movie: StandardMovie,
    apply: Callable[[np.ndarray], np.ndarray],
    executor: Executor,
    margin: int = 0,
    *,
    parallel: bool = True,
) -> Movie:
    """The lazy result of a filter of standardised (t, y, x) frames that reaches `margin` frames either way."""

    def compute(box: Box) -> np.ndarray:
        wide = grow(box, (margin, 0, 0))
        frames, core = read_box(movie, wide), inside(box, wide)
        return movie.restore(apply(filled(frames))[core], box, frames[core])

    frames, height, width = min(len(movie), max(margin, _frames_in_chunk(movie))), *movie.shape[1:]
    size = 4 * height * width * (6 * (frames + 2 * margin) + 16)
    return TiledMovie(movie, (frames, height, width), compute, executor, bytes_each=size, parallel=parallel)

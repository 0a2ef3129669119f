"""Running `sieve` on a whole movie, box by box."""

from functools import partial

import torch

from voltsieve.engine.executor import Executor, single_threaded_torch
from voltsieve.factors import FactorMovie, Patch
from voltsieve.methods.base import Options
from voltsieve.methods.sieve.fit import Level, delays, factorise
from voltsieve.methods.sieve.layout import Box, cut
from voltsieve.methods.sieve.subpixel import remove_subpixel_motion
from voltsieve.methods.sieve.tile import largest_shift, load_tile
from voltsieve.movie import Movie


def denoise(movie: Movie, options: Options, executor: Executor) -> FactorMovie:
    boxes = cut(movie.shape)
    bytes_each = max(map(_working_memory, boxes))
    executor.require(bytes_each)
    work = partial(_denoise_box, executor.stage(movie), executor)
    with single_threaded_torch():
        patches = [patch for some in executor.map(work, boxes, label="Denoising", bytes_each=bytes_each) for patch in some]
    return FactorMovie(movie.shape, patches, movie.metadata)


def _working_memory(box: Box) -> int:
    frames, height, width = box.shape
    margin = 2 * largest_shift(box.shape)
    return 6 * frames * (height + margin) * (width + margin)


@torch.inference_mode()
def _denoise_box(movie: Movie, executor: Executor, box: Box) -> list[Patch]:
    tile = load_tile(movie, box.spans, executor.device)
    courses, images = [], []
    if tile.origins is not None:
        moving = remove_subpixel_motion(tile, tile.origins)
        courses.append(moving[0]), images.append(moving[1])
    full = Level(tile, tile.frames, 1)
    half = full.pooled(2)
    found = factorise(full, half, half.pooled(2))
    courses.append(found.traces), images.append(found.footprints)
    late = delays(half, found)
    courses.append(late[0]), images.append(late[1])
    sigma = torch.where(tile.precision > 0, 1 / tile.precision, 0)
    arrays = {
        "courses": torch.cat([torch.ones_like(tile.loudness)[None], *courses]).T.contiguous().cpu().numpy(),
        "images": torch.cat([tile.clean_mean[None], torch.cat(images) * sigma]).cpu().numpy(),
        "frame_weights": box.weights[0],
        "pixel_weights": box.weights[1][:, None] * box.weights[2],
    }
    if tile.origins is not None:
        arrays["origins"] = tile.origins.numpy()
    global LAST
    LAST = found
    return [Patch(box.spans, executor.scratch.keep(arrays))]

"""Time writing, opening and reading each format, on one thread, with the files in the system's cache.

python benchmarks/formats.py [--frames 7000]
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

import voltsieve
from voltsieve.io import write_movie

STEP = 32


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def write(path: Path, movie: voltsieve.Movie) -> None:
    write_movie(path, movie, (movie.read(at, at + STEP) for at in range(0, len(movie), STEP)), movie.dtype)


def append(path: Path, movie: voltsieve.Movie, **options: str) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for frame in movie:
            tiff.write(frame, contiguous=False, **options)


def read(movie: voltsieve.Movie) -> None:
    for at in range(0, len(movie), STEP):
        movie.read(at, at + STEP)


def main(count: int) -> None:
    noise = np.random.default_rng(0).poisson(300, (100, 128, 512)).astype(np.uint16)
    movie = voltsieve.open(np.resize(noise, (count, 128, 512)), rate=500)
    cases: dict[str, tuple[str, Callable[..., None]]] = {
        "ImageJ TIFF": (".tif", write),
        "OME-TIFF": (".ome.tif", write),
        "Appended TIFF, by tifffile": (".tif", append),
        "Deflated TIFF, by tifffile": (".tif", partial(append, compression="zlib")),
        "NPY": (".npy", write),
        "Raw binary": (".bin", write),
        "HDF5": (".h5", write),
        "OME-Zarr": (".zarr", write),
        "NWB": (".nwb", write),
    }
    print("| Format | Write (frames/s) | Open (ms) | Read (frames/s) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "case")
        for name, (suffix, save) in cases.items():
            folder.mkdir()
            # The first use of a format imports its library.
            save(folder / f"first{suffix}", voltsieve.open(movie, frames=5))
            writing = seconds(save, path := folder / f"movie{suffix}", movie)
            opening = min(seconds(voltsieve.open, path) for _ in range(3))
            reading = seconds(read, voltsieve.open(path))
            print(f"| {name} | {count / writing:,.0f} | {1e3 * opening:.1f} | {count / reading:,.0f} |", flush=True)
            shutil.rmtree(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=7000)
    main(parser.parse_args().frames)

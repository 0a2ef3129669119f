"""Denoising a movie into a file, with the record of how it was done."""

import json
import platform
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from voltsieve.engine.executor import Executor
from voltsieve.io import check_output, write_movie
from voltsieve.io.atomic import atomic_path, check_target
from voltsieve.methods.base import Method, Options
from voltsieve.movie import Movie


def beside(output: Path, suffix: str) -> Path:
    """The file that accompanies an output: 'clean.tif.json' for 'clean.tif'."""
    return output.with_name(output.name + suffix)


def denoise_to_file(
    movie: Movie,
    output: Path,
    method: Method,
    options: Options,
    executor: Executor,
    *,
    dtype: str = "float32",
    overwrite: bool = False,
) -> Movie:
    """Write the denoised movie and its JSON record, and return the lazy result. Checks the targets first."""
    started, record_path = time.perf_counter(), beside(output, ".json")
    check_output(output, movie, dtype, overwrite=overwrite)
    check_target(record_path, overwrite=True, sources=movie.metadata.sources)
    denoised = method.run(movie, options, executor)
    with atomic_path(record_path) as partial:
        record = _describe(movie, method, options, executor) | {"output": {"file": output.name, "dtype": dtype}}
        partial.write_text(json.dumps(record | {"fit_seconds": round(time.perf_counter() - started, 2)}, indent=2))
        write_movie(output, denoised, executor.chunks(denoised, "Writing"), dtype)
    return denoised


def _describe(movie: Movie, method: Method, options: Options, executor: Executor) -> dict[str, Any]:
    return {
        "method": method.name,
        "options": options.model_dump(mode="json"),
        "seed": executor.seed,
        "device": str(executor.device),
        "memory": executor.memory,
        "versions": {name: version(name) for name in ("voltsieve", "torch", "numpy")}
        | {"python": platform.python_version()},
        "input": {
            "files": [{"path": str(path), "bytes": path.stat().st_size} for path in movie.metadata.sources],
            "shape": movie.shape,
            "dtype": str(movie.dtype),
            "rate": movie.rate,
        },
    }

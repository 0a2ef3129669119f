"""Denoising a movie into a file, with the record of how it was done."""

import json
import platform
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voltsieve.engine.executor import Executor
from voltsieve.io import check_output, open_movie, write_movie
from voltsieve.io.atomic import atomic_path, check_target
from voltsieve.methods.base import Method, Options
from voltsieve.movie import Movie

if TYPE_CHECKING:
    from voltsieve.report.verdict import Verdict


@dataclass(frozen=True)
class Written:
    movie: Movie
    """The lazy denoised movie."""
    verdict: "Verdict | None" = None
    """The report's, if one was written."""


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
    report: bool = True,
) -> Written:
    """Write the denoised movie, its JSON record and its report. Checks the targets first."""
    started, record_path, page = time.perf_counter(), beside(output, ".json"), beside(output, ".html")
    check_output(output, movie, dtype, overwrite=overwrite)
    check_target(record_path, overwrite=True, sources=movie.metadata.sources)
    replaces = output.exists()
    if report or replaces:
        check_target(page, overwrite=overwrite, sources=movie.metadata.sources)
    denoised = method.run(movie, options, executor)
    with atomic_path(record_path) as partial:
        record = _describe(movie, method, options, executor) | {"output": {"file": output.name, "dtype": dtype}}
        record["fit_seconds"] = round(time.perf_counter() - started, 2)
        partial.write_text(json.dumps(record, indent=2))
        write_movie(output, denoised, executor.chunks(denoised, "Writing"), dtype)
    if replaces:
        # The old page must not vouch for the new movie.
        page.unlink(missing_ok=True)
    return Written(denoised, _report(movie, output, record, executor) if report else None)


def _report(raw: Movie, output: Path, record: dict[str, Any], executor: Executor) -> "Verdict":
    """Write the page, and add its verdict and the raw movie's noise to the record."""
    from voltsieve.report.evidence import gather_evidence
    from voltsieve.report.page import write_report

    # The file is what the user gets, rounding included, and is cheaper to read than a network is to run again.
    evidence = gather_evidence(raw, open_movie(output), executor)
    names = [path.name for path in raw.metadata.sources]
    facts = {
        "Input": ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3),
        "Method": record["method"],
        "Options": ", ".join(f"{name} = {value}" for name, value in record["options"].items()) or "none",
        "Run": f"seed {record['seed']}, on {record['device']}, written as {record['output']['dtype']}",
    }
    verdict = write_report(beside(output, ".html"), evidence, output.name, facts)
    noise = evidence.noise and {"gain": evidence.noise.gain, "intercept": evidence.noise.intercept}
    with atomic_path(beside(output, ".json")) as partial:
        partial.write_text(json.dumps(record | {"noise": noise, "verdict": verdict.outcome}, indent=2))
    return verdict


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

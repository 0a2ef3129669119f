"""`voltsieve denoise`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def denoise(
    input: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    method: str = "sieve",
    device: str = "auto",
    memory: str = "2GB",
    seed: int = 0,
    rate: float | None = None,
    output_dtype: str = "float32",
    no_report: bool = False,
    overwrite: bool = False,
    **options: str,
) -> None:
    """Remove the noise from a movie.

    Parameters
    ----------
    input
        The movie. It is never changed.
    output
        Where to write; by default NAME_denoised.tif beside the input.
    method
        The denoiser. `voltsieve methods` lists them.
    device
        auto, cpu, cuda, cuda:N or mps.
    memory
        The most memory to use, besides about 400 MB for Python and torch.
    seed
        The same seed gives the same result on the same device.
    rate
        Frames per second, if the file lacks it or has it wrong.
    output_dtype
        The output's pixel type. Integers are rounded and clipped.
    no_report
        Do not write the report.
    overwrite
        Replace an existing output.
    options
        The method's own options, as `voltsieve methods` lists them.
    """
    from voltsieve.engine.executor import Executor
    from voltsieve.io import open_movie
    from voltsieve.jobs.denoise import denoise_to_file
    from voltsieve.methods import find_method

    chosen = find_method(method)
    settings = chosen.parse_options(options)
    movie = open_movie(input, rate=rate)
    output = output or input.with_name(f"{input.stem}_denoised.tif")
    executor = Executor(memory=memory, device=device, seed=seed, progress=True, scratch=output.parent)
    denoise_to_file(movie, output, chosen, settings, executor, dtype=output_dtype, overwrite=overwrite)
    print(f"Wrote {output}")

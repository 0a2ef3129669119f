"""`voltsieve denoise`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from voltsieve.cli.inputs import WHOLE, InputOptions, named_after


def denoise(
    *input: Path,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    method: str | None = None,
    device: str = "auto",
    memory: str = "2GB",
    seed: int = 0,
    output_dtype: str = "float32",
    register: bool = False,
    no_report: bool = False,
    overwrite: bool = False,
    choice: InputOptions = WHOLE,
    **options: str,
) -> None:
    """Remove the noise from a movie.

    Parameters
    ----------
    input
        The movie: a file, a folder, or its parts in order. It is never changed.
    output
        Where to write; by default NAME_denoised.tif beside the input. A name in .vsz stores it compressed.
    method
        The denoiser: by default sieve, or the one that --model was trained for. `voltsieve methods` lists them.
    device
        auto, cpu, cuda, cuda:N or mps.
    memory
        The most memory to use, besides about 400 MB for Python and torch.
    seed
        The same seed gives the same result on the same device.
    output_dtype
        The output's pixel type. Integers are rounded and clipped.
    register
        Undo the sample's motion too, and write the shifts to OUTPUT.shifts.csv.
    no_report
        Do not write the report.
    overwrite
        Replace an existing output.
    options
        The method's own options, as `voltsieve methods` lists them.
    """
    from voltsieve.engine.executor import Executor
    from voltsieve.jobs.denoise import beside, denoise_to_file
    from voltsieve.methods import choose_method

    chosen = choose_method(method, options)
    settings = chosen.parse_options(options)
    movie = choice.open(*input)
    output = output or named_after(movie, input, "_denoised.tif")
    executor = Executor(memory=memory, device=device, seed=seed, progress=True, scratch=output.parent)
    written = denoise_to_file(
        movie,
        output,
        chosen,
        settings,
        executor,
        dtype=output_dtype,
        overwrite=overwrite,
        report=not no_report,
        register=register,
    )
    print(f"Wrote {output}")
    if written.verdict:
        print(f"{written.verdict}\nReport: {beside(output, '.html')}")

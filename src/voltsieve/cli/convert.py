"""`voltsieve convert`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from voltsieve.cli.inputs import WHOLE, InputOptions


def convert(
    *input: Path,
    output: Annotated[Path, Parameter(alias="-o")],
    output_dtype: str | None = None,
    rois: Path | None = None,
    no_rois: bool = False,
    session: Path | None = None,
    memory: str = "2GB",
    overwrite: bool = False,
    choice: InputOptions = WHOLE,
) -> None:
    """Write a movie, or a part of it, in another format.

    Parameters
    ----------
    input
        The movie: a file, a folder, or its parts in order. It is never changed.
    output
        Where to write. The name ends in .tif, .ome.tif, .h5, .zarr, .nwb, .npy or .bin.
    output_dtype
        The output's pixel type; by default the input's. Integers are rounded and clipped.
    rois
        NWB: the ROIs to store with their traces, as an ImageJ .roi or .zip file, a label image or masks.
        By default the cells are found.
    no_rois
        NWB: do not look for cells.
    session
        NWB: a TOML file that describes the session and the subject.
    memory
        The most memory to use.
    overwrite
        Replace an existing output.
    """
    from voltsieve.engine.executor import Executor
    from voltsieve.jobs.convert import convert_to_file

    movie, executor = choice.open(*input), Executor(memory=memory, progress=True, scratch=output.parent)
    convert_to_file(
        movie,
        output,
        executor,
        dtype=output_dtype,
        roi_file=rois,
        find_cells=not no_rois,
        session=session,
        overwrite=overwrite,
    )
    print(f"Wrote {output}")

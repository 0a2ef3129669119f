"""Penalised matrix decomposition (Buchanan et al., bioRxiv 2018): smooth images times smooth traces, in blocks."""

from voltsieve.methods.base import Method, Options, option


class PmdOptions(Options):
    penalties: bool = option(True, "false switches both penalties off, which leaves a faster block SVD.")
    total_variation: bool = option(True, "Penalise the total variation of each image.")
    trend_filter: bool = option(True, "Penalise the second differences of each trace.")
    keep_spikes: bool = option(True, "Let brief spikes pass the trend filter and the test; the original does not.")
    block_height: int = option(32, "Rows of a block.", ge=4, le=256)
    block_width: int = option(32, "Columns of a block.", ge=4, le=256)
    window: int = option(4096, "The most frames that are decomposed together.", "window frame_range", ge=64)
    max_components: int = option(50, "Attempts in a block.", ge=1, le=1000)
    max_failures: int = option(
        3,
        "Components in a row that may fail the test.",
        "max_failures consec_failures max_consecutive_failures",
        ge=1,
    )
    tolerance: float = option(5e-3, "Iterations stop when both unit vectors move less.", "tolerance tol", gt=0)
    start_iterations: int = option(40, "Power iterations on the binned block.", "start_iterations max_iters_init", ge=1)
    iterations: int = option(10, "Penalised iterations.", "iterations max_iters_main", ge=1)
    space_binning: int = option(2, "Pixels averaged along each side at the start.", "space_binning d_sub", ge=1)
    time_binning: int = option(2, "Frames averaged at the start.", "time_binning t_sub", ge=1)


METHOD = Method(
    name="pmd",
    summary="Penalised matrix decomposition: needs no training, and its factors compress the movie.",
    function="voltsieve.methods.pmd.run:denoise",
    options=PmdOptions,
    min_frames=16,
    factored=True,
)

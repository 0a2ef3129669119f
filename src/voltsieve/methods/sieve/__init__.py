"""The default method: a few footprints times a few traces, each denoised on its own."""

from voltsieve.methods.base import Method

METHOD = Method(
    name="sieve",
    summary="Fast, needs no training, and keeps the spikes that the data supports.",
    function="voltsieve.methods.sieve.run:denoise",
    min_frames=50,
    factored=True,
    knows_trials=True,
)

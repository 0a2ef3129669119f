"""Classical baselines, and the frozen movie that any score must be compared with."""

from voltsieve.methods.base import Method, Options, option


class GaussianOptions(Options):
    sigma: float = option(1.0, "The filter's deviation in pixels.", ge=0, le=50)
    time_sigma: float = option(0.0, "Its deviation in frames, which lowers and widens spikes.", ge=0, le=50)


class WaveletOptions(Options):
    wavelet: str = option("db2", "An orthogonal wavelet, by its name in PyWavelets.")
    levels: int | None = option(None, "Levels of the transform; by default from the frame's size.", ge=1, le=12)


class PcaOptions(Options):
    rank: int | None = option(None, "Components to keep; by default those above the noise, up to 64.", ge=1, le=1000)


_RUN = "voltsieve.methods.classical.run"
METHODS = (
    Method("gaussian", "Baseline: a Gaussian filter.", f"{_RUN}:gaussian", GaussianOptions, min_frames=2),
    Method("wavelet", "Baseline: wavelet shrinkage of each frame.", f"{_RUN}:wavelet", WaveletOptions, min_frames=2),
    Method("pca", "Baseline: the whole movie's leading components.", f"{_RUN}:pca", PcaOptions, min_frames=2),
    Method(
        "frozen",
        "Control: every frame is the mean image. It scores well on pixels, and has no spikes.",
        f"{_RUN}:frozen",
        min_frames=2,
        caution="The frozen movie is a control: it erases every spike by design.",
    ),
)

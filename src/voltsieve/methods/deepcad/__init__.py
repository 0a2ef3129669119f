"""DeepCAD-RT (Li et al., Nature Biotechnology 2023): a 3D U-Net that learns odd frames from even ones."""

from typing import Annotated

from pydantic import Field

from voltsieve.methods.base import Method, Options, option
from voltsieve.methods.learned import LearnedOptions

Width = Annotated[int, Field(ge=2, le=128)]


class Architecture(Options):
    width: Width = 16


class DeepcadOptions(LearnedOptions):
    width: Width | None = option(None, "Channels of the first level; by default 16.", "width fmap")
    patch_frames: int | None = option(
        None, "Frames of a patch's input; it spans twice as many.", "patch_frames patch_t", ge=8, le=4096
    )


METHOD = Method(
    name="deepcad",
    summary="DeepCAD-RT: a 3D U-Net that is trained on the movie. Made for calcium; flattens brief spikes.",
    function="voltsieve.methods.deepcad.learner:denoise",
    options=DeepcadOptions,
    min_frames=16,
    learner="voltsieve.methods.deepcad.learner:LEARNER",
    caution=(
        "DeepCAD-RT flattens spikes by design: it learns each frame from the one beside it, "
        "where a spike of one frame is absent. Do not measure spikes in its output."
    ),
)

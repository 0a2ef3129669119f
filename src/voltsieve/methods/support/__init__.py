"""SUPPORT (Eom et al., Nature Methods 2023): each pixel is predicted from all around it in space and time."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from voltsieve.methods.base import Method, Options, numbers, option
from voltsieve.methods.learned import LearnedOptions

SIZES = {"small": (16, 32, 64, 128, 256), "large": (64, 128, 256, 512, 1024)}


def _odd(frames: int) -> int:
    if frames % 2 == 0:
        raise ValueError("the window needs a centre frame, so give an odd number")
    return frames


def _named_size(value: Any) -> Any:
    return SIZES.get(value, value) if isinstance(value, str) else value


Width = Annotated[int, Field(ge=1, le=2048)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=6), numbers()]
UnetWidths = Annotated[Widths, BeforeValidator(_named_size)]
Window = Annotated[int, Field(ge=1, le=1001), AfterValidator(_odd)]
Depth = Annotated[int, Field(ge=3, le=6)]
# A hole is centred on its pixel, so an even size rounds up.
Side = Annotated[int, Field(ge=1, le=255), AfterValidator(lambda size: size | 1)]
Spot = Annotated[tuple[Side, Side], numbers(2)]


class Architecture(Options):
    window: Window = 61
    blind_spot: Spot = (1, 1)
    blind_plane: bool = False
    size: UnetWidths = SIZES["small"]
    depth: Depth = 5
    blind_channels: Width = 64
    merge_channels: Widths = (32, 16)
    head_channels: Widths = (64, 32, 16)


class SupportOptions(LearnedOptions):
    blind_spot: Spot | None = option(
        None,
        "Rows and columns hidden around each pixel, such as 3 or 1x19; by default as far as the noise is correlated.",
        "blind_spot bs_size",
    )
    blind_plane: bool | None = option(None, "Hide the whole centre frame; flattens one-frame spikes.", "blind_plane bp")
    size: UnetWidths | None = option(None, "small (the default), large, or the U-Net's widths.", "size unet_channels")
    window: Window | None = option(None, "Frames that the network sees; by default 61.", "window input_frames")
    depth: Depth | None = option(None, "Layers of the 3x3 blind branch; by default 5.")
    blind_channels: Width | None = option(
        None, "Width of the blind branches; by default 64.", "blind_channels blind_conv_channels"
    )
    merge_channels: Widths | None = option(
        None, "Widths of the 1x1 layers after each part; by default 32,16.", "merge_channels one_by_one_channels"
    )
    head_channels: Widths | None = option(
        None, "Widths of the last 1x1 layers; by default 64,32,16.", "head_channels last_layer_channels"
    )


METHOD = Method(
    name="support",
    summary="SUPPORT: a blind-spot network that is trained on the movie. Keeps spikes; slow without a GPU.",
    function="voltsieve.methods.support.learner:denoise",
    options=SupportOptions,
    min_frames=16,
    learner="voltsieve.methods.support.learner:LEARNER",
)

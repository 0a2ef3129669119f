import struct

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import voltsieve

GREY = {"photometric": "minisblack"}
STYLES = {
    "tifffile": {},
    "bare": {"metadata": None},
    "bigtiff": {"bigtiff": True},
    "big-endian": {"byteorder": ">"},
    "big-endian bigtiff in two strips": {"byteorder": ">", "bigtiff": True, "rowsperstrip": 5},
    "strips": {"rowsperstrip": 3, "metadata": None},
    "one directory": {"truncate": True},
    "imagej": {"imagej": True, "metadata": {"axes": "TYX"}},
    "imagej slices": {"imagej": True, "byteorder": ">", "metadata": {"axes": "ZYX"}},
    "imagej channels": {"imagej": True},
    "imagej above 4 GB": {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}},
    "ome": {"ome": True, "metadata": {"axes": "TYX"}},
    "ome without axes": {"ome": True},
    "zlib": {"compression": "zlib", "predictor": True},
    "lzw": {"compression": "lzw", "metadata": None, "rowsperstrip": 4},
    "compressed imagej": {"imagej": True, "compression": "zlib"},
    "compressed ome": {"ome": True, "compression": "zstd"},
    "tiles": {"tile": (16, 16)},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "movie.tif"


def write_pages(path, pages, **options):
    with tifffile.TiffWriter(path, bigtiff=options.pop("bigtiff", False)) as tiff:
        for page in pages:
            tiff.write(page, contiguous=False, metadata=None, **options)


@pytest.mark.parametrize("style", STYLES)
def test_every_style_gives_the_same_movie(path, frames, reads_as, style):
    tifffile.imwrite(path, frames, **GREY, **STYLES[style])
    movie = reads_as(path, frames)
    assert movie.cheap_crops == (not STYLES[style].keys() & {"compression", "tile"})
    assert (movie.rate, movie.pixel_size) == (None, None)


@pytest.mark.parametrize("style", STYLES)
def test_a_cut_file_is_refused_or_whole(path, frames, style):
    tifffile.imwrite(path, frames, **GREY, **STYLES[style])
    whole, refusals = path.read_bytes(), 0
    for size in np.linspace(1, len(whole) - 1, 40).astype(int):
        path.write_bytes(whole[:size])
        try:
            movie = voltsieve.open(path)
        except voltsieve.VoltsieveError as error:
            assert "truncated" in str(error)
            refusals += 1
        else:
            assert_array_equal(movie[:], frames)
    assert refusals >= 36


@pytest.mark.parametrize("style", ["tifffile", "imagej", "imagej above 4 GB"])
def test_the_frames_before_a_cut_can_be_saved(path, frames, reads_as, refused, style):
    tifffile.imwrite(path, frames, **GREY, **STYLES[style])
    data = path.read_bytes()
    path.write_bytes(data[: data.index(frames[7].tobytes()) + 9])
    refused(path, "--frames 0:7")
    reads_as(path, frames[:7], frames="0:7")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("cuts", [range(1, 12), (5, 10), (2, 7), (5, 6)])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_appended(path, frames, reads_as, cuts, options):
    for part in np.split(frames, cuts):
        tifffile.imwrite(path, part.squeeze(), append=True, **options)
    reads_as(path, frames)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_batches_of_three_or_four_frames_saved_as_colour(path, frames, reads_as, options):
    for part in np.split(frames, [3, 8]):
        colour = {"photometric": "rgb", "planarconfig": "separate"} if len(part) < 5 else {}
        tifffile.imwrite(path, part, append=True, **colour, **options)
    reads_as(path, frames)


def test_appended_with_one_directory_for_each_batch(path, frames, reads_as):
    for part in np.split(frames, [5, 7]):
        tifffile.imwrite(path, part, append=True, truncate=True)
    reads_as(path, frames)


def test_unevenly_spaced_frames_and_thumbnails(path, frames, reads_as):
    with tifffile.TiffWriter(path) as tiff:
        for at, frame in enumerate(frames):
            tiff.write(frame, description="x" * 7 * at**2, metadata=None, contiguous=False)
            tiff.write(frame[::2, ::2], subfiletype=1, metadata=None)
    assert reads_as(path, frames).cheap_crops


@pytest.mark.parametrize("shape", [(1, 5, 6), (7, 1, 1), (7, 5, 1), (7, 1, 5), (7, 5, 3), (3, 5, 4)])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_thin_movies(path, frames, reads_as, shape, options):
    tifffile.imwrite(path, movie := np.resize(frames, shape), **GREY, **options)
    reads_as(path, movie)


def test_pages_of_another_size_are_refused(path, frames, refused):
    write_pages(path, [*frames, frames[0, :5]])
    refused(path, "page 12 is 5×14")


def test_a_loop_of_directories_ends(path, frames, refused):
    write_pages(path, frames)
    with tifffile.TiffFile(path) as tiff:
        at, third = tiff.pages.next_page_offset, tiff.pages[3].offset
    with path.open("r+b") as file:
        file.seek(at), file.write(struct.pack("<I", third))
    refused(path, "--frames 0:12")


@pytest.mark.parametrize("kind", ["imagej", "ome", "shaped"])
def test_channels_and_planes_must_be_chosen(path, frames, reads_as, refused, kind):
    stack = np.arange(6, dtype=np.uint16).reshape(1, 2, 3, 1, 1) + frames[:, None, None]
    tifffile.imwrite(path, stack, **GREY, imagej=kind == "imagej", ome=kind == "ome", metadata={"axes": "TZCYX"})
    refused(path, "3 channels. Choose one with --channel: 0, 1, 2.* 2 planes")
    refused(path, "3 channels", channel=3, plane=0)
    refused(path, "only one position", channel=0, plane=0, position=1)
    assert reads_as(path, stack[:, 1, 2], plane=1, channel=2).cheap_crops


def test_time_saved_as_slices_beside_channels(path, frames, reads_as, refused):
    tifffile.imwrite(path, np.stack([frames, frames + 1], 1), imagej=True, metadata={"axes": "ZCYX"})
    refused(path, "--channel.*taken as time")
    reads_as(path, frames + 1, channel=1)


def test_unlabelled_axes_must_be_named(path, frames, reads_as, refused):
    tifffile.imwrite(path, np.stack([frames, frames + 1], 1), **GREY)
    refused(path, "12×2×10×14.*--axes")
    reads_as(path, frames + 1, axes="tcyx", channel=1)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"metadata": None}, {"compression": "zlib"}])
def test_colours_are_channels(path, frames, reads_as, refused, options):
    colour = np.stack([frames, frames + 1, frames + 2], -1).astype(np.uint8)
    tifffile.imwrite(path, colour, photometric="rgb", **options)
    refused(path, "3 channels")
    reads_as(path, colour[..., 1], channel=1)
    tifffile.imwrite(path, colour[0], photometric="rgb", **options)
    refused(path, "one colour picture")


def test_imagej_calibration(path, frames):
    metadata = {"axes": "TYX", "finterval": 2, "tunit": "ms", "unit": "\\u00B5m", "fps": 7}
    tifffile.imwrite(path, frames, imagej=True, resolution=(2, 4), metadata=metadata)
    movie = voltsieve.open(path)
    assert (movie.rate, movie.pixel_size) == (500, (0.25, 0.5))


def test_ome_positions_and_channel_names(path, frames, reads_as, refused):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for shift, name in enumerate(["left", "right"]):
            metadata = {"axes": "TCYX", "Name": name, "Channel": {"Name": ["Voltron", "GFP"]}}
            metadata |= {"TimeIncrement": 1 + shift, "TimeIncrementUnit": "ms"}
            tiff.write(np.stack([frames, frames + 1], 1) + 10 * shift, metadata=metadata)
    refused(path, r"--position: 0 \(left\), 1 \(right\)")
    refused(path, r"--channel: 0 \(Voltron\), 1 \(GFP\)", position=1)
    assert reads_as(path, frames + 11, position=1, channel=1).rate == 500


def test_ome_time_stamps(path, frames, reads_as, refused):
    seconds = np.r_[0:5, 6:13] / 200
    tifffile.imwrite(path, frames, ome=True, metadata={"axes": "TYX", "Plane": {"DeltaT": seconds.tolist()}})
    refused(path, "dropped frames.*--frames 0:5.*--rate 200")
    assert reads_as(path, frames[5:], frames="5:").rate == 200
    assert reads_as(path, frames, rate=199).rate == 199


def ome_xml(own, frames=12):
    parts = "".join(
        f'<TiffData FirstT="{4 * at}" PlaneCount="4"><UUID FileName="p{at}.ome.tif">urn:uuid:{at}</UUID></TiffData>'
        for at in range(3)
    )
    return (
        f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{own}">'
        f'<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="14" SizeY="10" SizeC="1" SizeZ="1" '
        f'SizeT="{frames}">{parts}</Pixels></Image></OME>'
    )


@pytest.mark.parametrize("companion", [False, True])
def test_ome_over_several_files(tmp_path, frames, reads_as, refused, companion):
    paths = [tmp_path / f"p{at}.ome.tif" for at in range(3)]
    (tmp_path / "p.companion.ome").write_text(ome_xml("c"))
    link = ome_xml(0).partition("<Image")[0] + '<BinaryOnly MetadataFile="p.companion.ome" UUID="urn:uuid:c"/></OME>'
    for at, part in enumerate(np.split(frames, 3)):
        tifffile.imwrite(paths[at], part, description=link if companion else ome_xml(at), metadata=None, **GREY)
    for source in (paths[0], paths[2], paths, tmp_path):
        assert set(paths) <= set(reads_as(source, frames).metadata.sources)
    paths[1].unlink()
    refused(paths[0], "missing from frame 4 on, until frame 8")
    reads_as(paths[0], frames[8:], frames="8:")


@pytest.mark.parametrize(
    "description",
    [ome_xml(0, 10**12), "ImageJ=1.5\nimages=999999999999\nframes=999999999999", '{"shape": [999999999999, 10, 14]}'],
    ids=["ome", "imagej", "tifffile"],
)
def test_absurd_lengths(path, frames, refused, description):
    tifffile.imwrite(path, frames, description=description, metadata=None)
    refused(path, "claims")


def test_scanimage_channels(path, frames, reads_as, refused):
    frames = frames.astype(np.int16) - 2000
    settings = "SI.hChannels.channelSave = [1;3]\nSI.hRoiManager.scanFrameRate = 440.5\nSI.hStackManager.numSlices = 5"
    pages = np.stack([frames, -frames], 1).reshape(24, 10, 14)
    write_pages(path, pages, bigtiff=True, software=f"{settings}\nSI.hStackManager.enable = false")
    refused(path, r"0 \(Channel 1\), 1 \(Channel 3\)")
    assert reads_as(path, -frames, channel=1).rate == 440.5


def test_scanimage_volumes_split_between_files(tmp_path, frames, reads_as):
    settings = "SI.hFastZ.enable = true\nSI.hStackManager.numSlices = 2\nSI.hFastZ.numFramesPerVolume = 3\n"
    settings += "SI.hChannels.channelSave = 1\nSI.hRoiManager.scanFrameRate = 30"
    pages = np.stack([frames, frames + 1, 0 * frames], 1).reshape(36, 10, 14)
    for number, (start, stop) in enumerate([(0, 16), (16, 32), (32, 36)], 1):
        first = f"frameNumbers = {start + 1}"
        write_pages(tmp_path / f"cell_00001_0000{number}.tif", pages[start:stop], software=settings, description=first)
    for plane in (0, 1):
        assert reads_as(tmp_path, frames + plane, plane=plane).rate == 10


@settings(max_examples=150)
@given(st.sampled_from(list(STYLES)), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=3))
def test_damaged_headers_raise_nothing_else(tmp_path_factory, style, changes):
    path = tmp_path_factory.getbasetemp() / "damaged.tif"
    tifffile.imwrite(path, np.ones((5, 6, 7), np.uint16), **STYLES[style])
    data = bytearray(path.read_bytes())
    for at, value in changes:
        data[at] = value
    path.write_bytes(data)
    try:
        movie = voltsieve.open(path)
        assert movie[0].shape == movie.shape[1:]
    except voltsieve.VoltsieveError:
        assert changes

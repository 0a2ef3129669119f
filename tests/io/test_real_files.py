import numpy as np
import pytest
import tifffile

MICROMANAGER = "formats/181003_multi_pos_time_course_1_MMStack.ome.tif"
NDTIFF = "formats/ndtiff3.2_monochrome"


@pytest.mark.parametrize(
    ("name", "choice", "rate", "pixel"),
    [
        ("movies/cardiac_voltage.tif", {}, 1000, None),
        ("movies/twophoton_calcium.tif", {}, None, None),
        ("movies/twophoton_short.tif", {}, None, None),
        ("formats/si3.8_Blank-IPA_1s_16r_032.tif", {}, 8.138, None),
        ("formats/multi-channel-time-series.ome.tif", {"channel": 2}, None, None),
        (MICROMANAGER, {"position": 1}, 0.2, (5.2304, 5.2304)),
        (f"{NDTIFF}/NDTiff3.2_monochrome_NDTiffStack.tif", {"plane": 5}, 5.2, (1, 1)),
    ],
)
def test_tiffs(real_data, reads_as, refused, name, choice, rate, pixel):
    expected = tifffile.imread(real_data / name)
    for option, at in choice.items():
        refused(real_data / name, f"--{option}")
        expected = expected[:, at]
    movie = reads_as(real_data / name, expected, **choice)
    assert (movie.rate, movie.pixel_size, movie.cheap_crops) == (rate and pytest.approx(rate, rel=0.03), pixel, True)


def test_ndtiff_folder(real_data, reads_as):
    reads_as(real_data / NDTIFF, tifffile.imread(next((real_data / NDTIFF).glob("*.tif")))[:, 0], plane=0)


def test_nd2(real_data, reads_as, refused):
    path = real_data / "formats/cluster.nd2"
    expected = pytest.importorskip("nd2").imread(path)
    refused(path, "2 channels.*5-FAM.*10 planes")
    movie = reads_as(path, expected[:, 7, 1], plane=7, channel=1)
    assert (movie.rate, *movie.pixel_size) == pytest.approx((0.094, 0.1678, 0.1678), rel=0.01)


def test_mrc(real_data, reads_as):
    path = real_data / "formats/aspire_sample.mrcs"
    reads_as(path, np.array(pytest.importorskip("mrcfile").read(path)))


def test_rois_are_not_a_movie(real_data, refused):
    refused(real_data / "formats/fissa_20150429.zip", "not a movie")


@pytest.mark.parametrize("name", [MICROMANAGER, "formats/cluster.nd2", "formats/aspire_sample.mrcs"])
def test_half_a_file(real_data, tmp_path, refused, name):
    data, path = (real_data / name).read_bytes(), tmp_path / name.partition("/")[2]
    path.write_bytes(data[: len(data) // 2])
    choice = {".tif": {"position": 0}, ".nd2": {"plane": 0, "channel": 0}}.get(path.suffix, {})
    refused(path, "truncated|need the package", **choice)

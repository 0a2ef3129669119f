import json
import math
import subprocess
import sys
import tomllib
from fractions import Fraction
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

import voltsieve
from voltsieve.io import check_output, write_movie
from voltsieve.io.pixels import cast
from voltsieve.io.tiff import write as tiff_writer

LIBRARIES = {".zarr": "zarr", ".nwb": "pynwb"}


@pytest.fixture(params=[".tif", ".ome.tif", ".npy", ".h5", ".bin", ".zarr", ".nwb"])
def path(request, tmp_path):
    pytest.importorskip(LIBRARIES.get(request.param, "numpy"))
    return tmp_path / f"out{request.param}"


@pytest.fixture
def movie(frames):
    return voltsieve.open(frames, rate=997.3, pixel_size=(0.65, 1.3))


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
def test_round_trip(path, movie, frames, reads_as, dtype):
    write_movie(path, movie, np.split(frames, [5, 6]), dtype)
    back = reads_as(path, frames.astype(dtype))
    assert (back.rate, back.pixel_size) == ((None, None) if path.suffix == ".npy" else (997.3, (0.65, 1.3)))


@pytest.mark.parametrize("shape", [(1, 5, 6), (3, 5, 4), (4, 6, 3), (5, 1, 1), (5, 6, 1), (5, 1, 6)])
def test_small_and_dark_movies(path, shape):
    frames = np.arange(math.prod(shape), dtype=np.uint8).reshape(shape) * (shape[0] != 3)
    voltsieve.save(voltsieve.open(frames, rate=1), path)
    assert_array_equal(voltsieve.open(path)[:], frames, strict=True)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError(28, "No space left on device"), None])
def test_a_failure_keeps_the_old_output_and_leaves_nothing_else(path, movie, frames, failure):
    def chunks():
        yield frames[:5] + 1
        if failure:
            raise failure

    voltsieve.save(movie, path)
    before = sorted(path.parent.rglob("*"))
    with pytest.raises((KeyboardInterrupt, voltsieve.VoltsieveError) if failure else ValueError):
        write_movie(path, movie, chunks(), "u2")
    assert sorted(path.parent.rglob("*")) == before
    assert_array_equal(voltsieve.open(path), frames)


def test_a_full_disk_gives_one_message_and_leaves_nothing(path):
    pytest.importorskip("resource")
    script = """import resource, sys, numpy, voltsieve
movie = voltsieve.open(numpy.random.default_rng(0).random((400, 64, 64)), rate=1)
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
try:
    voltsieve.save(movie, sys.argv[1])
except voltsieve.VoltsieveError as error:
    print(error)"""
    assert "free space" in subprocess.check_output([sys.executable, "-B", "-c", script, path], text=True)
    assert list(path.parent.iterdir()) == []


def test_only_overwrite_replaces_and_never_the_input(path, movie, frames):
    voltsieve.save(movie, path)
    with pytest.raises(voltsieve.VoltsieveError, match="--overwrite"):
        voltsieve.save(movie, path)
    with pytest.raises(voltsieve.VoltsieveError, match="is the input"):
        voltsieve.save(voltsieve.open(path, frames=3), path, overwrite=True)
    voltsieve.save(voltsieve.open(movie, frames=3), path, overwrite=True)
    assert_array_equal(voltsieve.open(path), frames[:3])


def test_bad_outputs_are_refused_before_any_work(tmp_path, movie):
    (tmp_path / "folder.tif").mkdir()
    for name, dtype, message in [
        ("a.avi", "f4", "must end in"),
        ("a", "f4", "must end in"),
        ("a.nd2", "f4", "must end in"),
        ("a.tif", "float33", "not a pixel type"),
        ("a.npy", "complex64", "not a pixel type"),
        ("a.tif", "int64", "do not take int64"),
        ("folder.tif", "f4", "is a folder"),
        ("nowhere/a.tif", "f4", "does not exist"),
    ]:
        with pytest.raises(voltsieve.VoltsieveError, match=message):
            check_output(tmp_path / name, movie, dtype, overwrite=True)


@pytest.mark.parametrize("count", [3, 12])
def test_imagej_tiff_by_pillow(tmp_path, movie, frames, count):
    voltsieve.save(voltsieve.open(movie, frames=count), path := tmp_path / "a.tif", dtype="float32")
    with Image.open(path) as image:
        settings = dict(line.split("=") for line in image.tag_v2[270].split())
        assert 1 / image.tag_v2[282] == pytest.approx(1.3)
        assert_array_equal([np.array(page) for page in ImageSequence.Iterator(image)], frames[:count])
    assert (settings["frames"], settings["unit"], float(settings["finterval"])) == (str(count), "um", 1 / 997.3)
    assert_array_equal(tifffile.imread(path), frames[:count])


def test_ome_tiff_by_pillow(tmp_path, movie, frames):
    voltsieve.save(movie, path := tmp_path / "a.ome.tif")
    with Image.open(path) as image:
        pixels = ElementTree.fromstring(image.tag_v2[270]).find("{*}Image/{*}Pixels").attrib
        assert_array_equal([np.array(page) for page in ImageSequence.Iterator(image)], frames)
    assert [float(pixels[key]) for key in ("SizeT", "PhysicalSizeX", "TimeIncrement")] == [12, 1.3, 1 / 997.3]


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_the_layout_of_files_above_4_gb(tmp_path, movie, frames, reads_as, monkeypatch, name):
    monkeypatch.setattr(tiff_writer, "CLASSIC_BYTES", 1000)
    voltsieve.save(movie, path := tmp_path / name)
    with tifffile.TiffFile(path) as tiff:
        assert (tiff.is_bigtiff, len(tiff.pages)) == ((True, 12) if "ome" in name else (False, 1))
        assert_array_equal(tiff.asarray(), frames)
    assert reads_as(path, frames).rate == 997.3


def test_npy_hdf5_and_raw_by_their_own_readers(tmp_path, movie, frames):
    for name in ("a.npy", "a.h5", "a.bin"):
        voltsieve.save(movie, tmp_path / name)
    assert_array_equal(np.load(tmp_path / "a.npy"), frames)
    with h5py.File(tmp_path / "a.h5") as file:
        assert_array_equal(file["data"], frames)
    layout = tomllib.loads((tmp_path / "a.bin.toml").read_text())
    assert_array_equal(np.fromfile(tmp_path / "a.bin", layout["dtype"]).reshape(layout["shape"]), frames)


def test_ome_zarr_by_the_specification(tmp_path, movie, frames):
    import imagecodecs

    pytest.importorskip("zarr")
    voltsieve.save(movie, path := tmp_path / "a.zarr")
    (image,) = json.loads((path / ".zattrs").read_text())["multiscales"]
    assert [axis["unit"] for axis in image["axes"]] == ["second", "micrometer", "micrometer"]
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"] == [1 / 997.3, 0.65, 1.3]
    assert imagecodecs.blosc_decode((path / "0/0/0/0").read_bytes()) == frames.tobytes()


NUMBERS = arrays.integer_dtypes(endianness="=") | arrays.unsigned_integer_dtypes(endianness="=")


@settings(max_examples=200)
@given(arrays.arrays(NUMBERS | arrays.floating_dtypes(endianness="="), 6), NUMBERS)
def test_integers_are_rounded_and_clipped(values, dtype):
    limits = np.iinfo(dtype)
    for value, result in zip(values.tolist(), cast(values, dtype).tolist(), strict=True):
        exact = 0 if value != value else round(Fraction(max(limits.min, min(limits.max, value))))
        assert result == exact or (exact == limits.max > 2**53 and 0 < exact - result < 2048)


def test_floats_are_clipped_and_keep_nan():
    assert_array_equal(cast(np.array([1e9, -1e9, np.nan, np.inf]), np.dtype("f2")), [65504, -65504, np.nan, np.inf])


def test_chunks_of_the_right_type_are_not_copied(frames):
    assert cast(frames, frames.dtype) is frames

import struct
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.io

import voltsieve
from voltsieve.io.formats import FORMATS


@pytest.mark.parametrize("suffix", [format.suffixes[0] for format in FORMATS] + [".txt"])
def test_missing_empty_and_not_a_movie(tmp_path, refused, suffix):
    path = tmp_path / f"movie{suffix}"
    refused(path, "does not exist")
    path.touch()
    refused(path, "is empty")
    path.write_text("These are notes, not pixels.\n" * 200)
    refused(path, f"movie{suffix}|need the package")


def test_a_missing_library_names_its_extra(tmp_path, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "nd2", None)
    monkeypatch.delitem(sys.modules, "voltsieve.io.nd2", raising=False)
    (tmp_path / "a.nd2").write_text("x")
    refused(tmp_path / "a.nd2", r"pip install 'voltsieve\[nd2\]'")


def test_tiff_in_and_out_loads_no_other_library(tmp_path):
    script = """import sys, numpy, pathlib, voltsieve.io as io
path, movie = pathlib.Path(sys.argv[1]), io.open_movie(numpy.ones((5, 6, 7), "f4"))
io.write_movie(path, movie, [movie[:]], "f4"), io.open_movie(path)[:]
print(sorted({"h5py", "zarr", "scipy", "torch", "pydantic", "pynwb", "nd2", "mrcfile"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.tif"], text=True).strip() == "[]"


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, lambda a: a.astype(">u2"), lambda a: a[:, None]])
def test_npy(tmp_path, frames, reads_as, refused, store):
    np.save(path := tmp_path / "a.npy", store(frames))
    reads_as(path, frames)
    refused(path, "takes no --dataset", dataset="x")
    path.write_bytes(path.read_bytes()[:-1])
    refused(path, "truncated")


def test_npy_that_is_no_movie(tmp_path, refused):
    path = tmp_path / "a.npy"
    for array, message in [(np.array([{}]), "object"), (np.ones(9), "not a movie"), (np.ones((0, 3, 3)), "empty")]:
        np.save(path, array)
        refused(path, message)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**6,) * 3})
    refused(path, "claims the shape")


@pytest.mark.parametrize("order", "CF")
def test_caiman(tmp_path, frames, reads_as, order):
    frames = frames.astype(np.float32)
    path = tmp_path / f"memmap_d1_10_d2_14_d3_1_order_{order}_frames_12_.mmap"
    path.write_bytes(np.stack([frame.ravel("F") for frame in frames], 1).tobytes(order))
    reads_as(path, frames)


def test_redshirt(tmp_path, frames, reads_as):
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 3, "NAXIS1": 14, "NAXIS2": 10, "NAXIS3": 12, "EXPOSURE": 0.0005}
    header = "".join(f"{key:8}= {value:>20} / a comment".ljust(80) for key, value in cards.items()) + "END"
    (path := tmp_path / "a.tsm").write_bytes(header.ljust(2880).encode() + frames.tobytes() + bytes(frames[0].nbytes))
    assert reads_as(path, frames.astype(np.int16)).rate == 2000


def dcimg(frames, version, footer, displaced_row=None, claimed=None):
    count, height, width = frames.shape
    rows = np.pad(frames, ((0, 0), (0, 0), (0, 3)))
    footers = np.zeros((count, footer // 2), "<u2")
    if displaced_row is not None:
        footers[:, 6:10], rows[:, displaced_row, :4] = frames[:, displaced_row, :4], (0, 65535, 0, 65535)
    header = bytearray(b"DCIMG".ljust(120 + 200, b"\0"))
    fields = {8: version, 36: claimed or count, 40: 120, 184: 2, 192: width, 196: height, 200: rows[0, 0].nbytes}
    for at, value in (fields | {204: rows[0].nbytes, 216: 200, 244: footer}).items():
        struct.pack_into("<I", header, at, value)
    return bytes(header) + np.hstack([rows.reshape(count, -1), footers]).tobytes()


@pytest.mark.parametrize("layout", [(0x1000000, 0), (0x1000000, 32, 5), (0x2000000, 16), (0x2000000, 32, 3)])
def test_dcimg(tmp_path, frames, reads_as, refused, layout):
    (path := tmp_path / "a.dcimg").write_bytes(dcimg(frames, *layout))
    reads_as(path, frames)
    path.write_bytes(dcimg(frames, *layout, claimed=1000))
    refused(path, "--frames 0:12")
    reads_as(path, frames, frames=12)
    path.write_bytes(dcimg(frames, 7, 0))
    refused(path, "version 0x7")


def test_mrc(tmp_path, frames, reads_as):
    with pytest.importorskip("mrcfile").new(path := tmp_path / "a.mrc", frames) as file:
        file.set_extended_header(np.zeros(40, "V1"))
        file.voxel_size = (2e4, 3e4, 1)
    assert reads_as(path, frames).pixel_size == (3, 2)


@pytest.mark.parametrize("options", [{}, {"dtype": ">u2"}, {"chunks": (5, 4, 4), "compression": "gzip"}])
def test_hdf5(tmp_path, frames, reads_as, refused, options):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("run/green", data=frames, **options).attrs["fr"] = 400
        file["mean"] = frames[0]
    assert reads_as(path, frames).rate == 400
    with h5py.File(path, "a") as file:
        file["run/red"] = frames + 1
    refused(path, r"--dataset: run/green \(12×10×14\), run/red")
    refused(path, "no single array called 'blue'", dataset="blue")
    reads_as(path, frames + 1, dataset="red")
    reads_as(path, frames, dataset="/run/green")
    path.write_bytes(path.read_bytes()[:-100])
    refused(path, "truncated", dataset="red")


def test_hdf5_frames_that_were_never_written(tmp_path, frames, reads_as, refused):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("stopped", (10**6, 10, 14), "u2", chunks=(2, 5, 14))[:12] = frames
        file.create_dataset("blank", (12, 10, 14), "u2")
        file.create_dataset("absurd", (10**6,) * 3, "u2", chunks=(1, 8, 8))
    refused(path, "--frames 0:12", dataset="stopped")
    reads_as(path, frames, dataset="stopped", frames=12)
    refused(path, "missing from frame 0", dataset="blank")
    refused(path, "claims the shape", dataset="absurd")


def test_hdf5_made_of_other_files(tmp_path, frames, reads_as, refused):
    with h5py.File(part := tmp_path / "part.h5", "w") as file:
        file["x"] = frames
    layout = h5py.VirtualLayout(frames.shape, frames.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "x", frames.shape)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file["link"] = h5py.ExternalLink("part.h5", "x")
    for name in ("virtual", "link"):
        assert part in reads_as(path, frames, dataset=name).metadata.sources
    part.unlink()
    refused(path, "part.h5, which is missing", dataset="virtual")


@pytest.mark.parametrize("options", [None, {}, {"compression": "gzip"}], ids=["5", "7.3", "7.3 compressed"])
def test_matlab(tmp_path, frames, reads_as, options):
    path, as_in_matlab = tmp_path / "a.mat", frames.transpose(1, 2, 0)
    if options is None:
        scipy.io.savemat(path, {"mov": as_in_matlab, "dt": 0.001, "name": "cell"})
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_dataset("mov", data=as_in_matlab.T, **options).attrs["MATLAB_class"] = np.bytes_("uint16")
    reads_as(path, frames)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, frames, reads_as, refused, version):
    zarr = pytest.importorskip("zarr")
    shards = {"shards": (4, 10, 14)} if version == 3 else {}
    array = zarr.create_array(
        path := tmp_path / "a.zarr", shape=(20, 10, 14), dtype="u2", chunks=(2, 5, 7), zarr_format=version, **shards
    )
    array[:12] = frames
    refused(path, "--frames 0:12")
    reads_as(path, frames, frames=12)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(tmp_path, frames, reads_as, refused, version):
    zarr = pytest.importorskip("zarr")
    axes = [{"name": "t", "type": "time", "unit": "millisecond"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    levels = [
        {"path": str(at), "coordinateTransformations": [{"type": "scale", "scale": [2, 1, 1, 500 << at, 250 << at]}]}
        for at in (0, 1)
    ]
    image = {"multiscales": [{"axes": axes, "datasets": levels}]}
    path, stack = tmp_path / "a.ome.zarr", np.stack([frames, frames + 1], 1)[:, :, None]
    group = zarr.create_group(path, zarr_format=version, attributes={"ome": image} if version == 3 else image)
    group.create_array("0", data=stack), group.create_array("1", data=stack[..., ::2, ::2])
    refused(path, "2 channels")
    movie = reads_as(path, frames + 1, channel=1)
    assert (movie.rate, movie.pixel_size) == (500, (0.5, 0.25))
    with pytest.raises(voltsieve.VoltsieveError, match="inside the input"):
        voltsieve.save(movie, path / "0" / "a.tif")

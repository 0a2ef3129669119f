import json
import sys

import h5py
import numpy as np
import pytest

from voltsieve.cli import build_app
from voltsieve.errors import VoltsieveError
from voltsieve.simulation import simulate
from voltsieve.simulation.recordings import read_recording
from voltsieve.simulation.swc import read_swc

SWC = "1 1 10.5 20 0 6 -1\n2 3 30.5 20 0 0.5 1\n3 3 30.5 45 9 0.3 2\n4 2 0 0 0 0.2 1\n"
VARIANTS = [
    SWC,
    "\ufeff# µm\r\n\r\n" + SWC.replace("\n", "\r\n"),
    "id,type,x,y,z,r,parent\n" + SWC.replace(" ", ","),
    SWC.replace(" ", ";").replace(".", ","),
    "\n".join(SWC.replace(" ", "\t").splitlines()[::-1]),
]


@pytest.mark.parametrize("text", VARIANTS)
def test_swc_as_people_save_it(tmp_path, text):
    (tmp_path / "cell.swc").write_bytes(text.encode())
    tree = read_swc(tmp_path / "cell.swc")
    assert tree.soma_radius == 6
    assert tree.segments.tolist() == [[[0, 0], [0, 20]], [[0, 20], [25, 20]]]


@pytest.mark.parametrize(
    ("text", "message"), [(SWC + "5 3 1", "Line 5"), (SWC * 2, "more than one"), (SWC + "5 3 1 1 1 1 9", "lacks")]
)
def test_broken_swc(tmp_path, text, message):
    (tmp_path / "cell.swc").write_text(text)
    with pytest.raises(VoltsieveError, match=message):
        read_swc(tmp_path / "cell.swc")


def test_nwb_spikes_keep_their_intervals(tmp_path):
    samples = np.arange(40_000)
    millivolts = -70 + sum(100 * np.exp(-0.5 * ((samples - at) / 8) ** 2) for at in (8000, 10_000, 16_000))
    with h5py.File(tmp_path / "cell.nwb", "w") as file:
        for name, kind, data, unit in (
            ("acquisition/v", "CurrentClampSeries", millivolts, 1e-3),
            ("stimulus/presentation/i", "CurrentClampStimulusSeries", 90.0 * (samples >= 6000), 1e-12),
        ):
            group = file.create_group(name)
            group.attrs.update(neurodata_type=kind, sweep_number=3)
            group.create_dataset("data", data=data).attrs["conversion"] = unit
            group.create_dataset("starting_time", data=0.0).attrs["rate"] = 20_000.0
    (sweep,) = read_recording(tmp_path / "cell.nwb")
    assert (sweep.picoamps, sweep.onset) == (90, 6000)
    simulation = simulate(frames=1000, shape=(32, 32), recordings=tmp_path)
    assert np.diff(simulation.spikes[0]).tolist() == [50, 150]
    assert np.median(simulation.voltages[0]) == pytest.approx(-70, abs=0.01)


def test_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyabf", None)
    with pytest.raises(VoltsieveError, match=r"voltsieve\[abf\]"):
        read_recording(tmp_path / "cell.abf")


def test_real_files(real_data):
    pytest.importorskip("pyabf")
    files = sorted((real_data / "ephys").glob("*.abf"))
    assert [sum(len(sweep.spikes) for sweep in read_recording(file)) for file in files] == [117, 375, 948]
    simulation = simulate(frames=300, shape=(48, 48), cells=6, swc=real_data / "morphology", recordings=files)
    assert [len(spikes) > 0 for spikes in simulation.spikes] == [True] * 5 + [False]


def test_one_flag_takes_several_files(tmp_path):
    files = [str(tmp_path / name) for name in ("a.swc", "b.swc")]
    for name in ("a.swc", "b.swc"):
        (tmp_path / name).write_text(SWC)
    build_app()(["simulate", str(tmp_path), "--swc", *files, "--frames", "20", "--shape", "16", "16"])
    assert json.loads((tmp_path / "truth.json").read_text())["settings"]["swc"] == files

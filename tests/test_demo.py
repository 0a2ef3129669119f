import json
import shutil

import pytest
from imagecodecs import png_decode

from voltsieve.cli import main


def test_the_demo_beats_plain_averaging_and_says_so(tmp_path, capsys):
    folder = tmp_path / "demo"
    main(["demo", str(folder)])
    assert "Verdict: PASS" in capsys.readouterr().out
    scores = json.loads((folder / "scores.json").read_text())
    assert scores["spike_f1"] >= scores["raw"]["spike_f1"] > scores["frozen"]["spike_f1"] == 0
    assert scores["trace_gain"] > 3
    assert scores["spikes_in_silent_cells"] == 0
    assert "Pass." in (folder / "denoised.tif.html").read_text(encoding="utf-8")
    assert png_decode((folder / "demo.png").read_bytes()).std() > 10
    with pytest.raises(SystemExit, match="--overwrite"):
        main(["demo", str(folder)])
    shutil.rmtree(folder)

import re
from pathlib import Path

import pytest


def test_the_example_notebook_runs_and_denoises(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    # The user's own kernels and settings stay out of it, so the kernel is this interpreter.
    for variable in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(Path(__file__).parents[1] / "examples" / "denoise.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    raw, denoised = map(float, re.search(r"([\d.]+) counts raw, ([\d.]+) denoised", printed).groups())
    assert denoised < raw / 2
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2

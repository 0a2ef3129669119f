import re
from pathlib import Path

import pytest

import voltsieve
from voltsieve.simulation import simulate

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    voltsieve.save(simulate(frames=3035, shape=(32, 32)).noisy, "cell.tif")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert names["trace"].shape == (3035,)
    assert 0 < len(names["rest"]) <= 10


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall("#+ (.*)", path.read_text("utf-8"))
            ]

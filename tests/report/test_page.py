import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from imagecodecs import png_decode

import voltsieve
from voltsieve.cli import main
from voltsieve.report.drawing import Plot
from voltsieve.report.evidence import gather_evidence
from voltsieve.report.page import write_report
from voltsieve.simulation import simulate

MARKUP = '<script>document.title="x"</script><b id="mine"> & {{ 7 * 7 }} ü'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def scene():
    return simulate("widefield", level=4, frames=600, shape=(48, 64), cells=3, silent=0)


@pytest.fixture(scope="module")
def report(scene, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    write_report(path, gather_evidence(scene.noisy, scene.clean), MARKUP, {"Input": MARKUP})
    return path


def test_the_page_is_self_contained_and_names_stay_text(report):
    page = Page(report.read_text(encoding="utf-8"))
    assert page.text.count(MARKUP) == 3
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe", "a"}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 8
    assert all(source.startswith("data:image/png;base64,") for source in sources)
    assert page.text.index("Pass. The denoised movie") < page.text.index("Residual")


def test_a_real_browser_shows_the_verdict_the_frames_and_the_traces(report, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("there is no Chromium on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1200,2400 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    paths = f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={tmp_path / 'page.png'}", report.as_uri()
    shown = subprocess.run([browser, *flags.split(), *paths], capture_output=True, check=True, timeout=180)
    assert Page(shown.stdout.decode()).text.count(MARKUP) == 3
    screen = png_decode((tmp_path / "page.png").read_bytes())[..., :3].astype(int)

    def area(colour, rows=slice(None), within=0):
        return np.sum(np.abs(screen[rows] - list(bytes.fromhex(colour))).max(-1) <= within)

    assert area("e8f5ec", slice(0, 300)) > 30_000, "the green banner opens the page"
    assert area("181818", within=24) > 50_000, "the frames' dark background"
    assert area("0b5fc4", within=40) > 1000, "the denoised traces"


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 3), (3, 9, 1), (50, 1, 1), (60, 1, 40), (60, 2, 2), (300, 5, 7)])
@pytest.mark.parametrize("content", ["noise", "constant", "missing"])
def test_any_movie_gets_a_page(tmp_path, shape, content):
    noise = np.random.default_rng(0).normal(100, 5, shape)
    raw = {"noise": noise, "constant": np.full(shape, 7.0), "missing": np.full(shape, np.nan)}[content]
    denoised = np.broadcast_to(raw.mean(0), shape)
    verdict = write_report(tmp_path / "page.html", gather_evidence(*map(voltsieve.open, (raw, denoised))), "odd")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert verdict.outcome != "fail"
    assert verdict.headline in page.text
    assert not any("nan" in attributes.get("d", "") for _, attributes in page.tags)


def test_a_long_trace_is_drawn_with_its_one_spike():
    trace, plot = np.zeros(100_000), Plot(300, 100, (0, 100_000), (0, 1))
    trace[54_321] = 1
    plot.line("raw", np.arange(100_000), trace)
    heights = [float(point.split(",")[1]) for point in plot.paths[0][1].split()]
    assert len(heights) <= 600
    assert min(heights) == plot.top


def test_denoise_writes_the_page_and_repeats_its_verdict(scene, tmp_path, capsys):
    voltsieve.save(scene.noisy, tmp_path / "a & b.tif")
    command, page = ["denoise", str(tmp_path / "a & b.tif")], tmp_path / "a & b_denoised.tif.html"
    main(command)
    assert "Verdict: PASS" in capsys.readouterr().out
    assert "a & b.tif" in Page(page.read_text(encoding="utf-8")).text

    # The page of the replaced output must not vouch for the new one.
    main([*command, "--overwrite", "--no-report"])
    assert "Verdict" not in capsys.readouterr().out
    assert not page.exists()


def test_another_file_of_the_page_s_name_is_not_replaced(scene, tmp_path):
    voltsieve.save(scene.noisy, tmp_path / "in.tif")
    (tmp_path / "out.tif.html").write_text("mine")
    with pytest.raises(SystemExit, match="--overwrite"):
        main(["denoise", str(tmp_path / "in.tif"), "-o", str(tmp_path / "out.tif")])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.tif", "out.tif.html"]

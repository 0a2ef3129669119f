"""The report: one HTML page that needs no other file, no network and no script."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from voltsieve.io.atomic import atomic_path
from voltsieve.report import panels
from voltsieve.report.drawing import number
from voltsieve.report.evidence import Evidence
from voltsieve.report.verdict import Check, Verdict, judge


def write_report(
    path: Path, evidence: Evidence, title: str, facts: Mapping[str, str] | None = None, caution: str = ""
) -> Verdict:
    """Write the page, whole or not at all, and return its verdict. `title` and `facts` are shown as plain text.

    A `caution`, on what the method does by design, joins the checks.
    """
    verdict = judge(evidence)
    if caution:
        verdict = Verdict([*verdict.checks, Check("Method", "caution", caution)])
    with atomic_path(path) as partial:
        partial.write_text(_render(evidence, verdict, title, facts or {}), encoding="utf-8", errors="replace")
    return verdict


def _render(evidence: Evidence, verdict: Verdict, title: str, facts: Mapping[str, str]) -> str:
    templates = Environment(loader=PackageLoader("voltsieve.report"), autoescape=True, undefined=StrictUndefined)
    templates.filters["number"] = number
    places = panels.shown_places(evidence)
    frame = int(evidence.survey.sample.frames[panels.moment(places[0])]) if places else len(evidence.raw) // 2
    recorded, changes = panels.frame_views(evidence, frame)
    noise = evidence.noise if evidence.noise and evidence.noise.sigma.any() else None
    return templates.get_template("report.html").render(
        title=title,
        facts=facts,
        version=version("voltsieve"),
        verdict=verdict,
        movie=evidence.raw,
        sample=evidence.survey.sample,
        frame=frame,
        recorded=recorded,
        changes=changes,
        mean=panels.mean_picture(evidence),
        structure=panels.structure_picture(evidence),
        places=[panels.place_panel(evidence, place) for place in places],
        examined=len(evidence.places),
        noise=noise,
        sigma=noise and np.median(noise.sigma[noise.sigma > 0]),
        noise_fit=noise and panels.noise_fit(noise),
        noise_correlation=noise and panels.noise_correlation(noise),
    )

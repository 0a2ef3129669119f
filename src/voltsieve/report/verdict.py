"""Whether to trust a denoised movie, from checks that need no truth."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from voltsieve.analysis.traces import divide
from voltsieve.report.evidence import Evidence
from voltsieve.report.places import CERTAIN, Kept, pool
from voltsieve.report.survey import SCALES, examined_pixels, split_bins

Outcome = Literal["pass", "caution", "fail", "skipped"]

# Below this, signal cannot be told from noise by its course in time.
FEWEST_FRAMES = 32
HEADLINES = {
    "pass": "The denoised movie agrees with the raw data.",
    "caution": "Use this result with care.",
    "fail": "Do not use this result.",
}


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    finding: str
    """One or two plain sentences."""
    value: float | None = None


@dataclass(frozen=True)
class Verdict:
    checks: Sequence[Check]

    @property
    def outcome(self) -> Outcome:
        """The worst of the checks'."""
        outcomes = {check.outcome for check in self.checks}
        return "fail" if "fail" in outcomes else "caution" if "caution" in outcomes else "pass"

    @property
    def headline(self) -> str:
        if self.outcome == "pass" and self["Spikes"].outcome == "skipped":
            return "The denoised movie agrees with the raw data, but no spike is clear enough to check."
        return HEADLINES[self.outcome]

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]

    def __str__(self) -> str:
        lines = [f"  {check.outcome:8}{check.name}: {check.finding}" for check in self.checks]
        return "\n".join([f"Verdict: {self.outcome.upper()}. {self.headline}", *lines])


def judge(evidence: Evidence) -> Verdict:
    """Run every check."""
    if len(evidence.raw) < FEWEST_FRAMES:
        finding = f"Cannot be checked in {len(evidence.raw)} frames; it takes {FEWEST_FRAMES}."
        return Verdict([_noise(evidence), Check("Activity", "caution", finding), _brightness(evidence)])
    spikes, activity = _spikes(evidence), _activity(evidence)
    timing = _timing(evidence, spikes, activity)
    return Verdict([_noise(evidence), spikes, timing, _inventions(evidence), activity, _brightness(evidence)])


def _grade(value: float, *, passes: float, fails: float) -> Outcome:
    """The outcome of a value of which more is better."""
    return "pass" if value >= passes else "fail" if value < fails else "caution"


def _percent(share: float) -> str:
    return f"{max(share, 0):z.0%}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _noise(evidence: Evidence) -> Check:
    survey = evidence.survey
    variance = (examined_pixels(evidence.noise.sigma) / survey.unit) ** 2 if evidence.noise else 0.0
    removed = divide(survey.sums["pixel_removed"], survey.sums["pixel_pairs"] * variance)
    if not np.isfinite(removed).any():
        return Check("Noise", "caution", "No noise could be measured, so none is known to have been removed.")
    share = float(np.clip(np.nanmean(removed.clip(-6, 6)), 0, 1))
    outcome = _grade(share, passes=0.5, fails=0.1)
    finding = f"{'Nearly all' if share > 0.98 else _percent(share)} of the noise variance was removed."
    if outcome == "fail":
        finding = f"The output is as noisy as the input: {finding}"
    return Check("Noise", outcome, finding, share)


def _typical_share(measures: Sequence[Kept]) -> float | None:
    """The share that is kept at the typical place, or over several together if few are certain by themselves."""
    shares = [kept.share for kept in measures if kept.decisive]
    if len(shares) >= 3:
        return float(np.median(shares))
    if shares and (likely := pool([kept for kept in measures if kept.raw > 3])).decisive:
        return likely.share
    # The likeliest places come first, and the later ones may add only noise.
    pooled = max((pool(measures[:count]) for count in (2, 4, 8, 16, None)), key=lambda kept: kept.raw)
    return pooled.share if pooled.decisive else None


def _distinct(frames: Iterable[np.ndarray]) -> int:
    """How many events there are, when neighbouring places may show the same one."""
    return len(np.unique(np.concatenate([np.empty(0, int), *frames])))


def _spikes(evidence: Evidence) -> Check:
    if evidence.raw.shape[1] == 1:
        return Check("Spikes", "caution", "Cannot be checked in frames of one row.")
    places = evidence.places
    share = _typical_share([place.height for place in places])
    if share is None:
        return Check("Spikes", "skipped", "None stand out of the raw movie's noise, so their height is unchecked.")
    outcome = _grade(share, passes=0.75, fails=0.5)
    if outcome != "pass":
        finding = f"Spikes are flattened: they keep {_percent(share)} of their height."
    elif share > 1.3:
        outcome, finding = "caution", f"Spikes are exaggerated, to {_percent(share)} of their height."
    else:
        finding = f"Those that show in the raw movie keep {_percent(share)} of their height."
    if outcome != "fail" and (loss := _erasures(evidence)):
        return Check("Spikes", loss[0], f"{finding} {loss[1]}", share)
    if outcome == "pass" and _distinct(place.certain for place in places) < 10:
        finding += " Few single spikes are clear, and the faint ones may have lost more."
    return Check("Spikes", outcome, finding, share)


def _erasures(evidence: Evidence) -> tuple[Outcome, str] | None:
    """The loss of single cells or single spikes, which the typical height hides."""
    places = evidence.places
    spiking = [place for place in places if place.spiking]
    if lost := [place for place in spiking if place.height.share < 0.3]:
        finding = f"They are erased at {len(lost)} of {len(spiking)} places, most clearly at {lost[0].position}."
        return "fail" if lost[0].height.raw > 1.5 * CERTAIN else "caution", finding
    erased, certain = _distinct(place.erased for place in places), _distinct(place.certain for place in places)
    if erased <= 0.01 * certain:
        return None
    first = next(place for place in places if len(place.erased))
    frame = evidence.survey.sample.frames[first.erased[0]]
    finding = f"Of {certain} clear ones, {erased} went missing, as in frame {frame} at {first.position}."
    return "fail" if erased > max(2, 0.1 * certain) else "caution", finding


def _swing(evidence: Evidence) -> float:
    """How surely a pixel's residual swings back in the next frame. A mean over n frames makes it about 1/n."""
    sums = evidence.survey.sums
    pairs, offset = sums["pixel_pairs"], divide(sums["pixel_total"] ** 2, sums["pixel_pairs"], 0)
    correlation = divide(sums["pixel_lagged"] - offset, sums["pixel_squares"] - offset) + divide(np.ones(1), pairs)
    known = correlation[np.isfinite(correlation)]
    # Smoothing a few traces does this too, where they are a good part of a small frame's pixels.
    return float(-known.mean() - 3 / np.sqrt(len(known) * pairs.max()) - 3 / len(known)) if len(known) else 0.0


def _timing(evidence: Evidence, spikes: Check, activity: Check) -> Check:
    """Blur shows in the shape of spikes, and in the residual of single pixels."""
    share = _typical_share([place.sharpness for place in evidence.places])
    # A method that spares spikes may average the rest over many frames.
    spared = spikes.outcome == "pass"
    averaged = _swing(evidence) > (0.015 if not spared else 0.15 if share and share > 0.75 else 0.06)
    if share is not None and share < 0.55:
        finding = f"Spikes are blurred or shifted in time: they keep {_percent(share)} of their sharpness."
        return Check("Timing", "fail" if averaged or share < 0.3 else "caution", finding, share)
    if averaged and {spikes.outcome, activity.outcome} != {"skipped"}:
        return Check("Timing", "fail", "The movie is blurred in time: each pixel is averaged over nearby frames.")
    if share is None:
        return Check("Timing", "skipped", "The raw movie has no change that is clear and fast enough to check it by.")
    return Check("Timing", "pass", f"Spikes stay in their frames, with {_percent(share)} of their sharpness.", share)


def _inventions(evidence: Evidence) -> Check:
    invented = _distinct(place.invented for place in evidence.places)
    if not invented:
        return Check("Inventions", "pass", "The raw movie supports every large peak at those places.", 0)
    first = max(evidence.places, key=lambda place: len(place.invented))
    frame = evidence.survey.sample.frames[first.invented[0]]
    finding = (
        f"The raw movie does not support {_count(invented, 'large peak')}, as in frame {frame} at {first.position}."
    )
    certain = _distinct(place.certain for place in evidence.places)
    return Check("Inventions", "fail" if invented > max(2, 0.02 * certain) else "caution", finding, invented)


def _activity(evidence: Evidence) -> Check:
    """Signal carries over from one frame to the next and noise does not, however it is correlated in space."""
    survey, shares = evidence.survey, []
    for scale in SCALES:
        persistence = survey.persistence(scale)
        active = (persistence > CERTAIN).any(0)
        if active.any():
            signal, left = survey.sums[f"{scale}_lagged"][:, active]
            # Noise helps a faint bin over the threshold, and rightly stays in the residual.
            lost = left[persistence[1, active] > CERTAIN - 1].sum()
            shares.append(1 - float(lost / max(signal.sum(), lost)))
    if not shares:
        return Check("Activity", "skipped", "The raw movie shows nothing but noise on a still scene.")
    share = min(shares)
    outcome = _grade(share, passes=0.8, fails=0.5)
    finding = f"{_percent(share)} of the changes that outlast a frame are kept."
    if outcome != "pass":
        finding = f"{'The output is frozen' if share < 0.05 else 'Signal is left in the residual'}: {finding}"
    return Check("Activity", outcome, finding, share)


def _brightness(evidence: Evidence) -> Check:
    survey = evidence.survey
    if spoilt := survey.sums["spoilt"].sum() / max(survey.sums["present"].sum(), 1):
        finding = f"The output has missing values where the input has none, in {max(spoilt, 0.001):.1%} of the field."
        return Check("Brightness", "fail" if spoilt > 0.02 else "caution", finding)
    sigma = evidence.noise.sigma if evidence.noise else np.zeros(evidence.raw.shape[1:], np.float32)
    noise = split_bins(sigma[None], survey.size)[0].sum(0) / survey.counts.sum(0)
    if not noise.any():
        return Check("Brightness", "skipped", "There is no noise to compare a difference with.")
    error = float(np.quantile(np.abs(survey.offsets[:, noise > 0]) / noise[noise > 0], 0.98))
    chance = 2.5 / np.sqrt(len(survey.sample.stretches[0]))
    outcome = _grade(chance - error, passes=-0.5, fails=-2)
    wording = "is unchanged, to within" if outcome == "pass" else "is changed, by up to"
    return Check("Brightness", outcome, f"The mean image {wording} {error:.2f} times a pixel's noise.", error)

"""How often the traits' intervals hold the true value, on synthetic growth curves with noise."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from agriuq.calibration.conformal import Doubles
from agriuq.field.plots.traits.growth_curve import cover_traits, visits
from benchmarks.timing import print_table

_LEVEL = 0.9
_TIMES = np.arange(0, 200, 0.05)


@dataclass(frozen=True)
class SyntheticSeason:
    """How a synthetic crop grows, and how it is flown and measured."""

    senescence: bool = True
    gap: int = 7
    """The days from one flight to the next."""
    is_irregular: bool = False
    last_day: int = 133
    noise: float = 0.02
    """The standard deviation of a cover's error."""
    correlation: float = 0
    """That of the errors of one plot on any two dates."""
    is_gompertz: bool = False
    without_interval: float = 0
    """The share of the covers that have no interval, and three times the error."""

    def draw_curve(self, random: np.random.Generator) -> Doubles:
        """Return a plot's true cover at each of `_TIMES`."""
        rise = random.uniform(0.12, 0.28) * (_TIMES - random.uniform(35, 55))
        cover = np.exp(-np.exp(-0.7 * rise)) if self.is_gompertz else expit(rise)
        if self.senescence:
            cover *= expit(random.uniform(0.1, 0.25) * (random.uniform(95, 120) - _TIMES))
        return np.asarray(random.uniform(0.6, 0.98) * cover)

    def draw_days(self, random: np.random.Generator) -> Doubles:
        """Return the days of the flights."""
        days = np.arange(14, self.last_day + 1, self.gap)
        if self.is_irregular:
            gaps = random.integers(1, 2 * self.gap + 3, len(days))
            days = np.unique(np.append(14, 14 + gaps.cumsum()).clip(0, self.last_day))
        return days.astype(float)

    def measure(self, true: Doubles, random: np.random.Generator) -> Doubles:
        """Return covers with errors, and the ends of intervals that just hold: `(3, flights)`."""
        shared, own = random.normal(), random.normal(size=len(true))
        errors = self.correlation**0.5 * shared + (1 - self.correlation) ** 0.5 * own
        lacks = random.random(len(true)) < self.without_interval
        cover = true + self.noise * errors * np.where(lacks, 3, 1)
        margin = np.where(lacks, np.nan, self.noise * norm.ppf((1 + _LEVEL) / 2))
        return np.asarray(np.clip([cover, cover - margin, cover + margin], 0, 1))


SEASONS = {
    "logistic, weekly": SyntheticSeason(senescence=False, last_day=98),
    "with senescence": SyntheticSeason(),
    "irregular dates": SyntheticSeason(is_irregular=True),
    "correlation 0.7": SyntheticSeason(correlation=0.7),
    "correlation 1": SyntheticSeason(correlation=1),
    "fortnightly": SyntheticSeason(gap=14),
    "every 3 days": SyntheticSeason(gap=3),
    "noise 0.05": SyntheticSeason(noise=0.05),
    "noise 0.002": SyntheticSeason(noise=0.002),
    "Gompertz": SyntheticSeason(is_gompertz=True),
    "ends early": SyntheticSeason(senescence=False, last_day=70),
    "a fifth without intervals": SyntheticSeason(without_interval=0.2),
}


def _true_traits(curve: Doubles, span: tuple[float, float]) -> dict[str, float]:
    """Return the traits of the whole continuous curve. A day that never comes is infinite."""
    peak = _TIMES[curve.argmax()]
    inside = (span[0] <= _TIMES) & (span[1] >= _TIMES)
    return {
        "cover_max": curve.max(),
        "cover_max_day": peak,
        "cover50_day": _TIMES[curve >= 0.5].min(initial=np.inf),
        "decline_day": _TIMES[(peak < _TIMES) & (curve <= 0.8 * curve.max())].min(initial=np.inf),
        "growth_rate_max": np.gradient(curve, _TIMES).max(),
        "cover_auc": np.trapezoid(curve[inside], _TIMES[inside]),
    }


def simulate(season: SyntheticSeason, plots: int, seed: int = 0) -> dict[str, Doubles]:
    """Return each trait's true value, estimate and two ends in each plot: `(4, plots)`."""
    random, found = np.random.default_rng(seed), []
    for _ in range(plots):
        curve, days = season.draw_curve(random), season.draw_days(random)
        covers = season.measure(np.interp(days, _TIMES, curve), random)
        span = float(visits(days)[0] @ days), float(visits(days)[-1] @ days)
        truth, traits = _true_traits(curve, span), cover_traits(days, covers, span, _LEVEL)
        found.append({key: (truth[key], t.value, t.low, t.high) for key, t in traits.items()})
    return {name: np.array([plot[name] for plot in found]).T for name in found[0]}


def growth_traits(plots: int = 1000, seed: int = 0) -> None:
    """Print how many 90% intervals of each trait are written, how many hold, and their width.

    The width that is needed is twice the error that 90% of the values keep to.
    """
    rows = []
    for title, season in SEASONS.items():
        for name, trait in simulate(season, plots, seed).items():
            true, value, low, high = trait[:, np.isfinite(trait[2])]
            figures = ["–"] * 3
            if len(true):
                holds = np.mean((low <= true) & (true <= high))
                width, error = np.median(high - low), np.quantile(np.abs(value - true), _LEVEL)
                figures = [f"{holds:.1%}", f"{width:.3g}", f"{2 * error:.3g}"]
            rows.append(" | ".join([title, name, f"{len(true) / plots:.0%}", *figures]))
    print_table("season | trait | written | hold | median width | width needed", rows)

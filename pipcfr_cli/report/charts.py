"""The report's charts, each as inline SVG. Margins are fixed, since measuring text would double the time taken."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, cycle

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pipcfr_cli.stats.results import Driver, Evaluation, Group, Histogram, Interval, PostTreatment, Survival

MODEL, OBSERVED, QUIET, INK = "#2563eb", "#0f766e", "#94a3b8", "#475569"
ARMS = (MODEL, OBSERVED, "#b45309", "#9333ea", "#be123c")
WIDTH, HEIGHT = 4.2, 2.4  # inches
LABELLED = 0.31  # the left margin beside labels, as a share of the width
LABEL_LENGTH = 16
MOST_BARS = 12

STYLE: dict = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pipcfr",  # the same result gives the same page
    "text.parse_math": False,
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#cbd5e1",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "grid.color": "#e8edf3",
    "xtick.color": INK,
    "ytick.color": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
}


@contextmanager
def style() -> Iterator[None]:
    """Draw inside this. It sets aside the user's own matplotlib settings, TeX among them."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # the browser draws the text
        yield


def spread(effects: Histogram, average: Interval | None) -> Markup:
    axes = _axes("predicted effect")
    axes.stairs(effects.shares, effects.edges, fill=True, color=MODEL, alpha=0.75)
    axes.axvline(0, color=QUIET, linewidth=1)
    if average:
        axes.axvline(average.estimate, color=OBSERVED, linewidth=2)
    axes.yaxis.set_major_formatter(_percent)
    return _svg(axes)


def gain(curve: Sequence[Interval]) -> Markup:
    axes = _axes("share treated, highest predictions first")
    _band(axes, np.linspace(0, 1, len(curve)).tolist(), curve)
    axes.xaxis.set_major_formatter(_percent)
    return _svg(axes)


def groups(rows: Sequence[Group]) -> Markup:
    axes = _labelled("effect", [group.label for group in rows])
    seen = {place: group.observed for place, group in enumerate(rows) if group.observed}
    axes.hlines(
        list(seen), [at.low for at in seen.values()], [at.high for at in seen.values()], OBSERVED, lw=7, alpha=0.2
    )
    axes.plot([at.estimate for at in seen.values()], list(seen), "o", color=OBSERVED)
    axes.plot(np.array([group.predicted for group in rows], float), range(len(rows)), "D", color=MODEL, markersize=5)
    return _svg(axes)


def along(driver: Driver) -> Markup:
    """A line along a number, with a dot apart for empty cells; bars for labels or for a number with few values."""
    scale = [point for point in driver.effects if point.on_scale]
    if len(scale) < 4:
        points = driver.effects if scale else sorted(driver.effects, key=lambda point: -point.mean)
        if len(points) > MOST_BARS:
            points = points[: MOST_BARS // 2] + points[-MOST_BARS // 2 :]
        return _bars("mean predicted effect", [point.value for point in points], [point.mean for point in points])
    axes, apart = _axes("evenly spaced by rank"), driver.effects[len(scale) :]
    axes.plot([point.mean for point in scale], color=MODEL, linewidth=2, marker="o", markersize=3)
    ticks = {int(place): scale[place].value for place in np.linspace(0, len(scale) - 1, 4 - bool(apart)).astype(int)}
    for point in apart[:1]:
        axes.plot(len(scale) * 5 // 4, point.mean, "o", color=MODEL)
        ticks[len(scale) * 5 // 4] = point.value
    axes.set_xticks(list(ticks), [_short(label) for label in ticks.values()])
    return _svg(axes)


def overlap(propensities: Sequence[Histogram]) -> Markup:
    axes = _axes("chance of this arm, given X")
    for side, colour in zip(propensities, (QUIET, MODEL), strict=True):
        axes.stairs(side.shares, side.edges, fill=True, color=colour, alpha=0.55)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_percent)
    return _svg(axes)


def dose_curve(result: Evaluation) -> Markup:
    effects = {float(label): arm.ate for label, arm in result.arms.items() if arm.ate}
    effects[float(next(iter(result.levels)))] = Interval(estimate=0, low=0, high=0)
    axes = _axes(_short(result.dose or ""))
    _band(axes, sorted(effects), [effects[dose] for dose in sorted(effects)], marker="o")
    return _svg(axes)


def survival(curves: Survival, outcome: str) -> Markup:
    axes, colours = _axes(_short(outcome)), chain([QUIET], cycle(ARMS))
    lines = [
        axes.step(curves.times, shares, where="post", color=next(colours), lw=2)[0] for shares in curves.shares.values()
    ]
    # A legend would leave out a label that starts with an underscore.
    axes.legend(lines, [f" {_short(label)}" for label in curves.shares], frameon=False, fontsize=9, loc="best")
    axes.yaxis.set_major_formatter(_percent)
    return _svg(axes)


def narrowing(account: PostTreatment) -> Markup:
    return _bars("width of the row intervals, %", ["without S", "with S"], [100, 100 * (1 - (account.narrowing or 0))])


def losses(curve: Sequence[float]) -> Markup:
    axes = _axes("epoch")
    axes.plot(range(1, len(curve) + 1), curve, color=MODEL, linewidth=2, marker="o", markevery=[int(np.argmin(curve))])
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _svg(axes)


def _band(axes: Axes, places: Sequence[float], curve: Sequence[Interval], marker: str = "") -> None:
    axes.fill_between(places, [at.low for at in curve], [at.high for at in curve], color=OBSERVED, alpha=0.16, lw=0)
    axes.plot(places, [at.estimate for at in curve], color=OBSERVED, linewidth=2, marker=marker)
    axes.axhline(0, color=QUIET, linewidth=1)


def _percent(share: float, place: float) -> str:
    return f"{100 * share:.3g}%"


def _axes(label: str, left: float = 0.14, height: float = HEIGHT, grid: str = "y") -> Axes:
    bottom, top = 0.5 / height, 0.18 / height
    axes = Figure((WIDTH, height)).add_axes((left, bottom, 0.94 - left, 1 - bottom - top))
    axes.set_xlabel(label)
    axes.xaxis.set_label_coords(0.5, -0.3 / (height - 0.68))
    axes.set_title("", y=1)  # a place given by hand is not worked out from the text
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    (axes.xaxis if grid == "x" else axes.yaxis).grid(True)
    return axes


def _labelled(label: str, rows: Sequence[str]) -> Axes:
    axes = _axes(label, LABELLED, max(HEIGHT, 0.7 + 0.19 * len(rows)), "x")
    axes.set_yticks(range(len(rows)), [_short(row) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.axvline(0, color=QUIET, linewidth=1)
    return axes


def _bars(label: str, rows: Sequence[str], values: Sequence[float]) -> Markup:
    axes = _labelled(label, rows)
    axes.barh(range(len(rows)), values, 0.55, color=MODEL, alpha=0.75)
    return _svg(axes)


def _short(label: str) -> str:
    line = " ".join(label.split())
    return line if len(line) <= LABEL_LENGTH else line[: LABEL_LENGTH - 1] + "…"


def _svg(axes: Axes) -> Markup:
    text, figure = io.StringIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(text, format="svg", transparent=True, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup("<svg" + text.getvalue().partition("<svg")[2])

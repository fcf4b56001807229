"""An experiment's figures as a picture: lines for a sweep, and dots for a table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Picture

from pipcfr_cli.core.files import write_whole
from pipcfr_cli.research.ledger import Figure
from pipcfr_cli.research.plans import MEASURES, Experiment


def draw(experiment: Experiment, figures: Sequence[Figure], path: Path) -> None:
    """Bars are one standard error each way."""
    if experiment.sweep:
        panels = grouped(figures, lambda figure: MEASURES[figure.measure])
        picture = Picture((1 + 5 * len(panels), 4), layout="constrained")
        grid = picture.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, panel) in zip(grid, panels.items(), strict=True):
            _lines(axes, panel, list(dict.fromkeys(cell.column for cell in experiment.cells)))
            axes.set(title=title, xlabel=experiment.sweep)
        picture.axes[0].legend(frameon=False)
    else:
        shown = [figure for figure in figures if figure.measure != "pehe_in"]
        panels = grouped(shown, lambda figure: f"{figure.column}\n{MEASURES[figure.measure]}")
        rows = list(grouped(shown, lambda figure: figure.row))
        picture = Picture((2 + 3.5 * len(panels), 1.2 + 0.3 * len(rows)), layout="constrained")
        grid = picture.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (title, panel) in zip(grid, panels.items(), strict=True):
            _dots(axes, panel, rows)
            axes.set_title(title, fontsize="medium")
    for axes in picture.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with write_whole(path) as file:
        picture.savefig(file, format="png", dpi=110)


def grouped(figures: Sequence[Figure], key: Callable[[Figure], str]) -> dict[str, list[Figure]]:
    groups = defaultdict(list)
    for figure in figures:
        groups[key(figure)].append(figure)
    return groups


def _lines(axes: Axes, figures: Sequence[Figure], columns: list[str]) -> None:
    for row, line in grouped(figures, lambda figure: figure.row).items():
        places, errors = [columns.index(point.column) for point in line], [point.error or 0 for point in line]
        axes.errorbar(places, [point.mean for point in line], errors, marker="o", capsize=3, label=row)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_ylim(bottom=0)


def _dots(axes: Axes, figures: Sequence[Figure], rows: list[str]) -> None:
    for figure in figures:
        colour = "C1" if figure.row == "pipcfr" else "C0"
        axes.errorbar(figure.mean, rows.index(figure.row), xerr=figure.error, marker="o", color=colour)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="y", alpha=0.2)

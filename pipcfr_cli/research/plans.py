"""The paper's experiments, each as a grid of methods by studies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pipcfr_cli.core import CATALOGUE

Name = Literal["baselines", "teachers", "noise", "length", "kl-weight", "example"]

REGRESSIONS = {"least squares on X, T": [], "least squares on X, T, S": ["s"], "least squares on X, T, u": ["luck"]}
MEASURES = {
    "pehe_out": "PEHE on test rows",
    "pehe_in": "PEHE on training rows",
    "variance": "Variance of the counterfactual's error",
    "bias": "Bias of the counterfactual, signed by arm",
}


@dataclass(frozen=True)
class Cell:
    row: str
    column: str
    method: str  # a method, or one of REGRESSIONS
    settings: dict[str, Any]
    study: str
    design: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    cells: list[Cell]
    measures: tuple[str, ...] = ("pehe_out",)
    sweep: str | None = None  # what the columns are values of
    runs: int = 10


Entrant = tuple[str, dict[str, Any]]


def applicable(method: str, tuning: Mapping[str, Any]) -> dict[str, Any]:
    """Those of these settings that are given, and that the method takes."""
    takes = CATALOGUE[method].takes if method in CATALOGUE else ()
    return {setting: value for setting, value in tuning.items() if setting in takes and value is not None}


def grid(entrants: list[Entrant], columns: dict[str, tuple[str, dict[str, Any]]]) -> list[Cell]:
    return [
        Cell(f"{method} ({', '.join(settings.values())})" if settings else method, column, method, settings, *study)
        for method, settings in entrants
        for column, study in columns.items()
    ]


def plain(*methods: str) -> list[Entrant]:
    return [(method, {}) for method in methods]


def both_distances(method: str) -> list[Entrant]:
    return [(method, {"ipm": "mmd"}), (method, {"ipm": "wasserstein"})]


STUDIES: dict[str, tuple[str, dict[str, Any]]] = {study: (study, {}) for study in ("news", "ihdp", "synthetic")}
DEFAULT = plain("pipcfr")
TABLE_1 = [
    *plain("causal-forest", "x-learner", "r-learner", "dr-learner", "drcfr", "escfr", "tarnet"),
    *both_distances("cfrnet"),
    *plain("dragonnet", "pairnet", "pairnet-s", "perfect-match", "perfect-match-s"),
    *both_distances("pipcfr-paper"),
    *DEFAULT,
]
TABLE_2: list[Entrant] = [
    entrant
    for backbone in ("drcfr", "dragonnet", "escfr")
    for entrant in (*plain(backbone), ("pipcfr-paper", {"teacher": backbone}))
]
SWEPT = [*plain("x-learner", "dragonnet", "pairnet"), ("pipcfr-paper", {"ipm": "mmd"}), *DEFAULT]
NOISES = {str(noise): ("synthetic", {"noise": noise}) for noise in (1, 2, 3, 4, 5)}
LENGTHS = {str(length): ("synthetic", {"length": length}) for length in (1, 10, 30, 60, 100)}
KL_WEIGHTS = [
    Cell(method, str(weight), method, settings, "synthetic")
    for weight in (0, 0.01, 0.1, 1, 10, 100)
    for method, settings in (("pipcfr-paper", {"kl_weight": weight}), *DEFAULT)
]
EXAMPLE = grid(plain(*REGRESSIONS) + DEFAULT, {"example": ("example", {"noise": 2})})

EXPERIMENTS: dict[Name, Experiment] = {
    "baselines": Experiment(grid(TABLE_1, STUDIES), ("pehe_out", "pehe_in")),
    "teachers": Experiment(grid(TABLE_2 + DEFAULT, STUDIES)),
    "noise": Experiment(grid(SWEPT, NOISES), ("pehe_out", "variance"), "Scale of the noise", runs=3),
    "length": Experiment(grid(SWEPT, LENGTHS), sweep="Steps in S", runs=3),
    "kl-weight": Experiment(KL_WEIGHTS, sweep="KL weight", runs=3),
    "example": Experiment(EXAMPLE, ("bias", "variance", "pehe_out")),
}

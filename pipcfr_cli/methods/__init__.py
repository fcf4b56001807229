"""The methods. Each module that the catalogue names has `fit` and `load`, and is imported only when it is used."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from pipcfr_cli.settings import CATALOGUE, Settings, check_installed

if TYPE_CHECKING:
    from pipcfr_cli.methods.base import Estimator, Fit
    from pipcfr_cli.nuisance import Nuisance
    from pipcfr_cli.rows import Shape
    from pipcfr_cli.training.checkpoint import State
    from pipcfr_cli.training.job import Job


def fit(job: Job, nuisance: Nuisance | None = None) -> Fit:
    """Only the default method builds on the nuisance models, and fits them if they are not given."""
    method, module = job.settings.method, _module(job.settings)
    if method == "pipcfr":
        from pipcfr_cli.nuisance import fit_nuisance

        return module.fit(job, nuisance or fit_nuisance(job))
    from pipcfr_cli.methods.reweighting import reweighted

    job, notes = reweighted(job)
    result = module.fit(job)
    result.notes += notes
    return result


def load(settings: Settings, shape: Shape, state: State) -> Estimator:
    """The estimator that gave `state`. It scores on the device that `state` is on."""
    module = _module(settings)
    return module.load(state) if settings.method == "pipcfr" else module.load(shape, state)


def _module(settings: Settings) -> ModuleType:
    check_installed(settings.method)
    return import_module(f"{__name__}.{CATALOGUE[settings.method].module}")

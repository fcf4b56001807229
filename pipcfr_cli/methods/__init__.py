"""The methods. Each is a module that the catalogue in core/settings.py names, with a function `fit`."""

from importlib import import_module

from pipcfr_cli.core.settings import CATALOGUE, check_installed
from pipcfr_cli.engine import Job
from pipcfr_cli.methods.result import Fit
from pipcfr_cli.methods.reweighting import reweighted
from pipcfr_cli.nuisance.scores import Nuisance, fit_nuisance


def fit(job: Job, nuisance: Nuisance | None = None) -> Fit:
    """A method that builds on the nuisance models gets those. Any other gets rows weighed as if from a full trial."""
    entry = CATALOGUE[job.settings.method]
    check_installed(job.settings.method)
    module = import_module(f"{__name__}.{entry.module}")
    if entry.on_nuisance:
        return module.fit(nuisance or fit_nuisance(job))
    job, notes = reweighted(job)
    result = module.fit(job)
    result.notes += notes
    return result

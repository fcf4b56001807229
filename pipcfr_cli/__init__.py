"""Who benefits from a treatment? Individual effects, sharpened by post-treatment columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipcfr_cli.api.estimator import Estimator as Estimator  # not in __all__, since it needs an extra
    from pipcfr_cli.api.evaluating import evaluate
    from pipcfr_cli.api.explaining import explain, explain_row, write_explanations
    from pipcfr_cli.api.exporting import export
    from pipcfr_cli.api.predicting import predict, write_predictions
    from pipcfr_cli.api.ruling import rules
    from pipcfr_cli.api.training import train
    from pipcfr_cli.core.errors import InputError
    from pipcfr_cli.model.file import Model, load
    from pipcfr_cli.model.policy import Policy
    from pipcfr_cli.tables import CsvOptions

__version__ = "0.1.0"
__all__ = ["CsvOptions", "InputError", "Model", "Policy", "evaluate", "load", "predict", "train", "write_predictions"]
__all__ += ["explain", "explain_row", "export", "rules", "write_explanations"]

_HOMES = {
    "CsvOptions": "tables",
    "Estimator": "api.estimator",
    "InputError": "core.errors",
    "Model": "model.file",
    "Policy": "model.policy",
    "evaluate": "api.evaluating",
    "explain": "api.explaining",
    "explain_row": "api.explaining",
    "export": "api.exporting",
    "load": "model.file",
    "predict": "api.predicting",
    "rules": "api.ruling",
    "train": "api.training",
    "write_explanations": "api.explaining",
    "write_predictions": "api.predicting",
}


def __getattr__(name: str) -> Any:
    """Each name is imported when it is first used, so that the command line starts quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

"""What every other part builds on: errors, safe files, roles and settings."""

from pipcfr_cli.core.errors import InputError, refuse, with_detail, without_details
from pipcfr_cli.core.extras import require_extra, require_torch
from pipcfr_cli.core.names import Header, fold, listing, natural, nearest
from pipcfr_cli.core.progress import Progress, silent
from pipcfr_cli.core.settings import CATALOGUE, FOLDS, Settings, flag_of

__all__ = [
    "CATALOGUE",
    "FOLDS",
    "Header",
    "InputError",
    "Progress",
    "Settings",
    "flag_of",
    "fold",
    "listing",
    "natural",
    "nearest",
    "refuse",
    "require_extra",
    "require_torch",
    "silent",
    "with_detail",
    "without_details",
]

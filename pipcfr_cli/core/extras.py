"""The optional libraries, by the extra that installs them."""

from importlib.util import find_spec

from pipcfr_cli.core.errors import InputError

EXTRAS = {
    "trees": ("lightgbm",),
    "forest": ("lightgbm", "econml"),
    "excel": ("python_calamine",),
    "stats": ("pyreadstat",),
    "delta": ("deltalake",),
    "onnx": ("onnx",),
    "sklearn": ("sklearn",),
}


def require_extra(extra: str, purpose: str) -> None:
    """`purpose` opens the sentence that says what is missing."""
    if missing := [package for package in EXTRAS[extra] if not find_spec(package)]:
        raise InputError(
            f'{purpose} needs {" and ".join(missing)}. In the folder of pipcfr\'s source, run: pip install ".[{extra}]"'
        )


def require_torch(purpose: str) -> None:
    """An environment made for scoring lacks it."""
    if not find_spec("torch"):
        raise InputError(f"{purpose} needs torch. In the folder of pipcfr's source, run: pip install .")

"""An evaluation as one self-contained web page."""

from pipcfr_cli.report.page import render

__all__ = ["render"]

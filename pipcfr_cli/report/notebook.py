"""The report inside a notebook's page."""

from html import escape

from pipcfr_cli.report import render
from pipcfr_cli.stats.results import Evaluation

STYLE = "width: 100%; height: 640px; border: 0; resize: vertical"


def embedded(result: Evaluation, title: str) -> str:
    """In a frame of its own, so that its styles and the notebook's leave each other alone."""
    page = escape(render(result, title))
    return f'<iframe sandbox title="{escape(title)}" style="{STYLE}" srcdoc="{page}"></iframe>'

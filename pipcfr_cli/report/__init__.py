"""An evaluation as one self-contained web page."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from pipcfr_cli.evaluation import wording
from pipcfr_cli.evaluation.advice import about_decision
from pipcfr_cli.evaluation.assumptions import about_question
from pipcfr_cli.report import charts
from pipcfr_cli.stats.results import Evaluation


def _prose(sentence: str) -> Markup:
    """Escaped, with the commands and flags that stand in backticks set as code."""
    return Markup(re.sub(r"`([a-z0-9 -]+)`", r"<code>\1</code>", str(escape(sentence))))


def render(result: Evaluation, title: str) -> str:
    """The template escapes everything but the charts, whose text matplotlib has escaped."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["prose"] = _prose
    with charts.style():
        return environment.get_template("page.html").render(
            result=result,
            title=title,
            say=wording,
            advice=about_decision(result),
            question=about_question(result),
            charts=charts,
        )

"""An evaluation as one self-contained web page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from pipcfr_cli.evaluation import wording
from pipcfr_cli.evaluation.advice import about_decision
from pipcfr_cli.evaluation.assumptions import about_question
from pipcfr_cli.report import charts
from pipcfr_cli.stats.results import Evaluation


def render(result: Evaluation, title: str) -> str:
    """The template escapes everything but the charts, whose text matplotlib has escaped."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with charts.style():
        return environment.get_template("page.html").render(
            result=result,
            title=title,
            say=wording,
            advice=about_decision(result),
            question=about_question(result),
            charts=charts,
        )

"""The questions that can be asked of a table. Each is a subclass of `Question`, in a file of its own."""

from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Job
from pipcfr_cli.questions.base import Question

QUESTIONS: list[type[Question]] = [Question]


def ask(job: Job, study: Study) -> Question:
    """The first question that the study's roles call for."""
    return next(question for question in QUESTIONS if question.applies(study))(job, study)

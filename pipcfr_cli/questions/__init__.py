"""The questions that can be asked of a table. Each is a subclass of `Question`, in a file of its own."""

from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Job
from pipcfr_cli.questions.base import Question
from pipcfr_cli.questions.dose import Dose
from pipcfr_cli.questions.event import Event
from pipcfr_cli.questions.history import LongTerm
from pipcfr_cli.questions.uptake import Uptake

QUESTIONS: list[type[Question]] = [LongTerm, Dose, Uptake, Event, Question]


def ask(job: Job, study: Study) -> Question:
    """The first question that the study's roles call for."""
    return next(question for question in QUESTIONS if question.applies(study))(job, study)

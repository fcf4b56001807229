"""The plain question, and the form of every other."""

from torch import Tensor

from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Job, Prediction, Rows
from pipcfr_cli.nuisance.scores import Scores, fit_nuisance
from pipcfr_cli.stats.results import Evaluation


class Question:
    """What does each arm do to the mean outcome?

    Another question relabels the rows so that this same effect answers it, as grf's forests do. Every method, average,
    interval and ranking measure then serves it unchanged. It overrides only the steps below in which it differs.
    """

    def __init__(self, job: Job, study: Study) -> None:
        self.study = study
        self.job = self.relabelled(job)  # what methods learn from
        self.nuisance = fit_nuisance(self.job)

    @staticmethod
    def applies(study: Study) -> bool:
        return True

    def relabelled(self, job: Job) -> Job:
        """The job with other outcomes or weights; see `Store.rewritten`."""
        return job

    def scores(self, rows: Rows) -> Scores:
        """Of rows of the relabelled job: what averages are taken of, and what models are judged by."""
        return self.nuisance.held_out(rows)

    def completed(self, prediction: Prediction, x: Tensor, fold: Tensor | None = None) -> Prediction:
        """The answer for rows [rows, x], given a method's prediction. With `fold`, from fits that left it out."""
        return prediction

    def record(self, result: Evaluation) -> None:
        """Add to the findings what is particular to this question."""

"""The plain question, and the form of every other."""

from collections.abc import Callable

from torch import Tensor

from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Job, Prediction, Rows, Store
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.nuisance.scores import Scores, fit_nuisance
from pipcfr_cli.stats.curves import DoseCurve
from pipcfr_cli.stats.results import Evaluation
from pipcfr_cli.stats.tally import Tally


class Question:
    """What does each arm do to the mean outcome?

    Another question relabels the rows so that this same effect answers it, as grf's forests do. Every method, average,
    interval and ranking measure then serves it unchanged. It overrides only the steps below in which it differs.
    """

    curve: DoseCurve | None = None
    allowance: Tensor | float = 0.0  # [arms - 1] the variance of the averages that the scores do not show

    def __init__(self, job: Job, study: Study) -> None:
        self.study = study
        self.job = self.relabelled(job)  # what methods learn from
        self.nuisance = fit_nuisance(self.job)

    @staticmethod
    def applies(study: Study) -> bool:
        return True

    @property
    def needs_s(self) -> bool:
        """Whether `scores` does."""
        return self.nuisance.needs_s

    def relabelled(self, job: Job) -> Job:
        """The job with other outcomes or weights; see `Store.rewritten`."""
        return job

    def scores(self, rows: Rows) -> Scores:
        """Of rows of the relabelled job: what averages are taken of, and what models are judged by."""
        return self.nuisance.held_out(rows)

    def payoffs(self, rows: Rows, scores: Scores) -> tuple[Tensor, Tensor]:
        """For a policy: the rows' weights, and the scores [rows, arms - 1] of what assigning an arm does to Y."""
        return rows.weight, scores.robust[:, 1:] - scores.robust[:, :1]

    def averages(self, found: list[float]) -> list[float]:
        """The average effects, given a method's own estimates of those in the relabelled rows."""
        return found

    def completed(self, prediction: Prediction, x: Tensor, fold: Tensor | None = None) -> Prediction:
        """The answer for rows [rows, x], given a method's prediction. With `fold`, from fits that left it out."""
        return prediction

    def record(self, result: Evaluation) -> None:
        """Add to the findings what is particular to this question."""


def tally_of(store: Store, quantities: Callable[[Rows], dict[str, Tensor]]) -> Tally:
    """The weighted sums of these quantities over every process's rows."""
    tally = Tally()
    for rows in store.chunks():
        weighted = {name: as_array(rows.weight * values) for name, values in quantities(rows).items()}
        tally.add(as_array(rows.cluster), weight=as_array(rows.weight), **weighted)
    tally.pool(store.team.gather)
    return tally

"""T is an amount. Rows come in bands of like doses, which are the arms, and a smooth average curve ties them together.

The curve moves each outcome to its band's mean dose, tells the methods how the bands' effects go together, and carries
the bands' results to any other dose.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.encoding import Study
from pipcfr_cli.encoding.doses import MASS
from pipcfr_cli.encoding.rows import CLUSTERS
from pipcfr_cli.engine import Job, Prediction, Rows
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.nuisance import Scores
from pipcfr_cli.nuisance.pilot import interpolated_rank, legendre
from pipcfr_cli.nuisance.teacher import observed_outcome
from pipcfr_cli.questions.base import Question
from pipcfr_cli.questions.covariates import Covariates
from pipcfr_cli.regression import EPS, Target, fit_ridge, sum_by
from pipcfr_cli.regression.averaging import Prior, average
from pipcfr_cli.stats.curves import DoseCurve, linear_weights
from pipcfr_cli.stats.results import Evaluation

KNOTS = 10  # of the curve's spline, evenly spaced by rank
GRID = 101  # doses at which the curve is kept
ROUGHNESS = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0)  # prior spreads of its bends, in standard deviations of Y
RANK, LINE, EDGES = 0, 1, slice(2, 6)  # places in the basis
EDGE, BRINK = 0.04, 0.006  # shares of the rows, within which a curve may rise steeply, as a root or a logarithm does
EDGE_SPREADS = (0.4, 1.5)  # of the change over a standard deviation of the dose; an edge is never taken on trust
STEEP_EDGE = 1.5  # in standard deviations of Y, for a curve that has done all its rising there
SLOPE_SPREAD = 3.0  # likewise, for each standard deviation of the dose: in effect no prior


@dataclass(frozen=True)
class DoseBasis:
    """A line in the dose; terms for its edges; and a quadratic spline in its rank. Doses are less the control's."""

    quantiles: Tensor
    has_mass: bool  # whether many rows have just the control's dose, so that the curve may jump from it

    def __call__(self, dose: Tensor) -> Tensor:
        distinct, unit = self.quantiles.unique(), self.quantiles.std()
        rank, line = interpolated_rank(dose / unit, distinct / unit), dose / unit
        edges = [
            (-rank / EDGE).exp(),
            (-rank / BRINK).exp(),
            ((rank - 1) / EDGE).exp(),
            (dose != 0).float() * self.has_mass,
            line.square() / 4,
        ]
        bends = (rank - torch.arange(KNOTS, device=dose.device)[:, None] / KNOTS).clamp_min(0).square()
        return torch.cat([torch.stack([rank, line, *edges]), bends])


class Dose(Question):
    """A row's `auxiliary` is its dose, less the control's."""

    @staticmethod
    def applies(study: Study) -> bool:
        return study.roles.dose

    def relabelled(self, job: Job) -> Job:
        job.announce("Learning the average curve")
        covariates = Covariates.of(job.within("curve"))
        rows = covariates.stream.common(with_s=False).rows
        dose, arms = rows.auxiliary[:, 0], job.store.shape.arms
        quantiles = dose.quantile(torch.linspace(0, 1, GRID, device=dose.device))
        amounts = dose.new_tensor(self.study.amounts)
        basis = DoseBasis(torch.cat([quantiles, amounts]).sort().values, bool((dose == 0).float().mean() > MASS))
        coefficients, covariance = fit_curve(covariates, basis)
        sums = sum_by(rows.arm, torch.stack([dose, torch.ones_like(dose)], 1) * rows.weight[:, None], arms)
        centres = torch.where(sums[:, 1] > 0, sums[:, 0] / sums[:, 1], amounts)

        # Where the average is flat, rows' own curves are still likeliest to be straight.
        grid = torch.cat([basis.quantiles, centres]).unique()
        values, slope = basis(grid), torch.zeros_like(coefficients)
        apart = values[:, -1] - values[:, 0]
        slope[LINE] = (apart @ covariance @ apart).sqrt().clamp_min(1e-6).copysign(coefficients @ apart) / apart[LINE]
        curve = DoseCurve(doses=grid.tolist(), shape=((coefficients + slope) @ values).tolist(), errors=[])

        def shape_errors(knots: Tensor, at: Tensor) -> Tensor:
            between = basis(at) - basis(knots) @ at.new_tensor(linear_weights(as_array(knots), as_array(at))).T
            return (between * (covariance @ between)).sum(0).clamp_min(0).sqrt()

        self.curve = curve.model_copy(update={"errors": shape_errors(amounts, grid).tolist()})
        self._carry, self._offsets = map(dose.new_tensor, curve.carry(as_array(centres), as_array(amounts)))
        self.allowance = shape_errors(centres, amounts).square()
        self.allowance = self.allowance[1:] + self.allowance[0]
        loadings = (coefficients + slope) @ (basis(centres[1:]) - basis(centres[:1]))

        def at_centres(rows: Rows) -> dict[str, Tensor]:
            moved = coefficients @ (basis(centres)[:, rows.arm] - basis(rows.auxiliary[:, 0]))
            return {"y": rows.y + moved * rows.observed}

        loadings = loadings / loadings.square().mean().sqrt().clamp_min(1e-12)
        return replace(job, store=job.store.rewritten(at_centres), loadings=loadings)

    def scores(self, rows: Rows) -> Scores:
        scores = super().scores(rows)
        return replace(scores, robust=scores.robust @ self._carry.T + self._offsets)

    def averages(self, found: list[float]) -> list[float]:
        return (self._contrasts @ self._contrasts.new_tensor(found) + self._offsets[1:] - self._offsets[0]).tolist()

    def completed(self, prediction: Prediction, x: Tensor, fold: Tensor | None = None) -> Prediction:
        errors = prediction.errors
        errors = None if errors is None else ((errors @ self._contrasts.abs().T).square() + self.allowance).sqrt()
        return Prediction(prediction.outcomes @ self._carry.T + self._offsets, errors)

    @property
    def _contrasts(self) -> Tensor:
        """[doses - 1, bands - 1] from the bands' effects to those of the doses."""
        return (self._carry[1:] - self._carry[:1])[:, 1:]

    def record(self, result: Evaluation) -> None:
        result.dose, bands = self.study.roles.T, self.study.bands
        if bands and not bands.exact_control and self.study.roles.control is None:
            result.warnings.append(
                f"Few rows have the lowest dose, {self.study.arms[0]}, so comparisons with it are uncertain. "
                "Naming a usual dose as `control` in the roles gives narrower intervals."
            )


def fit_curve(covariates: Covariates, basis: DoseBasis) -> tuple[Tensor, Tensor]:
    """The coefficients and their covariance, in a model where the dose adds to a function of X (Robinson, 1988)."""
    sample = covariates.stream.common(with_s=False)
    rows, values = sample.rows, basis(sample.rows.auxiliary[:, 0])
    weight = rows.weight * rows.observed

    def expected(key: str, target: Target) -> Tensor:
        return covariates.learn(key, target, by_arm=False).means(sample.held_out)

    dose = expected("dose", lambda chunk: (basis(chunk.rows.auxiliary[:, 0])[RANK], chunk.rows.weight))
    outcome = expected("outcome", observed_outcome)
    known = torch.cat(
        [outcome, dose, legendre(2 * interpolated_rank(dose[0], dose[0].sort().values[:: len(rows) // 20]) - 1)]
    )
    both = torch.cat([values, rows.y[None]])
    both = (both - fit_ridge([known], both, weight, None)(known)).double() * (weight / weight[weight > 0].mean()).sqrt()
    gram = (both @ both.T).cpu()
    noise = max(noise_of(both, gram, rows, covariates.job.store.clustered), 1e-6)
    slope = abs(float(gram[RANK, -1] / gram[RANK, RANK].clamp_min(EPS))) / 12**0.5
    edge_spreads = torch.tensor([*(slope * each for each in EDGE_SPREADS), STEEP_EDGE])
    sizes, edges = torch.cartesian_prod(torch.tensor(ROUGHNESS), edge_spreads).split(1, 1)
    spreads = sizes.repeat(1, len(values))
    spreads[:, EDGES] = sizes / 4 + edges
    spreads[:, LINE] = SLOPE_SPREAD
    found = average((gram / noise)[None], [Prior(1.0, spread, 0 * spread) for spread in spreads])
    return found.coefficients[0].to(values), found.covariance.to(values)


def noise_of(both: Tensor, gram: Tensor, rows: Rows, clustered: bool) -> float:
    """`both` is the basis and then Y. A spline could fit whole clusters, so their noise is what a line leaves."""
    terms = slice(LINE + 1 if clustered else -1)
    slopes = gram[-1, terms] @ torch.linalg.pinv(gram[terms, terms], rtol=1e-8, hermitian=True)
    residual = both[-1] - slopes.to(both) @ both[terms]
    by_row = residual[rows.observed].square().mean()
    by_cluster = sum_by(rows.cluster, both[RANK] * residual, CLUSTERS).square().sum() / both[RANK].square().sum()
    return float(by_row.maximum(by_cluster))

"""The pilot: smoothers of the outcome and of the treatment, fitted before any surface and offered to all."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.encoding.rows import CLUSTERS
from pipcfr_cli.engine import Rows
from pipcfr_cli.regression import Chunk, Inputs, indicators, pick, standardised, sum_by
from pipcfr_cli.regression.factors import Factors
from pipcfr_cli.regression.inputs import strongest
from pipcfr_cli.regression.logs import Logs, find_logs
from pipcfr_cli.regression.smoother import Lines, Smoother, fit_smoother

DEGREE = 4  # of the polynomials in the prognosis
KNOTS = 64  # quantiles between which ranks are interpolated
MOST_LINES, MOST_LEADING = 768, 64  # bound the cost on wide tables
RELATED = 25.0  # the chi-square that makes a column of a wide table a leading one
LEAST_PROPENSITY = 0.1  # of an arm's share: the smoother is linear, and may go past 0


@dataclass(frozen=True)
class Pilot:
    """Its rows are the expected outcome; polynomials in the prognosis, its rank (Hansen, 2008); log odds; and those
    again, but never held out."""

    logs: Logs  # of Y
    outcome: Smoother
    arm_levels: Tensor  # [arms] what each arm adds to that
    quantiles: Tensor  # of the expected outcome
    treatment: Smoother  # for the treated arm of two, else for every arm
    shares: Tensor  # [its targets, 1]

    def __call__(self, inputs: Inputs) -> Tensor:
        expected = self.outcome(inputs)
        prognosis = legendre(2 * interpolated_rank(expected[0], self.quantiles) - 1)
        fits = self.treatment.fitted(inputs, slice(1 if inputs.fold is None else None))
        asked = fits[0] if inputs.fold is None else pick(fits[1:], inputs.fold)
        return torch.cat([expected, prognosis, self.odds(asked), self.odds(fits[0])])

    def odds(self, propensities: Tensor) -> Tensor:
        """The log odds of the smoother's `propensities`, over those of the shares."""
        low, high = LEAST_PROPENSITY * self.shares, 1 - LEAST_PROPENSITY * (1 - self.shares)
        return propensities.clamp(low, high).logit() - self.shares.logit()

    def residual(self, rows: Rows, expected: Tensor) -> Tensor:
        """On the scale that the pilot sees Y in."""
        return self.logs.replaced(rows.y[None])[0] - expected - self.arm_levels[rows.arm]

    def raw_residual(self, rows: Rows, expected: Tensor) -> Tensor:
        typical = expected + self.arm_levels[rows.arm]
        return rows.y - (self.logs.undone(typical[None])[0] if len(self.logs.columns) else typical)


def interpolated_rank(values: Tensor, quantiles: Tensor) -> Tensor:
    low, widths = quantiles[:-1, None], quantiles.diff().clamp_min(1e-6)[:, None]
    return (values - low).div_(widths).clamp_(0, 1).mean(0)


def legendre(values: Tensor) -> Tensor:
    """[DEGREE, rows], uncorrelated and of unit variance where `values` are spread evenly from -1 to 1."""
    rows = [torch.ones_like(values), values]
    for n in range(1, DEGREE):
        rows.append(((2 * n + 1) * values * rows[n] - n * rows[n - 1]) / (n + 1))
    return torch.stack([row * (2 * n + 1) ** 0.5 for n, row in enumerate(rows)][1:])


def assignments(rows: Rows, arms: int) -> Tensor:
    """[1 or arms, rows]: what propensities are fitted to. Known ones stand as they are."""
    given = rows.propensity.T if rows.propensity.shape[1] else indicators(rows.arm, arms)
    return given[1:] if arms == 2 else given


def design_effect(rows: Rows, arms: int) -> float:
    """How many rows count as one in learning who is treated (Kish, 1965): in a cluster trial, a cluster's."""
    centred = (given := assignments(rows, arms)) - given.mean(1, keepdim=True)
    between = sum_by(rows.cluster, centred.T.contiguous(), CLUSTERS).square().sum()
    return max(float(between / centred.square().sum().clamp_min(1e-9)), 1.0)


def fit_pilot(sample: Chunk, factors: Factors, arms: int, clustered: bool) -> Pilot:
    rows, given = sample.rows, assignments(sample.rows, arms)
    logs = find_logs(rows.y[None, rows.observed] if rows.observed.any() else rows.y[None])
    y, seen = logs.replaced(rows.y[None]), rows.weight * rows.observed
    lines, leading = choose_lines(sample.inputs, factors, torch.cat([(y - y.mean()) * rows.observed, given]))
    codes = indicators(rows.arm, arms)
    outcome, residual = fit_smoother(sample, lines, leading, codes[1:] - codes[1:].mean(1, keepdim=True), y, seen)
    expected = outcome(sample.held_out)[0]
    levels = sum_by(rows.arm, y[0] - residual[0] - expected, arms) / codes.sum(1).clamp_min(1)
    inflation = design_effect(rows, arms) if clustered else 1.0
    treatment, _ = fit_smoother(sample, lines, leading, codes[:0], given, rows.weight, inflation)
    quantiles = expected.quantile(torch.linspace(0, 1, KNOTS + 1, device=expected.device))
    return Pilot(logs, outcome, levels, quantiles, treatment, given.mean(1, keepdim=True).clamp(1e-4, 1 - 1e-4))


def choose_lines(inputs: Inputs, factors: Factors, targets: Tensor) -> tuple[Lines, Lines]:
    """The inputs that get a line, and those that get waves too. A wide table's factors speak for what is left out."""
    columns, coarse = factors.columns, factors.coarse.tolist()
    lines = Lines.of(inputs, [*columns[:MOST_LINES], *coarse, *(factors.places if len(columns) > MOST_LINES else ())])
    if len(columns) <= MOST_LEADING:
        return lines, Lines.of(inputs, columns)
    values, targets = lines(inputs), standardised(targets)
    shapes = (standardised(shape) @ targets.T for shape in (values, values.abs()))
    chi_square = torch.cat(list(shapes), 1).square().amax(1) / values.shape[1]
    few = factors.places[: MOST_LEADING // 4]
    related = lines.columns[strongest(chi_square, MOST_LEADING - len(few), RELATED).cpu()].tolist()
    return lines, Lines.of(inputs, {*related, *few} - {*coarse})

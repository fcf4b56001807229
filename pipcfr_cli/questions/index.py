"""The surrogate index (Athey, Chetty, Imbens and Kang, 2019): Y from X and S, learned on a history; and its error."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.encoding.rows import CLUSTERS
from pipcfr_cli.engine import Job, Rows
from pipcfr_cli.nuisance import Nuisance
from pipcfr_cli.nuisance.scores import restored
from pipcfr_cli.nuisance.teacher import observed_outcome
from pipcfr_cli.questions.covariates import Covariates
from pipcfr_cli.regression import EPS, Chunk, Inputs, Surface, fit_ridge, indicators, pick, sum_by, weighted_mean
from pipcfr_cli.regression.factors import Factors
from pipcfr_cli.regression.logs import spread

PRIOR_ROWS = 25.0  # of no effect, for each regressor: a slope that the history cannot show may be a fifth of the noise
LEAST_UNIT = 0.1  # rare flags are not blown up
RARE = 0.005  # of the history's rows lie beyond its support
MARGIN = 1.5  # on the squared distance at which that begins
UNLIKE = 0.35  # a shift in standard deviations, or the logarithm of a ratio of them, beyond what chance gives
DIRECTIONS = 4  # of S, along which an effect is taken to vary


def x_and_s(rows: Rows) -> Tensor:
    return torch.cat([rows.x, rows.s], 1)


@dataclass(frozen=True)
class Regressors:
    """Every column of X and S, the logarithms of the skewed ones, and last a surface for Y; all standardised."""

    factors: Factors
    surface: Surface  # by arm, if the history was an experiment
    mean: Tensor
    unit: Tensor

    @property
    def sources(self) -> Tensor:
        """The encoded column, of X and then S, of each but the last."""
        logs = self.factors.logs.columns
        return torch.cat([torch.arange(len(self.factors.usable) - len(logs), device=logs.device), logs])

    def __call__(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """[regressors, rows], and the surface's means."""
        means = self.surface.means(inputs)
        return (torch.cat([torch.cat(inputs.blocks)[: len(self.sources)], means[:1]]) - self.mean) / self.unit, means


@dataclass(frozen=True)
class IndexCheck:
    """The index beside an experiment, in the standardised unit of Y."""

    variance: Tensor  # [arms - 1] of the average effects, from the history's noise
    relative_variance: float  # of the index's slopes in S
    explained: float  # of the variance that X leaves in Y, by S
    outside: float  # the share of the experiment's rows that lie where the history has none
    outside_along: int  # the encoded column, of X and then S, on which they stand out most
    unlike: list[int]  # the encoded columns of S on which the controls clearly differ from the history
    carried: Tensor  # [arms - 1, s] the part of each effect that goes through each encoded column of S


class Index:
    """A surface, plus a barely shrunk regression of what it leaves. That undoes the surface's shrinkage, which would
    otherwise bias the effect, and its sandwich gives the error (Chernozhukov, Newey and Singh, 2022)."""

    def __init__(self, history: Job, by_arm: bool) -> None:
        history.announce("Learning the outcome from the history")
        store = history.store.rewritten(lambda rows: {"x": x_and_s(rows), "s": rows.s[:, :0]})
        covariates, (low, span) = Covariates.of(replace(history, store=store)), history.outcome.unit

        def target(chunk: Chunk) -> tuple[Tensor, Tensor]:
            y, weight = observed_outcome(chunk)
            return (y - low) / span, weight

        surface = covariates.learn("index", target, by_arm=by_arm, logistic=history.outcome.kind == "binary")
        raw = Regressors(covariates.factors, restored(history, surface), torch.zeros(()), torch.ones(()))
        sample = covariates.stream.common(with_s=False)
        sample = sample.only(sample.rows.observed)
        self._rows, self._weight = sample.rows, sample.rows.weight / sample.rows.weight.mean()
        values, means = raw(sample.held_out)
        mean, unit = weighted_mean(values, self._weight)[:, None], spread(values).clamp_min(LEAST_UNIT)
        self._regressors, self._values = replace(raw, mean=mean, unit=unit), (values - mean) / unit
        prior = PRIOR_ROWS * torch.eye(len(values), device=values.device)
        self._gram = ((self._values * self._weight) @ self._values.T).double() + prior
        residual = self._rows.y - pick(means, self._rows.arm * by_arm)
        self._slopes = self._solve(self._values @ (self._weight * residual))
        self._residual = residual - self._slopes @ self._values

    def _solve(self, right: Tensor) -> Tensor:
        """For as many regressors as `right` is long."""
        return torch.linalg.solve(self._gram[: len(right), : len(right)], right.double()).float()

    def __call__(self, rows: Rows, fold: Tensor | None = None) -> Tensor:
        """[rows] the outcome to expect without any effect that passes S by."""
        values, means = self._regressors(replace(self._regressors.factors.inputs(x_and_s(rows)), fold=fold))
        return means[0] + self._slopes @ values

    def check(self, experiment: Nuisance) -> IndexCheck:
        """`experiment` has the index as its outcome."""
        sample, past, weight = experiment.features.stream.common(with_s=True), self._values, self._weight
        sample = sample.only(sample.rows.observed)
        rows, x, sources = sample.rows, sample.inputs.blocks[0], self._regressors.sources
        values = self._regressors(self._regressors.factors.inputs(torch.cat([x.T, rows.s], 1)))[0]
        effects = effects_on(values, functional.pad(sources >= len(x), (0, 1), value=True), sample, experiment)

        noise = float(weighted_mean(self._residual.square(), weight))
        direction = self._solve(effects.T)
        usual, distances = ((each * self._solve(each)) for each in (past, values))
        influence = (past.T @ direction) * (weight * self._residual / (1 - weight * usual.sum(0)).clamp_min(0.1))[
            :, None
        ]
        far = distances.sum(0) > MARGIN * usual.sum(0).quantile(1 - RARE)
        slopes = self._solve(past[:-1] @ (weight * self._rows.y))
        signal = float((rows.y - pick(experiment.outcomes(sample), rows.arm)).square().mean())
        controls = values[len(x) : len(x) + rows.s.shape[1], rows.arm == 0]
        rescaled = (spread(controls) / spread(past[len(x) : len(x) + rows.s.shape[1]]))[:, 0].log().abs()
        unlike = torch.maximum(rescaled, controls.mean(1).abs()) > UNLIKE + 3 / max(controls.shape[1], 1) ** 0.5
        return IndexCheck(
            unlike=unlike.nonzero().flatten().tolist(),
            variance=sum_by(self._rows.cluster, influence, CLUSTERS).square().sum(0)
            + noise * PRIOR_ROWS * direction.square().sum(0),
            relative_variance=min(DIRECTIONS * noise / max(len(weight) * signal, EPS), 1.0),
            explained=signal / max(signal + noise, EPS),
            outside=float(far.float().mean()),
            outside_along=int(sources[distances[:-1, far].sum(1).argmax()]),
            carried=sum_by(sources, (effects[:, :-1] * slopes).T.contiguous(), len(x) + rows.s.shape[1])[len(x) :].T,
        )


def effects_on(values: Tensor, later: Tensor, sample: Chunk, experiment: Nuisance) -> Tensor:
    """[arms - 1, regressors] the doubly robust effects on those that come `later` than treatment; 0 on the others."""
    rows, weights = sample.rows, experiment.weights(sample)[1]
    known = [indicators(rows.arm, len(weights))[1:], values[~later]]
    fit = fit_ridge(known, values[later], rows.weight, None)
    correction = weighted_mean(
        (weights[1:] - weights[:1])[:, None] * (values[later] - fit(torch.cat(known))), rows.weight
    )
    effects = values.new_zeros(len(correction), len(values))
    effects[:, later] = fit.coefficients[0, :, : len(effects)].T + correction
    return effects

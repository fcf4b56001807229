"""The surrogate index (Athey, Chetty, Imbens and Kang, 2019): Y from X and S, learned on a history; and its error."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.encoding.rows import CLUSTERS
from pipcfr_cli.engine import Job, Rows
from pipcfr_cli.nuisance import Nuisance
from pipcfr_cli.nuisance.scores import restored
from pipcfr_cli.nuisance.teacher import observed_outcome
from pipcfr_cli.questions.covariates import Covariates
from pipcfr_cli.regression import Chunk, Inputs, Surface, fit_ridge, indicators, pick, sum_by

PRIOR_ROWS = 25.0  # of no effect, for each regressor: a slope that the history cannot show may be a fifth of the noise
RARE = 0.005  # of the history's rows lie beyond its support
MARGIN = 1.5  # on the squared distance at which that begins
CARRIERS = 4
LEAST_CARRIED = 0.05  # of the largest


def x_and_s(rows: Rows) -> Tensor:
    return torch.cat([rows.x, rows.s], 1)


@dataclass(frozen=True)
class Index:
    covariates: Covariates  # of the history, with S among X
    surface: Surface  # by arm, if the history was an experiment

    @staticmethod
    def learn(history: Job, by_arm: bool) -> "Index":
        history.announce("Learning the outcome from the history")
        store = history.store.rewritten(lambda rows: {"x": x_and_s(rows), "s": rows.s[:, :0]})
        covariates, (low, span) = Covariates.of(replace(history, store=store)), history.outcome.unit

        def target(chunk: Chunk) -> tuple[Tensor, Tensor]:
            y, weight = observed_outcome(chunk)
            return (y - low) / span, weight

        surface = covariates.learn("index", target, by_arm=by_arm, logistic=history.outcome.kind == "binary")
        return Index(covariates, restored(history, surface))

    def inputs(self, rows: Rows, fold: Tensor | None = None) -> Inputs:
        return replace(self.covariates.factors.inputs(x_and_s(rows)), fold=fold)

    def __call__(self, rows: Rows, fold: Tensor | None = None) -> Tensor:
        """[rows] the outcome to expect without any effect that passes S by."""
        return self.surface.means(self.inputs(rows, fold))[0]


@dataclass(frozen=True)
class IndexCheck:
    """The index beside an experiment. Tensors are [arms - 1], and standardised."""

    correction: Tensor  # for what shrinkage took from the effect on the index
    variance: Tensor  # of the effect, from the history's noise
    relative_variance: float  # of the index's slopes in S
    explained: float  # of the variance that X leaves in Y, by S
    outside: float  # the share of the experiment's rows that lie where the history has none
    outside_along: int  # the encoded column, of X and then S, on which they stand out most
    carried: Tensor  # [arms - 1, s] the part of the effect that goes through each encoded column of S


def check_index(index: Index, experiment: Nuisance) -> IndexCheck:
    """A regression of the index's residuals on all the columns corrects the effect in one step, and its sandwich gives
    the error (Chernozhukov, Newey and Singh, 2022)."""
    past, now = index.covariates.stream.common(with_s=False), experiment.features.stream.common(with_s=True)
    past = past.only(past.rows.observed)
    factors, width = index.covariates.factors, now.inputs.blocks[0].shape[0]
    sources = torch.cat([torch.arange(len(past.inputs.blocks[0])), factors.logs.columns.cpu()])
    fitted = index.surface.means(past.held_out)
    residual, weight = past.rows.y - pick(fitted, past.rows.arm * (len(fitted) > 1)), past.rows.weight
    weight = weight / weight.mean()

    x = now.inputs.blocks[0]
    inputs = factors.inputs(torch.cat([x.T, now.rows.s], 1))
    old = torch.cat([torch.cat(past.inputs.blocks)[: len(sources)], fitted[:1]])
    new = torch.cat([torch.cat(inputs.blocks)[: len(sources)], index.surface.means(inputs)[:1]])
    mean, unit = (old @ weight / len(weight))[:, None], torch.cat([old, new], 1).std(1, keepdim=True).clamp_min(0.1)
    old, new = (old - mean) / unit, (new - mean) / unit

    # The treatment's effect on each regressor: none on those of X, and doubly robust for the rest.
    rows, later = now.rows, torch.cat([sources >= width, torch.tensor([True])]).to(x.device)
    known = [indicators(rows.arm, len(experiment.propensity.shares))[1:], new[~later]]
    fit = fit_ridge(known, new[later], rows.weight, None)
    left, weights = new[later] - fit(torch.cat(known)), experiment.weights(now)[1] * rows.weight / rows.weight.sum()
    effects = new.new_zeros(len(weights) - 1, len(new))
    effects[:, later] = fit.coefficients[0, :, : len(effects)].T + (weights[1:] - weights[:1]) @ left.T

    gram = ((old * weight) @ old.T).double() + PRIOR_ROWS * torch.eye(len(old), device=x.device)
    inverse, noise = torch.linalg.inv(gram).float(), float(residual.square() @ weight) / len(weight)
    direction, distances = effects @ inverse, [(each * (inverse @ each)).sum(0) for each in (old, new)]
    influence = (direction @ old) * weight * residual
    variance = sum_by(past.rows.cluster, influence.T.contiguous(), CLUSTERS).square().sum(0)
    far = distances[1] > MARGIN * distances[0].quantile(1 - RARE)

    slopes = torch.linalg.solve(gram[:-1, :-1], (old[:-1] @ (weight * past.rows.y)).double()).float()
    carried = sum_by(sources.to(x.device), (effects[:, :-1] * slopes).T.contiguous(), inputs.blocks[0].shape[0])
    signal = float((rows.y - pick(experiment.outcomes(now), rows.arm)).square().mean())
    return IndexCheck(
        correction=influence.sum(1),
        variance=variance + noise * PRIOR_ROWS * direction.square().sum(1),
        relative_variance=min(CARRIERS * noise / max(len(weight) * signal, 1e-9), 1.0),
        explained=signal / max(signal + noise, 1e-12),
        outside=float(far.float().mean()),
        outside_along=int(sources[((inverse @ new) * new)[:-1, far].sum(1).argmax().cpu()]) if len(sources) else 0,
        carried=carried[width:].T,
    )

"""A smoother: ridge regression on the line of every column, and on Fourier features ("waves") of nonlinear ones.

It picks no terms, so it holds the faint, spread-out and local patterns that a surface leaves.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from pipcfr_cli.engine.transfers import uploaded, uploaded_like
from pipcfr_cli.regression.inputs import EPS, Chunk, Inputs, applied, in_order, pick, strongest, weighted_mean
from pipcfr_cli.regression.logs import ranks, spread
from pipcfr_cli.regression.ridge import Ridge, fit_ridge

LEAST_SPREAD = 0.3  # rare flags are not blown up
HARMONICS = 8  # of each column's ranks, by which nonlinearity is screened
SCREENED_ROWS, MOST_CURVES = 10_000, 8  # bound the cost
NONLINEAR = 4.5  # standard errors; the best of a thousand pairs seldom does better by chance
FREQUENCIES = (2.0, 5.0)  # in radians a standard deviation; each is a group with a prior of its own
CURVE_WAVES, GLOBAL_WAVES, PAIR_WAVES = 6, 80, (160, 96)  # for a column, for all at once, for the top two pairs
ROWS_A_WAVE = 20  # small tables get fewer waves
NEGLIGIBLE, LOST_IN_NOISE = 1e-3, 0.1  # of the fit's variance, and in chi-square: a group with less is dropped


@dataclass(frozen=True)
class Lines:
    """Some of the inputs, standardised."""

    columns: Tensor
    mean: Tensor
    spread: Tensor

    @staticmethod
    def of(inputs: Inputs, columns: Collection[int]) -> Lines:
        chosen, values = torch.tensor(sorted(columns), dtype=torch.long), inputs.take(sorted(columns))
        return Lines(chosen, values.mean(1, keepdim=True), spread(values).clamp_min(LEAST_SPREAD))

    def __call__(self, inputs: Inputs) -> Tensor:
        return inputs.take(self.places).sub_(self.mean).div_(self.spread)

    def only(self, chosen: Tensor) -> Lines:
        """`chosen` are places among these, on the CPU."""
        rows = uploaded(chosen, self.mean.device)
        return Lines(torch.tensor(self.places)[chosen], self.mean[rows], self.spread[rows])

    @cached_property
    def places(self) -> list[int]:
        return self.columns.tolist()


@dataclass(frozen=True)
class Waves:
    """Random Fourier features (Rahimi and Recht, 2007). A ridge regression on them is close to a Gaussian process."""

    frequencies: Tensor  # [waves, inputs]
    phases: Tensor  # [waves, 1]

    @staticmethod
    def drawn(scales: Tensor) -> Waves:
        """`scales` [waves, inputs] are the standard deviations of the frequencies."""
        generator = torch.Generator().manual_seed(0)
        frequencies = uploaded_like(torch.randn(scales.shape, generator=generator), scales) * scales
        return Waves(frequencies, 2 * math.pi * uploaded_like(torch.rand(len(scales), 1, generator=generator), scales))

    def __call__(self, values: Tensor) -> Tensor:
        return torch.addmm(self.phases, self.frequencies, values).cos_()


@dataclass(frozen=True)
class Smoother:
    lines: Lines
    leading: Lines  # the inputs of the waves
    waves: Waves
    ridge: Ridge

    def __call__(self, inputs: Inputs) -> Tensor:
        """[targets, rows]; held out if the inputs say so."""
        if inputs.fold is None:
            return self.fitted(inputs, slice(1))[0]
        return pick(self.fitted(inputs, slice(1, None)), inputs.fold)

    def fitted(self, inputs: Inputs, fits: slice) -> Tensor:
        """[fits, targets, rows]; the first fit is to all rows, and the others each leave out a fold."""
        slopes, values = (part[fits] for part in self._straight)
        values = values + inputs.zeros(1)
        for block in inputs.blocks:
            if slopes.shape[2]:
                values = values + applied(slopes[..., : len(block)], block[: slopes.shape[2]])
                slopes = slopes[..., len(block) :]
        coefficients = self.ridge.coefficients[fits, :, len(self.lines.columns) :]
        for run, leading, waves in self._runs_of_waves:
            values = values + applied(coefficients[..., run], waves(leading(inputs)))
        return values

    @cached_property
    def _runs_of_waves(self) -> list[tuple[slice, Lines, Waves]]:
        """The waves of all the leading inputs, and then the many of only a few, each with just their own inputs."""
        frequencies, phases = self.waves.frequencies, self.waves.phases
        uses = (frequencies != 0).cpu()
        of_all = int(uses.all(1).cumprod(0).sum())
        runs = []
        for run in (slice(0, of_all), slice(of_all, len(uses))):
            if len(own := uses[run].any(0).nonzero().flatten()):
                waves = Waves(frequencies[run, uploaded(own, phases.device)], phases[run])
                runs.append((run, self.leading.only(own), waves))
        return runs

    @cached_property
    def _straight(self) -> tuple[Tensor, Tensor]:
        """Slopes and intercepts on the raw inputs, which spares a copy of a wide block."""
        columns = self.lines.columns
        slopes = self.ridge.coefficients[..., : len(columns)] / self.lines.spread.T
        spread_out = slopes.new_zeros(*slopes.shape[:2], max(self.lines.places, default=-1) + 1)
        spread_out.index_copy_(2, uploaded(columns, slopes.device), slopes)
        return spread_out, self.ridge.intercepts - slopes @ self.lines.mean

    def undersmoothed(self, inputs: Inputs, targets: Tensor, weight: Tensor, trust: float) -> Smoother:
        """One fit of other targets, under a prior `trust` times as wide."""
        regressors, variances = [self.lines(inputs), self.waves(self.leading(inputs))], trust * self.ridge.variances
        return replace(self, ridge=fit_ridge(regressors, targets, weight, None, variances=variances))


def fit_smoother(
    sample: Chunk, lines: Lines, leading: Lines, free: Tensor, targets: Tensor, weight: Tensor, design_effect: float = 1
) -> tuple[Smoother, Tensor]:
    """The smoother where the `free` regressors, which are not shrunk, are 0; and its held-out residuals."""
    straight, inputs, fold = lines(sample.inputs), leading(sample.inputs), sample.rows.fold
    head = slice(SCREENED_ROWS)
    first = fit_ridge([free[:, head], straight[:, head]], targets[:, head], weight[head], None, design_effect)
    residual = (targets[:, head] - first(torch.cat([free[:, head], straight[:, head]]))) * weight[head]
    scales = wave_scales(inputs[:, head], residual, design_effect)
    most = int((weight > 0).sum()) // ROWS_A_WAVE
    sizes = [min(len(group), most) for group in scales]
    waves = Waves.drawn(torch.cat([group[:size] for group, size in zip(scales, sizes, strict=True)]))
    groups = [free, straight, *waves(inputs).split(sizes)]
    ridge = fit_ridge(groups, targets, weight, fold, design_effect)
    residual, ridge = targets - ridge(torch.cat(groups), fold), ridge.only(slice(len(free), None))

    energy = [part.square().sum() for part in ridge.coefficients[0].split([len(straight), *sizes], 1)]
    least = (LOST_IN_NOISE * weighted_mean(residual.square().sum(0), weight) / len(fold)).clamp_min(
        NEGLIGIBLE * sum(energy)
    )
    useful = (torch.stack(energy[1:]) > least).cpu().repeat_interleave(torch.tensor(sizes))
    used = uploaded_like(useful.nonzero()[:, 0], fold)
    kept = torch.cat([torch.arange(len(straight), device=used.device), len(straight) + used])
    return Smoother(lines, leading, Waves(waves.frequencies[used], waves.phases[used]), ridge.only(kept)), residual


def wave_scales(inputs: Tensor, residual: Tensor, design_effect: float) -> list[Tensor]:
    """The scales of each group of waves: over all the inputs at once, then along nonlinear ones and pairs."""
    width = len(inputs)
    groups = [inputs.new_full((GLOBAL_WAVES * (width > 1), width), max(width, 1) ** -0.5)]
    if not width:
        return groups
    curves, pairs = nonlinearity_scores(inputs, residual, design_effect)
    axes = torch.eye(width, device=inputs.device)
    directions = [axes[strongest(curves, MOST_CURVES, NONLINEAR)].repeat(CURVE_WAVES, 1)]
    for cell, waves in zip(strongest(pairs.triu(1), len(PAIR_WAVES), NONLINEAR).tolist(), PAIR_WAVES, strict=False):
        directions.append((axes[cell // width] + axes[cell % width]).expand(waves, width))
    return groups + [frequency * direction for direction in directions for frequency in FREQUENCIES]


def nonlinearity_scores(inputs: Tensor, residual: Tensor, design_effect: float) -> tuple[Tensor, Tensor]:
    """[inputs] and [inputs, inputs]: by how many standard errors the residuals' harmonics exceed noise."""
    ordered, order = in_order(inputs), torch.arange(1, HARMONICS + 1, device=inputs.device)
    # A column with few values has only that many harmonics.
    column, harmonic = (order <= (ordered.diff() > 0).sum(1, keepdim=True)).nonzero().T
    harmonics = (math.pi * order[harmonic, None] * ranks(inputs)[column]).cos_()
    harmonics -= harmonics.mean(1, keepdim=True)
    emphasis = (column == torch.arange(len(inputs), device=inputs.device)[:, None]) / order[harmonic] ** 0.5
    scores = harmonics * residual[residual.square().sum(1).argmax()]

    def excess(score: Tensor, variance: Tensor) -> Tensor:
        return score.square() / (design_effect * variance).clamp_min(EPS) - 1

    error = emphasis.square().sum(1).sqrt().clamp_min(1e-6)
    curves = emphasis @ excess(scores.sum(1), scores.square().sum(1)) / error
    pairs = emphasis @ excess(scores @ harmonics.T, scores.square() @ harmonics.square().T) @ emphasis.T
    return curves / 2**0.5, pairs / error.outer(error) / 2**0.5

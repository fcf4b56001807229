"""A fitted surface: the mean of one target in every arm, as link(inside terms) + outside terms."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pipcfr_cli.engine.transfers import uploaded
from pipcfr_cli.regression.inputs import Inputs, applied, pick
from pipcfr_cli.regression.sparse.terms import Basis

MAX_EXPONENT, MARGIN = 7.0, 0.5  # the link is cut off at this exponent, and this far past those in the data
STRAIGHT = 2.0**-20  # stands in for a Box-Cox parameter of 0
PERTURBATION = 0.02  # of a standard deviation: small enough for the link to be straight


class Values(NamedTuple):
    """A surface at some rows, each [..., rows]."""

    mean: Tensor
    inside: Tensor  # the sum of the inside terms
    shared: Tensor  # the part of it that is the same in every arm
    proportion: Tensor
    box_cox: Tensor

    def in_arm(self, arm: Tensor) -> Values:
        """Of the first fit, in each row's `arm`."""
        return Values(*(pick(part.expand_as(self.inside)[0], arm) for part in self))


@dataclass(frozen=True)
class Surface:
    """With g(u) = (exp(λu) - 1) / λ, an arm's mean is g(inside) + proportion * g(shared) + outside.

    The Box-Cox (1964) parameter λ runs from no link, at 0, to a log link. For a 0/1 target the mean is
    sigmoid(inside + proportion * shared). The parameters are the terms' coefficients, a λ for all arms, a further λ
    for each, and a proportional effect for each but the control.
    """

    basis: Basis
    row: Tensor  # [terms] each term's row of the basis
    channel: Tensor  # [terms] its slot, plus the number of slots if it is outside
    codes: Tensor  # [arms, slots] what each slot is multiplied by in each arm
    logistic: bool
    level: float  # the target's mean
    parameters: Tensor  # [fits, parameters]: from all rows, then leaving out each fold
    limits: Tensor  # [2, arms, 1] the least and most that an arm's sums may be as they enter a curved link
    low: float = 0.0  # the mean is low + span * what is fitted
    span: float = 1.0
    # The posterior's axes [axes, parameters] that most move the effects; each effect's mean variance along the rest.
    perturbations: Tensor = field(default_factory=lambda: torch.zeros(0, 0))
    extra_variance: Tensor = field(default_factory=lambda: torch.zeros(0))

    @property
    def arms(self) -> int:
        return len(self.codes)

    @property
    def slots(self) -> int:
        return self.codes.shape[1]

    @property
    def shares(self) -> Tensor:
        """[arms] each arm's share of the rows."""
        others = -self.codes[0, 1 : self.arms]
        return torch.cat([1 - others.sum(0, keepdim=True), others])

    def means(self, inputs: Inputs) -> Tensor:
        """[arms, rows]; held out if the inputs say so."""
        products = self.basis.evaluate(inputs)
        if inputs.fold is None:
            return self.fitted_means(products, slice(1))[0]
        return pick(self.fitted_means(products, slice(1, None)), inputs.fold)

    def with_variance(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The means, and the posterior variance of each effect [arms - 1, rows]."""
        means = self._perturbed.fitted_means(self.basis.evaluate(inputs), slice(None))
        effects = means[:, 1:] - means[:, :1]
        variance = (effects[1:] - effects[:1]).square_().sum(0) / PERTURBATION**2
        variance = variance + self.span**2 * self.extra_variance[:, None]
        return means[0] if inputs.fold is None else self.means(inputs), variance

    def fitted_means(self, products: Tensor, fits: slice) -> Tensor:
        """[fits, arms, rows], from the values of the basis."""
        if self._straight is not None:
            return applied(self._straight[fits], products)
        return self.values(products, fits).mean

    def values(self, products: Tensor, fits: slice = slice(1)) -> Values:
        """[fits, arms, rows], from the values of the basis."""
        inside, shared, outside = applied(self._weights[fits], products).split([self.arms, 1, self.arms], 1)
        box_cox, proportion = (part[fits] for part in self._link)
        if self.logistic:
            shared = shared - logit(self.level)
            linked = torch.addcmul(inside, proportion, shared).sigmoid_()
        else:
            held, held_shared = (u.clamp(*self.limits) for u in (inside, shared))
            linked = inverse_box_cox(held, box_cox).addcmul_(inverse_box_cox(held_shared, box_cox), proportion)
        mean = linked.add_(outside).mul_(self.span).add_(self.low)
        return Values(mean, inside, shared, proportion, box_cox)

    def multipliers(self, at: Values, arm: Tensor) -> tuple[Tensor, Tensor]:
        """Derivatives of the mean in each row's `arm`: by each channel's sum, and by the link's own parameters."""
        codes, own = self.codes.T[:, arm], torch.arange(self.arms, device=arm.device)[:, None] == arm
        if self.logistic:
            slope = shared_slope = at.mean * (1 - at.mean)
            by_box_cox, by_proportion = torch.zeros_like(slope), slope * at.shared
        else:
            slope, by_box_cox = inverse_box_cox_slopes(at.inside, at.box_cox)
            shared_slope, shared_by_box_cox = inverse_box_cox_slopes(at.shared, at.box_cox)
            by_box_cox = by_box_cox + at.proportion * shared_by_box_cox
            by_proportion = inverse_box_cox(at.shared, at.box_cox)
        channels = torch.cat([(slope + at.proportion * shared_slope)[None], codes[1:] * slope, codes])
        return channels, torch.cat([by_box_cox[None], own * by_box_cox, codes[1 : self.arms] * by_proportion])

    def jacobian(self, products: Tensor, at: Values, arm: Tensor, scale: Tensor, out: Tensor | None = None) -> Tensor:
        """[parameters, rows]: the derivatives of the mean in each row's `arm`, times its `scale`."""
        channels, link = self.multipliers(at, arm)
        jacobian = products.new_empty(self.parameters.shape[1], len(arm)) if out is None else out
        terms = torch.index_select(products, 0, self.row, out=jacobian[: len(self.row)])
        terms *= (channels * scale).index_select(0, self.channel)
        jacobian[len(self.row) :] = link * scale
        return jacobian

    @cached_property
    def unlinked(self) -> Surface:
        """The same terms without the link: for a rate or an amount, roughly its logarithm."""
        parameters = self.parameters.clone()
        parameters[:, len(self.row) : len(self.row) + self.arms + 1] = 0
        return replace(self, parameters=parameters)

    def limited(self, seen: Tensor) -> Surface:
        """An exponential is not trusted far past the sums `seen` [2, arms, 1] in the rows that each arm really had."""
        box_cox = self._link[0][0]
        edges = seen + MARGIN / box_cox
        return replace(self, limits=torch.where(torch.stack([box_cox < 0, box_cox > 0]), edges, self.limits))

    def using(self, first: int) -> Surface:
        """Just the terms that use an input from `first` on."""
        late = torch.tensor([any(shape.column >= first for shape in product) for product in self.basis.products])
        return self.only(late[self.row.cpu()])

    def only(self, chosen: Tensor) -> Surface:
        """The surface with just the `chosen` [terms], which are on the CPU."""
        device, terms = self.row.device, len(chosen)
        basis, row = Basis.of([self.basis.products[k] for k in self.row.cpu()[chosen].tolist()], device)
        kept = uploaded(torch.cat([chosen.nonzero()[:, 0], terms + torch.arange(2 * self.arms)]), device)
        axes = self.perturbations[:, kept] if len(self.perturbations) else self.perturbations
        fewer = replace(self, basis=basis, row=row, channel=self.channel[kept[: len(row)]])
        return replace(fewer, parameters=self.parameters[:, kept], perturbations=axes)

    @cached_property
    def _weights(self) -> Tensor:
        """[fits, sums, basis] for each arm's inside sum, the shared sum, and each arm's outside sum."""
        weights = self.parameters.new_zeros(len(self.parameters), 2 * self.slots, len(self.basis))
        weights[:, self.channel, self.row] = self.parameters[:, : len(self.row)]
        inside, outside = weights.split(self.slots, 1)
        return torch.cat([self.codes @ inside, inside[:, :1], self.codes @ outside], 1)

    @cached_property
    def _link(self) -> tuple[Tensor, Tensor]:
        """[fits, arms, 1] each arm's λ and proportional effect."""
        common, own, proportions = self.parameters[:, len(self.row) :, None].split([1, self.arms, self.arms - 1], 1)
        box_cox = common + own
        return torch.where(box_cox.abs() < STRAIGHT, STRAIGHT, box_cox), self.codes[:, 1 : self.arms] @ proportions

    @cached_property
    def _straight(self) -> Tensor | None:
        """[fits, arms, basis] if every link is straight: the means are then one matrix product."""
        box_cox, proportion = self._link
        if self.logistic or (box_cox != STRAIGHT).any():
            return None
        inside, shared, outside = self._weights.split([self.arms, 1, self.arms], 1)
        weights = (inside + proportion * shared + outside) * self.span
        weights[..., 0] += self.low
        return weights

    @cached_property
    def _perturbed(self) -> Surface:
        return replace(self, parameters=torch.cat([self.parameters[:1], self.parameters[:1] + self.perturbations]))


def logit(probability: float) -> float:
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(probability / (1 - probability))


def inverse_box_cox(u: Tensor, box_cox: Tensor) -> Tensor:
    return (u * box_cox).clamp_max_(MAX_EXPONENT).expm1_().div_(box_cox)


def inverse_box_cox_slopes(u: Tensor, box_cox: Tensor) -> tuple[Tensor, Tensor]:
    """The derivatives of `inverse_box_cox` by each argument."""
    power = (u * box_cox).clamp_max(MAX_EXPONENT)
    slope, near_zero = power.exp(), u.square() * (0.5 + power / 3)
    return slope, torch.where(power.abs() < 0.03, near_zero, (u * slope - inverse_box_cox(u, box_cox)) / box_cox)

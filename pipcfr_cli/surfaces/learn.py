"""Learning a surface: Gauss-Newton steps under shrinkage, with terms grown and pruned between them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pipcfr_cli.encoding.encoded import CLUSTERS
from pipcfr_cli.settings import FOLDS
from pipcfr_cli.surfaces import growth
from pipcfr_cli.surfaces.catalogue import Catalogue, catalogue, lines
from pipcfr_cli.surfaces.inputs import Batch, Inputs, sum_by
from pipcfr_cli.surfaces.posterior import Posterior, shrink
from pipcfr_cli.surfaces.surface import Surface, Values, pick
from pipcfr_cli.surfaces.terms import FREE, Basis, Family, Product, Term
from pipcfr_cli.surfaces.task import Task
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import stage
import os, json
K = json.loads(os.environ.get("KNOBS", "{}"))

ALL_LINES = 96  # with more columns than this, lines are screened
LIVE_COLUMNS = 28
ROUNDS = K.get("rounds", 6)
NOISE_FLOOR = 1e-4  # of the target's variance
NEW_PRIOR = 30.0
STEP_SIZES = (1.0, 0.6, 0.3, 0.1, 0.03, 0.0)


@dataclass
class Sums:
    precision: Tensor  # [parts, p, p]
    score: Tensor  # [parts, p]
    inflation: Tensor
    loss: float
    rows: float


class Learner:
    def __init__(self, task: Task) -> None:
        self.task, self.stream, self.team = task, task.stream, task.stream.store.team
        self.arms = task.stream.store.shape.arms if task.by_arm else 1
        self.sample = [(batch, *task.target(batch)) for batch in self.stream.sample]
        head = self.stream.sample[:2]
        mine = torch.cat([torch.cat(batch.inputs.blocks) for batch in head], 1)[:, :8192].cpu()
        self.head = torch.cat(self.team.gather(mine), 1)
        self.lines = lines(list(range(self.stream.width)), self.head)
        self.catalogues: dict[int, Catalogue] = {}
        moments = sum(
            sum_by(self.arm(batch), torch.stack([weight, weight * y, weight * y * y, (weight > 0).float()], 1).double(), self.arms)
            for batch, y, weight in self.sample
        )
        mass, first, second, count = self.team.sum(moments).T
        self.mean = float(first.sum() / mass.sum())
        self.variance = max(float(second.sum() / mass.sum()) - self.mean**2, 1e-12)
        self.weight_unit = float(mass.sum() / count.sum())
        codes = torch.eye(self.arms, device=mass.device) - (mass / mass.sum()).float()
        codes[:, 0] = 1
        self.codes = codes
        self.clustered = any(self.team.gather(any((b.rows.cluster != b.rows.position % CLUSTERS).any() for b in head)))
        self.noise = 1.0 if task.logistic else self.variance
        self.spread = torch.zeros(self.arms, device=mass.device)  # log noise by index and by arm
        self.index_unit = 1.0
        self.families: dict[Term, Family] = {}
        self.fitted: dict[Term | int, tuple[float, float]] = {}  # each parameter and its prior
        self.strength: dict[Term, float] = {}
        self.seed_terms()

    def arm(self, batch: Batch) -> Tensor:
        return batch.rows.arm if self.arms > 1 else torch.zeros_like(batch.rows.arm)

    def seed_terms(self) -> None:
        task, slots = self.task, range(self.arms)
        level = Term((), 0, not task.logistic)
        self.families[level] = FREE
        self.fitted[level] = float(torch.tensor(self.mean).logit(1e-6)) if task.logistic else self.mean, NEW_PRIOR
        for slot in slots[1:]:
            self.families[Term((), slot, not task.logistic)] = Family(f"constant {slot}", K.get("const", 2))
        for column, slot, outside, family in task.hints:
            line = self.lines[column]
            if line.spread < torch.inf:
                shape = line._replace(mean=-line.low) if slot and family.tier < 0 and K.get("unc", 1) else line
                self.families[Term((shape,), slot, outside and not task.logistic)] = family
        groups = dict(task.groups)
        early = [column for column in task.columns if column not in task.late]
        self.all_lines = len(early) <= ALL_LINES
        if self.all_lines:
            groups["lines"] = early
        for name, columns in groups.items():
            for column in columns:
                for slot in [0] if column in task.late else slots:
                    term = Term((self.lines[column],), slot, column in task.late and not task.logistic)
                    self.families.setdefault(term, Family(f"{name} {slot}", len(columns) + 1, dense=True, tier=slot))
        self.seeds = dict(self.families)

    def add(self, product: Product, slot: int, name: str, candidates: float) -> None:
        term = Term(product, slot, any(shape.column in self.task.late for shape in product) and not self.task.logistic)
        if term.outside and slot:
            return
        family = Family(f"{name} {slot}", candidates * K.get("mult", 1), tier=slot)
        self.families.setdefault(term, self.seeds.get(term, family))

    def keys(self) -> list[Term | int]:
        return [*self.families, *range(2 * self.arms)]

    def surface(self) -> Surface:
        device = self.team.device
        basis, row = Basis.of([term.product for term in self.families], device)
        channel = torch.tensor([term.slot + self.arms * term.outside for term in self.families], device=device)
        parameters = torch.tensor([[self.fitted.get(key, (0.0,))[0] for key in self.keys()]], device=device)
        return Surface(basis, row, channel, self.codes, self.task.logistic, parameters, self.mean, parameters[:0], self.codes[0, 1:] * 0)

    def factual(self, surface: Surface, products: Tensor, batch: Batch, weight: Tensor) -> tuple[Values, Tensor, Tensor, Tensor]:
        """The values in each row's own arm, its codes, what scales it to unit noise, and what its noise depends on."""
        arm = self.arm(batch)
        at = Values(*(pick(part[0], arm) for part in surface.values(products)))
        codes = self.codes.T[:, arm]
        if self.task.logistic:
            drivers, variance = codes * 0, (at.mean * (1 - at.mean)).clamp_min(0.02 * self.variance)
        else:
            drivers = torch.cat([(at.index / self.index_unit).clamp(-2.5, 2.5)[None], codes[1:]])
            variance = (self.spread @ drivers).exp()
        return at, arm, (weight / (self.weight_unit * variance)).sqrt(), drivers

    def accumulate(self, surface: Surface, batches: Iterable[tuple[Batch, Tensor, Tensor]], parts: int = 1) -> Sums:
        size, device = surface.parameters.shape[1], self.team.device
        gram = torch.zeros(parts, size + 1, size + 1, dtype=torch.float64, device=device)
        robust, rows = torch.zeros(size, device=device), torch.zeros((), device=device)
        by_cluster = torch.zeros(CLUSTERS if self.clustered else 0, size, device=device)
        for batch, y, weight in batches:
            products = surface.basis.evaluate(batch.inputs)
            at, codes, scale, _ = self.factual(surface, products, batch, weight)
            residual = (y - at.mean) * scale
            jacobian = surface.jacobian(products, *(part * scale for part in surface.multipliers(at, codes)))
            both = torch.cat([jacobian, residual[None]])
            if parts == 1:
                gram[0] += both @ both.T
            else:
                fold = batch.rows.fold
                for k, part in enumerate(both[:, fold.argsort(stable=True)].split(fold.bincount(minlength=parts).tolist(), 1)):
                    gram[k] += part @ part.T
            if self.clustered:
                by_cluster += sum_by(batch.rows.cluster, (jacobian * residual).T.contiguous(), CLUSTERS)
            robust += jacobian.square_() @ residual.square()
            rows += (weight > 0).sum()
        gram, robust, count = self.team.sum(gram).cpu(), self.team.sum(robust).cpu(), float(self.team.sum(rows))
        if self.clustered:
            robust = torch.maximum(robust, self.team.sum(by_cluster).var(0).cpu() * CLUSTERS)
        precision, loss = gram[:, :-1, :-1], float(gram[:, -1, -1].sum())
        precision.diagonal(dim1=1, dim2=2).mul_(1 + 2e-5)  # more than rounding could take away
        usual = precision.sum(0).diagonal() * (1.0 if self.task.logistic else loss / count)
        score = gram[:, :-1, -1] + precision @ surface.parameters[0].cpu().double()
        return Sums(precision, score, (robust / usual.clamp_min(1e-30)).clamp_min(1), loss, count)

    def link_families(self) -> list[Family]:
        return [Family("bend", K.get("bend", 3))] + [Family("link", K.get("link", 10))] * (2 * self.arms - 1)

    def solve(self, surface: Surface, sums: Sums) -> Posterior:
        precision, score = sums.precision.sum(0, keepdim=True), sums.score.sum(0, keepdim=True)
        families = [*self.families.values(), *self.link_families()]
        start = torch.tensor([max(self.fitted.get(key, (0, NEW_PRIOR))[1], 0.3) for key in self.keys()], dtype=torch.float64)
        now = surface.parameters[0].cpu().double()
        for iterations in (1, K.get("it", 12)):
            posterior = shrink(precision / self.noise, score / self.noise, families, sums.rows, sums.inflation, start, None, iterations)
            if not self.task.logistic:
                step = posterior.mean[0] - now
                loss = sums.loss - 2 * step @ (score[0] - precision[0] @ now) + step @ precision[0] @ step
                freedom = max(sums.rows - float(posterior.kept.sum()), 1.0)
                self.noise = max(float(loss) / freedom, NOISE_FLOOR * self.variance, 0.02 * sums.loss / sums.rows)
        return posterior

    def step(self) -> float:
        """One step on the sample; the chi-square by which the fit moved."""
        surface = self.surface()
        sums = self.accumulate(surface, self.sample)
        posterior = self.solve(surface, sums)
        now = surface.parameters[0]
        change = posterior.mean[0].to(now) - now
        size = self.step_size(surface, change)
        self.keep(now + size * change, posterior)
        change = change.cpu().double()
        self.last = sums, posterior
        return float(change @ sums.precision[0] @ change) / self.noise

    def keep(self, parameters: Tensor, posterior: Posterior) -> None:
        keys = self.keys()
        self.fitted = dict(zip(keys, zip(parameters.tolist(), posterior.prior[0].tolist(), strict=True), strict=True))
        strength = (posterior.mean[0].square() / posterior.covariance[0].diagonal()).tolist()
        self.strength = dict(zip(self.families, strength, strict=False))
        self.kept = dict(zip(self.families, posterior.kept[0].tolist(), strict=False))

    def prune(self, least: float) -> None:
        def alive(term: Term, family: Family) -> bool:
            if term in self.seeds and not family.dense:
                return True
            return self.kept[term] > (least / 5 if family.dense else least)

        self.families = {term: family for term, family in self.families.items() if alive(term, family)}
        self.fitted = {key: self.fitted[key] for key in self.keys()}

    def step_size(self, surface: Surface, change: Tensor) -> float:
        """The longest step that the link's curvature does not spoil. It also refits how the noise varies."""
        sizes = torch.tensor(STEP_SIZES, device=change.device)
        trial = replace(surface, parameters=surface.parameters + sizes[:, None] * change)
        losses = torch.zeros(len(sizes), device=change.device)
        for batch, y, weight in self.sample[:3]:
            products = surface.basis.evaluate(batch.inputs)
            means = pick(trial.values(products, slice(None)).mean.transpose(0, 1), self.arm(batch))
            if self.task.logistic:
                means = means.clamp(1e-6, 1 - 1e-6)
                losses -= 2 * (y * means.log() + (1 - y) * (-means).log1p()) @ weight / self.weight_unit
            else:
                losses += (y - means).square() @ self.factual(surface, products, batch, weight)[2].square() / self.noise
        losses = self.team.sum(losses).nan_to_num(torch.inf)
        return STEP_SIZES[int((losses <= losses.min() + 60).int().argmax())]

    def leftovers(self) -> list[growth.Leftover]:
        """What the surface leaves in the sample. On the way, refit how the noise varies."""
        surface, leftovers = self.surface(), []
        sums = torch.zeros((), device=self.team.device)
        for batch, y, weight in self.sample:
            at, codes, scale, drivers = self.factual(surface, surface.basis.evaluate(batch.inputs), batch, weight)
            scale = scale / self.noise**0.5
            residual = (y - at.mean) * scale
            leftovers.append(growth.Leftover(batch.inputs, residual, surface.multipliers(at, codes)[0][: self.arms] * scale))
            used, energy = (weight > 0).float(), residual.square()
            index = at.index.square().expand_as(drivers)
            centred = drivers - (drivers @ used / used.sum().clamp_min(1))[:, None]
            excess = centred * (energy - used)
            sums = sums + torch.stack([excess.sum(1), excess.square().sum(1), centred.square() @ used, index @ used, used.sum().expand(self.arms)])
        score, variance, size, index, count = self.team.sum(sums)
        size = size.clamp_min(1e-6)
        wanted = self.spread + (score / size).clamp(-0.7, 0.7)
        if K.get("het", 1):
            self.spread = (wanted * (1 - 4 * variance / (size * wanted).square().clamp_min(1e-12)).clamp_min(0)).clamp(-1.5, 1.5)
        self.index_unit = max(float((index[0] / count[0]).sqrt()), 1e-6)
        return leftovers

    def grow(self) -> int:
        columns, before = list(self.task.columns), len(self.families)
        leftovers = self.leftovers()
        if not columns:
            return 0
        terms = sorted((term for term in self.families if self.strength[term] > 4), key=lambda term: -self.strength[term])
        chi_square = growth.screen(leftovers, [self.lines[column] for column in columns], self.team)
        top = chi_square[0].flatten().topk(min(ALL_LINES, chi_square[0].numel()))
        for cell in top.indices[top.values > 7].tolist():
            self.add((self.lines[columns[cell % len(columns)]],), cell // len(columns), 'lines', len(columns))
        interest = dict(zip(columns, chi_square.amax((0, 1)).tolist(), strict=True))
        for term in terms:
            for shape in term.product:
                if shape.column in interest:
                    interest[shape.column] += self.strength[term]
        live = sorted(interest, key=lambda column: -interest[column])[:LIVE_COLUMNS]
        for column in live:
            if column not in self.catalogues:
                self.catalogues[column] = catalogue(self.lines[column], self.head[column])
        terms = [term for term in terms if all(shape.column in interest for shape in term.product)]
        known = {shape.column for term in terms if self.strength[term] > 12 for shape in term.product}
        strong = [term for term in terms if self.strength[term] > 8 and term.product]
        for term in strong[:40]:
            for slot in range(self.arms) if not term.outside else ():
                self.add(term.product, slot, "twins", len(strong) + 2)
        for product, slot, shapes_tried in growth.propose(leftovers, terms, [self.catalogues[column] for column in live], self.arms, self.team):
            places = 1.0
            for shape in product:
                places *= 2 * len(known) if shape.column in known else 2 * len(columns)
            self.add(product, slot, f"order {len(product)}", shapes_tried * places / [2, 2, 2][len(product) - 1])
        return len(self.families) - before

    def settle(self, steps: int, enough: float) -> None:
        for _ in range(steps):
            if self.step() < enough:
                break

    def learn(self) -> Surface:
        small = self.stream.sample_rows < 2000
        self.families = {term: family for term, family in self.seeds.items() if not (family.dense and term.slot)}
        self.settle(15 if small else 3, 5)
        self.families = dict(self.seeds)
        self.settle(5 if small else 1, 5)
        self.prune(0.02)
        for _ in range(ROUNDS):
            self.grow()
            moved = self.step()
            self.prune(K.get("prune", 0.05))
            if small:
                self.settle(3, 5)
            if moved < K.get("stop", 5):
                break
        for term, family in self.seeds.items():
            if family.name.startswith("lines"):
                self.families.setdefault(term, family)
        surface = self.surface()
        everything = ((batch, *self.task.target(batch)) for batch in self.stream.everything())
        sums = self.accumulate(surface, everything, FOLDS)
        posterior = self.solve(surface, sums)
        now = surface.parameters[0]
        size = self.step_size(surface, posterior.mean[0].to(now) - now)
        families = [*self.families.values(), *self.link_families()]
        picked = torch.tensor([term.slot > 0 and term not in self.seeds for term in self.families] + [False] * (2 * self.arms))
        others = [(part.sum(0) - part) / self.noise for part in (sums.precision, sums.score)]
        folds = shrink(*others, families, sums.rows, sums.inflation, posterior.prior.clamp_min(0.3), ~picked | (posterior.included > 0.9), 5)
        parameters = now + size * (torch.cat([posterior.mean, folds.mean]).to(now) - now)
        self.keep(parameters[0], posterior)
        root = sums.inflation.sqrt()
        if K.get("show"):
            print("noise", self.noise**0.5, "spread", self.spread, "link", parameters[0, len(self.families):], len(self.families), "rounds", _ + 1)
            for term in self.families:
                if self.strength[term] > 2:
                    print("  ", term.slot, "out" if term.outside else "in", [(s.column, "line") if s == self.lines[s.column] else (s.column, round(s.low, 2), round(s.high, 2), round(s.pivot, 2)) for s in term.product], round(self.fitted[term][0], 3), round(self.strength[term]))
        surface = replace(surface, parameters=parameters)
        early = torch.tensor([not any(shape.column in self.task.late for shape in term.product) for term in self.families])
        surface = self.with_wobbles(surface, posterior.covariance[0] * root.outer(root))
        matter = (torch.cat([posterior.kept, folds.kept]).amax(0) > 0.01)[: len(early)]
        return surface.only(matter.to(self.team.device))

    def with_wobbles(self, surface: Surface, covariance: Tensor) -> Surface:
        if self.arms == 1:
            return surface
        products = surface.basis.evaluate(Inputs((self.head[:, :2048].to(self.team.device),)))
        values = surface.values(products)
        arm = torch.zeros(products.shape[1], dtype=torch.long, device=products.device)
        jacobians = [surface.jacobian(products, *surface.multipliers(Values(*(part[0, a] for part in values)), arm + a)) for a in range(self.arms)]
        unit = covariance.diagonal().sqrt().clamp_min(1e-30)
        root = unit[:, None] * torch.linalg.cholesky(covariance / unit.outer(unit) + 1e-9 * torch.eye(len(unit)))
        moves = torch.stack([root.T.to(products) @ (jacobian - jacobians[0]) for jacobian in jacobians[1:]])
        energy = (moves @ moves.mT).cpu().double() / products.shape[1]
        axes = torch.linalg.eigh(energy.sum(0))[1][:, -12:]
        doubt = energy.diagonal(dim1=1, dim2=2).sum(1) - ((energy @ axes) * axes).sum((1, 2))
        return replace(surface, wobbles=(0.1 * root @ axes).T.to(products), doubt=doubt.clamp_min(0).to(products))


def learn(job: Job, name: str, task: Task) -> Surface:
    if K.get("show"): print("==", name)
    return stage(job, name, Surface, lambda: Learner(task).learn())

"""Which terms a surface may use, and how much evidence each needs."""

import math
from collections.abc import Sequence

from pipcfr_cli.regression.inputs import strongest
from pipcfr_cli.regression.sparse import growth
from pipcfr_cli.regression.sparse.catalogue import Catalogue, catalogue, lines
from pipcfr_cli.regression.sparse.segments import find_segment
from pipcfr_cli.regression.sparse.terms import FREE, Family, Product, Term
from pipcfr_cli.regression.task import Task

ALL_LINES = 192  # with more columns times arms than this, lines are screened like any other term
SCREENED_LINES, LIVE_COLUMNS, MOST_TWINS = 96, 28, 40  # a round's new lines, searched columns and copied terms
FEW_ARMS = 4  # with more, the search is only for what acts on every arm, or on every treatment
FRAGMENTS, SEGMENT_COLUMNS = 3, 12  # the effect's terms that start a search for a segment, and its columns
CUTS = 16  # of a column, that give segments which really differ
LIKELY, SCREENED, STRONG = 4.0, 7.0, 10.0  # the chi-square at which a term is extended, offered, and copied
LEAST_KEPT = 0.3  # of an average effect: one too faint to prove is still the best guess


class Dictionary:
    def __init__(self, task: Task, arms: int, slots: int) -> None:
        self.task, self.slots = task, slots
        self._searched = list(range(slots)) if arms <= FEW_ARMS else [0, slots - 1]
        self.last: set[Term] = set()  # the seeds that join once the search is over
        self._head = task.stream.head
        self._lines = lines(self._head)
        self.seeds = self._seeds()

    def _seeds(self) -> dict[Term, Family]:
        """The terms that are offered whatever the target is like."""
        task, may_be_outside = self.task, not self.task.logistic
        least = 0.0 if any(hint.is_learned for hint in task.hints) else LEAST_KEPT  # those can stand in for it
        seeds = {Term((), slot, may_be_outside): Family(f"constant {slot}", least=least) for slot in range(self.slots)}
        seeds[Term((), 0, may_be_outside)] = FREE
        for column, slot, outside, family, is_learned, last in task.hints:
            if (line := self._lines[column]).spread < math.inf:
                shape = line._replace(mean=-line.low) if slot and is_learned else line
                seeds.setdefault(term := Term((shape,), slot, outside and may_be_outside), family)
                self.last |= {term} if last else set()
        early = [column for column in task.columns if column not in task.late]
        lines = early if len(early) * len(self._searched) <= ALL_LINES else []
        for name, columns in ({"lines": lines} | task.groups).items():
            for column in columns:
                for slot in [0] if column in task.late else self._searched:
                    family = Family(f"{name} {slot}", len(columns) + 1, dense=True, tier=slot)
                    seeds[self._term((self._lines[column],), slot)] = family
        return seeds

    def _term(self, product: Product, slot: int) -> Term:
        late = any(shape.column in self.task.late for shape in product)
        return Term(product, slot, late and not self.task.logistic)

    def _catalogue(self, column: int) -> Catalogue:
        stream = self.task.stream
        return stream.noted(column, lambda: catalogue(self._lines[column], self._head[column], stream.sample))

    def grow(self, strength: dict[Term, float], residuals: Sequence[growth.PartialResidual]) -> dict[Term, Family]:
        """Terms worth trying beside those in `strength`, which gives the chi-square of each."""
        columns, team = list(self.task.columns), self.task.stream.store.team
        if not columns:
            return {}
        found: dict[Term, Family] = {}

        def offer(product: Product, slot: int, name: str, candidates: float) -> None:
            term = self._term(product, slot)
            if term not in strength and not (term.outside and slot):
                family = Family(f"{name} {slot}", candidates, tier=slot)
                found.setdefault(term, self.seeds.get(term, family))

        chi_square = growth.screen(residuals, [self._lines[column] for column in columns], team)
        for cell in strongest(chi_square[0], SCREENED_LINES, SCREENED).tolist():
            slot, place = divmod(cell, len(columns))
            offer((self._lines[columns[place]],), slot, "lines", len(columns))

        interest = dict(zip(columns, chi_square.amax((0, 1)).tolist(), strict=True))
        terms = [term for term in strength if strength[term] > LIKELY]
        terms = [term for term in terms if all(shape.column in interest for shape in term.product)]
        terms.sort(key=lambda term: -strength[term])
        strong = [term for term in terms if strength[term] > STRONG and term.product]
        for term in strong[: MOST_TWINS * 2 // max(self.slots, 2)]:
            for slot in range(self.slots):
                offer(term.product, slot, "twins", len(strong) + 2)

        for term in terms:
            for shape in term.product:
                interest[shape.column] += strength[term]
        live = sorted(interest, key=lambda column: -interest[column])[:LIVE_COLUMNS]
        known = {shape.column for term in strong for shape in term.product}
        catalogues = [self._catalogue(column) for column in live]
        for product, slot, shapes_tried in growth.propose(residuals, terms, catalogues, self._searched, team):
            # Each factor is as likely to be a column that already matters as to be any column.
            places = [2 * len(known if shape.column in known else columns) for shape in product]
            offer(product, slot, f"order {len(product)}", shapes_tried * math.prod(places) / 2)

        # Several terms of the effect may be fragments of one segment.
        slot = self.slots - 1
        if slot and sum(term.slot == slot for term in strong) >= FRAGMENTS:
            segment = find_segment(residuals, catalogues[:SEGMENT_COLUMNS], slot, team)
            if len(segment) > 1:
                candidates = (2 * len(known) * CUTS) ** len(segment) / math.factorial(len(segment))
                offer(segment, slot, f"segments of {len(segment)}", candidates)
        return found

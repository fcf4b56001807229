"""A tree as sentences and as standard SQL. Both test a column in the same way as the tree's bins do."""

import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from pipcfr_cli.evaluation.rules.columns import Binned
from pipcfr_cli.evaluation.rules.tree import Split, Tree
from pipcfr_cli.evaluation.wording import percent
from pipcfr_cli.tables import Batch, label_key
from pipcfr_cli.tables.cells import FLAGS, flag_synonyms
from pipcfr_cli.tables.types import is_text

ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)  # SQLite's LOWER knows no other letters
ISO_DATE = r"^\d{4}-\d\d-\d\d([ T][\d:.]+(Z|\+00:?00)?)?$"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass
class Written:
    """A column that the tree tests, and how the table spells its cells."""

    binned: Binned
    name: str  # as the table has it
    spellings: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # by bin
    single: bool = False  # whether it is stored in single precision
    readable: bool = True  # whether a database reads its numbers or dates as they are written

    def note(self, batch: Batch) -> None:
        source = self.binned.source
        values, text = source.read(batch), batch.text(source.name)
        bins, kind = self.binned.bins(values), batch.data.schema.field(source.name).type
        self.single |= kind == pa.float32()
        listed = (bins == self.binned.size - 1) == source.is_ordered  # a number's empty cells, or the known labels
        for place, cell in pl.DataFrame([bins, text.alias("cell")]).filter(listed).drop_nulls().unique().rows():
            self.spellings[place].add(cell.strip(" "))
        if source.is_ordered and is_text(kind):
            cells = text.filter(~listed).str.strip_chars(" ")
            plain = cells.cast(pl.Float64, strict=False).fill_null(np.nan) == pl.Series(values[~listed])
            self.readable &= (cells.str.contains(ISO_DATE) if source.column.kind == "date" else plain).all()

    def oriented(self, split: Split) -> Split:
        """So that `no` takes what SQL's ELSE does: a number's empty cells, or the labels that are not listed."""
        if not split.chosen[-1]:
            return split
        return Split(split.column, tuple(not side for side in split.chosen), split.no, split.yes, split.tries)

    def _threshold(self, chosen: Sequence[bool]) -> str | None:
        """None where all filled cells go one way."""
        changes = np.flatnonzero(np.diff(chosen[:-1]))
        if not len(changes):
            return None
        at = float(self.binned.thresholds[changes[0]])
        is_date = self.binned.source.column.kind == "date"
        return str(np.datetime64(int(at), "D")) if is_date else repr(at).removesuffix(".0")

    def sentence(self, chosen: Sequence[bool]) -> str:
        source = self.binned.source
        if not source.is_ordered:
            names = [*(label if source.column.kind == "flag" else f"'{label}'" for label in source.labels), "empty"]
            return f"{self.name} is {' or '.join(name for name, side in zip(names, chosen, strict=False) if side)}"
        if (threshold := self._threshold(chosen)) is None:
            return f"{self.name} is not empty"
        below, above = ("before", "on or after") if source.column.kind == "date" else ("under", "at least")
        return f"{self.name} is {below if chosen[0] else above} {threshold}"

    def sql(self, chosen: Sequence[bool]) -> str:
        source, column = self.binned.source, '"' + self.name.replace('"', '""') + '"'
        text = f"LOWER(TRIM(CAST({column} AS VARCHAR)))"
        if not source.is_ordered:
            places, empty = np.flatnonzero(chosen).tolist(), len(source.labels)
            if source.column.kind == "flag" and set().union(*self.spellings.values()) <= {"0", "1"}:
                return " OR ".join(f"{column} {'IS NULL' if place == empty else f'= {place}'}" for place in places)
            text = f"COALESCE({text}, '')" if empty in places else text
            return f"{text} IN ({self._listed(places)})"
        is_date, gaps = source.column.kind == "date", any(self.spellings.values())
        value = f"CAST({column} AS DOUBLE PRECISION)" if not is_date and (gaps or self.single) else column
        if gaps:
            value = f"CASE WHEN {text} NOT IN ({self._listed([self.binned.size - 1])}) THEN {value} END"
        if (threshold := self._threshold(chosen)) is None:
            return f"{value} IS NOT NULL"
        return f"{value} {'<' if chosen[0] else '>='} {literal(threshold) if is_date else threshold}"

    def _listed(self, places: Sequence[int]) -> str:
        """Every spelling of these bins, as any database would give it in lower case."""
        source, found = self.binned.source, set()
        synonyms = {} if source.is_ordered else flag_synonyms(map(label_key, source.labels))
        for place in places:
            label = "" if source.is_ordered or place == len(source.labels) else source.labels[place]
            found |= {label, *self.spellings[place]}
            # A database may hold whole numbers as floats, and a yes or a no as a boolean.
            key = label_key(label)
            for same in {key} | {other for other, own in synonyms.items() if own == key}:
                if same.lstrip("-").isdecimal():
                    found |= {same, f"{same}.0", *(word for word, flag in FLAGS.items() if flag == same)}
        lowered = {text.lower() for text in found} | {text.translate(ASCII_LOWER) for text in found}
        return ", ".join(map(literal, sorted(lowered)))


class Writer:
    def __init__(self, tree: Tree, columns: dict[int, Written], arms: Sequence[str]) -> None:
        self._tree, self._columns, self._arms = tree, columns, arms

    def lines(self, actions: Sequence[str], bins: np.ndarray, weight: np.ndarray) -> list[str]:
        """`actions` say what each arm is. A sample's `bins` and `weight` give each leaf's share of rows."""

        def walk(tree: Tree, rows: np.ndarray, opening: str, indent: str) -> Iterator[str]:
            if not isinstance(tree, Split):
                share = f" ({percent(weight[rows].sum() / weight.sum())} of rows)" * bool(opening)
                yield f"{indent}{opening or 'For every row'}: {actions[tree]}{share}"
                return
            if opening:
                yield f"{indent}{opening}:"
                indent += "  "
            column = self._columns[tree.column]
            tree = column.oriented(tree)
            yes = np.array(tree.chosen)[bins[tree.column]]
            yield from walk(tree.yes, rows & yes, f"If {column.sentence(tree.chosen)}", indent)
            yield from walk(tree.no, rows & ~yes, "Otherwise", indent)

        return list(walk(self._tree, np.ones(len(weight), bool), "", ""))

    def sql(self) -> str:
        def walk(tree: Tree, indent: str) -> str:
            if not isinstance(tree, Split):
                return literal(self._arms[tree])
            column, inner = self._columns[tree.column], indent + "  "
            tree = column.oriented(tree)
            when = f"WHEN {column.sql(tree.chosen)} THEN {walk(tree.yes, inner)}"
            return f"CASE\n{inner}{when}\n{inner}ELSE {walk(tree.no, inner)}\n{indent}END"

        found = walk(self._tree, "")
        return found if isinstance(self._tree, Split) else f"CASE WHEN 1 = 1 THEN {found} END"

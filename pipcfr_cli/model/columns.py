"""The table of predictions: the names of its columns, and the account of one that was written."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.encoding import Outline
from pipcfr_cli.model.drift import Shift

POOR_OVERLAP = "poor overlap"


class PredictionColumns:
    """With two arms the names are plain; with more, or with doses, each ends in its arm's label."""

    def __init__(self, study: Outline) -> None:
        arms, by_name = study.arms, len(study.arms) > 2 or study.roles.dose
        endings = [f"_{arm}" for arm in arms[1:]] if by_name else [""]
        self.effects = [f"ite{ending}" for ending in endings]
        self.lows = [f"ite_low{ending}" for ending in endings]
        self.highs = [f"ite_high{ending}" for ending in endings]
        self.outcomes = ["y0", *(f"y{ending or 1}" for ending in endings)]
        by_arm = zip(self.effects, self.lows, self.highs, self.outcomes[1:], strict=True)
        numbers = ["y0", *(name for names in by_arm for name in names)]
        self.numbers = numbers if by_name else [*self.effects, *self.lows, *self.highs, *self.outcomes]
        self.numbers += ["uptake"] * bool(study.roles.uptake)

    def check(self, carried: Sequence[str]) -> None:
        """Refuse to write two columns under one name."""
        seen = set()
        for name in [*self.numbers, "caution", "recommended", *carried]:
            if name in seen:
                fix = "Rename that column, or leave it out." if name in carried else "Rename one of the arms."
                raise InputError(f"The predictions would have two columns named {name!r}. {fix}")
            seen.add(name)


class Receipt(BaseModel):
    """What scoring a table came to."""

    rows: int = 0
    out: Path | None = None
    cautions: dict[str, int] = {}  # rows, by reason
    drift: list[Shift] = []  # the columns in which the table as a whole differs from the training table
    recommended: dict[str, int] | None = None  # rows, by arm
    spent: float | None = None  # the costs of what is recommended
    warnings: list[str] = []

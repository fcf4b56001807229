"""Each question on a public table, to set beside the answers that are known for it."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
from console import row, run_on_public_tables
from studies import public

import pipcfr_cli as pipcfr

YEARS_TWO_AND_THREE = public.columns("trainy2 pworky2 pworky3 earny2 earny3 health30")

Answers = Iterator[tuple[str, pipcfr.Model]]


def jtpa(table: pl.DataFrame) -> Answers:
    yield "training, by the offer", pipcfr.train(table, public.ROLES["jtpa"])


def colon(table: pl.DataFrame) -> Answers:
    yield "days alive within 1,825", pipcfr.train(table, public.ROLES["colon"])
    yield "the same, with no X", pipcfr.train(table, public.ROLES["colon"] | {"X": []})


def rand_hie(table: pl.DataFrame) -> Answers:
    asked = {"T": "coins", "S": ["outpdol_y1", "drugdol_y1", "inpdol_y1", "mdvis_y1"], "Y": "meddol_y3", "dose": True}
    yield "spending, by the share paid", pipcfr.train(table, public.ROLES["rand_hie"] | asked)


def jobcorps(table: pl.DataFrame) -> Answers:
    """Every other row is the history. In the rest, Y is hidden."""
    roles, experiment, history = public.ROLES["jobcorps"], table[::2], table[1::2]
    yield "all outcomes, both halves", pipcfr.train(table, roles)
    yield "all outcomes of the experiment's half", pipcfr.train(experiment, roles)
    for years, s in (("one year", roles["S"]), ("three years", roles["S"] + YEARS_TWO_AND_THREE)):
        for arms, past in (("without T", history.drop(roles["T"])), ("with T", history)):
            model = pipcfr.train(experiment.drop(roles["Y"]), roles | {"S": s}, history=past)
            yield f"{years} of S, history {arms}", model


STUDIES = {ask.__name__: ask for ask in (jtpa, colon, rand_hie, jobcorps)}


def report(name: str, data: Path) -> None:
    for asked, model in STUDIES[name](public.read(data, name)):
        for label, arm in model.summary.arms.items():
            ate, gap = (
                each and f"{each.estimate:.1f} ({each.low:.1f} to {each.high:.1f})" for each in (arm.ate, arm.gap)
            )
            row(name, asked, label, ate, arm.ate.variance**0.5, gap or "")


def main() -> None:
    titles = "Table", "Asked", "Arm", "Effect", "Standard error", "Gap"
    run_on_public_tables(__doc__, STUDIES, titles, report)


if __name__ == "__main__":
    main()

"""What a question asks and rests on, in plain sentences."""

from pipcfr_cli.core import listing
from pipcfr_cli.evaluation.wording import count, number, outcome_name, percent, span
from pipcfr_cli.stats.results import Evaluation, HistoryFindings


def about_question(result: Evaluation) -> list[str]:
    """The first sentence heads the others. There are none for the plain question."""
    if result.dose:
        return [
            f"The arms are doses of {result.dose}. Each stands for a band of like doses, along one smooth curve.",
            "`predict --dose` gives any other dose in the table's range.",
        ]
    if result.survival:
        return [
            f"Effects are gains in {outcome_name(result)}: the restricted mean survival time.",
            f"{percent(result.survival.ended)} of the rows were seen to have the event by then.",
            "This assumes that, among rows with the same X and arm, censoring says nothing of when the event comes.",
        ]
    if result.uptake:
        return _about_uptake(result)
    return _about_history(result, result.history) if result.history else []


def _about_uptake(result: Evaluation) -> list[str]:
    (arm,) = result.arms.values()
    moved = [
        f"The offer itself changes {result.outcome} by {span(arm.offer)}, "
        f"and {result.uptake} by {span(arm.uptake.scaled(100))} points."
    ] if arm.uptake and arm.offer else []  # fmt: skip
    return [
        f"Effects are those of taking the treatment ({result.uptake}), among the rows whom the offer moves to take it.",
        *moved,
        f"This assumes that the offer changes {result.outcome} only through uptake, and that it puts nobody off.",
    ]


def _about_history(result: Evaluation, history: HistoryFindings) -> list[str]:
    sentences = [
        f"{result.outcome} was predicted from X and S by a history of {count(history.rows, 'row')}.",
        f"There, S accounts for {percent(history.explained)} of the variance that X leaves in {result.outcome}. "
        f"{percent(history.outside)} of the rows here lie where the history has none.",
    ]
    if unchecked := [label for label, arm in result.arms.items() if result.rests_on_s(arm)]:
        whose = f" of {listing(unchecked)}" * (len(unchecked) < len(result.arms))
        sentences.append(
            f"The result rests on an assumption that outcomes have not yet checked: all of the effect{whose} on "
            f"{result.outcome} passes through S, and S means the same in both tables."
        )
    for label, arm in result.arms.items():
        of = f" of '{label}'" * (len(result.arms) > 1)
        if arm.carriers:
            carriers = ", ".join(f"{column} ({number(part, arm.ate)})" for column, part in arm.carriers.items())
            sentences.append(f"The effect{of} is carried mainly by {carriers}, by a rough linear fit.")
        if arm.gap:
            source = "The outcomes that have arrived" if history.gap_from == "experiment" else "The history's own arms"
            found = "so S alone would mislead" if arm.gap.excludes_zero else "which may be nothing"
            sentences.append(
                f"{source} show an effect{of} of {span(arm.gap)} that passes S by, {found}. The result allows for it."
            )
        elif arm.overturning_gap is not None:
            sentences.append(
                f"An effect{of} of {number(arm.overturning_gap, arm.ate)} "
                "that does not pass through S would overturn it."
            )
    return sentences

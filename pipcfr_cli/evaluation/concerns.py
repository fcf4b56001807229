"""What should worry the user, in sentences."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from pipcfr_cli.core import with_detail
from pipcfr_cli.evaluation.wording import comparison, count, number, percent, span
from pipcfr_cli.stats.results import Arm, Evaluation, Interval, Level

FEW_OUTCOMES, FEW_CLUSTERS = 30, 10  # in an arm; fewer get a warning
SMALL_SURPLUS = 0.01  # of rows; a propensity that is off by less passes
MOST_REASONS = 5  # for caution, that get a warning each
POOR_SHARE = 0.02  # of rows with poor overlap
BIAS_SHARE = 0.25  # of an interval's half width
IMBALANCE = 0.1  # the usual limit for a standardised difference


def about_giveaways(of_treatment: Sequence[str], of_outcome: Sequence[str]) -> Iterator[str]:
    for column in of_treatment:
        yield (
            f"The X column '{column}' all but gives away the treatment. If it was recorded after treatment, take it "
            "out of X. If it decided who was treated, the arms have no like rows to compare."
        )
    for column in of_outcome:
        yield (
            f"The X column '{column}' all but gives away the outcome. "
            "Unless it was known before treatment, move it to S or leave it out: in X it hides the effect."
        )


def about_assigned_groups(column: str) -> str:
    return (
        f"Rows with the same '{column}' all but always share an arm, so its effect cannot be told from the "
        f"treatment's. If whole groups were assigned at random, name it as `cluster` in the roles."
    )


def about_outlier(outcome: str, value: float | None) -> Iterator[str]:
    if value is not None:
        yield with_detail(
            "One row holds most of the outcome's variance, so it sways every figure. "
            "If it is a mistake or a code for missing, empty the cell; if not, consider capping Y.",
            f"There, '{outcome}' is about {number(value)}.",
        )


def about_training_rows(share: float) -> Iterator[str]:
    if share:
        which = "These are" if share == 1 else f"About {percent(round(share, 1) or share)} of these rows are among"
        yield (
            f"{which} the rows that the model was trained on, so its ranking looks better here than it is. "
            "Use the summary of `train` (`pipcfr inspect` shows it again), or evaluate on new rows."
        )


def about_small_arms(levels: Mapping[str, Level], by_rows: bool) -> Iterator[str]:
    """With `by_rows`, a row counts even if it has no outcome."""
    small = []
    for label, level in levels.items():
        size, noun = (level.rows, "row") if by_rows else (level.outcomes, "outcome")
        if size < FEW_OUTCOMES or level.clusters < FEW_CLUSTERS:
            size, noun = (level.clusters, "cluster") if level.clusters < min(size, FEW_CLUSTERS) else (size, noun)
            small.append(f"'{label}' has {count(size, noun)}")
    if small:
        yield f"With arms this small, even the intervals are rough: {', '.join(small)}."


def about_known_propensities(label: str, surplus: Interval | None) -> Iterator[str]:
    """`surplus` is the arm's share of rows less its mean propensity."""
    if surplus and abs(surplus.estimate) > max(surplus.high - surplus.low, SMALL_SURPLUS):
        yield (
            f"The share of rows in arm '{label}' is {abs(100 * surplus.estimate):.1f} points "
            f"{'above' if surplus.estimate > 0 else 'below'} what `propensity` in the roles file foretells. "
            "It was used as given: correct it, or remove it to have the chances estimated."
        )


def about_targeting(summary: Evaluation) -> list[str]:
    """For those who ask a model whom to treat."""
    return [
        f"Training's verdict on {comparison(summary, label)} was {arm.verdict}: the model is not shown to rank rows, "
        "so its choice among them may be no better than chance."
        if arm.ate
        else f"The training table could not show the effect of {comparison(summary, label)}, so these are guesses."
        for label, arm in summary.arms.items()
        if arm.verdict != "varies"
    ]


def about_arm(result: Evaluation, label: str, arm: Arm) -> Iterator[str]:
    pair = comparison(result, label)
    if arm.ate is None and arm.extrapolated:
        yield (
            f"{pair}: for {percent(arm.extrapolated)} of rows the table has no like rows with an outcome in both arms, "
            "so it cannot show the effect. None is reported, and the model's effects are guesses."
        )
    elif arm.ate is None:
        yield f"{pair}: all the weight is in one cluster, so the effect has no interval and is not reported."
    elif arm.autoc is None and not arm.uptake:  # a weak offer has its own warning
        yield f"{pair}: too few held-out rows or clusters to judge who gains more. Rely on the average effect alone."
    elif arm.autoc and arm.autoc.high < 0:
        yield f"{pair}: the model ranks these rows worse than a random order does. Do not target with it."
    elif arm.error_saved and arm.error_saved.high < 0:
        yield f"{pair}: one effect for all fits these rows better than the sizes that the model predicts."

    if (overlap := arm.overlap) and overlap.poor_share >= POOR_SHARE:
        where = f", most often where {overlap.poor_where}" if overlap.poor_where else ""
        rest = f"The estimates hold for the other rows, whose average effect is {span(overlap.ate_elsewhere)}."
        rest = rest if overlap.ate_elsewhere else "No like rows are left to compare, so trust none of the estimates."
        yield (
            f"{pair}: {percent(overlap.poor_share)} of rows almost never get one of the two{where}. "
            f"Their effects are extrapolated, so the intervals are wider, and `predict` marks such rows. {rest}"
        )
    elif (balance := arm.balance) and balance.after > IMBALANCE + balance.by_chance:
        yield (
            f"{pair}: after weighting, the two still differ on '{balance.column}' by {balance.after:.2f} standard "
            "deviations, so the estimates lean on the outcome model."
        )


def about_gaps(
    result: Evaluation, label: str, no_outcome: float, where: Callable[[], str | None], model_bias: float
) -> Iterator[str]:
    """Why an interval is wider than its rows alone would make it."""
    pair, ate = comparison(result, label), result.arms[label].ate
    if no_outcome >= POOR_SHARE:
        often = f", most often where {place}" if (place := where()) else ""
        yield (
            f"{pair}: {percent(no_outcome)} of rows are of a kind whose outcome is almost never seen{often}. "
            "Their effects are extrapolated from the other rows, so the intervals are wider."
        )
    if ate and model_bias > BIAS_SHARE * (ate.high - ate.low) / 2:
        yield (
            f"{pair}: X drives the treatment and the outcome in ways that this many rows show only roughly. "
            "The intervals are wider for the bias that may be left."
        )


def about_cautions(cautions: dict[str, int], rows: int) -> list[str]:
    """A sentence for each of the commonest reasons."""
    ranked = sorted(cautions, key=lambda reason: -cautions[reason])
    lines = [f"Caution for {cautions[reason]:,} of {rows:,} rows: {reason}." for reason in ranked[:MOST_REASONS]]
    if rest := ranked[MOST_REASONS:]:
        lines.append(f"There are {len(rest):,} rarer reasons for caution; `predict --json` counts them all.")
    return lines

"""An evaluation in plain sentences, shared by the terminal and the report. They are text, never markup."""

import math

from pipcfr_cli.stats.results import Arm, Balance, Evaluation, Group, Interval, Overlap, TrainingAccount

NO_USE = 0.05  # a share by which intervals may differ by chance
MOSTLY = 0.5  # of rows with poor overlap, beyond which the verdict itself is in doubt

HEADLINES = {
    "varies": "The effect differs between rows, and the model can rank them",
    "average-only": "There is an average effect, but no proof that the model can rank rows",
    "undetected": "No effect was detected",
    None: "Without T and Y there is no verdict",
}


def headline(result: Evaluation, arm: Arm) -> str:
    if arm.verdict and arm.ate is None:
        return "This table cannot show the effect"
    assumed = result.surrogacy and not result.surrogacy.checked
    return HEADLINES[arm.verdict] + ", if all of the effect passes through S" * bool(assumed)


def outcome_name(result: Evaluation) -> str:
    return f"event-free {result.outcome} within {result.horizon:,g}" if result.horizon else result.outcome


def number(value: float | None, beside: Interval | None = None) -> str:
    """`value` to two digits of the half width of the interval beside it, or else to three digits of its own."""
    if value is None:
        return "-"
    size = ((beside.high - beside.low) / 2 if beside else 0) or abs(value) / 10
    decimals = 1 - math.floor(math.log10(size)) if size else 0
    return f"{value:.3g}" if decimals > 8 or abs(value) >= 1e15 else f"{value:z,.{max(decimals, 0)}f}"


def percent(share: float) -> str:
    return f"{share:z.1%}" if 0 < abs(share) < 0.1 or 0.99 < share < 1 else f"{share:z,.0%}"


def point(interval: Interval) -> str:
    return number(interval.estimate, interval)


def bounds(interval: Interval) -> str:
    return " to ".join(number(end, interval) for end in (interval.low, interval.high))


def percent_bounds(interval: Interval) -> str:
    return f"{percent(interval.low)} to {percent(interval.high)}"


def span(interval: Interval | None, beside: Interval | None = None) -> str:
    if interval is None:
        return "-"
    estimate, low, high = (
        number(value, beside or interval) for value in (interval.estimate, interval.low, interval.high)
    )
    return f"{estimate} ({low} to {high})"


def gap(interval: Interval | None, above: str = "more", below: str = "less") -> str:
    """A difference as a size and a word for its sign."""
    if interval and interval.estimate < 0:
        return f"{span(Interval(estimate=-interval.estimate, low=-interval.high, high=-interval.low))} {below}"
    return f"{span(interval)} {above}"


def count(many: int, noun: str) -> str:
    return f"{many:,} {noun}{'s' * (many != 1)}"


def comparison(result: Evaluation, label: str) -> str:
    """Labels are quoted, since many are numbers or phrases."""
    return f"'{label}' against " + (f"'{next(iter(result.levels))}'" if result.levels else "the control")


def about_rows(result: Evaluation) -> str:
    text = count(result.rows, "row")
    if result.rows_without_outcome:
        how = "the history stands in for them" if result.history else "the estimates are corrected for them"
        text += f", of which {result.rows_without_outcome:,} with no outcome ({how})"
    if result.rows_without_treatment:
        text += f". Left out: {count(result.rows_without_treatment, 'row')} with no treatment"
    if result.within:
        text += f". Arms are compared within each {' and each '.join(map(repr, result.within))}"
    return f"{text}. Ranges in brackets are 95% intervals." if result.levels else f"{text}."


def levels_table(result: Evaluation) -> list[list[str]]:
    """A header, then a line for each arm."""
    lines = [(label, level.rows, level.raw_mean, level.mean) for label, level in result.levels.items()]
    return _table(["arm", "rows", f"mean {outcome_name(result)}", "if given to all"], lines)


def groups_table(title: str, groups: list[Group]) -> list[list[str]]:
    lines = [(group.label, group.rows, group.predicted, group.observed) for group in groups]
    return _table([title, "rows", "predicted effect", "observed effect"], lines)


def _table(header: list[str], lines: list[tuple[str, int, float | None, Interval | None]]) -> list[list[str]]:
    """All its figures are as precise as its typical interval, so that they line up."""
    intervals = sorted((found for *_, found in lines if found), key=lambda found: found.high - found.low)
    beside = intervals[len(intervals) // 2] if intervals else None
    cells = [[label, f"{rows:,}", number(value, beside), span(found, beside)] for label, rows, value, found in lines]
    return [header, *cells]


def about_arm(result: Evaluation, arm: Arm) -> list[str]:
    sentences = []
    if arm.overlap and arm.overlap.poor_share > MOSTLY:
        sentences.append(
            f"Beware: {percent(arm.overlap.poor_share)} of rows have no like rows in the other arm. "
            "The verdict and the figures rest on extrapolation."
        )
    if arm.ate:
        taking = " of taking it up" * bool(result.uptake)
        lift = f", a lift of {percent(arm.lift.estimate)} ({percent_bounds(arm.lift)})" if arm.lift else ""
        sentences.append(f"The average effect{taking} on {outcome_name(result)} is {span(arm.ate)}{lift}.")
    if arm.ate and arm.att and (arm.att.estimate - arm.ate.estimate) ** 2 > arm.ate.variance:
        sentences.append(f"Among the rows that got it, the effect is {span(arm.att)}.")
    if arm.autoc and arm.error_saved and arm.calibration:
        sentences += _about_variation(arm, arm.error_saved, arm.calibration)
    if arm.ate and arm.ate.excludes_zero and arm.sensitivity is not None:
        sentences.append(
            f"To erase the average effect, a hidden confounder would have to explain {percent(arm.sensitivity)} "
            "of what X leaves unexplained in both treatment and outcome."
        )
    if arm.pehe is not None:
        sentences += _about_errors(result, arm)
    return sentences


def _about_variation(arm: Arm, error_saved: Interval, fifths: list[Group]) -> list[str]:
    if len(fifths) == 1 and arm.verdict != "varies":
        return ["The model predicts about the same effect for every row."]
    ranking = "beats" if arm.verdict == "varies" else "is not shown to beat"
    sentences = [f"The model's ranking {ranking} a random order: AUTOC {span(arm.autoc)}, Qini {span(arm.qini)}."]
    if arm.verdict == "varies":
        top, bottom = fifths[0], fifths[-1]
        sentences.append(
            f"For the rows ranked highest it predicts {number(top.predicted, top.observed)}, and {span(top.observed)} "
            f"is observed; for the lowest, {number(bottom.predicted, bottom.observed)} and {span(bottom.observed)}."
        )
    if arm.verdict == "varies" and arm.drivers:
        sentences.append(f"The effect changes most with: {', '.join(driver.column for driver in arm.drivers)}.")
    saved = gap(error_saved, "lower", "higher")
    return [*sentences, f"The model's mean squared error is {saved} than that of one effect for all."]


def _about_errors(result: Evaluation, arm: Arm) -> list[str]:
    errors = f"PEHE {number(arm.pehe)}, error of the average {number(arm.ate_error)}"
    if result.matched and arm.matching_noise is not None:
        return [
            f"Against {result.matched} matches: {errors}. Matches are noisy: a perfect model would have a PEHE "
            f"near {number(arm.matching_noise)} here, so only the gaps between models mean anything."
        ]
    covered = "" if arm.coverage is None else f"; the intervals hold the truth for {percent(arm.coverage)} of rows"
    return [f"Against the true effects: {errors}{covered}."]


def about_overlap(overlap: Overlap, balance: Balance | None) -> str:
    poor = f"Overlap is poor for {percent(overlap.poor_share)} of rows."
    if balance is None:
        return poor
    return (
        f"{poor} The largest gap in any column is {balance.before:.2f} standard deviations, "
        f"and {balance.after:.2f} after weighting."
    )


def about_policy(result: Evaluation) -> list[str]:
    if not (policy := result.policy):
        return []
    shares = ", ".join(f"'{label}' to {percent(share)}" for label, share in policy.shares.items())
    return [
        f"The policy gives {shares} of rows. For each row of the table, net of costs, it earns:",
        f"{gap(policy.over_none)} than treating none;",
        *(f"{gap(gain)} than giving '{label}' to all;" for label, gain in policy.over_all.items()),
        f"{gap(policy.over_random)} than treating the same share at random.",
    ]


def about_training(training: TrainingAccount | None) -> list[str]:
    if training is None or (account := training.post_treatment) is None:
        return training.notes if training else []
    if account.narrowing is None:  # a model of format 1 did not measure it
        return training.notes
    if account.narrowing < NO_USE:
        return ["S did not narrow the row intervals: the model would be about as sure without it.", *training.notes]
    sentences = [f"With S the row intervals are {percent(account.narrowing)} narrower than without it."]
    for response in account.responses:
        sentences.append(
            f"A response to the treatment shows in {', '.join(response.columns)}; "
            f"a typical one moves the effect by {_by_arm(response.weights)}."
        )
    return [*sentences, *training.notes]


def _by_arm(values: dict[str, float]) -> str:
    return ", ".join(number(value) + f" for '{label}'" * (len(values) > 1) for label, value in values.items())

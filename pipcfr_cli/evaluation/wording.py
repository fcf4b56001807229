"""An evaluation in plain sentences, shared by the terminal and the report. They are text, never markup."""

import math

from pipcfr_cli.stats.results import Arm, Balance, Evaluation, Group, Interval, Overlap, TrainingAccount

NO_USE = 0.05  # a share by which intervals may differ by chance
MOSTLY = 0.5  # of rows with poor overlap, beyond which the verdict itself is in doubt

RANKING_MEANS = "Both measure how much more the rows ranked first gain; 0 is no better than chance."
ARMS_MEAN = (
    "The effect is the average gain over the control. AUTOC is how much more the rows that the model ranks first gain; "
    "0 is no better than chance. The verdict is `varies` where that is shown, `average-only` where just an effect is."
)

HEADLINES = {
    "varies": "The effect differs between rows, and the model can rank them",
    "average-only": "There is an average effect, but no proof that the model can rank rows",
    "undetected": "No effect was detected",
    None: "Without T and Y there is no verdict",
}


def headline(result: Evaluation, arm: Arm) -> str:
    if arm.verdict and arm.ate is None:
        return "This table cannot show the effect"
    return HEADLINES[arm.verdict] + ", if all of the effect passes through S" * result.rests_on_s(arm)


def outcome_name(result: Evaluation) -> str:
    return f"event-free time ({result.outcome}, up to {result.horizon:,g})" if result.horizon else result.outcome


def number(value: float | None, beside: Interval | None = None) -> str:
    """`value` to two digits of the half width of the interval beside it, or else to three digits of its own."""
    if value is None:
        return "-"
    size = ((beside.high - beside.low) / 2 if beside else 0) or abs(value) / 10
    decimals = 1 - math.floor(math.log10(size)) if size else 0
    return f"{value:.3g}" if decimals > 8 or abs(value) >= 1e15 else f"{value:z,.{max(decimals, 0)}f}"


def percent(share: float) -> str:
    return f"{share:z.1%}" if 0 < abs(share) < 0.1 or 0.99 < share < 1 else f"{share:z,.0%}"


def money(amount: float) -> str:
    return f"{amount:z,.2f}".removesuffix(".00") if 1 <= abs(amount) < 1e15 else f"{amount:zg}"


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


def arms_table(result: Evaluation) -> list[list[str]]:
    """Where there are several treatments: a header, the control, then a line for each."""
    effects, rankings = (_typical([getattr(arm, name) for arm in result.arms.values()]) for name in ("ate", "autoc"))
    lines = [[result.dose or "arm", "rows", f"mean {outcome_name(result)}", "effect", "AUTOC", "verdict"]]
    for label, level in result.levels.items():
        arm = result.arms.get(label)
        found = [span(arm.ate, effects), span(arm.autoc, rankings), arm.verdict or "-"] if arm else ["control", "", ""]
        lines.append([label, f"{level.rows:,}", number(level.raw_mean, effects), *found])
    return lines


def about_arms(result: Evaluation) -> list[str]:
    """What goes with `arms_table`."""
    arms, sentences = result.arms.values(), [ARMS_MEAN]
    if drivers := [driver.column for arm in arms if arm.verdict == "varies" for driver in arm.drivers or []]:
        sentences.append(f"The effects change most with: {', '.join(dict.fromkeys(drivers))}.")
    shown = [arm.sensitivity for arm in arms if arm.ate and arm.ate.excludes_zero and arm.sensitivity is not None]
    if shown and not result.assignment:
        sentences.append(
            f"To erase the least robust of the effects shown, a hidden confounder would have to explain "
            f"{percent(min(shown))} of what X leaves unexplained in both treatment and outcome."
        )
    for label, arm in result.arms.items():
        sentences += [f"'{label}': {text}" for text in (_about_errors(result, arm) if arm.pehe is not None else [])]
    return sentences


def about_assignment(result: Evaluation) -> list[str]:
    if result.assignment != "balanced":
        return []
    return [
        "The arms are alike in every column of X, so this is read as a randomised trial; the table cannot prove it."
    ]


def groups_table(title: str, groups: list[Group]) -> list[list[str]]:
    lines = [(group.label, group.rows, group.predicted, group.observed) for group in groups]
    return _table([title, "rows", "predicted effect", "observed effect"], lines)


def _table(header: list[str], lines: list[tuple[str, int, float | None, Interval | None]]) -> list[list[str]]:
    """All its figures are as precise as its typical interval, so that they line up."""
    beside = _typical([found for *_, found in lines])
    cells = [[label, f"{rows:,}", number(value, beside), span(found, beside)] for label, rows, value, found in lines]
    return [header, *cells]


def _typical(intervals: list[Interval | None]) -> Interval | None:
    by_width = sorted(filter(None, intervals), key=lambda found: found.high - found.low)
    return by_width[len(by_width) // 2] if by_width else None


def is_compact(result: Evaluation) -> bool:
    """Whether the arms get one table, and not a paragraph each."""
    return bool(result.levels) and (len(result.arms) > 1 or bool(result.dose))


def about_arm(result: Evaluation, arm: Arm) -> list[str]:
    sentences = []
    if arm.overlap and arm.overlap.poor_share > MOSTLY:
        sentences.append(
            f"Beware: {percent(arm.overlap.poor_share)} of rows have no like rows in the other arm. "
            "The verdict and the figures rest on extrapolation."
        )
    if arm.ate:
        taking = " of taking it up" * bool(result.uptake)
        lift = (
            f", a lift of {percent(arm.lift.estimate)} ({percent_bounds(arm.lift)}) over the control"
            if arm.lift
            else ""
        )
        sentences.append(f"The average effect{taking} on {outcome_name(result)} is {span(arm.ate)}{lift}.")
    if arm.ate and arm.att and (arm.att.estimate - arm.ate.estimate) ** 2 > arm.ate.variance:
        sentences.append(f"Among the rows that got it, the effect is {span(arm.att)}.")
    if arm.autoc and arm.error_saved and arm.calibration:
        sentences += _about_variation(result, arm, arm.error_saved, arm.calibration)
    if arm.ate and arm.ate.excludes_zero and arm.sensitivity is not None and not result.assignment:
        sentences.append(
            f"To erase the average effect, a hidden confounder would have to explain {percent(arm.sensitivity)} "
            "of what X leaves unexplained in both treatment and outcome."
        )
    if arm.pehe is not None:
        sentences += _about_errors(result, arm)
    return sentences


def _about_variation(result: Evaluation, arm: Arm, error_saved: Interval, fifths: list[Group]) -> list[str]:
    if len(fifths) == 1 and arm.verdict != "varies":
        return ["The model predicts about the same effect for every row."]
    if arm.verdict != "varies" and arm.autoc and arm.autoc.low > 0:
        return ["The model was trained on some or all of these rows, so they cannot show how well it ranks."]
    ranking = "beats" if arm.verdict == "varies" else "is not shown to beat"
    sentences = [
        f"The model's ranking {ranking} a random order: AUTOC {span(arm.autoc)}, Qini {span(arm.qini)}. {RANKING_MEANS}"
    ]
    if arm.verdict == "varies":
        seen = "implied by S" if result.rests_on_s(arm) else "observed"
        top, bottom = fifths[0], fifths[-1]
        sentences.append(
            f"For the rows ranked highest it predicts {number(top.predicted, top.observed)}, and {span(top.observed)} "
            f"is {seen}; for the lowest, {number(bottom.predicted, bottom.observed)} and {span(bottom.observed)}."
        )
    if arm.verdict == "varies" and arm.drivers:
        sentences.append(f"The effect changes most with: {', '.join(driver.column for driver in arm.drivers)}.")
    saved = gap(error_saved, "lower", "higher")
    means = (
        "fit better" if error_saved.low > 0 else "fit worse" if error_saved.high < 0 else "are not shown to fit better"
    )
    return [*sentences, f"The sizes that it predicts {means} than one effect for all: mean squared error is {saved}."]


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
    given = [f"'{label}' to {percent(share)}" for label, share in policy.shares.items() if share]
    shares = f"{', '.join(given)} of rows" if given else "no row a treatment"
    spent = f", and spends {money(policy.spent)}" if policy.spent else ""
    fits = ", in the fits that left each row out," * bool(result.training)
    strongest = min(policy.over_all.items(), key=lambda item: item[1].estimate if item[1] else math.inf)
    return [
        f"The model's own policy{fits} gives {shares}{spent}. For each row of the table, net of costs, it earns:",
        f"{gap(policy.over_none)} than treating none;",
        f"{gap(strongest[1])} than giving '{strongest[0]}' to all;",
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
            f"A response to the treatment shows in {', '.join(response.columns)}. "
            f"Its typical part in a row's effect is {_by_arm(response.weights)}."
        )
    return [*sentences, *training.notes]


def _by_arm(values: dict[str, float]) -> str:
    return ", ".join(number(value) + f" for '{label}'" * (len(values) > 1) for label, value in values.items())

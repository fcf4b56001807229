"""A decision in sentences that a manager can read. They are text, never markup."""

import re
from collections.abc import Mapping

from pipcfr_cli.evaluation.wording import MOSTLY, count, gap, money, outcome_name, percent, span
from pipcfr_cli.stats.results import Decision, Evaluation, Interval, Terms

MOST_NAMED = 3  # arms, in one sentence
HARMS = re.compile(
    r"(?<![a-z])(deaths?|dead|died|mortality|churn(ed)?|relapsed?|default(ed)?|readmi\w+)(?![a-z])", re.I
)


def about_decision(result: Evaluation) -> list[str]:
    """The first sentence says what to do, and the others why. There are none without T and Y, or from an old model."""
    if not (decision := result.decision):
        return []
    if not (decision.best and decision.gain):
        return ["This table cannot say what to do: it does not show the effect of any arm. The warnings say why."]
    reasons = [*_about_targeting(result, decision), *_about_rival(result, decision)]
    if decision.spent:
        limit = f", of the {money(decision.terms.spend)} allowed" if decision.terms and decision.terms.spend else ""
        reasons.append(
            f"For a table like this one, of {count(result.rows, 'row')}, that spends {money(decision.spent)}{limit}."
        )
    if unknown := [f"'{label}'" for label, arm in result.arms.items() if not arm.ate]:
        reasons.append(f"The table cannot show the effect of {', '.join(unknown)}, which is left out of this choice.")
    opening = f"{_advice(result, decision, decision.best.arm, decision.best.gain)}{_proviso(result)}."
    return [opening, *reasons, about_terms(decision.terms, outcome_name(result))]


def _advice(result: Evaluation, decision: Decision, best: str, best_gain: Interval) -> str:
    verb, arm = "Offer" if result.uptake else "Give", _named(result, best)
    unit = "for each row, net of costs" if decision.terms else f"in {outcome_name(result)} for each row"
    if decision.action == "target":
        return (
            f"Target: {verb.lower()} {_shares(result, decision.shares)} of rows, as the model picks them, "
            f"which gains {span(decision.gain)} {unit.replace('each row', 'each row of the table')}"
        )
    if decision.action == "none":
        if best_gain.low == best_gain.high == 0:
            return "Treat no one: the budget allows nothing"
        found = "does not pay, and" if best_gain.high < 0 else "is not shown to pay, and"
        which = f"even the best arm, {arm}," if len(result.arms) > 1 else arm
        lead = "Treat no one" if best_gain.high < 0 else "Treat no one on this evidence"
        return f"{lead}: {which} {found} would gain {span(best_gain)} {unit}"
    whom, share = "everyone", decision.shares[best]
    if share < 1:
        whom = f"as many as the budget allows ({percent(share)} of rows, picked at random)"
        unit = unit.replace("each row", "each row of the table")
    rival = decision.runner_up
    ahead = ""
    if rival and rival.behind:
        ahead = f", {'and is' if rival.behind.low > 0 else 'but is not'} clearly ahead of {_named(result, rival.arm)}"
    return f"{verb} {arm} to {whom}: it gains {span(decision.gain)} {unit}{ahead}"


def _proviso(result: Evaluation) -> str:
    if result.decision and not result.decision.terms and not result.horizon and HARMS.search(result.outcome):
        return f", but only if more {result.outcome} is better; if less is, give `--value -1`"
    if result.rests_on_s(*result.arms.values()):
        return f", if all of the effect on {result.outcome} passes through S, which outcomes have not yet checked"
    if result.surrogacy:
        return f", with {result.outcome} partly predicted from S"
    if any(arm.overlap and arm.overlap.poor_share > MOSTLY for arm in result.arms.values() if arm.ate):
        return ", though this rests mostly on extrapolation"
    return ""


def _named(result: Evaluation, label: str) -> str:
    return f"{result.dose} = {label}" if result.dose else f"'{label}'"


def _shares(result: Evaluation, shares: Mapping[str, float]) -> str:
    if len(shares) > MOST_NAMED:
        return f"one of {count(len(shares), 'dose' if result.dose else 'arm')} to {percent(sum(shares.values()))}"
    return " and ".join(f"{_named(result, label)} to {percent(share)}" for label, share in shares.items())


def _about_rival(result: Evaluation, decision: Decision) -> list[str]:
    best, rival = decision.best, decision.runner_up
    if not (best and rival and rival.behind):
        return []
    found = "a clear lead" if rival.behind.low > 0 else "so either may be the better"
    return [
        f"Of the arms, {_named(result, best.arm)} gains {gap(rival.behind)} than the next best, "
        f"{_named(result, rival.arm)}: {found}."
    ]


def _about_targeting(result: Evaluation, decision: Decision) -> list[str]:
    if not (lead := decision.targeting):
        return ["These rows cannot show whether targeting would do better."]
    if decision.action == "target" and decision.best:
        best, onward = _named(result, decision.best.arm), "`predict` lists the rows, and `rules` finds a short rule."
        if decision.best.gain.low > 0:
            return [f"That is {gap(lead)} than the best plan with no targeting, which gives {best}.", onward]
        return [
            f"No plan without targeting is shown to pay: the best, with {best}, would gain {span(decision.best.gain)}.",
            onward,
        ]
    if lead.low == lead.high == 0:
        return ["Targeting would change nothing: the model makes this same choice for every row."]
    return [f"Targeting is not shown to do better: the model's own picks would gain {gap(lead)} than this."]


def about_terms(terms: Terms | None, outcome: str) -> str:
    if terms is None:
        return (
            f"This takes more {outcome} as better, and treating as free. "
            "Set `--value` and `--cost` to change that; `--value -1` is for an outcome where less is better."
        )

    def priced(cost: float | str) -> str:
        return f"the column '{cost}'" if isinstance(cost, str) else money(cost)

    if isinstance(terms.cost, dict):
        cost = ", ".join(f"{priced(cost)} for '{arm}'" for arm, cost in terms.cost.items())
    else:
        cost = priced(terms.cost) + " for each unit of dose" * terms.per_unit
    limit = "" if terms.budget is None else f", for at most {percent(terms.budget)} of rows"
    limit += "" if terms.spend is None else f", up to {money(terms.spend)} in all"
    return f"This takes one unit of {outcome} as worth {money(terms.value)}, and the cost as {cost}{limit}."

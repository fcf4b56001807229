"""What to do: the simplest plan that the rows show to pay, unless they show that targeting beats it."""

from pipcfr_cli.evaluation.earnings import Earnings
from pipcfr_cli.stats.results import Decision, Interval, Rival, Terms

NOTHING = Interval(estimate=0, low=0, high=0)


def decide(earnings: Earnings, terms: Terms | None, unseen: bool) -> Decision:
    """`unseen` says that the rows did not train the model that ranks them. No `terms` means that none were given."""
    plans = earnings.simple_plans()
    gains = {label: gain for label, plan in plans.items() if (gain := earnings.gain(plan))}
    if not gains:
        return Decision(action="none", terms=terms)
    best, *others = sorted(gains, key=lambda label: (gains[label].low <= 0, -gains[label].estimate))
    decision = Decision(action="none", gain=NOTHING, best=Rival(arm=best, gain=gains[best]), terms=terms)
    if others and (
        lead := earnings.lead(plans[best], plans[runner_up := max(others, key=lambda o: gains[o].estimate)])
    ):
        decision.runner_up = Rival(arm=runner_up, gain=gains[runner_up], behind=lead)

    chosen, targeting = earnings.nobody, earnings.targeting
    if gains[best].low > 0:
        chosen, decision.action, decision.arm, decision.gain = plans[best], "all", best, gains[best]
    if unseen and len(gains) == len(earnings.treatments):
        gain, lead = earnings.gain(targeting), earnings.lead_of_targeting(chosen)
        decision.targeting = lead
        if gain and lead and min(gain.low, lead.low) > 0:
            chosen, decision.action, decision.gain = targeting, "target", gain
            decision.arm = earnings.treatments[int(targeting.shares.argmax())]
    decision.shares = {label: share for label, share in zip(earnings.treatments, chosen.shares, strict=True) if share}
    decision.spent = earnings.spent(chosen) or None
    return decision

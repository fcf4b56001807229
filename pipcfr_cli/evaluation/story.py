"""Why one row has its effect, as numbers and in sentences."""

from pydantic import BaseModel

from pipcfr_cli.evaluation.wording import count, number
from pipcfr_cli.stats.results import Interval, Verdict

MOST_REASONS = 8
LEAST_REASON = 0.02  # of the largest contribution; smaller ones are told together


class Reason(BaseModel):
    column: str
    value: str | None  # as the table has it
    contribution: float


class ArmStory(BaseModel):
    ite: float
    ite_low: float | None
    ite_high: float | None
    base: float
    reasons: list[Reason]  # the largest first
    verdict: Verdict | None  # of training


class Story(BaseModel):
    row: str
    outcome: str
    if_taken: bool  # whether the treatment was only offered, and the effect is of taking it
    control: str
    arms: dict[str, ArmStory]
    caution: str | None
    rests_on_s: bool = False  # whether no outcome has checked that all of the effect passes through S

    def __str__(self) -> str:
        paragraphs = ["\n  ".join(self._about(label, arm)) for label, arm in self.arms.items()]
        paragraphs += ["This holds only if all of the effect passes through S, which is unchecked."] * self.rests_on_s
        return "\n\n".join(paragraphs + [f"Caution: {self.caution}."] * bool(self.caution))

    def _about(self, label: str, arm: ArmStory) -> list[str]:
        largest = max((abs(reason.contribution) for reason in arm.reasons), default=0)
        size = max(largest, abs(arm.ite) / 10, abs(arm.base) / 10) / 5
        digits = Interval(estimate=0, low=-size, high=size)  # the same decimals throughout, so that the sum can be seen

        def change(by: float, up: str, down: str) -> str:
            return f"{down if by < 0 else up} {number(abs(by), digits)}"

        ends = [number(end, digits) for end in (arm.ite_low, arm.ite_high) if end is not None]
        interval = f" (95% interval: {' to '.join(ends)})" if ends else ""
        expected = f"change {self.outcome} by {number(arm.ite, digits)}"
        taken = ", if it is taken up," * self.if_taken
        lines = [
            f"For {self.row}, '{label}' in place of '{self.control}'{taken} is expected to {expected}{interval}.",
            f"The effect for an average row is {number(arm.base, digits)}.",
        ]
        unprinted = size / 10  # anything smaller would show as 0
        least = max(LEAST_REASON * largest, unprinted)
        told = [reason for reason in arm.reasons[:MOST_REASONS] if abs(reason.contribution) > least]
        for reason in told:
            what = change(reason.contribution, "adds", "takes away")
            lines.append(f"{reason.column} is {reason.value or 'empty'}, which {what}.")
        rest = [reason.contribution for reason in arm.reasons[len(told) :] if reason.contribution]
        if abs(sum(rest)) > unprinted:
            lines.append(f"What is left, from {count(len(rest), 'column')}, {change(sum(rest), 'adds', 'takes away')}.")
        if told and arm.verdict not in ("varies", None):
            lines.append("Training could not confirm that this effect varies between rows, so these may be noise.")
        return lines

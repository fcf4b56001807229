"""The few lines that end `train` and `evaluate`."""

from pipcfr_cli.cli.console import print_json, print_table, say, warn
from pipcfr_cli.evaluation import wording
from pipcfr_cli.evaluation.advice import about_decision
from pipcfr_cli.evaluation.assumptions import about_question
from pipcfr_cli.stats.results import Evaluation

VERDICT_STYLES = {"varies": "bold green", "average-only": "bold cyan", "undetected": "bold yellow", None: "bold"}


def print_summary(result: Evaluation, as_json: bool = False) -> None:
    if as_json:
        print_json(result.to_json())
    else:
        _print_findings(result)
    warn(*result.warnings)


def _print_findings(result: Evaluation) -> None:
    if advice := about_decision(result):
        say(advice[0], "bold")
        _print_indented(advice[1:])
        say()
    if question := about_question(result):
        say("\n  ".join(question))
        say()
    say(" ".join([wording.about_rows(result), *wording.about_assignment(result)]))
    if wording.is_compact(result):
        print_table(wording.arms_table(result))
        _print_indented(wording.about_arms(result))
    else:
        _print_in_full(result)
    for label, arm in result.arms.items():
        if result.by and arm.subgroups:
            say(f"\n{wording.comparison(result, label)}:" * wording.is_compact(result))
            print_table(wording.groups_table(result.by, arm.subgroups))
    for paragraph in (wording.about_policy(result), wording.about_training(result.training)):
        if paragraph:
            say()
            say("\n  ".join(paragraph))


def _print_in_full(result: Evaluation) -> None:
    if result.levels:
        print_table(wording.levels_table(result))
    for label, arm in result.arms.items():
        verdict = f"{arm.verdict}. " if arm.verdict else ""
        say()
        say(
            f"{wording.comparison(result, label)}: {verdict}{wording.headline(result, arm)}.",
            VERDICT_STYLES[arm.verdict],
        )
        _print_indented(wording.about_arm(result, arm))
        if arm.calibration and len(arm.calibration) > 1 and not result.training:
            say()
            print_table(wording.groups_table("fifth of the ranking", arm.calibration))


def _print_indented(sentences: list[str]) -> None:
    for sentence in sentences:
        say(f"  {sentence}")

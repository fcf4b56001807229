"""The X-, R- and DR-learners, on boosted trees. Each arm is compared with the control on its own."""

import numpy as np
from lightgbm import Booster

from pipcfr_cli.engine import Job, Prediction
from pipcfr_cli.methods.result import Fit
from pipcfr_cli.methods.trees import boosting
from pipcfr_cli.methods.trees.boosting import (
    FLEXIBLE,
    PROPENSITY,
    SMOOTH,
    Observations,
    arm_outcome,
    boost,
    out_of_fold,
    predict,
)
from pipcfr_cli.model.trees import BoostedTrees, learner_outcomes
from pipcfr_cli.stats.scores import doubly_robust

LEAST_PROPENSITY = 0.05  # where a score divides by it; for a rare arm, a quarter of its share


def x_learner(pair: Observations) -> dict[str, Booster]:
    """Künzel and others (2019): each arm's effects are imputed from the other's outcomes, and blended by propensity."""
    control, treated = pair[pair.arm == 0], pair[pair.arm == 1]
    gained, missed = (
        treated.y - predict(arm_outcome(pair, 0), treated.x),
        predict(arm_outcome(pair, 1), control.x) - control.y,
    )
    return {
        "treated": boost(treated.x, gained, treated.weight, SMOOTH),
        "untreated": boost(control.x, missed, control.weight, SMOOTH),
        "chance": boost(pair.x, pair.propensity[:, 1], pair.weight, SMOOTH)
        if pair.propensity.shape[1]
        else boost(pair.x, pair.arm, pair.weight, PROPENSITY),
    }


def r_learner(pair: Observations) -> dict[str, Booster]:
    """Nie and Wager (2021): the outcome's residual is regressed on the treatment's."""
    treatment, outcome = boosting.residuals(pair)
    treatment = np.copysign(np.abs(treatment).clip(1e-5), treatment)
    return {"effect": boost(pair.x, outcome / treatment, pair.weight * treatment**2, SMOOTH)}


def dr_learner(pair: Observations) -> dict[str, Booster]:
    """Kennedy (2023): cross-fitted doubly robust scores are regressed on X."""
    propensity, scores = boosting.propensity_of(pair), []
    for given, propensities in ((pair.arm == 0, 1 - propensity), (pair.arm == 1, propensity)):
        expected = out_of_fold(pair, pair.y, FLEXIBLE, given)
        least = min(LEAST_PROPENSITY, (given.sum() + 1) / (len(given) + 1) / 4)
        scores.append(doubly_robust(expected, given / propensities.clip(least), pair.y - expected))
    return {"effect": boost(pair.x, scores[1] - scores[0], pair.weight, SMOOTH)}


LEARNERS = {"x-learner": x_learner, "r-learner": r_learner, "dr-learner": dr_learner}


def fit(job: Job) -> Fit:
    arms, learner = job.store.shape.arms, LEARNERS[job.settings.method]

    def learn(sample: Observations) -> boosting.Predict:
        boosters = {"control": arm_outcome(sample, 0)}
        for arm in range(1, arms):
            boosters |= {f"{arm}.{name}": booster for name, booster in learner(sample.against_control(arm)).items()}
        trees = {name: BoostedTrees(booster.model_to_string()) for name, booster in boosters.items()}
        return lambda x: Prediction(learner_outcomes(trees, arms, boosting.columns(x)).T)

    return boosting.fit_in_memory(job, learn)

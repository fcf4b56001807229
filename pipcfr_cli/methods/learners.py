"""The X-, R- and DR-learners, on boosted trees. Each arm is compared with the control on its own."""

from dataclasses import dataclass

import numpy as np
import torch
from lightgbm import Booster
from torch import Tensor

from pipcfr_cli.methods import boosting
from pipcfr_cli.methods.base import Fit, Prediction
from pipcfr_cli.methods.boosting import CHANCE, FLEXIBLE, SMOOTH, Sample, arm_outcome, boost, out_of_fold, predict
from pipcfr_cli.rows import Shape
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job

LEAST_CHANCE = 0.05  # where a score divides by it; for a rare arm, a quarter of its share


def x_learner(pair: Sample) -> dict[str, Booster]:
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
        else boost(pair.x, pair.arm, pair.weight, CHANCE),
    }


def r_learner(pair: Sample) -> dict[str, Booster]:
    """Nie and Wager (2021): the outcome's residual is regressed on the treatment's."""
    treatment, outcome = boosting.residuals(pair)
    treatment = np.copysign(np.abs(treatment).clip(1e-5), treatment)
    return {"effect": boost(pair.x, outcome / treatment, pair.weight * treatment**2, SMOOTH)}


def dr_learner(pair: Sample) -> dict[str, Booster]:
    """Kennedy (2023): cross-fitted doubly robust scores are regressed on X."""
    chance, scores = boosting.chance_of_treatment(pair), []
    for given, chances in ((pair.arm == 0, 1 - chance), (pair.arm == 1, chance)):
        expected = out_of_fold(pair, pair.y, FLEXIBLE, given)
        least = min(LEAST_CHANCE, (given.sum() + 1) / (len(given) + 1) / 4)
        scores.append(expected + given * (pair.y - expected) / chances.clip(least))
    return {"effect": boost(pair.x, scores[1] - scores[0], pair.weight, SMOOTH)}


LEARNERS = {"x-learner": x_learner, "r-learner": r_learner, "dr-learner": dr_learner}


@dataclass
class Trees:
    arms: int
    boosters: dict[str, Booster]  # "control", and each arm's under names such as "1.effect"

    def predict(self, x: Tensor) -> Prediction:
        table = boosting.columns(x)
        found = {name: predict(booster, table) for name, booster in self.boosters.items()}

        def effect(arm: int) -> np.ndarray:
            if (chance := found.get(f"{arm}.chance")) is None:
                return found[f"{arm}.effect"]
            return chance * found[f"{arm}.untreated"] + (1 - chance) * found[f"{arm}.treated"]

        return boosting.from_effects(found["control"], [effect(arm) for arm in range(1, self.arms)], like=x)

    def state(self) -> State:
        """LightGBM's own text, as bytes."""
        texts = {name: booster.model_to_string().encode() for name, booster in self.boosters.items()}
        return {name: torch.frombuffer(bytearray(text), dtype=torch.uint8) for name, text in texts.items()}


def fit(job: Job) -> Fit:
    arms, learner = job.store.shape.arms, LEARNERS[job.settings.method]

    def learn(sample: Sample) -> Trees:
        boosters = {"control": arm_outcome(sample, 0)}
        for arm in range(1, arms):
            boosters |= {f"{arm}.{name}": booster for name, booster in learner(sample.against_control(arm)).items()}
        return Trees(arms, boosters)

    return boosting.fit_in_memory(job, learn)


def load(shape: Shape, state: State) -> Trees:
    texts = {name: text.cpu().numpy().tobytes().decode() for name, text in state.items()}
    return Trees(shape.arms, {name: Booster(model_str=text) for name, text in texts.items()})

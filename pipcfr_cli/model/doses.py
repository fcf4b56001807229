"""A model of a dose, at other doses than its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipcfr_cli.core import InputError
from pipcfr_cli.encoding.doses import as_dose
from pipcfr_cli.model.file import Model
from pipcfr_cli.model.tracing import Traced, trace

BEYOND = 0.05  # of the table's range of doses: so far past it, no row is said to have had a dose
FURTHEST_DOSE = 1.0  # likewise: so far past it, a dose is refused


def at_doses(model: Model, typed: Sequence[str | float]) -> Model:
    """The model whose arms are the control and these doses, named as they were given."""
    study, curve = model.card.study, model.card.curve
    if not typed:
        return model
    if not (study.bands and curve):
        raise InputError("--dose is for a model that was trained with `dose: true` in its roles. Leave it out.")
    labels = [study.arms[0], *(str(dose).strip() for dose in typed)]
    doses = np.array([study.bands.doses[0], *(as_dose(dose, "--dose") for dose in typed)])
    at, knots = study.bands.amounts(doses), np.array(study.amounts)
    if len(set(at[1:])) < len(typed):
        raise InputError("--dose is given twice for one dose. Give each once.")
    (carry, offsets), band = curve.carry(knots, at), study.bands.arm_of(doses)
    past = abs(at - at.clip(curve.doses[0], curve.doses[-1])) / (curve.doses[-1] - curve.doses[0])
    if past.max() > FURTHEST_DOSE:
        low, high = (study.bands.doses[0] + end for end in (curve.doses[0], curve.doses[-1]))
        raise InputError(
            f"--dose {labels[past.argmax()]} is far from the table's doses, {low:g} to {high:g}. Check its unit."
        )
    shape_errors = np.hypot(np.interp(at, curve.doses, curve.errors), past * np.ptp(curve.shape))[1:, None]
    arm_rows = np.array(study.arm_rows)[band]
    support = (past <= BEYOND) * study.rows / arm_rows.sum()  # keeps each band's propensity over its share

    def predict(x: Traced) -> dict[str, Any]:
        outputs = x.tape.replay(model.program)
        found = {
            "outcomes": carry @ outputs["outcomes"] + offsets[:, None],
            "propensities": outputs["propensities"][band] * support[:, None],
        }
        if "errors" in outputs:
            found["errors"] = ((abs(carry[1:, 1:]) @ outputs["errors"]).square() + shape_errors**2).sqrt()
        return found

    bands = study.bands.model_copy(update={"doses": doses.tolist()})
    study = study.model_copy(update={"arms": labels, "arm_rows": arm_rows.tolist(), "bands": bands})
    return replace(model, card=model.card.model_copy(update={"study": study}), program=trace(predict, study.x.width))

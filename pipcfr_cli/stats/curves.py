"""Carrying results at a few doses to any other."""

import numpy as np
from pydantic import BaseModel, ConfigDict


class DoseCurve(BaseModel):
    """The shape of the average response. Doses are measured from the control's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    doses: list[float]  # rising, over the range of the table
    shape: list[float]
    errors: list[float]  # standardised, of the shape's departure from straight lines between the arms

    def carry(self, knots: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights [at, knots] and offsets [at], by kriging with the shape as a drift. Where the shape departs from
        straight lines between the knots, a response does too: in its own proportion, as far as the knots show that."""
        shape, wanted = (np.interp(doses, self.doses, self.shape) for doses in (knots, at))
        straight, centred = linear_weights(knots, at), shape - shape.mean()
        departure = wanted - straight @ shape
        weights = straight + np.outer(departure / (centred @ centred + departure**2).clip(1e-24), centred)
        return weights, wanted - weights @ shape


def linear_weights(knots: np.ndarray, at: np.ndarray) -> np.ndarray:
    """[at, knots] of straight lines between the knots, level beyond them."""
    order = knots.argsort()
    return np.column_stack([np.interp(at, knots[order], order == place) for place in range(len(knots))])

"""Carrying results at a few doses to any other."""

import numpy as np
from pydantic import BaseModel, ConfigDict


class DoseCurve(BaseModel):
    """The shape of the average response. Doses are measured from the control's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    doses: list[float]  # rising, over the range of the table
    shape: list[float]
    errors: list[float]  # standardised, of the shape's departure from straight lines between the arms

    def weights(self, knots: np.ndarray, at: np.ndarray) -> np.ndarray:
        """[at, knots]: kriging with the shape as a drift. A response in proportion to the shape is carried exactly,
        and what is left goes straight between the knots."""
        shape, straight = np.interp(knots, self.doses, self.shape), linear_weights(knots, at)
        departure, centred = np.interp(at, self.doses, self.shape) - straight @ shape, shape - shape.mean()
        return straight + np.outer(departure, centred / max(centred @ centred, 1e-24))


def linear_weights(knots: np.ndarray, at: np.ndarray) -> np.ndarray:
    """[at, knots] of straight lines between the knots, level beyond them."""
    order = knots.argsort()
    return np.column_stack([np.interp(at, knots[order], order == place) for place in range(len(knots))])

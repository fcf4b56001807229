"""Bands of like doses. Each is an arm, named by a round dose near its middle."""

import math

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from pipcfr_cli.core import InputError
from pipcfr_cli.core.roles import Roles
from pipcfr_cli.encoding.levels import hash_clusters
from pipcfr_cli.encoding.rows import HashSample, scramble
from pipcfr_cli.tables import Batch, Table
from pipcfr_cli.tables.cells import parse_numbers

SAMPLED_DOSES = 50_000
MASS = 0.02  # of the rows: with so many at just the control's dose, they are a band of their own
MOST_BANDS, ROWS_A_BAND = 5, 250  # beside the control's
FEW_DOSES, FEWEST_BAND_ROWS = 8, 5  # a table with only so many doses gets a band for each
ROUNDING_SHARE = 0.25  # of a band's standard deviation, by which its name may miss its mean
FENCE = 3  # times the range of the middle 98% of doses, beyond which a dose counts as no further out
SAME_DOSE = 1e-6  # a relative difference that single precision may have made


class Bands(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    doses: list[float]  # by arm, the control first
    edges: list[float]  # rising; a band holds its upper edge
    arms: list[int]  # of the band below each edge, and of the one above the last
    exact_control: bool  # whether the control's arm is just the rows with its very dose
    fences: tuple[float, float]  # measured from the control's dose

    @property
    def labels(self) -> list[str]:
        return [np.format_float_positional(dose + 0.0, 7, fractional=False, trim="-") for dose in self.doses]

    def amounts(self, doses: np.ndarray) -> np.ndarray:
        """Measured from the control's dose."""
        return np.where(np.isclose(doses, self.doses[0], SAME_DOSE, 0), 0, doses - self.doses[0])

    def arm_of(self, doses: np.ndarray) -> np.ndarray:
        arms = np.array(self.arms)[np.searchsorted(self.edges, doses)]
        return np.where(self.exact_control & (self.amounts(doses) == 0), 0, arms)


def read_doses(batch: Batch, column: str) -> np.ndarray:
    """NaN where empty."""
    doses = batch.number(column)
    batch.check(column, ~np.isinf(doses), "is no dose. Correct or empty the cell.")
    return doses


def find_bands(table: Table, roles: Roles) -> Bands:
    sample, least = HashSample(SAMPLED_DOSES), np.inf
    for batch in table.batches([roles.T, *filter(None, [roles.cluster])]):
        doses = read_doses(batch, roles.T)
        given = ~np.isnan(doses)
        # A cluster counts once for each of its doses, or one large cluster could be a band.
        units = hash_clusters(batch, roles.cluster) + doses.view(np.uint64) if roles.cluster else batch.positions
        units, first = np.unique(units[given], return_index=True)
        sample.add(scramble(units, 0), doses[given][first])
        least = doses[given].min(initial=least)
    doses = np.sort(sample.values[np.unique(sample.hashes, return_index=True)[1]])
    if not len(doses) or doses[0] == doses[-1]:
        raise InputError(f"{table.name}: the dose {roles.T!r} does not vary. Give rows with different doses.")
    control = float(f"{least:.7g}") if roles.control is None else as_dose(roles.control, "control in the roles")
    if not least - SAME_DOSE * abs(least) <= control <= doses[-1] + SAME_DOSE * abs(doses[-1]):
        raise InputError(
            f"control in the roles: {control:g} is outside the doses of {table.name}, which run from {least:g} to "
            f"{doses[-1]:g}. Choose a dose to compare with in that range."
        )
    low, high = np.quantile(doses, [0.01, 0.99], method="nearest")
    reach = FENCE * ((high - low) or np.ptp(doses))
    fences = min(low - reach, control) - control, max(high + reach, control) - control
    doses = doses.clip(control + fences[0], control + fences[1])
    at_control = np.isclose(doses, control, SAME_DOSE, 0)
    exact = bool(at_control.sum() >= max(MASS * len(doses), FEWEST_BAND_ROWS))
    others = doses[~at_control] if exact else doses
    edges = _edges(others, int(np.clip(len(doses) // ROWS_A_BAND, 2, MOST_BANDS)) + (not exact))
    own = -1 if exact else int(edges.searchsorted(control))  # the band that holds the control
    members = np.split(others, others.searchsorted(edges, "right"))
    named = {band: _round_dose(each, control) for band, each in enumerate(members) if band != own}
    arms = [0 if band == own else 1 + list(named).index(band) for band in range(len(members))]
    return Bands(doses=[control, *named.values()], edges=edges.tolist(), arms=arms, exact_control=exact, fences=fences)


def as_dose(text: str | float, source: str) -> float:
    if math.isfinite(dose := parse_numbers(pl.Series([str(text)]), ".")[0][0]):
        return float(dose)
    raise InputError(f"{source}: {text!r} is no dose. Give a number such as 0.25.")


def _edges(ordered: np.ndarray, bands: int) -> np.ndarray:
    """Halfway between two doses, so that no band is empty."""
    distinct, counts = np.unique(ordered, return_counts=True)
    if len(distinct) > FEW_DOSES or counts.min() < FEWEST_BAND_ROWS:
        below = counts.cumsum()[:-1]
        cuts = {abs(below - len(ordered) * k / bands).argmin() for k in range(1, bands) if len(below)}
        return np.array([distinct[cut : cut + 2].mean() for cut in sorted(cuts)])
    return (distinct[1:] + distinct[:-1]) / 2


def _round_dose(members: np.ndarray, control: float) -> float:
    for digits in range(1, 8):
        dose = float(f"{members.mean():.{digits}g}")
        if abs(dose - members.mean()) <= ROUNDING_SHARE * members.std() and dose != control:
            break
    return dose

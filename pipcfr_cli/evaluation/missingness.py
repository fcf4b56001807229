"""Which columns of S show who lacks an outcome. Without them, no estimate can be corrected for those rows."""

import numpy as np
from scipy.special import ndtri

from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Store
from pipcfr_cli.engine.store import as_array

SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 10_000_000
FALSE_ALARMS = 0.01  # the share of tables in which a column is named though none matters
ROWS_A_COLUMN = 10  # of X, for the part that X explains to be taken out


def showing_who_is_missing(store: Store, study: Study) -> list[str]:
    """Those whose value or size goes with a missing outcome, in some arm or in all, beyond what X explains."""
    if not (store.missing_outcomes and store.shape.s):
        return []
    rows = store.sample(min(SAMPLE_ROWS, SAMPLE_CELLS // (store.shape.x + store.shape.s)))
    x, s, seen, arm = (as_array(field) for field in (rows.x, rows.s, rows.observed, rows.arm))
    products = [_products(x[arm == k], s[arm == k], seen[arm == k]) for k in np.unique(arm)]
    scores = np.array(
        [part.sum(0) / np.sqrt(np.square(part).sum(0) + 1e-6) for part in (*products, np.vstack(products))]
    )
    telling = (abs(scores) > -ndtri(FALSE_ALARMS / 2 / scores.size)).any(0).reshape(2, -1).any(0)
    return list(dict.fromkeys(study.s.features[index].source for index in np.flatnonzero(telling)))


def _products(x: np.ndarray, s: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """[rows, 2 * S's width]: what X leaves of being seen, times what it leaves of each feature of S and of its size."""
    known = np.column_stack([np.ones(len(x)), x if len(x) > ROWS_A_COLUMN * x.shape[1] else x[:, :0]])
    targets = np.column_stack([seen, s, abs(s)]).astype(float)
    left = targets - known @ np.linalg.lstsq(known, targets)[0]
    return left[:, :1] * left[:, 1:]

"""The studies of a yes-or-no treatment, in the groups over which leads are averaged."""

from inspect import signature
from pathlib import Path

import numpy as np

from studies import challenges, histories, planted, simulated, varied
from studies.study import Study, hold_out_first, hold_out_last

GROUPS = {
    "planted": (planted.wages, planted.clinic, planted.savings, planted.mailing, planted.school),
    "histories": (histories.music, histories.grocery, histories.wholesale, histories.cards),
    "informative": (
        simulated.shocks,
        simulated.surrogate,
        simulated.funnel,
        simulated.players,
        simulated.temporal,
        challenges.ihdp_long,
    ),
    "traps": (simulated.mediated, simulated.leak, simulated.junk, simulated.null),
    "challenges": (challenges.ihdp, challenges.acic, challenges.acic2017),
    "varied": (varied.curves, varied.spreads, varied.counts, varied.joint, varied.trial, varied.decoy),
}
STUDIES = {make.__name__: make for group in GROUPS.values() for make in group}


def draw(name: str, seed: int, data: Path) -> tuple[Study, Study]:
    """The training rows and the test rows."""
    make, rng = STUDIES[name], np.random.default_rng(seed)
    study = make(rng, data) if "data" in signature(make).parameters else make(rng)
    # Each study keeps the split on which its peers were recorded.
    split = hold_out_last if make in GROUPS["planted"] + GROUPS["varied"] else hold_out_first
    train, test = split(len(study.t), seed)
    return study.take(train), study.take(test)

"""Models whose program is written by hand, over the encoder of a real table."""

import numpy as np
import polars as pl

from pipcfr_cli.core.roles import load_roles
from pipcfr_cli.core.settings import Settings
from pipcfr_cli.encoding import survey
from pipcfr_cli.model.file import Card, Model
from pipcfr_cli.model.tracing import concatenate, trace
from pipcfr_cli.stats.results import Evaluation
from pipcfr_cli.tables import open_table


def model_of(table, *effects, y=None, **roles):
    """Each arm's effect is a function of encoded X [width, rows], in units of Y's scale. By default all of X counts."""
    effects = effects or [lambda x: np.random.default_rng(0).normal(size=(1, len(x))) @ x]
    arms, rows = len(effects) + 1, np.arange(len(table))
    whole = table.with_columns(arm=pl.Series(rows % arms), gain=pl.Series(np.sin(rows) if y is None else y))
    columns = [name for name in table.columns if name != roles.get("count")]
    study = survey(open_table(whole), load_roles({"X": columns, "T": "arm", "Y": "gain", "control": 0, **roles}))

    def program(x):
        zero = x[:0].sum(0)[None]
        outcomes = concatenate([zero, *(zero + effect(x) for effect in effects)])
        return {"outcomes": outcomes, "propensities": outcomes * 0 + 1 / arms}

    card = Card(settings=Settings(), study=study.outline(), summary=Evaluation(rows=len(table), arms={}))
    return Model(card, trace(program, study.x.width))

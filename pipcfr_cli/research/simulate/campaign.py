"""A shop sends a coupon. It wins back lapsed customers and app users, and costs money on regulars."""

from datetime import date

import numpy as np
import polars as pl

from pipcfr_cli.research.simulate.study import Scenario, Simulation, sigmoid, spans

ROWS = 5_000
LAUNCH = date(2025, 3, 1)
ROLES = {
    "X": ["age", "region", "has_app", "joined", "orders_last_year", "days_since_order"],
    "T": "offer",
    "S": ["visits_week*", "minutes_browsing", "searches", "coupon_views"],
    "Y": "spend_60d",
    "id": "customer",
    "control": "no offer",
}


def campaign(design: Scenario, rng: np.random.Generator) -> Simulation:
    return Simulation((customers(ids, design.noise, rng) for ids in spans(design.rows or ROWS)), ROLES)


def customers(ids: np.ndarray, noise: float, rng: np.random.Generator) -> pl.DataFrame:
    rows = len(ids)
    age = np.where(rng.random(rows) < 0.08, np.nan, rng.normal(42, 13, rows).clip(18, 85).round())
    region = rng.choice(["North", "South", "East", "West"], rows, p=[0.35, 0.3, 0.2, 0.15])
    has_app = rng.random(rows) < 0.4
    days_a_member = rng.integers(365, 2500, rows)
    orders = rng.poisson(rng.gamma(2, 2.5, rows))
    days_since_order = np.where(orders > 0, np.ceil(365 * rng.beta(1, orders + 1)), np.nan)

    lapsed = sigmoid((np.nan_to_num(days_since_order, nan=365) - 90) / 25)
    usual = 45 + 5 * np.sqrt(orders) + 8 * (region == "North") + days_a_member / 250 + np.nan_to_num(age - 42) / 4
    effect = 1 + 14 * lapsed + 9 * has_app - 8 * (orders >= 7)
    treated = rng.random(rows) < sigmoid(0.9 * lapsed - 0.3 - 0.4 * (region == "West"))

    # What a customer comes to need after the mailing is luck: X cannot foresee it, but S shows it.
    spread = 0.4 * noise
    need = rng.lognormal(-(spread**2) / 2, spread, rows)
    keenness = 1 + treated * effect / 20
    return pl.DataFrame(
        {
            "customer": "C" + pl.Series(ids + 1).cast(pl.String).str.zfill(6),
            "age": pl.Series(age, nan_to_null=True).cast(pl.Int64),
            "region": region,
            "has_app": has_app,
            "joined": np.datetime64(LAUNCH) - days_a_member,
            "orders_last_year": orders,
            "days_since_order": pl.Series(days_since_order, nan_to_null=True).cast(pl.Int64),
            "offer": np.where(treated, "coupon", "no offer"),
            "visits_week1": rng.poisson(4 * need * keenness),
            "visits_week2": rng.poisson(3 * need * keenness),
            "minutes_browsing": (30 * need * rng.lognormal(0, 0.12, rows)).round(1),
            "searches": rng.poisson(12 * need),
            "coupon_views": rng.poisson(3 * treated * keenness),
            "spend_60d": ((usual + treated * effect) * need * rng.gamma(50, 1 / 50, rows)).round(2),
            "mu0": usual.round(3),
            "mu1": (usual + effect).round(3),
        }
    )

"""A shop's studies of the other questions: spend that is still to come, a discount, an invitation, and churn."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from pipcfr_cli.research.simulate.study import Scenario, Simulation, sigmoid, spans

ROWS = 2_500
HISTORY = 4  # rows for each of the experiment's
HORIZON = 24  # months
SHOWN_DISCOUNT = 20  # percent: the dose whose effect is written as the truth
ROLES = {"X": ["age", "orders_last_year", "has_app"], "id": "customer"}


class Customers:
    def __init__(self, ids: np.ndarray, noise: float, rng: np.random.Generator) -> None:
        self.rows, self._rng = len(ids), rng
        age, orders, app = rng.integers(18, 80, self.rows), rng.poisson(rng.gamma(2, 2.5, self.rows)), self.coin(0.4)
        self._known = {"customer": ids + 1, "age": age, "orders_last_year": orders, "has_app": app}
        self.usual = 100 + 30 * np.sqrt(orders) + age / 2
        self.keenness = 0.3 + app + (orders < 3)  # how much any treatment moves them
        self.need = rng.normal(0, noise, self.rows)  # what X cannot foresee, but S shows

    def coin(self, probability: np.ndarray | float) -> np.ndarray:
        return self._rng.random(self.rows) < probability

    def about(self, mean: np.ndarray, spread: float) -> np.ndarray:
        return self._rng.normal(mean, spread).round(1)

    def frame(self, **columns: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame(self._known | columns)


Draw = Callable[[Customers], pl.DataFrame]


def _parts(draw: Draw, design: Scenario, rng: np.random.Generator, times: int = 1) -> Iterator[pl.DataFrame]:
    return (draw(Customers(ids, design.noise, rng)) for ids in spans(times * (design.rows or ROWS)))


def waiting(design: Scenario, rng: np.random.Generator) -> Simulation:
    """A welcome pack works only by raising early visits and spend. Last year's customers did not get it."""

    def draw(people: Customers, share: float) -> pl.DataFrame:
        given = people.coin(share)
        visits = people.about(10 + people.need + given * people.keenness, 1)
        early = people.about(people.usual / 4 + 3 * people.need + 2 * given, 3)
        year = people.about(people.usual + 12 * visits + 4 * early, 40)
        mu0 = 2 * people.usual + 120
        seen = {"visits_2w": visits, "spend_2w": early, "searches_2w": people.about(20 + 0 * visits + given, 4)}
        return people.frame(pack=given, **seen, spend_12m=year, mu0=mu0, mu1=mu0 + 12 * people.keenness + 8)

    roles = ROLES | {"T": "pack", "S": ["*_2w"], "Y": "spend_12m"}
    history = (part.drop("pack", "mu0", "mu1") for part in _parts(partial(draw, share=0), design, rng, HISTORY))
    return Simulation(_parts(partial(draw, share=0.5), design, rng), roles, history=history)


def discount(design: Scenario, rng: np.random.Generator) -> Simulation:
    """A quarter get none, small spenders get more, and the response levels off."""

    def draw(people: Customers) -> pl.DataFrame:
        percent = (30 * rng.beta(400 / people.usual, 2) * people.coin(0.75)).round(1)
        lift, shown = (-25 * people.keenness * np.expm1(-dose / 10) for dose in (percent, SHOWN_DISCOUNT))
        visits, spend = (
            people.about(8 + people.need + lift / 8, 1),
            people.about(people.usual + lift + 20 * people.need, 10),
        )
        return people.frame(discount=percent, visits=visits, spend=spend, mu0=people.usual, mu1=people.usual + shown)

    return Simulation(_parts(draw, design, rng), ROLES | {"T": "discount", "S": ["visits"], "Y": "spend", "dose": True})


def invitation(design: Scenario, rng: np.random.Generator) -> Simulation:
    """To a loyalty club. Those who need more join more readily, and a few join uninvited."""

    def draw(people: Customers) -> pl.DataFrame:
        invited, lift = people.coin(0.5), 15 * people.keenness
        joined = people.coin(sigmoid(people.need - 2.5 + 3 * invited))
        visits = people.about(8 + people.need + joined * lift / 8, 1)
        spend = people.about(people.usual + joined * lift + 20 * people.need, 10)
        return people.frame(
            invited=invited, joined=joined, visits=visits, spend=spend, mu0=people.usual, mu1=people.usual + lift
        )

    roles = ROLES | {"T": "invited", "S": ["visits"], "Y": "spend", "uptake": "joined"}
    return Simulation(_parts(draw, design, rng), roles)


def churn(design: Scenario, rng: np.random.Generator) -> Simulation:
    """A call keeps subscribers longer. Those who signed up lately have been followed for only a few months."""

    def draw(people: Customers) -> pl.DataFrame:
        called, means = people.coin(0.5), people.usual / 12 * np.exp(0.4 * np.outer([0, 1], people.keenness))
        leaves, followed = rng.exponential(np.where(called, means[1], means[0])), rng.uniform(3, 48, people.rows)
        logins = people.about(8 + 2 * called * people.keenness + people.need, 1)
        mu0, mu1 = -means * np.expm1(-HORIZON / means)
        months, left = np.minimum(leaves, followed).round(1), leaves <= followed
        return people.frame(called=called, logins=logins, months=months, left=left, mu0=mu0, mu1=mu1)

    roles = ROLES | {"T": "called", "S": ["logins"], "Y": "months", "event": "left", "horizon": HORIZON}
    return Simulation(_parts(draw, design, rng), roles)

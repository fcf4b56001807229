import numpy as np
import pytest

from pipcfr_cli.stats.ranking import Ranking
from pipcfr_cli.stats.tally import Tally, interval

SCORES = [4, -1, 2, 0, 3, -2]


def measure(effect, score, weight=None, cluster=None, fold=None, sample=None):
    effect, score, rows = np.array(effect, float), np.array(score, float), len(effect)
    weight = np.ones(rows) if weight is None else weight
    cluster = np.arange(rows) if cluster is None else cluster
    fold = np.zeros(rows, int) if fold is None else fold
    ranking = Ranking(effect[:sample], fold[:sample], fold.max() + 1, 1e-9)
    for part in np.array_split(np.arange(rows), 3):
        ranking.add(effect[part], fold[part], cluster[part], weight[part], score[part])
    return ranking.measure()


def by_definition(effect, score, weight):
    order = np.argsort(-effect)
    so_far = weight[order].cumsum()
    toc = (weight * score)[order].cumsum() / so_far - np.average(score, weights=weight)
    return [np.average(curve, weights=weight[order]) for curve in (toc, toc * so_far / so_far[-1])]


def width(found):
    return found.high - found.low


@pytest.mark.parametrize(
    ("effect", "autoc", "qini"),
    [([6, 5, 4, 3, 2, 1], 0.836111, 0.277778), ([3, 3, 2, 2, 2, 1], 0.456481, 0.236111), ([1] * 6, 0, 0)],
)
def test_the_documented_values_in_any_row_order(effect, autoc, qini):
    for order in ([0, 1, 2, 3, 4, 5], [4, 1, 5, 0, 3, 2]):
        ranks = measure(np.take(effect, order), np.take(SCORES, order))
        assert (ranks.autoc.estimate, ranks.qini.estimate) == pytest.approx((autoc, qini), abs=1e-6)


@pytest.mark.parametrize(("rows", "sample", "tolerance"), [(900, None, 1e-9), (60_000, 5_000, 3e-3)])
def test_bins_agree_with_a_full_sort_under_weights(rows, sample, tolerance):
    rng = np.random.default_rng(0)
    effect, weight = rng.normal(size=rows), rng.uniform(0.2, 3, rows)
    score = effect + 3 * rng.normal(size=rows)
    ranks = measure(effect, score, weight, sample=sample)
    assert [ranks.autoc.estimate, ranks.qini.estimate] == pytest.approx(
        by_definition(effect, score, weight), abs=tolerance
    )


def test_the_half_sample_error_is_that_of_a_random_ranking():
    rng = np.random.default_rng(1)
    ranks = measure(rng.normal(size=10_000), rng.normal(size=10_000))
    assert width(ranks.autoc) / 3.92 == pytest.approx(0.01, rel=0.15)  # AUTOC's rank weights have variance 1


def test_a_level_that_differs_between_folds_is_no_ranking():
    fold = np.arange(500) % 5
    assert measure(fold, -fold, fold=fold).autoc.estimate == pytest.approx(0, abs=1e-12)


def test_copies_of_a_row_in_one_cluster_add_no_certainty():
    rng = np.random.default_rng(2)
    effect, score = np.repeat(rng.normal(size=(2, 300)), 9, axis=1)
    apart, together = (
        measure(effect, score, cluster=rng.permutation(2700)),
        measure(effect, score, cluster=np.arange(2700) // 9),
    )
    assert width(together.autoc) / width(apart.autoc) == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize(("freedom", "quantile"), [(1, 12.706), (4, 2.776), (7, 2.365), (15, 2.131), (100, 1.984)])
def test_student_quantiles(freedom, quantile):
    assert interval(0, 1, freedom).high == pytest.approx(quantile, rel=0.005)


def test_the_jackknife_of_a_mean_is_students_interval():
    values, tally = np.array([1.0, 2, 3, 4, 5]), Tally()
    tally.add(np.arange(5), weight=np.ones(5), y=values)
    assert tally.mean("y").high == pytest.approx(3 + 2.776 * values.std(ddof=1) / 5**0.5, rel=0.005)


def test_one_cluster_gives_no_interval():
    tally = Tally()
    tally.add(np.zeros(5, int), weight=np.ones(5), y=np.arange(5.0))
    assert tally.mean("y") is None


def test_a_process_with_no_rows_still_joins_every_sum():
    busy, idle = Tally(), Tally()
    busy.add(np.arange(5), weight=np.ones(5), y=np.arange(5.0))
    sent = []
    busy.pool(lambda sums: sent.append(sums) or [sums, {}])
    idle.pool(lambda sums: [sent[0], sums])
    assert idle.mean("y") == busy.mean("y") and busy.mean("y").estimate == 2

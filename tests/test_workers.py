"""Chunks side by side: the same results in the same order, and torch's threads as they were."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from polars.testing import assert_frame_equal

from pipcfr_cli import predict, train
from pipcfr_cli.engine import store
from pipcfr_cli.engine.team import alone


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_work_comes_back_in_order_from_single_threaded_workers_that_may_nest(two_threads):
    drawn = []

    def work(item):
        return sum(team.map(abs, [item, -item])), torch.get_num_threads(), threading.current_thread()

    with alone("cpu") as team:
        results = team.map(work, (drawn.append(item) or item for item in range(50)))
        first = next(results)
        assert len(drawn) <= 4
        sums, threads, places = zip(first, *results, strict=True)
        with pytest.raises(ZeroDivisionError):
            list(team.map(lambda item: 1 / item, [2, 1, 0]))
    assert sums == tuple(range(0, 100, 2)) and set(threads) == {1} and threading.current_thread() not in places
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


def test_workers_train_the_model_that_one_thread_does(two_threads, monkeypatch, sample_data):
    monkeypatch.setitem(store.CHUNK_ROWS, "cpu", 300)

    def predictions():
        model = train(sample_data / "test.csv", sample_data / "roles.yaml", epochs=1)
        return predict(sample_data / "new.csv", model).select("ite", "ite_low")

    side_by_side = predictions()
    monkeypatch.setattr("pipcfr_cli.engine.workers.MAX_WORKERS", 1)
    assert_frame_equal(side_by_side, predictions(), abs_tol=0.05)

import os
import threading
from itertools import count, islice

import pytest

from edgecc.base.parallel import cores, in_parallel


@pytest.mark.parametrize(("asked", "expected"), [("1", 1), ("3,2", 3), ("64", 8), ("0", 8), ("many", 8), ("", 8)])
def test_omp_num_threads_can_only_lower_the_cores(asked, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert cores() == expected


def test_results_come_in_order_though_the_first_finishes_last():
    second_is_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_is_done.wait(30)
        second_is_done.set()
        return item

    assert list(in_parallel(work, range(6), threads=2)) == list(range(6))


def test_items_are_drawn_only_a_little_ahead():
    items = count()
    assert list(islice(in_parallel(abs, items, threads=3), 2)) == [0, 1]
    assert next(items) <= 6


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(in_parallel(lambda item: 1 / item, [1, 0, 2], threads=2))

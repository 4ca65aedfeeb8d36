import os
import threading
import time

import pytest

from agriuq import threads
from agriuq.environment import sleeping_threads


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_map_ahead_keeps_the_order_and_takes_few_items_ahead(workers):
    taken = []

    def slow_square(number):
        time.sleep(0.002 * (number % 3))
        return number**2

    items = (taken.append(number) or number for number in range(12))
    for number, result in enumerate(threads.map_ahead(slow_square, items, workers)):
        assert result == number**2 and len(taken) <= number + 1 + workers
    assert number == 11


def test_map_ahead_raises_a_threads_error_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(threads.map_ahead(lambda number: 1 / number, range(-3, 30), 2))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("variable", "expected"), [("3", 3), ("0", 1), ("", 7), ("4,2", 7)])
def test_omp_num_threads_limits_the_threads(variable, expected, monkeypatch):
    monkeypatch.setattr(threads, "available_cores", lambda: 7)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert threads.thread_count() == expected


@pytest.mark.parametrize("own", [{}, {"OMP_WAIT_POLICY": "active"}, {"GOMP_SPINCOUNT": "9"}])
def test_threads_spin_briefly_unless_the_user_has_chosen(own, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(own))
    with sleeping_threads():
        spins = os.environ.get("GOMP_SPINCOUNT")
    assert spins == own.get("GOMP_SPINCOUNT") if own else int(spins) < 300_000
    assert os.environ == own

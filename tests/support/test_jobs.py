import os

import pytest

from accy.support.diagnostics import Error
from accy.support.jobs import WorkerDied, workers


def square(number):
    if number == 3:
        os.kill(os.getpid(), 9)
    if number < 0:
        raise Error("negative", notes=["a note"])
    return number * number


def test_answers_come_in_order_and_a_death_is_put_down_to_its_job():
    with workers(2, None) as pool:
        answers = list(pool.map(square, range(7)))
    assert isinstance(answers.pop(3), WorkerDied) and answers == [0, 1, 4, 16, 25, 36]


def test_an_error_arrives_whole():
    with workers(1, None) as pool, pytest.raises(Error, match="negative\nnote: a note"):
        list(pool.map(square, [1, -1]))

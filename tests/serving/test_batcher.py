"""The queue, with a function that records its batches."""

import contextlib
import threading

import pytest

from emojax.serving.batcher import Batcher
from tests.support.serving import TIMEOUT_SECONDS

BATCH_SIZE = 3


class RecordingBatcher(Batcher):
    """Has one worker, which inverts numbers. Its first batch, of the number 1, runs until `resume` is set."""

    def __init__(self):
        self.batches = []
        self.resume = threading.Event()
        self._started = threading.Event()
        super().__init__(lambda numbers: range(len(numbers))[:BATCH_SIZE], self.invert_numbers, BATCH_SIZE, 1)
        self.submit_item(1)
        assert self._started.wait(TIMEOUT_SECONDS)

    def invert_numbers(self, numbers):
        self._started.set()
        assert self.resume.wait(TIMEOUT_SECONDS)
        self.batches.append(numbers)
        return [1 / number for number in numbers]


@pytest.fixture
def batcher():
    with contextlib.closing(RecordingBatcher()) as batcher:
        yield batcher
        batcher.resume.set()


def test_close_runs_the_waiting_items_in_order_except_canceled_ones(batcher):
    futures = {number: batcher.submit_item(number) for number in range(2, 7)}
    assert futures.pop(3).cancel()
    batcher.resume.set()
    batcher.close()
    assert batcher.batches == [[1], [2, 4, 5], [6]]
    assert [future.result(0) for future in futures.values()] == [1 / 2, 1 / 4, 1 / 5, 1 / 6]


def test_exception_fails_only_its_own_batch(batcher):
    *failed_futures, last_future = map(batcher.submit_item, [2, 0, 3, 4])
    batcher.resume.set()
    assert last_future.result(TIMEOUT_SECONDS) == 1 / 4
    assert [type(future.exception()) for future in failed_futures] == [ZeroDivisionError] * BATCH_SIZE

"""A queue whose worker threads run the waiting items in batches."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

MAX_WAIT_FRACTION = 0.25
"""After a batch, its worker waits for at most this fraction of the batch's duration for as many new items."""


class Batcher[Item, Result]:
    """Runs items in batches, oldest first. An item that arrives at an idle server starts at once.

    The caller bounds the number of items.
    """

    def __init__(
        self,
        select_batch: Callable[[Sequence[Item]], Sequence[int]],
        run_batch: Callable[[Sequence[Item]], Sequence[Result]],
        full_batch_size: int,
        worker_count: int,
    ) -> None:
        """Starts the worker threads.

        Args:
            select_batch: Returns the indices of the waiting items that form the next batch, including 0.
            run_batch: Returns one result for each item of a batch. If it raises, each item gets that exception.
            full_batch_size: The number of waiting items from which a worker never waits for more.
            worker_count: The number of batches that run concurrently.
        """
        self._select_batch = select_batch
        self._run_batch = run_batch
        self._full_batch_size = full_batch_size
        self._queue = dict[Future[Result], Item]()
        self._condition = threading.Condition()
        self._is_closed = False
        self._workers = [threading.Thread(target=self._run_worker, daemon=True) for _ in range(worker_count)]
        for worker in self._workers:
            worker.start()

    def submit_item(self, item: Item) -> Future[Result]:
        """Queues `item`, and returns the future of its result. Canceling that removes a waiting item."""
        future = Future[Result]()
        future.add_done_callback(self._remove_from_queue)
        with self._condition:
            self._queue[future] = item
            self._condition.notify_all()
        return future

    def close(self) -> None:
        """Runs the waiting items, and then stops the workers."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for worker in self._workers:
            worker.join()

    def _remove_from_queue(self, future: Future[Result]) -> None:
        with self._condition:
            self._queue.pop(future, None)

    def _run_worker(self) -> None:
        while batch := self._take_batch():
            start_time = time.monotonic()
            self._complete_futures(batch)
            # The clients of a batch tend to send their next requests together. The first should not run alone.
            self._wait_for_new_items(len(batch), MAX_WAIT_FRACTION * (time.monotonic() - start_time))

    def _wait_for_new_items(self, item_count: int, timeout_seconds: float) -> None:
        with self._condition:
            expected_count = min(len(self._queue) + item_count, self._full_batch_size)
            self._condition.wait_for(lambda: len(self._queue) >= expected_count or self._is_closed, timeout_seconds)

    def _take_batch(self) -> dict[Future[Result], Item]:
        """Blocks until there is a batch, and marks its futures as running. It is empty only after `close`."""
        with self._condition:
            batch = dict[Future[Result], Item]()
            while not batch:
                self._condition.wait_for(lambda: self._queue or self._is_closed)
                if not self._queue:
                    break
                futures = list(self._queue)
                for index in self._select_batch(list(self._queue.values())):
                    item = self._queue.pop(futures[index])
                    if futures[index].set_running_or_notify_cancel():
                        batch[futures[index]] = item
            return batch

    def _complete_futures(self, batch: dict[Future[Result], Item]) -> None:
        try:
            results = self._run_batch(list(batch.values()))
        except Exception as error:
            for future in batch:
                future.set_exception(error)
        else:
            for future, result in zip(batch, results, strict=True):
                future.set_result(result)

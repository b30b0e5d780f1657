"""Length buckets, and the deterministic order in which training receives its batches."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from emojax.data.examples import NO_EXAMPLE, BatchShape, Examples

MIN_BATCHES_PER_BUCKET = 8
"""Each bucket needs its own compiled executable, which costs more than it saves on fewer batches than this."""

_STEP_COSTS = (1, 3)
"""The relative cost of one context position and one reply position: a decoder step costs about three encoder steps."""

type IndexBatch = tuple[Int[np.ndarray, " B"], BatchShape]
"""The example indices of one batch, and the shape to which it is padded."""


class Bucket(NamedTuple):
    """A group of examples of similar lengths, which are all padded to one shape."""

    shape: BatchShape  # the smallest shape that holds every example of the group
    example_indices: Int[np.ndarray, " N"]


class _Partition(NamedTuple):
    """A way to divide a group of examples in two. Tuple comparison ranks by `saved_cost`; the rest breaks ties."""

    saved_cost: int
    max_length: int  # the shorter part holds the examples up to this length
    axis: int  # 0 for the context length, 1 for the reply length
    group_index: int


def build_buckets(examples: Examples, max_bucket_count: int, min_size: int) -> list[Bucket]:
    """Groups examples by length, by repeatedly dividing the group where that saves the most padding.

    Args:
        examples: The examples to group.
        max_bucket_count: The most buckets to return.
        min_size: The fewest examples that a division may leave in either part.

    Returns:
        Buckets that together hold each example once.
    """
    lengths = np.stack([examples.context_length, examples.reply_length + 1], axis=1)
    groups = [np.arange(len(examples))]
    while len(groups) < max_bucket_count:
        partition = max(
            _Partition(*_find_best_threshold(lengths[group, axis], step_cost, min_size), axis, group_index)
            for group_index, group in enumerate(groups)
            for axis, step_cost in enumerate(_STEP_COSTS)
        )
        if partition.saved_cost <= 0:
            break
        group = groups[partition.group_index]
        short_mask = lengths[group, partition.axis] <= partition.max_length
        groups[partition.group_index] = group[short_mask]
        groups.insert(partition.group_index + 1, group[~short_mask])
    return [Bucket(BatchShape(*lengths[group].max(axis=0).tolist()), group) for group in groups]


def _find_best_threshold(lengths: Int[np.ndarray, " N"], step_cost: int, min_size: int) -> tuple[int, int]:
    """Returns the largest cost saved by padding the examples up to a threshold separately, and that threshold."""
    short_counts = np.bincount(lengths).cumsum()  # indexed by threshold
    max_length = len(short_counts) - 1
    saved_costs = step_cost * short_counts * (max_length - np.arange(max_length + 1))
    saved_costs[np.minimum(short_counts, len(lengths) - short_counts) < min_size] = 0
    return int(saved_costs.max()), int(saved_costs.argmax())


def split_into_batches(
    example_indices: Int[np.ndarray, " N"], batch_size: int, multiple: int = 1
) -> Int[np.ndarray, "batches B"]:
    """Splits `example_indices` into batches, in order.

    Args:
        example_indices: The examples to split.
        batch_size: The number of examples in each batch. The last batch is padded with `NO_EXAMPLE`.
        multiple: Each batch is padded further to a multiple of this, such as the device count.

    Returns:
        One row of example indices for each batch.
    """
    padded_indices = np.pad(example_indices, (0, -len(example_indices) % batch_size), constant_values=NO_EXAMPLE)
    batches = padded_indices.reshape(-1, batch_size)
    return np.pad(batches, ((0, 0), (0, -batch_size % multiple)), constant_values=NO_EXAMPLE)


class BucketBatchSampler:
    """Selects the batch of each training step from the seed and the step alone, so that training resumes exactly.

    An epoch samples as many examples as the split has. A label with n examples is sampled in proportion to
    n ** (1 - balance), so with `balance` 0 an epoch holds every example once.

    Attributes:
        buckets: The length buckets. Each batch comes from one of them.
        steps_per_epoch: The number of batches in an epoch.
    """

    def __init__(self, examples: Examples, batch_size: int, max_bucket_count: int, balance: float, seed: int) -> None:
        self.buckets = build_buckets(examples, max_bucket_count, MIN_BATCHES_PER_BUCKET * batch_size)
        self._batch_size = batch_size
        self._seed = seed

        label_counts = np.bincount(examples.emotion)
        weights = label_counts[examples.emotion] ** -float(balance)
        self._weights: Float[np.ndarray, " N"] = weights / weights.mean()
        self._sample_counts = [max(1, round(self._weights[bucket.example_indices].sum())) for bucket in self.buckets]
        self.steps_per_epoch = sum(math.ceil(sample_count / batch_size) for sample_count in self._sample_counts)

    def iterate_batches(self, first_step: int, multiple: int = 1) -> Iterator[IndexBatch]:
        """Returns an endless iterator over batches.

        Args:
            first_step: The zero-based step of the first batch.
            multiple: Each batch is padded with `NO_EXAMPLE` to a multiple of this many rows.

        Returns:
            The example indices and the padded shape of each step's batch.
        """
        first_epoch, skipped_count = divmod(first_step, self.steps_per_epoch)
        epochs = (self._sample_epoch(epoch, multiple) for epoch in itertools.count(first_epoch))
        return itertools.islice(itertools.chain.from_iterable(epochs), skipped_count, None)

    def _sample_epoch(self, epoch: int, multiple: int) -> list[IndexBatch]:
        rng = np.random.default_rng([self._seed, epoch])
        batches: list[IndexBatch] = []
        for bucket, sample_count in zip(self.buckets, self._sample_counts, strict=True):
            sampled_indices = self._sample_examples(bucket, sample_count, rng)
            for example_indices in split_into_batches(sampled_indices, self._batch_size, multiple):
                batches.append((example_indices, bucket.shape))
        return [batches[index] for index in rng.permutation(len(batches))]

    def _sample_examples(self, bucket: Bucket, sample_count: int, rng: np.random.Generator) -> Int[np.ndarray, " _"]:
        """Samples systematically: each example occurs its expected number of times, rounded up or down."""
        shuffled_indices = rng.permutation(bucket.example_indices)
        cumulative_weights = self._weights[shuffled_indices].cumsum()
        sample_points = (np.arange(sample_count) + 0.5) * cumulative_weights[-1] / sample_count
        return rng.permutation(shuffled_indices[np.searchsorted(cumulative_weights, sample_points)])

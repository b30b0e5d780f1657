"""Length buckets and the batch sampler."""

import collections
import itertools

import numpy as np
import pytest

from emojax.data.buckets import BucketBatchSampler
from emojax.data.examples import NO_EXAMPLE
from tests.support import tiny

EXAMPLE_COUNT = 400
RARE_LABEL_INTERVAL = 10
BALANCES = [0, 0.5, 1]


@pytest.fixture(scope="module")
def examples():
    """Examples of varied lengths, of which every tenth has the rare label."""
    rows = []
    for index in range(EXAMPLE_COUNT):
        context = ["i " * (1 + index % 7)]
        reply = "it " * (1 + index % 11)
        rows.append((context, reply, "happy" if index % RARE_LABEL_INTERVAL else "anger"))
    return tiny.build_examples(rows)


def build_sampler(examples, balance):
    return BucketBatchSampler(examples, batch_size=5, max_bucket_count=3, balance=balance, seed=0)


def sample_batches(sampler, epoch_count):
    return list(itertools.islice(sampler.iterate_batches(0, multiple=4), epoch_count * sampler.steps_per_epoch))


def count_epoch_samples(sampler):
    """Returns how often each example occurs in the first epoch."""
    indices = np.concatenate([batch_indices for batch_indices, _ in sample_batches(sampler, epoch_count=1)])
    return collections.Counter(indices[indices != NO_EXAMPLE].tolist())


@pytest.mark.parametrize("balance", BALANCES)
def test_sampler_yields_padded_batches_that_fit_their_bucket(examples, balance):
    batches = sample_batches(build_sampler(examples, balance), epoch_count=2)
    for padded_indices, shape in batches:
        example_indices = padded_indices[padded_indices != NO_EXAMPLE]
        assert len(padded_indices) == 8
        assert 0 < len(example_indices) <= 5
        assert examples.context_length[example_indices].max() <= shape.context_length
        assert examples.reply_length[example_indices].max() < shape.reply_length
    assert len({shape for _, shape in batches}) == 3


@pytest.mark.parametrize(("balance", "expected_count"), [(0, 40), (0.5, 100), (1, 200)])
def test_sampler_oversamples_rare_label_according_to_balance(examples, balance, expected_count):
    sample_counts = count_epoch_samples(build_sampler(examples, balance))
    rare_count = sum(count for index, count in sample_counts.items() if index % RARE_LABEL_INTERVAL == 0)
    assert rare_count == pytest.approx(expected_count, abs=8)


def test_sampler_yields_each_example_once_per_epoch_when_balance_is_zero(examples):
    assert count_epoch_samples(build_sampler(examples, balance=0)) == collections.Counter(range(EXAMPLE_COUNT))


@pytest.mark.parametrize("balance", BALANCES)
def test_iterate_batches_yields_same_batch_when_started_at_later_step(examples, balance):
    sampler = build_sampler(examples, balance)
    step = sampler.steps_per_epoch + 3
    expected_indices, _ = sample_batches(sampler, epoch_count=2)[step]
    actual_indices, _ = next(sampler.iterate_batches(step, multiple=4))
    np.testing.assert_array_equal(actual_indices, expected_indices)

"""Builds the inputs of each step. Every host computes the same example indices, and loads only its own rows."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int

from emojax.data.buckets import BucketBatchSampler, split_into_batches
from emojax.data.corpus import Corpus
from emojax.data.examples import NO_EXAMPLE, BatchShape, Examples
from emojax.models.family import Family
from emojax.ops.array_types import PyTree
from emojax.runs.run_directory import RunDirectory
from emojax.runtime.sharding import get_local_rows, get_replicated_sharding, shard_batch
from emojax.training.step import StepParameters

StepInputs = tuple[PyTree, PyTree, StepParameters]
"""A step's arguments after the state: the features and the example indices, both on the devices, and the scalars."""

VALIDATION_STEP = 0
"""The step number from which every validation derives its random keys. Training steps are numbered from 1."""
PREFETCH_GROUP_SIZE = 8
"""The number of items per prefetch task. Passing a task between threads costs about as much as one small batch."""

_SHAPE_LOOKAHEAD_EPOCHS = 2
"""Each epoch has a batch of every shape, and any two epochs' worth of steps contain a complete epoch."""


class InputPipeline:
    """The training and validation inputs of one run, as deterministic functions of the step."""

    def __init__(
        self, run: RunDirectory, family: Family, corpus: Corpus, sampler: BucketBatchSampler, mesh: Mesh
    ) -> None:
        """Initializes the pipeline.

        Args:
            run: The settings, vocabulary and schedule.
            family: The model, which converts each batch to its features.
            corpus: The training and validation examples.
            sampler: The order of the training examples.
            mesh: The devices over which each batch is sharded.
        """
        self._run = run
        self._family = family
        self._corpus = corpus
        self._sampler = sampler
        self._mesh = mesh
        # Batches are padded so that every microbatch on every device has the same number of rows.
        self._row_multiple = mesh.size * run.settings.accumulate
        # For these small arrays, a compiled identity takes a fifth of the host time of `jax.device_put`.
        self._copy_to_device = jax.jit(lambda inputs: inputs, out_shardings=get_replicated_sharding(mesh))
        valid_indices = corpus.valid.select_evenly_spaced(run.settings.valid_examples)
        self._valid_batches = split_into_batches(valid_indices, run.settings.batch_size, self._row_multiple)

    def iterate_train_inputs(self, step_range: range) -> Iterator[tuple[int, BatchShape, StepInputs]]:
        """Yields each step of `step_range`, with its batch shape and its inputs."""
        batches = self._sampler.iterate_batches(step_range[0] - 1, self._row_multiple)
        for step, (example_indices, shape) in zip(step_range, batches, strict=False):
            yield step, shape, self._build_inputs(self._corpus.train, example_indices, shape, step)

    def iterate_valid_inputs(self) -> Iterator[StepInputs]:
        """Yields the validation batches, with the same examples and random keys on every call."""
        shape = self._corpus.valid.compute_max_shape()
        for example_indices in self._valid_batches:
            yield self._build_inputs(self._corpus.valid, example_indices, shape, VALIDATION_STEP)

    def make_dummy_inputs(self, step_range: range) -> dict[BatchShape, StepInputs]:
        """Returns a batch of padding for each batch shape that occurs in `step_range`, to compile with."""
        lookahead_step_count = min(len(step_range), _SHAPE_LOOKAHEAD_EPOCHS * self._sampler.steps_per_epoch)
        batches = itertools.islice(self._sampler.iterate_batches(step_range[0] - 1), lookahead_step_count)
        shapes = sorted({shape for _, shape in batches})
        padding_indices = np.full_like(self._valid_batches[0], NO_EXAMPLE)
        return {
            shape: self._build_inputs(self._corpus.train, padding_indices, shape, VALIDATION_STEP) for shape in shapes
        }

    def _build_inputs(
        self, examples: Examples, example_indices: Int[np.ndarray, " B"], shape: BatchShape, step: int
    ) -> StepInputs:
        batch = examples.build_batch(get_local_rows(example_indices, self._mesh), shape, len(self._run.vocabulary))
        features, sharded_indices = shard_batch((self._family.features(batch), batch.number), self._mesh)
        inputs = (features, sharded_indices, self._build_step_parameters(step))
        return inputs if self._mesh.size > 1 else self._copy_to_device(inputs)

    def _build_step_parameters(self, step: int) -> StepParameters:
        schedule = self._run.schedule
        is_validation = step == VALIDATION_STEP
        return StepParameters(
            seed=np.int32(self._run.settings.seed),
            step=np.int32(step),
            learning_rate=np.float32(0 if is_validation else schedule.get_learning_rate(step)),
            kl_weight=np.float32(1 if is_validation else schedule.get_kl_weight(step)),
        )


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yields `items`, while another thread produces the next `PREFETCH_GROUP_SIZE` of them."""

    def produce_group() -> list[Item]:
        return list(itertools.islice(items, PREFETCH_GROUP_SIZE))

    with ThreadPoolExecutor(max_workers=1) as executor:
        next_group = executor.submit(produce_group)
        while group := next_group.result():
            next_group = executor.submit(produce_group)
            yield from group

"""The training and validation steps. Each is the same data-parallel program on one CPU and on many hosts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from emojax.models.family import Family, Phase, Total, Update, replace_trainable_params, select_trainable_params
from emojax.ops.array_types import PyTree
from emojax.ops.rng import make_example_keys, make_shared_key
from emojax.runtime.sharding import BATCH_AXIS, BATCH_SHARDED_SPEC, REPLICATED_SPEC, shard_map_over_batch
from emojax.training.metric_sums import StepMetrics

_INPUT_SPECS = (REPLICATED_SPEC, BATCH_SHARDED_SPEC, BATCH_SHARDED_SPEC, REPLICATED_SPEC)
"""The shardings of a step's state or parameters, features, example indices and `StepParameters`."""


class TrainState(NamedTuple):
    """The arrays that a training step updates."""

    params: PyTree  # the model's parameters
    optimizer: PyTree  # the Optax state, or None before the first phase starts


class StepParameters(NamedTuple):
    """The scalar inputs of a step, as NumPy scalars or JAX arrays. A new value causes no recompilation."""

    seed: Int[Any, ""]  # with `step`, it determines all random keys
    step: Int[Any, ""]
    learning_rate: Float[Any, ""]
    kl_weight: Float[Any, ""]


def make_train_step(
    family: Family, phase: Phase, optimizer: optax.GradientTransformation, mesh: Mesh, microbatch_count: int = 1
) -> jax.stages.Wrapped:
    """Builds the training step. If its loss or gradient is not finite, the step leaves the state unchanged.

    Args:
        family: The model.
        phase: The phase whose objective is minimized.
        optimizer: From `make_optimizer`.
        mesh: The devices over which the batch is sharded.
        microbatch_count: The number of microbatches over which each device accumulates its gradient.

    Returns:
        The jitted `step(state, features, example_indices, step_parameters) -> (state, metrics)`, which donates `state`.
    """

    def step(
        state: TrainState, features: PyTree, example_indices: Int[Array, " B"], step_parameters: StepParameters
    ) -> tuple[TrainState, StepMetrics]:
        update = Update(make_shared_key(step_parameters.seed, step_parameters.step), step_parameters.kl_weight)

        def compute_objective(
            trainable_params: PyTree, features: PyTree, example_indices: Int[Array, " B"]
        ) -> tuple[Float[Array, ""], dict[str, Total]]:
            keys = make_example_keys(step_parameters.seed, step_parameters.step, example_indices)
            params = replace_trainable_params(state.params, trainable_params)
            totals = family.loss(params, features, keys, phase, update)
            return totals["objective"].sum, totals

        trainable_state = state._replace(params=select_trainable_params(state.params))
        # Each device differentiates the sum over its own rows, so one all-reduce is the only communication.
        compute_gradients = functools.partial(jax.grad(compute_objective, has_aux=True), trainable_state.params)
        local_sums = _accumulate_microbatches(compute_gradients, microbatch_count, features, example_indices)
        gradient_sums, totals = _sum_across_devices(local_sums)
        gradients = optax.tree.scale(1 / totals["objective"].weight, gradient_sums)
        is_finite = jnp.isfinite(optax.tree.norm(gradients) + sum(total.sum for total in totals.values()))

        updates, optimizer_state = optimizer.update(gradients, state.optimizer, trainable_state.params)
        params = optax.tree.add_scale(trainable_state.params, -step_parameters.learning_rate, updates)
        new_state = optax.tree.where(is_finite, TrainState(params, optimizer_state), trainable_state)
        new_state = new_state._replace(params=replace_trainable_params(state.params, new_state.params))
        return new_state, StepMetrics.from_totals(totals, is_finite)

    return jax.jit(shard_map_over_batch(step, mesh, _INPUT_SPECS, REPLICATED_SPEC), donate_argnums=0)


def make_valid_step(family: Family, phase: Phase, mesh: Mesh, microbatch_count: int = 1) -> jax.stages.Wrapped:
    """Builds the validation step, which computes the losses without dropout.

    Args:
        family: The model.
        phase: The phase whose losses are computed.
        mesh: The devices over which the batch is sharded.
        microbatch_count: The number of microbatches into which each device splits its rows.

    Returns:
        The jitted `step(params, features, example_indices, step_parameters) -> totals`.
    """

    def step(
        params: PyTree, features: PyTree, example_indices: Int[Array, " B"], step_parameters: StepParameters
    ) -> dict[str, Total]:
        def compute_totals(features: PyTree, example_indices: Int[Array, " B"]) -> dict[str, Total]:
            keys = make_example_keys(step_parameters.seed, step_parameters.step, example_indices)
            return family.loss(params, features, keys, phase, None)

        local_totals = _accumulate_microbatches(compute_totals, microbatch_count, features, example_indices)
        return _sum_across_devices(local_totals)

    return jax.jit(shard_map_over_batch(step, mesh, _INPUT_SPECS, REPLICATED_SPEC))


def _accumulate_microbatches(function: Callable[..., PyTree], microbatch_count: int, *batch: PyTree) -> PyTree:
    """Splits the rows of `batch` into `microbatch_count` microbatches, and returns the sum of `function` over them."""
    if microbatch_count == 1:
        return function(*batch)

    def add_microbatch(partial_sum: PyTree, microbatch: PyTree) -> tuple[PyTree, None]:
        return optax.tree.add(partial_sum, function(*microbatch)), None

    microbatches = jax.tree.map(lambda leaf: leaf.reshape(microbatch_count, -1, *leaf.shape[1:]), batch)
    first_microbatch = jax.tree.map(lambda leaf: leaf[0], microbatches)
    zeros = optax.tree.zeros_like(jax.eval_shape(function, *first_microbatch))
    total, _ = lax.scan(add_microbatch, zeros, microbatches)
    return total


def _sum_across_devices(tree: PyTree) -> PyTree:
    """Returns the all-reduce of `tree`. It is omitted for one device, where XLA would still copy every gradient."""
    return lax.psum(tree, BATCH_AXIS) if lax.axis_size(BATCH_AXIS) > 1 else tree

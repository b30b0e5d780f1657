"""Checks the GPU and TPU tunings at the paper's model size, without an accelerator."""

import math
import re
from typing import NamedTuple

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from emojax.data.examples import Batch
from emojax.models.config import NetworkConfig, Sizes
from emojax.models.layers import Blueprint
from emojax.models.network_family import NetworkFamily
from emojax.ops.backend_tuning import CPU, GPU, TPU, override_tuning
from emojax.ops.rng import make_example_keys
from emojax.runs.settings import resolve_new_settings
from emojax.runtime.precision import resolve_compute_dtype
from emojax.runtime.sharding import make_mesh
from emojax.search.config import SearchConfig
from emojax.training.optimizer import make_optimizer
from emojax.training.step import StepParameters, TrainState, make_train_step

BATCH_SIZE = 544
CONTEXT_LENGTH = 96
REPLY_LENGTH = 31
ATTENTION_SIZE = 300
EMOTION_COUNT = 5
VOCAB_SIZE = 40_000
EMOTIONAL_HEAD_SIZE = 4_289
GENERIC_HEAD_SIZE = VOCAB_SIZE - EMOTIONAL_HEAD_SIZE
# Both are multiples of 128.
PADDED_EMOTIONAL_HEAD_SIZE = 4_352
PADDED_GENERIC_HEAD_SIZE = 35_712
HEAD_DIMENSIONS = {*range(GENERIC_HEAD_SIZE, 35_840), *range(EMOTIONAL_HEAD_SIZE, 4_480)}
"""The dimensions that identify a vocabulary head, however it is padded."""


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


def parse_tensor_type(text):
    """Parses a StableHLO tensor type, such as "2x3xf32"."""
    *dimensions, dtype = text.split("x")
    return TensorType(tuple(map(int, dimensions)), dtype)


def get_max_dimension(tensor_types):
    return max((dimension for tensor_type in tensor_types for dimension in tensor_type.shape), default=1)


def find_head_matmuls(program):
    """Returns the types of both operands and of the result, for each multiplication that involves a vocabulary head."""
    signatures = re.findall(r"dot_general.*: \(tensor<(\w+)>, tensor<(\w+)>\) -> tensor<(\w+)>", program)
    matmuls = [list(map(parse_tensor_type, signature)) for signature in signatures]
    return [tensor_types for tensor_types in matmuls if get_max_dimension(tensor_types) in HEAD_DIMENSIONS]


def build_paper_family(precision):
    config = resolve_new_settings({"preset": "paper"}).extract_config(NetworkConfig)
    sizes = Sizes(VOCAB_SIZE, EMOTIONAL_HEAD_SIZE, EMOTION_COUNT)
    return NetworkFamily(Blueprint(config, sizes, resolve_compute_dtype(precision)))


@pytest.fixture(scope="module")
def param_shapes():
    return jax.eval_shape(build_paper_family("bfloat16").init, jax.random.key(0))


def trace_training(family, params, batch):
    optimizer = make_optimizer(None)
    state = TrainState(params, jax.eval_shape(optimizer.init, params))
    step_parameters = StepParameters(np.int32(0), np.int32(1), np.float32(1), np.float32(1))
    train_step = make_train_step(family, family.phases[-1], optimizer, make_mesh())
    return train_step.trace(state, batch, batch.number, step_parameters)


def trace_search(family, params, batch):
    def generate(search_params, batch):
        keys = make_example_keys(0, 0, batch.number)
        config = SearchConfig(beam_size=5, min_length=0, max_length=30)
        return family.generate(search_params, batch.context, batch.emotion, keys, config, 1.0)

    return jax.jit(generate).trace(jax.eval_shape(family.for_search, params), batch)


@pytest.fixture(scope="module", params=["cuda", "tpu"])
def platform(request):
    return request.param


@pytest.fixture(scope="module", params=["training", "search"])
def program_name(request):
    return request.param


@pytest.fixture(scope="module")
def program(program_name, platform, param_shapes):
    """The StableHLO text of a bfloat16 training step or search."""
    trace_function = trace_training if program_name == "training" else trace_search
    batch_shapes = (BATCH_SIZE, CONTEXT_LENGTH), (BATCH_SIZE, REPLY_LENGTH), (BATCH_SIZE,), (BATCH_SIZE,)
    batch = Batch(*(np.zeros(shape, np.int32) for shape in batch_shapes))
    with override_tuning(TPU if platform == "tpu" else GPU):
        traced = trace_function(build_paper_family("bfloat16"), param_shapes, batch)
        return traced.lower(lowering_platforms=(platform,)).as_text()


def test_lowered_program_has_no_callback_or_conditional(program):
    assert "callback" not in program
    assert not re.search(r"stablehlo\.(case|if)\b", program)


def test_lowered_head_matmuls_are_aligned(program):
    matmuls = find_head_matmuls(program)
    assert set(map(get_max_dimension, matmuls)) == {PADDED_GENERIC_HEAD_SIZE, PADDED_EMOTIONAL_HEAD_SIZE}
    for tensor_types in matmuls:
        assert all(dimension % 8 == 0 for tensor_type in tensor_types for dimension in tensor_type.shape)


def test_lowered_head_matmuls_have_bfloat16_operands(program, program_name):
    matmuls = find_head_matmuls(program)
    assert {(left.dtype, right.dtype) for left, right, _ in matmuls} == {("bf16", "bf16")}
    # The only bfloat16 results are the training logits.
    expected_result_dtypes = {"bf16", "f32"} if program_name == "training" else {"f32"}
    assert {result.dtype for _, _, result in matmuls} == expected_result_dtypes


def test_lowered_program_has_no_tensor_larger_than_one_chunk_of_logits(program):
    shapes = {parse_tensor_type(text).shape for text in re.findall(r"tensor<(\w+)>", program)}
    # XLA fuses the attention's T x B x M x A tanh into its reductions; tools/compile_gpu.py counts the real buffers.
    buffer_shapes = [shape for shape in shapes if shape[-2:] != (CONTEXT_LENGTH, ATTENTION_SIZE)]
    chunk_logit_count = GPU.max_chunk_rows * PADDED_GENERIC_HEAD_SIZE
    assert max(map(math.prod, buffer_shapes)) <= chunk_logit_count
    assert chunk_logit_count < BATCH_SIZE * REPLY_LENGTH * GENERIC_HEAD_SIZE / 4


@pytest.mark.slow
def test_bfloat16_gradients_with_gpu_tuning_are_within_2_percent_of_float32(param_shapes):
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: 0.04 * rng.standard_normal(leaf.shape, np.float32), param_shapes)
    context = rng.integers(5, VOCAB_SIZE, (4, CONTEXT_LENGTH), np.int32)
    copy_mask = rng.random((4, REPLY_LENGTH)) < 0.2
    reply = np.where(copy_mask, context[:, :REPLY_LENGTH], rng.integers(5, VOCAB_SIZE, (4, REPLY_LENGTH), np.int32))
    batch = Batch(context, reply, np.arange(4), np.arange(4))

    def compute_gradients(precision, tuning):
        family = build_paper_family(precision)

        def compute_objective(params):
            totals = family.loss(params, batch, make_example_keys(0, 1, batch.number), family.phases[-1], None)
            return totals["objective"].sum

        with override_tuning(tuning):
            return flatten_dict(jax.device_get(jax.jit(jax.grad(compute_objective))(params)))

    actual = compute_gradients("bfloat16", GPU)
    for path, expected in compute_gradients("float32", CPU).items():
        assert np.linalg.norm(actual[path] - expected) < 0.02 * np.linalg.norm(expected), path

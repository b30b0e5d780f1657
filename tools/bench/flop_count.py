"""Counts the matrix-multiplication FLOPs that a job needs, and measures the device's peak rate for them."""

import timeit

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jax.typing import DTypeLike

from bench.case import BEAM_SIZE, SEARCH_LENGTH, BenchmarkCase
from emojax.data.corpus import Corpus
from emojax.ops.matmul import matmul_forward
from emojax.runs.loaded_model import build_family
from emojax.text.vocabulary import PAD

FLOPS_PER_MULTIPLY_ADD = 2
TRAINING_MATMUL_COUNT = 3
"""Each forward multiplication has two more in the backward pass."""
SAMPLED_REPLY_COUNT = 2000

CPU_MATMUL_SHAPE = (1024, 1024, 32_768)
ACCELERATOR_MATMUL_SHAPE = (8192, 8192, 8192)
"""The rows, the contracted dimension and the columns of a multiplication that saturates the device."""
MATMUL_REPEAT_COUNT = 8


def count_matmul_flops(case: BenchmarkCase) -> float:
    """Returns the FLOPs of `case` per reply token, or per reply if it is a search.

    Each use of a weight is one multiply-add. Padding and the attention's passes over its memory are not counted.
    """
    corpus = case.load_corpus()
    settings = case.settings
    is_search = case.job == "search"
    is_training = case.job == "train"
    emotional_fraction = _compute_emotion_word_fraction(corpus) if settings.mode_controller else 0.0
    encoder_step_count = corpus.train.context_length.mean()
    decoder_step_count = BEAM_SIZE * SEARCH_LENGTH if is_search else corpus.train.reply_length.mean() + 1

    def compute_active_fraction(path: tuple[str, ...], column_count: int) -> float:
        """Returns the fraction of a kernel's multiplications that are needed. Only a vocabulary head skips any."""
        if is_search:
            return 1
        if "generic" in path and is_training and settings.sampled_softmax:
            emotion_column_count = 0 if settings.mode_controller else corpus.vocabulary.emotion_word_count
            return min(1, (settings.sampled_softmax + emotion_column_count) / column_count)
        if "emotional" in path:
            return emotional_fraction
        return 1 - emotional_fraction if "generic" in path else 1

    family = build_family(settings, corpus.vocabulary, len(corpus.emotions), "float32")
    flops_per_reply = 0.0
    for path, kernel in flatten_dict(jax.eval_shape(family.init, jax.random.key(0))).items():
        is_embedding_or_bias = len(path) == 1 or kernel.ndim < 2
        # The bridge runs only once for each example, and search never runs the posterior.
        if is_embedding_or_bias or "bridge" in path or (is_search and "posterior" in path):
            continue
        step_count = encoder_step_count if "encoder" in path or "memory" in path else decoder_step_count
        use_count = step_count * compute_active_fraction(path, kernel.shape[1])
        flops_per_reply += FLOPS_PER_MULTIPLY_ADD * kernel.size * use_count

    if is_search:
        return flops_per_reply
    flops_per_token = flops_per_reply / decoder_step_count
    return flops_per_token * TRAINING_MATMUL_COUNT if is_training else flops_per_token


def _compute_emotion_word_fraction(corpus: Corpus) -> float:
    """Returns the fraction of training reply tokens whose ids are above those of the generic words."""
    examples = corpus.train
    vocab_size = len(corpus.vocabulary)
    example_indices = examples.select_evenly_spaced(SAMPLED_REPLY_COUNT)
    reply_ids = examples.build_batch(example_indices, examples.compute_max_shape(), vocab_size).reply
    return float(np.mean(reply_ids[reply_ids != PAD] >= vocab_size - corpus.vocabulary.emotion_word_count))


def measure_peak_matmul_rate(dtype: DTypeLike) -> float:
    """Returns the highest FLOP/s that one device reaches in a large matrix multiplication in `dtype`."""
    is_cpu = jax.default_backend() == "cpu"
    row_count, input_size, column_count = CPU_MATMUL_SHAPE if is_cpu else ACCELERATOR_MATMUL_SHAPE
    inputs = jax.random.normal(jax.random.key(0), (row_count, input_size), dtype)
    kernel = jax.random.normal(jax.random.key(0), (input_size, column_count), dtype)
    multiply = jax.jit(matmul_forward)
    seconds = timeit.repeat(lambda: multiply(inputs, kernel).block_until_ready(), number=1, repeat=MATMUL_REPEAT_COUNT)
    return FLOPS_PER_MULTIPLY_ADD * row_count * input_size * column_count / min(seconds)

"""Builds one training step or one search of any model at the paper's sizes, for one fixed batch shape.

`python -m bench.programs train|search BATCH_SIZE` times me_vrpg's, as a trial of `bench.trials`.
"""

import json
import sys
import time
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from pytorch_baseline import workload

from bench.case import BEAM_SIZE, LATENT_TEMPERATURE, SEARCH_LENGTH
from bench.measurements import Measurements
from bench.trials import wait_for_exclusive_access
from emojax.data.examples import Batch
from emojax.models.config import NetworkConfig, Sizes
from emojax.models.family import Family
from emojax.models.layers import Blueprint
from emojax.models.table import find_model
from emojax.ops.array_types import PyTree
from emojax.ops.rng import make_example_keys
from emojax.runs.settings import resolve_new_settings
from emojax.runtime.precision import resolve_compute_dtype
from emojax.runtime.sharding import BATCH_SHARDED_SPEC, REPLICATED_SPEC, make_mesh, replicate_tree, shard_map_over_batch
from emojax.search.config import SearchConfig
from emojax.text.keyword_dictionaries import KeywordDictionaries
from emojax.text.vocabulary import END, PAD, SPECIAL_TOKENS
from emojax.training.optimizer import make_optimizer
from emojax.training.step import StepParameters, TrainState, make_train_step

CONTEXT_LENGTH = 104
REPLY_LENGTH = 31
MEAN_REPLY_LENGTH = 24
"""The workload's mean, including the EOS token."""
TOPIC_COUNT = 10
WORDS_PER_CATEGORY = 100
"""The size of each emotion's and each topic's dictionary in the keyword models."""
WEIGHT_STD = 0.03
MIN_TIMED_SECONDS = 0.5
STEP_VALUES: dict[str, Any] = {
    "seed": np.int32(0),
    "step": np.int32(1),
    "learning_rate": np.float32(1e-4),
    "kl_weight": np.float32(1),
}


class Program(NamedTuple):
    """A jitted function and its arguments."""

    function: jax.stages.Wrapped
    weight_shapes: PyTree  # the shapes of the first argument: the training state, or the parameters for search
    inputs: tuple[PyTree, ...]  # the other arguments


def build_program(job: str, model: str, batch_size: int, mesh: Mesh) -> Program:
    """Builds a bfloat16 program, without allocating its weights.

    Args:
        job: train or search.
        model: A value of `--model`.
        batch_size: The number of examples, over all devices.
        mesh: The devices that the batch is sharded over.

    Returns:
        The program, with a batch of the synthetic workload.
    """
    family = _build_family(model)
    batch = _build_batch(batch_size)
    param_shapes = jax.eval_shape(family.init, jax.random.key(0))
    if job == "train":
        optimizer = make_optimizer(None)
        step_parameters = StepParameters(**STEP_VALUES)
        state_shapes = TrainState(param_shapes, jax.eval_shape(optimizer.init, param_shapes))
        train_step = make_train_step(family, family.phases[-1], optimizer, mesh)
        return Program(train_step, state_shapes, (family.features(batch), batch.number, step_parameters))

    def run_search(weights: PyTree, batch: PyTree) -> PyTree:
        search_config = SearchConfig(BEAM_SIZE, SEARCH_LENGTH, SEARCH_LENGTH, block_repeats=2)
        keys = make_example_keys(0, 1, batch.number)
        return family.generate(weights, batch.context, batch.emotion, keys, search_config, LATENT_TEMPERATURE)

    sharded_search = shard_map_over_batch(run_search, mesh, (REPLICATED_SPEC, BATCH_SHARDED_SPEC), BATCH_SHARDED_SPEC)
    return Program(jax.jit(sharded_search), jax.eval_shape(family.for_search, param_shapes), (batch,))


def _build_family(model: str) -> Family:
    sizes = Sizes(workload.VOCAB_SIZE, workload.EMOTION_WORD_COUNT, len(workload.EMOTIONS), _build_dictionaries())
    config = resolve_new_settings({"preset": "paper", "model": model}).extract_config(NetworkConfig)
    return find_model(model).family(Blueprint(config, sizes, resolve_compute_dtype("bfloat16")))


def _build_dictionaries() -> KeywordDictionaries:
    """Returns dictionaries of consecutive word ids, the emotions' first, with a random topic model."""
    emotion_count = len(workload.EMOTIONS)
    keyword_ids = len(SPECIAL_TOKENS) + np.arange((emotion_count + TOPIC_COUNT) * WORDS_PER_CATEGORY)
    word_lists = [tuple(category_ids) for category_ids in keyword_ids.reshape(-1, WORDS_PER_CATEGORY).tolist()]
    return KeywordDictionaries(
        tuple(zip(workload.EMOTIONS, word_lists[:emotion_count], strict=True)),
        tuple(word_lists[emotion_count:]),
        np.random.default_rng(0).random((workload.VOCAB_SIZE, TOPIC_COUNT), np.float32).tobytes(),
    )


def _build_batch(batch_size: int) -> Batch:
    contexts = np.full((batch_size, CONTEXT_LENGTH), PAD, np.int32)
    replies = np.full((batch_size, REPLY_LENGTH), PAD, np.int32)
    emotions = np.zeros(batch_size, np.int32)
    for index, dialogue in enumerate(workload.generate_dialogues(batch_size)):
        context = np.concatenate(dialogue.turns)[-CONTEXT_LENGTH:]
        contexts[index, : len(context)] = _map_into_vocabulary(context)
        replies[index, : len(dialogue.reply) + 1] = [*_map_into_vocabulary(dialogue.reply), END]
        emotions[index] = dialogue.emotion_index
    return Batch(contexts, replies, emotions, np.arange(batch_size, dtype=np.int32))


def _map_into_vocabulary(token_ids: np.ndarray) -> np.ndarray:
    return len(SPECIAL_TOKENS) + token_ids % (workload.VOCAB_SIZE - len(SPECIAL_TOKENS))


def time_program(job: str, batch_size: int) -> Measurements:
    """Returns the measurements of me_vrpg's program for `job` at `batch_size`, with random weights, on one device."""
    is_training = job == "train"
    mesh = make_mesh(all_devices=False)
    program = build_program(job, "me_vrpg", batch_size, mesh)
    rng = np.random.default_rng(0)

    def sample_array(leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        return (WEIGHT_STD * rng.standard_normal(leaf.shape, np.float32)).astype(leaf.dtype)

    weights = jax.tree.map(sample_array, program.weight_shapes)
    if is_training:
        weights = weights._replace(optimizer=jax.tree.map(np.zeros_like, weights.optimizer))
    weights, inputs = replicate_tree((weights, program.inputs), mesh)

    def measure_mean_seconds(call_count: int) -> float:
        nonlocal weights
        start_time = time.perf_counter()
        for _ in range(call_count):
            outputs = program.function(weights, *inputs)
            if is_training:
                weights, _ = outputs  # the step donates its input state
        jax.block_until_ready(outputs)
        return (time.perf_counter() - start_time) / call_count

    compile_seconds = measure_mean_seconds(1)
    measure_mean_seconds(1)
    wait_for_exclusive_access()
    timed_call_count = 1 + int(MIN_TIMED_SECONDS / measure_mean_seconds(1))
    step_seconds = measure_mean_seconds(timed_call_count)
    item_count = np.count_nonzero(program.inputs[0].reply) if is_training else batch_size
    return {"rate": float(item_count / step_seconds), "step_seconds": step_seconds, "compile": compile_seconds}


if __name__ == "__main__":
    print(json.dumps(time_program(sys.argv[1], int(sys.argv[2]))), flush=True)

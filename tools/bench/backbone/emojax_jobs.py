"""ME-VRPG on the backbone, with all four switches enabled: the programs that training and generation compile."""

import jax
import numpy as np

from bench.backbone import workload
from bench.backbone.workload import TimedCall, TokenBatch
from emojax.data.examples import Batch
from emojax.models.config import NetworkConfig, Sizes
from emojax.models.family import Family, select_trainable_params
from emojax.models.layers import Blueprint
from emojax.models.t5.family import T5Family
from emojax.ops.array_types import PyTree
from emojax.ops.rng import make_example_keys
from emojax.runtime.precision import resolve_compute_dtype
from emojax.runtime.process import tune_process
from emojax.runtime.sharding import make_mesh, replicate_tree
from emojax.search.config import SearchConfig
from emojax.text.backbone.architecture import Architecture
from emojax.training.optimizer import make_optimizer
from emojax.training.step import StepParameters, TrainState, make_train_step

_WEIGHT_STD = 0.02


def prepare_training(tokens: TokenBatch, precision: str, device: str) -> TimedCall:
    """Returns one Adam step on `tokens` in `precision`. JAX_PLATFORMS, and not `device`, selects the device."""
    family, params = _build_model(precision)
    mesh = make_mesh(all_devices=False)
    optimizer = make_optimizer(workload.CLIP_NORM)
    train_step = make_train_step(family, family.phases[-1], optimizer, mesh)
    state = replicate_tree(TrainState(params, jax.jit(optimizer.init)(select_trainable_params(params))), mesh)
    batch = _build_batch(tokens)
    step_parameters = StepParameters(np.int32(0), np.int32(1), np.float32(workload.LEARNING_RATE), np.float32(1))

    def run_step() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(train_step(state, batch, batch.number, step_parameters))

    return run_step


def prepare_search(tokens: TokenBatch, precision: str, device: str) -> TimedCall:
    """Returns one beam search for the contexts of `tokens`. The arguments are those of `prepare_training`."""
    family, params = _build_model(precision)
    weights = family.for_search(params)
    search = SearchConfig(workload.BEAM_SIZE, min_length=workload.SEARCH_LENGTH, max_length=workload.SEARCH_LENGTH)
    batch = _build_batch(tokens)

    @jax.jit
    def generate_tokens(weights: PyTree, batch: Batch) -> jax.Array:
        keys = make_example_keys(0, 0, batch.number)
        return family.generate(weights, batch.context, batch.emotion, keys, search, np.float32(1)).tokens

    def run_search() -> None:
        assert (jax.device_get(generate_tokens(weights, batch)) >= 0).all()

    return run_search


def _build_model(precision: str) -> tuple[Family, PyTree]:
    tune_process()
    architecture = Architecture.from_transformers_config(workload.MODEL_CONFIG)
    vocab_size = workload.MODEL_CONFIG["vocab_size"]
    sizes = Sizes(vocab_size, workload.EMOTION_WORD_COUNT, workload.EMOTION_COUNT, backbone=architecture)
    family = T5Family.from_blueprint(Blueprint(NetworkConfig(dropout=0.0), sizes, resolve_compute_dtype(precision)))
    rng = np.random.default_rng(0)
    abstract_params = jax.eval_shape(family.init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: _WEIGHT_STD * rng.standard_normal(leaf.shape, np.float32), abstract_params)
    return family, jax.device_put(params)


def _build_batch(tokens: TokenBatch) -> Batch:
    example_indices = np.arange(len(tokens.context), dtype=np.int32)
    return Batch(tokens.context, tokens.reply, example_indices % workload.EMOTION_COUNT, example_indices)

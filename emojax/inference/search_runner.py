"""Runs a model's search on the devices: compilation, sharding and random keys."""

import dataclasses
import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Key, UInt32

from emojax.inference.generation_config import GenerationConfig
from emojax.inference.request_encoding import SearchBatch
from emojax.models.family import Family, Replies
from emojax.ops.array_types import PyTree, round_up
from emojax.ops.rng import derive_keys, make_example_keys
from emojax.runs.loaded_model import LoadedModel
from emojax.runtime.sharding import (
    BATCH_SHARDED_SPEC,
    REPLICATED_SPEC,
    gather_to_host,
    get_local_rows,
    shard_batch,
    shard_map_over_batch,
)
from emojax.search.config import LengthLimits, SearchConfig
from emojax.search.constraints import DecodingConstraints
from emojax.search.sampling import SamplingParameters


class SearchInputs(NamedTuple):
    """The arrays that B searches take. All are traced, so new values cause no compilation, and each row has its own.

    Attributes:
        batch: The contexts and the constraints.
        seeds: The seeds from which the random keys derive.
        sampling: The temperature and `top_p`, or None to search without sampling.
        length_limits: The length limits, or None for those of the `SearchConfig`.
    """

    batch: SearchBatch
    seeds: Int[np.ndarray, " B"]
    sampling: Float[np.ndarray, "B 2"] | None = None
    length_limits: LengthLimits | None = None

    @classmethod
    def from_config(cls, batch: SearchBatch, config: GenerationConfig) -> "SearchInputs":
        """Returns `batch` with the options of `config`, after `apply_style_defaults`, in every row."""
        row_count = len(batch.context_ids)
        sampling = np.full((row_count, 2), (config.temperature, config.top_p), np.float32)
        return cls(batch, np.full(row_count, config.seed, np.int32), sampling if config.temperature else None)


class SearchRunner:
    """Runs searches with the parameters of one model.

    A search is compiled once for each `SearchConfig` and batch shape. Models of equal families share the executables.
    """

    def __init__(self, model: LoadedModel) -> None:
        """Converts the parameters of `model` to the form that its search takes."""
        self._family = model.family
        self._mesh = model.mesh
        self._search_params = model.family.for_search(model.params)

    def run_searches(self, inputs: SearchInputs, config: GenerationConfig, search: SearchConfig) -> list[Replies]:
        """Runs a batch of searches, sharded over the model's devices.

        Args:
            inputs: `config.search_count` rows for each request.
            config: Supplies `search_count` and `latent_temperature`, after `apply_style_defaults`.
            search: The static settings of the searches, without constraints.

        Returns:
            For each request, the hypotheses of all its searches, as NumPy arrays with one leading axis.
        """
        hypotheses = self._search_rows(inputs, np.float32(config.latent_temperature), search)

        def group_by_request(leaf: np.ndarray) -> np.ndarray:
            return leaf.reshape(-1, config.search_count * leaf.shape[1], *leaf.shape[2:])

        candidates = jax.tree.map(group_by_request, hypotheses)
        request_count = len(inputs.seeds) // config.search_count
        return [_select_rows(candidates, request_index) for request_index in range(request_count)]

    def score_sequences(
        self, context_ids: Int[np.ndarray, "B M"], emotion_ids: Int[np.ndarray, " B"], tokens: Int[np.ndarray, "B T"]
    ) -> Replies:
        """Scores given replies, as searches of one hypothesis with a forced prefix, at the prior's mean.

        Args:
            context_ids: The padded extended ids of the contexts.
            emotion_ids: The ids of the target emotions.
            tokens: The replies, padded with NO_TOKEN after their EOS token.

        Returns:
            The replies with their scores, which are not length-normalized, as NumPy arrays with the leading axis B.
        """
        zeros = np.zeros_like(emotion_ids)
        constraints = DecodingConstraints(prefix=tokens)
        batch = SearchBatch(context_ids, emotion_ids, zeros.astype(np.uint32), zeros, zeros.astype(bool), constraints)
        search = SearchConfig(beam_size=1, min_length=0, max_length=tokens.shape[1], length_penalty=0, block_repeats=0)
        hypotheses = self._search_rows(SearchInputs(batch, seeds=zeros), np.float32(0), search)
        return jax.tree.map(lambda leaf: leaf[:, 0], hypotheses)

    def _search_rows(self, inputs: SearchInputs, latent_temperature: np.float32, search: SearchConfig) -> Replies:
        mesh = self._mesh
        row_count = len(inputs.seeds)
        # Rows are repeated cyclically until every device has the same number.
        padded_row_indices = np.arange(round_up(row_count, mesh.size)) % row_count
        sharded_inputs = shard_batch(_select_rows(inputs, get_local_rows(padded_row_indices, mesh)), mesh)
        hypotheses = _search_on_all_devices(
            self._family, mesh, search, self._search_params, sharded_inputs, latent_temperature
        )
        return _select_rows(gather_to_host(hypotheses, mesh), slice(row_count))


@functools.partial(jax.jit, static_argnames=("family", "mesh", "search"))
def _search_on_all_devices(
    family: Family,
    mesh: Mesh,
    search: SearchConfig,
    params: PyTree,
    inputs: SearchInputs,
    latent_temperature: Float[Array, ""] | np.float32,
) -> Replies:
    search_shard = functools.partial(_search_on_one_device, family, search)
    input_specs = (REPLICATED_SPEC, BATCH_SHARDED_SPEC, REPLICATED_SPEC)
    return shard_map_over_batch(search_shard, mesh, input_specs, BATCH_SHARDED_SPEC)(params, inputs, latent_temperature)


def _search_on_one_device(
    family: Family, search: SearchConfig, params: PyTree, shard: SearchInputs, latent_temperature: Float[Array, ""]
) -> Replies:
    batch, seeds, sampling, length_limits = jax.tree.map(jnp.asarray, shard)
    context_ids, emotion_ids, context_hashes, search_indices, sampled_mask, constraints = batch

    def make_search_key(
        seed: Int[Array, ""], search_index: Int[Array, ""], context_hash: UInt32[Array, ""]
    ) -> Key[Array, ""]:
        return make_example_keys(seed, search_index, context_hash[None])[0]

    keys = jax.vmap(make_search_key)(seeds, search_indices, context_hashes)
    if sampling is not None:
        temperature, top_p = sampling.T
        temperatures = jnp.where(sampled_mask, temperature, 0)
        constraints = constraints._replace(sampling=SamplingParameters(derive_keys(keys), temperatures, top_p))
    # A `SearchConfig` that holds arrays is not hashable, so the constraints are attached only inside `jit`.
    search = dataclasses.replace(search, constraints=constraints, example_limits=length_limits)
    return family.generate(params, context_ids, emotion_ids, keys, search, latent_temperature)


def _select_rows(tree: PyTree, index: int | slice | np.ndarray) -> PyTree:
    return jax.tree.map(operator.itemgetter(index), tree)

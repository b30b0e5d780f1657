"""The log-likelihood of the references under a model, which is a lower bound if the model has latent variables."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from emojax.data.buckets import build_buckets, split_into_batches
from emojax.data.examples import NO_EXAMPLE, Batch, Examples
from emojax.metrics.bootstrap import Statistic, make_mean_statistic, make_perplexity_statistic
from emojax.models.family import Family, Phase, SharesEncoding
from emojax.ops.array_types import PyTree
from emojax.ops.rng import make_example_keys
from emojax.runs.loaded_model import LoadedModel
from emojax.runtime.sharding import (
    BATCH_SHARDED_SPEC,
    REPLICATED_SPEC,
    gather_to_host,
    get_local_rows,
    shard_batch,
    shard_map_over_batch,
)

MAX_BUCKET_COUNT = 3
"""The maximum number of length buckets, each of which requires one compilation."""
MIN_BUCKET_SIZE = 1000
"""The minimum number of examples in a length bucket."""


class LikelihoodTerms(NamedTuple):
    """The terms of each reference's log-likelihood, in nats, summed over its tokens and its EOS token.

    Attributes:
        token_count: The number of tokens.
        lower_bound: The importance-weighted estimate (Burda et al., 2016), whose expectation is at most the
            log-likelihood.
        reconstruction: The log-likelihood given latent variables that are sampled from the posterior.
        kl: The KL divergence of the posterior from the prior.
        unknown_loss: The additional loss for identifying the word that each UNK token stands for.
    """

    token_count: Int[np.ndarray, " N"]
    lower_bound: Float[np.ndarray, " N"]
    reconstruction: Float[np.ndarray, " N"]
    kl: Float[np.ndarray, " N"]
    unknown_loss: Float[np.ndarray, " N"]

    def build_statistics(self) -> dict[str, Statistic]:
        """Returns the perplexities and the KL divergence per token. `ppl` is Eq. 42, normalized by the token count."""
        losses = {
            "ppl": self.unknown_loss - self.lower_bound,
            "ppl_elbo": self.unknown_loss - self.reconstruction + self.kl,
            "ppl_reconstruction": self.unknown_loss - self.reconstruction,
            "ppl_marks": -self.lower_bound,
        }
        perplexities = {name: make_perplexity_statistic(loss, self.token_count) for name, loss in losses.items()}
        return perplexities | {"kl": make_mean_statistic(self.kl, self.token_count)}

    def example_to_json(self, example_index: int) -> dict[str, float]:
        """Returns the terms of the reference at `example_index`, under their keys in saved replies."""
        return {
            "tokens": self.token_count[example_index].item(),
            "bound": self.lower_bound[example_index].item(),
            "reconstruction": self.reconstruction[example_index].item(),
            "kl": self.kl[example_index].item(),
            "unknown": self.unknown_loss[example_index].item(),
        }


def estimate_likelihood(
    model: LoadedModel, examples: Examples, sample_count: int, batch_size: int, seed: int
) -> LikelihoodTerms:
    """Estimates the log-likelihood of each reference by importance sampling from the posterior.

    The UNK token's probability is divided evenly among the distinct unknown words of all the references (Ueberla,
    1994). Otherwise a model that cannot copy would get full credit for predicting only that some rare word follows.

    Args:
        model: The model to evaluate.
        examples: The contexts and their references.
        sample_count: The number of posterior samples per reference. A deterministic model is run once.
        batch_size: The number of examples per batch.
        seed: The seed of the posterior samples.

    Returns:
        The terms of each example.
    """
    if not model.family.is_stochastic(model.phase):
        sample_count = 1
    terms = compute_importance_weights(model, examples, sample_count, batch_size, seed)
    unknown_word_count = _count_distinct_unknown_words(examples, len(model.run.vocabulary))
    return LikelihoodTerms(
        token_count=examples.reply_length + 1,
        lower_bound=terms["log_weight"],
        reconstruction=terms["reconstruction"],
        kl=terms["kl"],
        unknown_loss=terms["unknown"] * math.log(max(1, unknown_word_count)),
    )


def compute_importance_weights(
    model: LoadedModel,
    examples: Examples,
    sample_count: int,
    batch_size: int,
    seed: int,
    transform_batch: Callable[[Batch], Batch] | None = None,
) -> dict[str, Float[np.ndarray, " N"]]:
    """Evaluates `Family.log_weights` on all examples, and averages each of its terms over the samples.

    Args:
        model: The model to evaluate.
        examples: The contexts and their references.
        sample_count: The number of posterior samples per reference.
        batch_size: The number of examples per batch.
        seed: The seed of the posterior samples.
        transform_batch: A function to apply to each batch before the model receives it.

    Returns:
        Each term by name, in the order of `examples`. `log_weight` is the logarithm of the mean weight.
    """
    mesh = model.mesh
    index_batches = []
    term_batches = []
    for batch_shape, bucket_indices in build_buckets(examples, MAX_BUCKET_COUNT, MIN_BUCKET_SIZE):
        for batch_indices in split_into_batches(bucket_indices, min(batch_size, len(bucket_indices)), mesh.size):
            batch = examples.build_batch(get_local_rows(batch_indices, mesh), batch_shape, len(model.run.vocabulary))
            if transform_batch is not None:
                batch = transform_batch(batch)
            features, example_indices = shard_batch((model.family.features(batch), batch.number), mesh)
            terms = _compute_batch_terms(
                model.family, model.phase, sample_count, mesh, model.params, features, example_indices, seed
            )
            index_batches.append(batch_indices)
            term_batches.append(terms)

    # Sorting by example index restores the original order, and moves the padding rows to the front.
    all_indices = np.concatenate(index_batches)
    padding_count = (all_indices == NO_EXAMPLE).sum()
    row_order = all_indices.argsort()[padding_count:]
    host_batches = gather_to_host(term_batches, mesh)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, dtype=float)[row_order], *host_batches)


def _count_distinct_unknown_words(examples: Examples, vocab_size: int) -> int:
    """Returns the number of distinct words outside the vocabulary in all references."""
    references = [
        examples.token_ids[start : start + length]
        for start, length in zip(examples.reply_start.tolist(), examples.reply_length.tolist(), strict=True)
    ]
    distinct_ids = np.unique(np.concatenate(references))
    return int((distinct_ids >= vocab_size).sum())


@functools.partial(jax.jit, static_argnames=("family", "phase", "sample_count", "mesh"))
def _compute_batch_terms(
    family: Family,
    phase: Phase,
    sample_count: int,
    mesh: Mesh,
    params: PyTree,
    features: PyTree,
    example_indices: Int[Array, " B"],
    seed: int,
) -> dict[str, Float[Array, " B"]]:
    """Returns the result of `compute_importance_weights` for one batch that is sharded over `mesh`."""

    def compute_shard_terms(
        params: PyTree, features: PyTree, example_indices: Int[Array, " B"], seed: Array
    ) -> dict[str, Array]:
        if isinstance(family, SharesEncoding):
            features = family.attach_encoding(params, features, phase)

        def compute_sample_terms(sample_index: Int[Array, ""]) -> dict[str, Array]:
            keys = make_example_keys(seed, sample_index, example_indices)
            return family.log_weights(params, features, keys, phase)

        terms = jax.lax.map(compute_sample_terms, jnp.arange(sample_count))
        log_mean_weight = jax.nn.logsumexp(terms["log_weight"], axis=0) - math.log(sample_count)
        return {name: term.mean(0) for name, term in terms.items()} | {"log_weight": log_mean_weight}

    input_specs = (REPLICATED_SPEC, BATCH_SHARDED_SPEC, BATCH_SHARDED_SPEC, REPLICATED_SPEC)
    compute_terms = shard_map_over_batch(compute_shard_terms, mesh, input_specs, BATCH_SHARDED_SPEC)
    return compute_terms(params, features, example_indices, seed)

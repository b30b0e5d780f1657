"""What all model families share: embeddings, dropout, the attention's score vector and vocabulary heads."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from emojax.models.config import NetworkConfig
from emojax.models.layers import Affine, Blueprint
from emojax.ops.array_types import PyTree
from emojax.ops.rng import Keys, sample_dropout_masks
from emojax.ops.vocabulary_head.log_likelihood import HeadLossInputs, compute_log_likelihood
from emojax.ops.vocabulary_head.sampled_softmax import compute_strata, estimate_log_likelihood
from emojax.text.vocabulary import PAD, START, TURN, UNKNOWN

EMBEDDING_STD = 0.3
"""The standard deviation of initial embeddings. It is near that of the GloVe vectors that the paper starts from."""

DROPOUT_INPUTS = ("word", "previous", "state", "context")
"""The signals that dropout applies to. For `state` and `context`, it applies only to the readout's inputs."""

SUPPRESSED_TOKEN_IDS = (PAD, UNKNOWN, START, TURN)
"""The special tokens that search never generates."""

SKIPPED_TARGET = -1
"""A value of `HeadLossInputs.targets` that excludes its row from the loss."""


def create_embedding_table(module: nn.Module, name: str, row_count: int, embedding_size: int) -> Float[Array, "N I"]:
    """Declares and returns the parameter `name` of `module`: `row_count` random embeddings of `embedding_size`."""
    return module.param(name, nn.initializers.truncated_normal(EMBEDDING_STD), (row_count, embedding_size))


def look_up_embeddings(table: Float[Array, "V I"], token_ids: Int[Array, "*N"]) -> Float[Array, "*N I"]:
    """Returns the rows of `table` for `token_ids`. An extended id, which is outside the table, gets UNKNOWN's row."""
    return jnp.asarray(table)[jnp.where(token_ids < len(table), token_ids, UNKNOWN)]


def set_word_vectors(params: PyTree, vectors: Float[Array, "V I"], has_vector_mask: Bool[Array, " V"]) -> PyTree:
    """Returns `params` with `vectors` as the word embeddings where `has_vector_mask` is true."""
    return params | {"words": jnp.where(has_vector_mask[:, None], vectors, params["words"])}


def sample_signal_dropout_masks(blueprint: Blueprint, keys: Keys) -> dict[str, Float[Array, "B _"]]:
    """Samples the dropout masks of one training step.

    Args:
        blueprint: Holds the dropout rate and the dimensions of the signals.
        keys: One random key for each example.

    Returns:
        The scaled mask of each of DROPOUT_INPUTS, or an empty dictionary if the rate is 0.
    """
    if not blueprint.config.dropout:
        return {}
    signal_sizes = {name: blueprint.widths[name] for name in DROPOUT_INPUTS}
    return sample_dropout_masks(keys, blueprint.config.dropout, signal_sizes)


def build_score_vector(config: NetworkConfig) -> Affine:
    """Returns the layer whose kernel is the v of additive attention (Eq. 16), of size `config.attention_size`."""
    inputs = (("v", config.attention_size),)
    return Affine(inputs, features=1, use_bias=False, init_std=config.init_std, dtype=jnp.float32)


def compute_head_likelihood(
    blueprint: Blueprint,
    loss_inputs: HeadLossInputs,
    kernel: Float[Array, "I V"],
    bias: Float[Array, " V"],
    sample_key: Key[Array, ""] | None,
    is_segment_head: bool = False,
) -> tuple[Float[Array, ""], Float[Array, " N"]]:
    """Returns the log-likelihood of the targets of one vocabulary head, exactly or by sampled softmax.

    Args:
        blueprint: Holds the compute dtype, the vocabulary's sizes and `config.sampled_softmax`.
        loss_inputs: The features and the target of each row.
        kernel: The head's weights. With a `sample_key`, its columns are the generic words or the whole vocabulary.
        bias: The head's bias.
        sample_key: The random key of sampled softmax. If None, the result is exact.
        is_segment_head: Whether the head decodes only a segment of each reply, so that most rows are skipped.

    Returns:
        The sum over the rows, and the value of each row. Only the sum carries a gradient.
    """
    sample_count = blueprint.config.sampled_softmax
    generic_count = blueprint.sizes.words - blueprint.sizes.emotion_words
    if sample_key is not None and sample_count and sample_count < generic_count:
        # Emotion words follow the rarest generic words but can be frequent, so each is a stratum of its own.
        boundaries = np.append(compute_strata(generic_count, sample_count), np.arange(generic_count, bias.size) + 1)
        return estimate_log_likelihood(loss_inputs, kernel, bias, blueprint.dtype, boundaries, sample_key)
    return compute_log_likelihood(loss_inputs, kernel, bias, blueprint.dtype, is_segment_head)

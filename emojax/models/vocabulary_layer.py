"""The affine layer whose outputs are the logits of vocabulary words, and its tying to the word embeddings."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from emojax.models.config import Sizes
from emojax.models.layers import OPTIONAL_INPUTS, Affine, Blueprint, cache_for_search
from emojax.ops.matmul import matmul
from emojax.ops.vocabulary_head.packing import SearchHead, pack_for_search
from emojax.text.vocabulary import END, PAD, START, TURN

ZIPF_EXPONENT = 1.2
"""The s of Zipf's law, by which a word's frequency is proportional to rank ** -s."""


class VocabularyLayer(Affine):
    """The logits W[a; b; ...] + b of the consecutive token ids from `vocab_offset`.

    With tied embeddings (Press and Wolf, 2017), W is the product of a projection and the word embeddings, and the
    blocks store only the projection. `project_features(x) @ get_output_kernel()` equals `x @ kernel()` with or
    without tying, and never forms that product.

    Attributes:
        vocab_offset: The token id of the first logit.
        tied_size: The dimension of the word embeddings if the layer is tied to them, and otherwise None.
    """

    vocab_offset: int = 0
    tied_size: int | None = None

    def get_block_width(self) -> int:
        """Returns the number of columns in each stored block."""
        return self.tied_size or self.features

    def kernel(self, *names: str) -> Float[Array, "I O"]:
        """Returns the rows of W for the inputs `names`. See `Affine.kernel`."""
        blocks = super().kernel(*names)
        return matmul(blocks, self.get_output_kernel(), self.dtype) if self.tied_size else blocks

    def project_features(self, features: Float[Array, "... I"]) -> Float[Array, "... P"]:
        """Returns what `get_output_kernel` multiplies, for `features`, the concatenation of all inputs."""
        return matmul(features, super().kernel(), self.dtype) if self.tied_size else features

    def get_output_kernel(self) -> Float[Array, "P O"]:
        """Returns the last factor of W: the transposed word embeddings, or without tying, W itself."""
        if not self.tied_size:
            return jnp.concatenate(list(self.blocks.values()))
        return _get_word_embeddings(self)[self.vocab_offset : self.vocab_offset + self.features].T

    def get_packed_head(self) -> SearchHead:
        """Returns the output kernel and the bias as one matrix for search. It takes projected features."""
        return cache_for_search(self, "head", pack_for_search(self.get_output_kernel(), self.bias, self.dtype))


def build_vocabulary_head(
    blueprint: Blueprint, input_names: Sequence[str], token_ids: range | None = None
) -> VocabularyLayer:
    """Builds a layer from signals to logits.

    Args:
        blueprint: The model specification.
        input_names: The signals that the layer takes. Disabled optional inputs are skipped.
        token_ids: The words that get a logit. Default: the whole vocabulary.

    Returns:
        The layer, to be assigned to an attribute in `setup`.
    """
    config = blueprint.config
    ids = range(blueprint.sizes.words) if token_ids is None else token_ids
    return VocabularyLayer(
        inputs=blueprint.get_input_widths(input_names),
        features=len(ids),
        use_bias=True,
        init_std=config.init_std,
        dtype=blueprint.dtype,
        bias_init=lambda *_: compute_zipf_bias(blueprint.sizes)[ids.start : ids.stop],
        signal_names=(*blueprint.widths, *OPTIONAL_INPUTS),
        vocab_offset=ids.start,
        tied_size=config.word_size if config.tie_embeddings else None,
    )


def compute_zipf_bias(sizes: Sizes) -> Float[Array, " V"]:
    """Returns the initial bias of a vocabulary head: the log-frequency of each of `sizes.words` by Zipf's law.

    The generic words and the emotion words must each be sorted by descending frequency. With a zero bias, the first
    hundreds of training steps only learn these frequencies, and sampled softmax needs many more.
    """
    generic_ranks = jnp.maximum(jnp.arange(sizes.words - sizes.emotion_words) - END, 0) + 1.0
    emotional_ranks = jnp.linspace(0, sizes.words, sizes.emotion_words + 1)[1:]
    ranks = jnp.concatenate([generic_ranks, emotional_ranks])
    ranks = ranks.at[jnp.array([PAD, START, TURN])].set(sizes.words)  # they are never targets
    return -ZIPF_EXPONENT * jnp.log(ranks)


def _get_word_embeddings(module: nn.Module) -> Float[Array, "V I"]:
    """Returns the parameter `words` of the network that contains `module`."""
    while isinstance(module.parent, nn.Module):
        module = module.parent
    return module.words

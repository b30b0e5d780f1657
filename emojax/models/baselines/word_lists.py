"""Short word lists, one for each emotion or topic, that a readout scores separately from the vocabulary.

In shapes, L is the padded length of a list and G is the number of lists.
"""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from emojax.models.layers import Blueprint
from emojax.ops.array_types import MASKED_LOGIT, PyTree
from emojax.ops.matmul import matmul, matmul_forward
from emojax.ops.mixture import Mixture, Softmax, find_first_occurrences
from emojax.text.vocabulary import PAD

INITIAL_BIAS = -8.0
"""A typical log-frequency of a listed word. It matters where a list shares its normalizer with the vocabulary."""


class WordListHead(NamedTuple):
    """The word list of each example, and the affine layer that scores its words.

    Attributes:
        token_ids: The listed words, padded with PAD.
        first_occurrences: For each position in the list, the first position that holds the same id.
        kernel: The layer's weights.
        bias: The layer's bias, which is MASKED_LOGIT at padding.
    """

    token_ids: Int[Array, "B L"]
    first_occurrences: Int[Array, "B L"]
    kernel: Float[Array, "B I L"]
    bias: Float[Array, "B L"]

    def compute_logits(self, features: Float[Array, "B N I"]) -> Float[Array, "B N L"]:
        """Returns the logits of the listed words for each row of `features`."""
        return matmul_forward(features, self.kernel) + self.bias[:, None]

    def gather_target_scores(self, scores: Float[Array, "B T L"], targets: Int[Array, "T B"]) -> Float[Array, "T B"]:
        """Returns the entry of `scores` for each of `targets`, or MASKED_LOGIT for a target that is not listed."""
        return jnp.where(self.token_ids[:, None] == targets.T[..., None], scores, MASKED_LOGIT).max(-1).T

    def build_mixture(self, generic_softmax: Softmax, list_probabilities: Float[Array, "B K L"]) -> Mixture:
        """Returns the sum of `generic_softmax` and `list_probabilities`, with the list as the context to copy from."""
        return Mixture([generic_softmax], list_probabilities, self.token_ids, self.first_occurrences)


class WordLists(nn.Module):
    """All word lists, and an output layer for each.

    The token ids are stored as the float parameter `words`, so that checkpoints include them. It gets no gradient.

    Attributes:
        blueprint: The model specification.
        list_count: The number of lists.
        list_length: The padded length of each list.
        input_names: The signals that the output layers take.
    """

    blueprint: Blueprint
    list_count: int
    list_length: int
    input_names: tuple[str, ...]

    def setup(self) -> None:
        self.words = self.param("words", nn.initializers.zeros, (self.list_count, self.list_length))
        bias_init = nn.initializers.constant(INITIAL_BIAS)
        self.scores = self.blueprint.affine(self.list_count * self.list_length, *self.input_names, bias_init=bias_init)

    def get_token_ids(self) -> Int[Array, "G L"]:
        """Returns the words of all lists, padded with PAD."""
        return jnp.asarray(self.words).astype(jnp.int32)

    def __call__(self, list_indices: Int[Array, " B"]) -> WordListHead:
        """Returns the list and the output layer that `list_indices` selects for each example."""
        token_ids = self.get_token_ids()[list_indices]
        full_kernel = jnp.concatenate(list(self.scores.blocks.values()))
        kernels_by_list = full_kernel.reshape(-1, self.list_count, self.list_length).swapaxes(0, 1)
        kernel = look_up_rows(kernels_by_list, list_indices)
        padding_mask = token_ids == PAD
        biases_by_list = jnp.reshape(self.scores.bias, (self.list_count, -1))
        bias = jnp.where(padding_mask, MASKED_LOGIT, biases_by_list[list_indices])
        return WordListHead(token_ids, find_first_occurrences(token_ids), kernel, bias)


def look_up_rows(table: Float[Array, "G *rest"], indices: Int[Array, " B"]) -> Float[Array, "B *rest"]:
    """Returns `table[indices]` by a one-hot matrix multiplication, whose gradient needs no scatter."""
    rows = matmul(jax.nn.one_hot(indices, len(table)), table.reshape(len(table), -1), jnp.float32)
    return rows.reshape(len(indices), *table.shape[1:])


def set_word_lists(params: PyTree, word_lists: Sequence[Sequence[int]]) -> PyTree:
    """Returns a network's `params` with the token ids `word_lists` in its readout's `WordLists`."""
    list_params = params["readout"]["lists"]
    list_length = list_params["words"].shape[1]
    padded_lists = np.full((len(word_lists), list_length), PAD, np.float32)
    for padded_list, token_ids in zip(padded_lists, word_lists, strict=True):
        padded_list[: len(token_ids)] = token_ids
    return params | {"readout": params["readout"] | {"lists": list_params | {"words": padded_lists}}}

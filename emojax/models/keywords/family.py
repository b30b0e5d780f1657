"""The `Family` of the keyword models: their initialization, loss and generation."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from emojax.data.examples import Batch
from emojax.errors import UserError
from emojax.models.family import Phase, Replies, Total, TrainingData, Update
from emojax.models.keywords.gru_layers import ForwardOptions
from emojax.models.keywords.network import KeywordBatch, KeywordNetwork, LossTerms
from emojax.models.keywords.predictors import KeywordSelection, get_dictionaries
from emojax.models.layers import SEARCH_CACHE_COLLECTION, Blueprint
from emojax.models.shared import sample_signal_dropout_masks, set_word_vectors
from emojax.ops.array_types import PyTree
from emojax.ops.rng import Keys, split_keys
from emojax.search.beam import gather_beams
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN
from emojax.text.vocabulary import END, PAD, UNKNOWN


@dataclasses.dataclass(frozen=True)
class KeywordFamily:
    """Implements `Family` and `KeywordFamilyProtocol`, which document the arguments and results of each method.

    Attributes:
        blueprint: The model's dimensions and dtype.
        network: The model's Flax module class.
    """

    blueprint: Blueprint
    network: type[KeywordNetwork]

    phases = (Phase("training"),)
    with_vectors = staticmethod(set_word_vectors)

    @property
    def keyword_types(self) -> tuple[str, ...]:
        """The `KEYWORD_TYPES` that each reply contains."""
        return self.network.get_keyword_types(self.blueprint.config)

    def is_stochastic(self, phase: Phase) -> bool:
        """Returns False: keyword models have no latent variables."""
        return False

    def init(self, key: Key[Array, ""]) -> PyTree:
        """Returns parameters that are randomly initialized from `key`."""
        dummy_ids = jnp.full((1, 3), UNKNOWN)  # the shortest reply: two keywords and an EOS token
        dummy_batch = KeywordBatch(
            context=dummy_ids, reply=dummy_ids, emotion=jnp.zeros(1, int), keyword_positions=jnp.arange(2)[None]
        )
        return self.network(self.blueprint).init(key, dummy_batch, ForwardOptions(), key[None])["params"]

    def with_data(self, params: PyTree, data: TrainingData) -> PyTree:
        """Returns `params` with the network's untrained tables computed from `data`."""
        return self.network.fit_data_tables(params, data, self.blueprint)

    def features(self, batch: Batch) -> KeywordBatch:
        """Returns `batch` with its keyword positions, and with UNKNOWN for reply words outside the vocabulary."""
        reply = np.where(batch.reply < self.blueprint.sizes.words, batch.reply, UNKNOWN)
        # A row that only pads the batch has no keywords, and gets the position 0.
        keyword_positions = get_dictionaries(self.blueprint).find_keyword_positions(reply).clip(0)
        host_arrays: Any = (batch.context, reply, batch.emotion, keyword_positions)
        return KeywordBatch(*host_arrays)

    def loss(
        self, params: PyTree, features: KeywordBatch, keys: Keys, phase: Phase, update: Update | None
    ) -> dict[str, Total]:
        """Returns the totals of `Family.loss`, with "keyword_loss" and the network's diagnostics."""
        terms, selection = self._score_batch(params, features, keys, update)
        example_mask = features.example_mask
        token_count = (features.reply != PAD).sum(dtype=jnp.float32)
        example_count = example_mask.sum(dtype=jnp.float32)
        keyword_loss = -(example_mask * _sum_keyword_log_probabilities(selection)).sum()
        emotion_loss = -(example_mask * selection.emotion.log_probability).sum()
        totals = {
            "objective": Total(keyword_loss + emotion_loss - terms.objective, example_count),
            "loss": Total(keyword_loss - terms.reply_log_probabilities.sum(), token_count),
            "kl": Total(0 * token_count, token_count),
            "keyword_loss": Total(keyword_loss, example_count),
        }
        for name, values in terms.diagnostics.items():
            totals[name] = Total((example_mask * values).sum(dtype=jnp.float32), example_count)
        return totals

    def log_weights(
        self, params: PyTree, features: KeywordBatch, keys: Keys, phase: Phase
    ) -> dict[str, Float[Array, " B"]]:
        """Returns the terms of `Family.log_weights` for the reference keywords, with the network's diagnostics."""
        terms, selection = self._score_batch(params, features, keys, None)
        log_probabilities = terms.reply_log_probabilities + _sum_keyword_log_probabilities(selection)
        statistics = {
            "log_weight": log_probabilities,
            "reconstruction": log_probabilities,
            "kl": 0 * log_probabilities,
            "unknown": (features.reply == UNKNOWN).sum(-1),
            **terms.diagnostics,
        }
        return {name: features.example_mask * values.astype(jnp.float32) for name, values in statistics.items()}

    def for_search(self, params: PyTree) -> PyTree:
        """Returns the Flax variables that `generate` takes: `params`, and the packed vocabulary heads."""

        def pack_heads(network: KeywordNetwork) -> PyTree:
            return [head.pack_for_search() for head in network.get_heads()]

        def build_search_cache(params: PyTree) -> PyTree:
            _, search_cache = self._apply({"params": params}, method=pack_heads, mutable=SEARCH_CACHE_COLLECTION)
            return search_cache

        return {"params": params, **jax.jit(build_search_cache)(params)}

    def generate(
        self,
        weights: PyTree,
        context: Int[Array, "B M"],
        emotion: Int[Array, " B"],
        keys: Keys,
        search: SearchConfig,
        latent_temperature: Float[Array, ""],
    ) -> Replies:
        """Returns the n-best list of each context, with its `plan`. `keys` and `latent_temperature` are unused.

        Raises:
            UserError: If `search.max_length` is less than the number of keywords.
        """
        keyword_count = len(self.keyword_types)
        if search.max_length < keyword_count:
            raise UserError(
                f"`max_length`={search.max_length} has no room for both keywords; set it to at least {keyword_count}"
            )
        decoded, plan = self._apply(weights, context, emotion, search, method="generate")
        tokens = decoded.tokens.items
        lengths = decoded.tokens.length
        lengths_with_eos = lengths + decoded.ended
        positions = jnp.arange(search.max_length)
        suffix_ids = jnp.where(positions < lengths_with_eos[:, None], END, NO_TOKEN)
        flat_replies = Replies(
            tokens=jnp.where(positions < lengths[:, None], tokens.ids, suffix_ids),
            lengths=lengths,
            ended=decoded.ended,
            scores=decoded.log_probability / jnp.maximum(lengths_with_eos, 1) ** search.length_penalty,
            copied=jnp.zeros(tokens.ids.shape),
            attention=tokens.attention,
            log_probabilities=tokens.log_probabilities,
            plan=plan,
        )
        replies = jax.tree.map(lambda leaf: leaf.reshape(len(context), search.beam_size, *leaf.shape[1:]), flat_replies)
        # Replies that ended precede truncated ones, and each group is sorted by descending score.
        return gather_beams(replies, jnp.lexsort((-replies.scores, ~replies.ended)))

    def _apply(self, variables: PyTree, *arguments: Any, **options: Any) -> Any:
        return self.network(self.blueprint).apply(variables, *arguments, **options)

    def _score_batch(
        self, params: PyTree, batch: KeywordBatch, keys: Keys, update: Update | None
    ) -> tuple[LossTerms, KeywordSelection]:
        """Runs the network on `batch`: in training mode with an `update`, and exactly without one."""
        network_keys, dropout_keys = split_keys(keys, 2)
        options = self._build_training_options(dropout_keys, update) if update else ForwardOptions()
        return self._apply({"params": params}, batch, options, network_keys)

    def _build_training_options(self, dropout_keys: Keys, update: Update) -> ForwardOptions:
        """Returns the options of the training step `update`, with dropout masks sampled from `dropout_keys`."""
        if not self.blueprint.config.dropout:
            return ForwardOptions(sample_key=update.key)
        # E-SCBA's context c^et has the dimension of a decoder state. A smaller signal uses a prefix of its mask.
        context_size = max(self.blueprint.widths["context"], self.blueprint.widths["state"])
        masks = sample_signal_dropout_masks(self.blueprint.with_widths(context=context_size), dropout_keys)

        def apply_dropout(name: str, signal: Array) -> Array:
            return signal * masks[name][:, : signal.shape[-1]]

        return ForwardOptions(apply_dropout, update.key)


def _sum_keyword_log_probabilities(selection: KeywordSelection) -> Float[Array, " B"]:
    return jnp.stack([keyword.log_probability for keyword in selection.keywords.values()]).sum(0)

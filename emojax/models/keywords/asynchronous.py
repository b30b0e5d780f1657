"""S2S-AW, which is seq2BF (Mou et al., 2016): it decodes backward from one keyword, and then forward to the end."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from emojax.models.config import NetworkConfig
from emojax.models.family import TrainingData
from emojax.models.keywords.gru_layers import BiGruEncoder, DecoderStart, ForwardOptions, VocabularyHead
from emojax.models.keywords.network import EncodedPost, KeywordBatch, KeywordNetwork, LossTerms
from emojax.models.keywords.predictors import (
    KeywordConstraint,
    KeywordSelection,
    PmiPredictor,
    PredictorOutput,
    compute_pmi_table,
    get_dictionaries,
)
from emojax.models.keywords.segments import DecodedSegment, SegmentDecoder, build_segment_targets
from emojax.models.layers import Blueprint
from emojax.ops.array_types import PyTree
from emojax.ops.mixture import find_first_occurrences
from emojax.ops.padded_sequences import PaddedSequences
from emojax.ops.rng import Keys
from emojax.search.config import SearchConfig
from emojax.search.phrases import reverse_phrases
from emojax.text.keyword_dictionaries import KEYWORD_TYPES
from emojax.text.vocabulary import START


class Asynchronous(KeywordNetwork):
    """S2S-AW: two encoder-decoders with attention.

    `encoder` and `backward` generate the tokens before the keyword, right to left. `forward_encoder` and `forward`
    are a left-to-right model of the complete reply, which generates the tokens after the keyword.
    """

    @classmethod
    def get_keyword_types(cls, config: NetworkConfig) -> tuple[str, ...]:
        """Returns the one keyword type that `config.aw_keyword` selects. PMI selects a topic keyword."""
        return ("emotion",) if config.aw_keyword == "emotion" else ("topic",)

    @staticmethod
    def fit_data_tables(params: PyTree, data: TrainingData, blueprint: Blueprint) -> PyTree:
        """Returns `params` with the PMI table of `data`, if `blueprint` selects keywords by PMI."""
        if blueprint.config.aw_keyword != "pmi":
            return params
        candidate_ids = get_dictionaries(blueprint).keyword_ids["topic"]
        pmi_table = compute_pmi_table(data.examples, candidate_ids, blueprint.sizes.words)
        return params | {"pmi_predictor": {"pmi": pmi_table}}

    def setup(self) -> None:
        super().setup()
        self.pmi_predictor = PmiPredictor(self.blueprint)
        self.forward_encoder = BiGruEncoder(self.blueprint)
        self.backward = SegmentDecoder(self.blueprint, ("state", "context"))
        self.forward = SegmentDecoder(self.blueprint, ("state", "context"), is_segment_head=False)

    def get_heads(self) -> list[VocabularyHead]:
        """Returns the heads of the backward and the forward decoder."""
        return [self.backward.head, self.forward.head]

    def select_keywords(
        self,
        post: EncodedPost,
        emotion: Int[Array, " B"],
        constraints: Mapping[str, KeywordConstraint],
        options: ForwardOptions,
    ) -> KeywordSelection:
        """Selects the keyword by PMI, if `config.aw_keyword` says so. See `KeywordNetwork.select_keywords`."""
        if self.blueprint.config.aw_keyword != "pmi":
            return super().select_keywords(post, emotion, constraints, options)
        first_occurrence_mask = find_first_occurrences(post.ids) == jnp.arange(post.ids.shape[1])
        keyword = self.pmi_predictor(post.ids, first_occurrence_mask, constraints["topic"])
        return KeywordSelection(PredictorOutput.from_fixed_ids(emotion), {"topic": keyword})

    def score_reply(self, post: EncodedPost, batch: KeywordBatch, options: ForwardOptions, keys: Keys) -> LossTerms:
        """Scores the tokens on both sides of a split position. See `KeywordNetwork.score_reply`.

        The split position is sampled uniformly in training, and is that of the keyword otherwise. The objective
        trains the forward decoder on the complete reply, but a reply's log-probability counts each token once.
        """
        reply = batch.reply_without_eos
        padded_length = batch.reply.shape[1]
        if options.is_training:
            split_position = (jax.vmap(jax.random.uniform)(keys) * reply.length).astype(int)
        else:
            (keyword_type,) = self.get_keyword_types(self.blueprint.config)
            split_position = batch.keyword_positions[:, KEYWORD_TYPES.index(keyword_type)]
        keyword = reply.slice_range(split_position, split_position + 1).items[:, 0]

        left_side, _ = reply.split_at_index(split_position)
        backward_targets = build_segment_targets(left_side, batch.example_mask, padded_length - 1)
        backward_sum, backward_log_probabilities = self.score_segment(
            self.backward, post.build_decoder_start(self.backward.gru), keyword, backward_targets, options
        )

        forward_start = self._build_forward_start(post, options)
        forward_sum, forward_log_probabilities = self.score_segment(
            self.forward, forward_start, jnp.full_like(keyword, START), batch.reply.T, options
        )

        right_side_mask = jnp.arange(padded_length)[:, None] > split_position
        right_log_probability = (forward_log_probabilities * right_side_mask).sum(0)
        return LossTerms(backward_sum + forward_sum, backward_log_probabilities.sum(0) + right_log_probability)

    def decode_reply(
        self, post: EncodedPost, keywords: Mapping[str, PaddedSequences], search: SearchConfig
    ) -> tuple[DecodedSegment, Int[Array, "N 2"]]:
        """Decodes the best left side, and then an n-best list of right sides. See `KeywordNetwork.decode_reply`."""
        (keyword,) = keywords.values()
        beam_size = search.beam_size

        backward_start = post.build_decoder_start(self.backward.gru)
        backward_search = search.for_inner_segment().map_banned_phrases(reverse_phrases)
        left_side = self.decode_segment(
            self.backward, backward_start, keyword, backward_search, attends_to_post=True
        ).select_best(beam_size)
        prefix = left_side.tokens.reverse_rows().append_sequences(keyword, search.max_length)

        forward_start = self._build_start_after_left_side(post, prefix.items.ids, left_side.tokens.length)
        right_side = self.decode_segment(self.forward, forward_start, prefix, search, attends_to_post=True)

        replies = DecodedSegment(
            tokens=prefix.repeat_rows(beam_size).append_sequences(right_side.tokens, search.max_length),
            log_probability=jnp.repeat(left_side.log_probability, beam_size) + right_side.log_probability,
            ended=jnp.repeat(left_side.ended, beam_size) & right_side.ended,
        )
        keyword_position = jnp.repeat(left_side.tokens.length, beam_size)
        return replies, jnp.stack([keyword_position] * len(KEYWORD_TYPES), -1)

    def _build_forward_start(self, post: EncodedPost, options: ForwardOptions) -> DecoderStart:
        """Returns the start of the forward decoder, for which `forward_encoder` encodes `post` again."""
        return self.encode_post(self.forward_encoder, post.ids, options).build_decoder_start(self.forward.gru)

    def _build_start_after_left_side(
        self, post: EncodedPost, prefix_ids: Int[Array, "B T"], keyword_position: Int[Array, " B"]
    ) -> DecoderStart:
        """Returns the forward decoder's start after teacher forcing on the `prefix_ids` before `keyword_position`."""
        start = self._build_forward_start(post, ForwardOptions())
        previous_ids = jnp.pad(prefix_ids.T[:-1], ((1, 0), (0, 0)), constant_values=START)
        states = self.forward.gru.run_teacher_forcing(start, {"previous": self.embed_tokens(previous_ids)})["state"]
        return start._replace(state=states[keyword_position, jnp.arange(len(prefix_ids)), None])

"""E-SCBA's bidirectional-asynchronous decoder (Section 2.3) and direction selector (Section 2.4).

Steps I, II and III are those of the paper's Figure 1:

    I    A GRU computes the emotion states s^et from the emotion keyword w_et.
    II   A decoder generates the middle y^md from the topic keyword w_tp, attending to s^et (Eq. 3-7).
    III  Two decoders generate the sides y^ce and y^ct, outward from the keywords (Eq. 8-9).

The result y^f always has the topic keyword first. The selector outputs either y^f or its reverse y^b (Eq. 10-11).
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from emojax.models.keywords.gru_layers import BiGruEncoder, DecoderStart, ForwardOptions, Gru, VocabularyHead
from emojax.models.keywords.network import EncodedPost, KeywordBatch, KeywordNetwork, LossTerms
from emojax.models.keywords.segments import DecodedSegment, SegmentDecoder, build_segment_targets
from emojax.ops.padded_sequences import PaddedSequences
from emojax.ops.rng import Keys
from emojax.search.config import SearchConfig
from emojax.search.phrases import add_reversed_phrases, replace_last_token
from emojax.text.vocabulary import END, PAD, TURN


class ReplySegments(NamedTuple):
    """A reply, split into the segments of y^f = (y^{ct,b}, w_tp, y^md, w_et, y^ce).

    Attributes:
        topic_side: y^ct, ordered outward from the topic keyword.
        core: (w_tp, y^md, w_et).
        emotion_side: y^ce, ordered outward from the emotion keyword.
        is_backward: True where the reply is y^b, the reverse of y^f, so that its emotion keyword comes first.
    """

    topic_side: PaddedSequences
    core: PaddedSequences
    emotion_side: PaddedSequences
    is_backward: Bool[Array, " B"]

    @classmethod
    def from_reply(cls, reply: PaddedSequences, keyword_positions: Int[Array, "B 2"]) -> "ReplySegments":
        """Splits `reply` at `keyword_positions`, which are those of the emotion keyword and the topic keyword."""
        is_backward = keyword_positions[:, 0] < keyword_positions[:, 1]
        reversed_positions = reply.length - 1 - keyword_positions.T
        emotion_position, topic_position = jnp.where(is_backward, reversed_positions, keyword_positions.T)
        forward_reply = reply.reverse_rows(is_backward)
        topic_side, _ = forward_reply.split_at_index(topic_position)
        core = forward_reply.slice_range(topic_position, emotion_position + 1)
        _, emotion_side = forward_reply.split_at_index(emotion_position)
        return cls(topic_side, core, emotion_side, is_backward)

    @property
    def middle(self) -> PaddedSequences:
        """y^md: the tokens between the keywords."""
        return self.core.slice_range(jnp.ones_like(self.core.length), self.core.length - 1)

    def build_forward_reply(self, padded_length: int) -> PaddedSequences:
        """Returns y^f, padded to `padded_length`."""
        up_to_emotion_keyword = self.topic_side.reverse_rows().append_sequences(self.core, padded_length)
        return up_to_emotion_keyword.append_sequences(self.emotion_side, padded_length)

    def to_reply(self, padded_length: int) -> tuple[PaddedSequences, Int[Array, "B 2"]]:
        """Returns the reply, padded to `padded_length`, and its keyword positions: the inverse of `from_reply`."""
        forward_reply = self.build_forward_reply(padded_length)
        topic_position = self.topic_side.length
        emotion_position = topic_position + self.core.length - 1
        forward_positions = jnp.stack([emotion_position, topic_position])
        positions = jnp.where(self.is_backward, forward_reply.length - 1 - forward_positions, forward_positions)
        return forward_reply.reverse_rows(self.is_backward), positions.T


class EScba(KeywordNetwork):
    """E-SCBA, which decodes each reply around an emotion keyword and a topic keyword."""

    def setup(self) -> None:
        super().setup()
        blueprint = self.blueprint
        state_size = blueprint.config.decoder_size

        # Step I.
        self.emotion_bridge = blueprint.affine(state_size, "forward", "backward")
        self.emotion_gru = Gru(blueprint, state_size, ("word",))

        # Step II. The memory is the emotion states, whose dimension differs from that of the post's states.
        middle_blueprint = blueprint.with_widths(memory=state_size, context=state_size)
        self.middle = SegmentDecoder(middle_blueprint, ("previous", "state", "context"))

        # Step III. The forward GRU of `core_reader` is the encoder of Eq. 8, and its backward GRU that of Eq. 9.
        self.core_reader = BiGruEncoder(blueprint)
        self.emotion_side = SegmentDecoder(blueprint, ("state",), bridge_input_names=("forward",))
        self.topic_side = SegmentDecoder(blueprint, ("state",), bridge_input_names=("backward",))

        # The direction selector. The forward GRU of `direction_reader` encodes y^f, and its backward GRU y^b.
        self.direction_reader = BiGruEncoder(blueprint)  # Eq. 11
        self.direction = blueprint.affine(1, "memory")  # W^d of Eq. 10

    def get_heads(self) -> list[VocabularyHead]:
        """Returns the heads of y^md, y^ce and y^ct."""
        return [self.middle.head, self.emotion_side.head, self.topic_side.head]

    def compute_emotion_states(self, post: EncodedPost, emotion_keyword: Int[Array, " B"]) -> Float[Array, "B S H"]:
        """Returns the S = `config.emotion_states` states s^et of step I, whose every input is `emotion_keyword`.

        They depend only on `post` and the keyword. States that were teacher-forced on the reference y^md would leak
        it to step II.
        """
        input_ids = jnp.broadcast_to(emotion_keyword, (self.blueprint.config.emotion_states, len(emotion_keyword)))
        initial_state = jnp.tanh(self.emotion_bridge(post.encoding.final_states))
        states = self.emotion_gru(self.embed_tokens(input_ids), jnp.ones(input_ids.shape, bool), initial_state)
        return states.swapaxes(0, 1)

    def build_middle_start(self, post: EncodedPost, emotion_keyword: Int[Array, " B"]) -> DecoderStart:
        """Returns the start of step II: a state from `post`, and attention to s^et of `emotion_keyword` (Eq. 3)."""
        emotion_states = self.compute_emotion_states(post, emotion_keyword)
        memory = self.middle.gru.build_memory(emotion_states, jnp.ones(emotion_states.shape[:2], bool))
        return self.middle.gru.build_start(post.encoding, memory)

    def build_side_starts(
        self, core_ids: Int[Array, "B T"], options: ForwardOptions
    ) -> tuple[DecoderStart, DecoderStart]:
        """Builds the starts of step III, which is conditioned on the core and not on the post (Eq. 8-9).

        Args:
            core_ids: The token ids of (w_tp, y^md, w_et).
            options: The random parts of a pass in training.

        Returns:
            The starts of the emotion side and of the topic side.
        """
        encoding = self.encode_tokens(self.core_reader, core_ids, options)
        return self.emotion_side.gru.build_start(encoding, None), self.topic_side.gru.build_start(encoding, None)

    def compute_backward_logit(self, forward_ids: Int[Array, "B T"], options: ForwardOptions) -> Float[Array, " B"]:
        """Returns the log-odds that the reply is y^b, the reverse of y^f = `forward_ids` (Eq. 10-11)."""
        state_sum = self.encode_tokens(self.direction_reader, forward_ids, options).state_sum
        return self.direction({"memory": options.apply_dropout("context", state_sum)})[:, 0]

    def score_direction_pretext_task(
        self, post: EncodedPost, max_length: int, options: ForwardOptions, keys: Keys
    ) -> Float[Array, " B"]:
        """Scores the selector on an auxiliary training task: to detect whether the post's last turn was reversed.

        The paper has no such task. The replies that contain both keywords are too few to train the selector.

        Args:
            post: The encoded posts.
            max_length: The number of tokens that are kept, from the end of the turn.
            options: The random parts of a pass in training.
            keys: One random key for each example, which decides whether its turn is reversed.

        Returns:
            The log-probability that the selector gives to the true direction of each turn.
        """
        post_length = (post.ids != PAD).sum(-1)
        positions_after_separators = jnp.where(post.ids == TURN, jnp.arange(post.ids.shape[1]) + 1, 0)
        turn_start = positions_after_separators.max(-1).clip(post_length - max_length)
        turn_positions = turn_start[:, None] + jnp.arange(max_length)
        last_turn = PaddedSequences(post.ids, post_length).gather_items(turn_positions, post_length - turn_start)

        is_backward = jax.vmap(jax.random.bernoulli)(keys)
        backward_logit = self.compute_backward_logit(last_turn.reverse_rows(is_backward).items, options)
        return _compute_direction_log_probability(backward_logit, is_backward)

    def score_reply(self, post: EncodedPost, batch: KeywordBatch, options: ForwardOptions, keys: Keys) -> LossTerms:
        """Scores the direction and the three segments of each reply. See `KeywordNetwork.score_reply`."""
        segments = ReplySegments.from_reply(batch.reply_without_eos, batch.keyword_positions)
        emotion_keyword, topic_keyword = batch.keyword_ids.T
        max_reply_length = batch.reply.shape[1] - 1  # without the EOS token
        max_target_length = max_reply_length - 1  # a segment lacks both keywords, and has an EOS token

        middle_start = self.build_middle_start(post, emotion_keyword)
        emotion_side_start, topic_side_start = self.build_side_starts(
            segments.core.items[:, :max_reply_length], options
        )

        backward_logit = self.compute_backward_logit(segments.build_forward_reply(max_reply_length).items, options)
        direction_log_probabilities = _compute_direction_log_probability(backward_logit, segments.is_backward)
        reply_log_probabilities = batch.example_mask * direction_log_probabilities
        objective = reply_log_probabilities.sum()
        if options.is_training:
            pretext_log_probabilities = self.score_direction_pretext_task(post, max_reply_length, options, keys)
            objective += (batch.example_mask * pretext_log_probabilities).sum()

        for decoder, start, keyword, segment in (
            (self.middle, middle_start, topic_keyword, segments.middle),  # Eq. 4
            (self.emotion_side, emotion_side_start, emotion_keyword, segments.emotion_side),  # Eq. 8
            (self.topic_side, topic_side_start, topic_keyword, segments.topic_side),  # Eq. 9
        ):
            targets = build_segment_targets(segment, batch.example_mask, max_target_length)
            log_likelihood_sum, token_log_probabilities = self.score_segment(decoder, start, keyword, targets, options)
            objective += log_likelihood_sum
            reply_log_probabilities += token_log_probabilities.sum(0)

        diagnostics = {
            "direction_accuracy": (backward_logit > 0) == segments.is_backward,
            "backward": segments.is_backward,
        }
        return LossTerms(objective, reply_log_probabilities, diagnostics)

    def decode_reply(
        self, post: EncodedPost, keywords: Mapping[str, PaddedSequences], search: SearchConfig
    ) -> tuple[DecodedSegment, Int[Array, "N 2"]]:
        """Decodes y^md, y^ce and y^ct in that order, and selects the direction. See `KeywordNetwork.decode_reply`.

        Only the best hypothesis of y^md and of y^ce is continued, so the n-best list varies in y^ct alone.
        """
        max_length = search.max_length
        beam_size = search.beam_size
        emotion_keyword = keywords["emotion"]
        topic_keyword = keywords["topic"]
        search = search.map_banned_phrases(add_reversed_phrases)  # the reply may be y^f or its reverse

        # Steps I and II. The middle leaves one position for the emotion keyword, and may not contain that word.
        emotion_keyword_ids = emotion_keyword.items.ids
        middle_search = search.for_inner_segment(max_length - 1, banned=emotion_keyword_ids)
        # The emotion keyword takes the position of the middle's EOS token, so EOS is what completes its phrases.
        middle_search = middle_search.map_banned_phrases(
            lambda phrases: replace_last_token(phrases, emotion_keyword_ids, END)
        )
        middle_start = self.build_middle_start(post, emotion_keyword_ids[:, 0])
        middle = self.decode_segment(self.middle, middle_start, topic_keyword, middle_search).select_best(beam_size)
        core = topic_keyword.append_sequences(middle.tokens, max_length).append_sequences(emotion_keyword, max_length)

        # Step III. The topic side is decoded right to left, so its history is the rest of y^f, reversed.
        emotion_side_start, topic_side_start = self.build_side_starts(core.items.ids, ForwardOptions())
        emotion_side = self.decode_segment(self.emotion_side, emotion_side_start, core, search.for_inner_segment())
        emotion_side = emotion_side.select_best(beam_size)
        reversed_history = core.append_sequences(emotion_side.tokens, max_length).reverse_rows()
        topic_side = self.decode_segment(self.topic_side, topic_side_start, reversed_history, search)

        # The direction selector.
        segments = ReplySegments(
            topic_side=topic_side.tokens,
            core=core.repeat_rows(beam_size),
            emotion_side=emotion_side.tokens.repeat_rows(beam_size),
            is_backward=jnp.zeros_like(topic_side.ended),
        )
        forward_ids = segments.build_forward_reply(max_length).items.ids
        backward_logit = self.compute_backward_logit(forward_ids, ForwardOptions())
        reply, keyword_positions = segments._replace(is_backward=backward_logit > 0).to_reply(max_length)

        log_probability = (
            jnp.repeat(middle.log_probability + emotion_side.log_probability, beam_size)
            + topic_side.log_probability
            + jax.nn.log_sigmoid(jnp.abs(backward_logit))  # of the more probable direction
        )
        ended = jnp.repeat(middle.ended & emotion_side.ended, beam_size) & topic_side.ended
        return DecodedSegment(reply, log_probability, ended), keyword_positions


def _compute_direction_log_probability(
    backward_logit: Float[Array, " B"], is_backward: Bool[Array, " B"]
) -> Float[Array, " B"]:
    """Returns log p(d) of Eq. 10 for the direction `is_backward`."""
    return jax.nn.log_sigmoid(jnp.where(is_backward, backward_logit, -backward_logit))

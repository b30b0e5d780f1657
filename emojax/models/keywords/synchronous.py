"""S2S-STW and S2S-SEW (after Mou et al., 2015): one decoder extends a keyword to the left and the right at once.

Each decoder step takes the latest token of both sides, and predicts the next pair with two vocabulary heads. Beam
search selects one token per step, so it takes each pair as a left token and then a right token, and skips a side
that has ended.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from emojax.models.config import NetworkConfig
from emojax.models.keywords.gru_layers import AttentionMemory, DecoderStart, ForwardOptions, GruDecoder, VocabularyHead
from emojax.models.keywords.network import EncodedPost, KeywordBatch, KeywordNetwork, LossTerms
from emojax.models.keywords.segments import DecodedSegment, build_segment_targets
from emojax.models.layers import Signals
from emojax.models.shared import SUPPRESSED_TOKEN_IDS
from emojax.ops.array_types import PyTree
from emojax.ops.mixture import Softmax
from emojax.ops.padded_sequences import PaddedSequences
from emojax.ops.rng import Keys
from emojax.ops.vocabulary_head.packing import compute_logits
from emojax.search.beam import beam_search
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN, MaskedDistribution, get_repeated_ngram_tokens
from emojax.search.phrases import get_phrase_completing_tokens, reverse_phrases
from emojax.text.keyword_dictionaries import KEYWORD_TYPES
from emojax.text.vocabulary import END, PAD, START, TURN

LEFT = 0
RIGHT = 1
SIDE_END = TURN
"""The id that beam search sees for the EOS token of the side that ends first. END would end the whole hypothesis."""


class BidirectionalDecodeState(NamedTuple):
    """The search state of each hypothesis. An axis of size 2 is indexed by LEFT and RIGHT.

    Attributes:
        signals: The decoder's outputs for the current pair of tokens.
        side: The side whose token is being selected.
        latest_ids: The latest token of each side, or END if that side has ended.
        distances: The distance from the keyword to the next token of each side.
        reply_ids: The reply so far, with the keyword at the center and NO_TOKEN on both sides.
    """

    signals: Signals
    side: Int[Array, "B K"]
    latest_ids: Int[Array, "B K 2"]
    distances: Int[Array, "B K 2"]
    reply_ids: Int[Array, "B K W"]

    @property
    def keyword_index(self) -> int:
        """The index of the keyword in `reply_ids`."""
        return self.reply_ids.shape[-1] // 2

    @property
    def current_distance(self) -> Int[Array, "B K"]:
        """The distance from the keyword to the token that is being selected."""
        is_left = (self.side == LEFT)[..., None]
        return jnp.where(is_left, self.distances[..., :1], self.distances[..., 1:])[..., 0]

    def append_token(self, token_id: Int[Array, "B K"]) -> "BidirectionalDecodeState":
        """Returns the state with `token_id` on the current side. The other side is next, unless it has ended."""
        side_mask = jnp.arange(2) == self.side[..., None]
        latest_ids = jnp.where(side_mask, token_id[..., None], self.latest_ids)

        offset = (side_mask * self.distances * jnp.array([-1, 1])).sum(-1)
        position_mask = jnp.arange(self.reply_ids.shape[-1]) == self.keyword_index + offset[..., None]
        write_mask = position_mask & (token_id != END)[..., None]

        has_other_side_ended = (~side_mask & (latest_ids == END)).any(-1)
        return BidirectionalDecodeState(
            signals=self.signals,
            side=jnp.where(has_other_side_ended, self.side, 1 - self.side),
            latest_ids=latest_ids,
            distances=self.distances + side_mask,
            reply_ids=jnp.where(write_mask, token_id[..., None], self.reply_ids),
        )


class FromTopicKeyword(KeywordNetwork):
    """S2S-STW, which decodes both sides of a topic keyword synchronously."""

    @classmethod
    def get_keyword_types(cls, config: NetworkConfig) -> tuple[str, ...]:
        """Returns the topic keyword type, for any `config`."""
        return ("topic",)

    def setup(self) -> None:
        super().setup()
        pair_size = 2 * self.blueprint.config.word_size
        self.decoder = GruDecoder(self.blueprint.with_widths(previous=pair_size), ("previous", "context"))
        self.sides = [VocabularyHead(self.blueprint, ("state", "context")) for _ in (LEFT, RIGHT)]

    def get_heads(self) -> list[VocabularyHead]:
        """Returns the heads of the left and the right side."""
        return list(self.sides)

    def score_reply(self, post: EncodedPost, batch: KeywordBatch, options: ForwardOptions, keys: Keys) -> LossTerms:
        """Scores both sides of the keyword in one pass of the decoder. See `KeywordNetwork.score_reply`."""
        (keyword_type,) = self.get_keyword_types(self.blueprint.config)
        type_index = KEYWORD_TYPES.index(keyword_type)
        left_side, right_side = batch.reply_without_eos.split_at_index(batch.keyword_positions[:, type_index])
        max_target_length = batch.reply.shape[1] - 1  # a side lacks the keyword
        left_targets = build_segment_targets(left_side, batch.example_mask, max_target_length)
        right_targets = build_segment_targets(right_side, batch.example_mask, max_target_length)

        def embed_previous_tokens(targets: Int[Array, "T B"]) -> Float[Array, "T B I"]:
            # The input of the side that ends first is END until the other side ends too.
            shifted_targets = jnp.where(targets == PAD, END, targets)[:-1]
            previous_ids = jnp.concatenate([batch.keyword_ids[None, :, type_index], shifted_targets])
            return options.apply_dropout("previous", self.embed_tokens(previous_ids))

        previous = jnp.concatenate([embed_previous_tokens(left_targets), embed_previous_tokens(right_targets)], -1)
        signals = self.decoder.run_teacher_forcing(post.build_decoder_start(self.decoder), {"previous": previous})
        left_sum, left_log_probabilities = self.sides[LEFT].compute_log_likelihood(signals, left_targets, options)
        right_sum, right_log_probabilities = self.sides[RIGHT].compute_log_likelihood(signals, right_targets, options)
        return LossTerms(left_sum + right_sum, (left_log_probabilities + right_log_probabilities).sum(0))

    def decode_reply(
        self, post: EncodedPost, keywords: Mapping[str, PaddedSequences], search: SearchConfig
    ) -> tuple[DecodedSegment, Int[Array, "N 2"]]:
        """Decodes both sides in one beam search. See `KeywordNetwork.decode_reply`."""
        (keyword,) = keywords.values()
        keyword_ids = keyword.items.ids
        packed_heads = [head.pack_for_search() for head in self.sides]
        start = post.build_decoder_start(self.decoder)

        def step(
            previous_state: BidirectionalDecodeState, previous_ids: Array, position: Array
        ) -> tuple[BidirectionalDecodeState, MaskedDistribution, PyTree]:
            token_ids = jnp.where(position == 0, keyword_ids, jnp.where(previous_ids == SIDE_END, END, previous_ids))
            state = self._advance_state(start.memory, previous_state, token_ids)
            side_logits = [
                compute_logits(head.compute_features(state.signals), packed_head)
                for head, packed_head in zip(self.sides, packed_heads, strict=True)
            ]
            distribution = _build_distribution(state, side_logits, search)
            distance = state.current_distance
            offset = jnp.where(state.side == LEFT, -distance, distance)
            return state, distribution, (state.signals["attention"], offset)

        # The searched tokens lack the keyword but include SIDE_END, so the length limits need no adjustment.
        hypotheses = beam_search(
            step,
            self._build_initial_state(start, keyword_ids, search.max_length),
            # `_build_distribution` blocks repeated n-grams and banned phrases, in reply order.
            dataclasses.replace(search, block_repeats=0).map_banned_phrases(lambda _: None),
            start=START,
            end=END,
            banned=[token_id for token_id in SUPPRESSED_TOKEN_IDS if token_id != SIDE_END],
        )
        decoded = DecodedSegment.from_hypotheses(hypotheses)
        return _sort_into_reply_order(decoded, keyword.repeat_rows(search.beam_size), search)

    def _build_initial_state(
        self, start: DecoderStart, keyword_ids: Int[Array, "B 1"], max_length: int
    ) -> BidirectionalDecodeState:
        """Returns an empty reply, to which the first search step appends the keyword as a right token at distance 0."""
        latest_ids = jnp.stack([keyword_ids, keyword_ids], -1)
        zero_signals = jax.tree.map(jnp.zeros_like, self._run_decoder_step(start.memory, start.state, latest_ids))
        return BidirectionalDecodeState(
            signals=zero_signals | {"state": start.state},
            side=jnp.full_like(keyword_ids, RIGHT),
            latest_ids=latest_ids,
            distances=jnp.array([1, 0]) + 0 * latest_ids,
            reply_ids=jnp.full((*keyword_ids.shape, 2 * max_length + 1), NO_TOKEN),
        )

    def _advance_state(
        self, memory: AttentionMemory | None, previous_state: BidirectionalDecodeState, token_ids: Int[Array, "B K"]
    ) -> BidirectionalDecodeState:
        """Appends `token_ids`, and advances the decoder of the hypotheses in which they complete a pair."""
        state = previous_state.append_token(token_ids)
        # A pair is incomplete only between its left token and its right token.
        is_pair_complete = (state.side <= previous_state.side)[..., None]
        next_signals = self._run_decoder_step(memory, previous_state.signals["state"], state.latest_ids)
        signals = {
            name: jnp.where(is_pair_complete, next_signal, previous_state.signals[name])
            for name, next_signal in next_signals.items()
        }
        return state._replace(signals=signals)

    def _run_decoder_step(
        self, memory: AttentionMemory | None, decoder_state: Float[Array, "B K H"], pair_ids: Int[Array, "B K 2"]
    ) -> Signals:
        """Returns the decoder's outputs, given the concatenated embeddings of `pair_ids`."""
        previous = self.embed_tokens(pair_ids).reshape(*decoder_state.shape[:2], -1)
        return self.decoder.step(memory, decoder_state, {"previous": previous})


class FromEmotionKeyword(FromTopicKeyword):
    """S2S-SEW, which decodes both sides of an emotion keyword synchronously."""

    @classmethod
    def get_keyword_types(cls, config: NetworkConfig) -> tuple[str, ...]:
        """Returns the emotion keyword type, for any `config`."""
        return ("emotion",)


def _build_distribution(
    state: BidirectionalDecodeState, side_logits: Sequence[Float[Array, "B K V2"]], search: SearchConfig
) -> MaskedDistribution:
    """Returns the distribution of the next token on the current side of each hypothesis.

    Args:
        state: The search state.
        side_logits: The logits of the left and the right side.
        search: Supplies `block_repeats` and the banned phrases.

    Returns:
        A distribution in which the side's EOS token has the id END if the other side has ended, and SIDE_END if not.
    """
    is_left = (state.side == LEFT)[..., None]
    logits = jnp.where(is_left, side_logits[LEFT], side_logits[RIGHT])

    # The logit of END is copied to `eos_id`. The normalizer stays that of the original logits, as in training.
    eos_id = jnp.where((state.latest_ids == END).any(-1, keepdims=True), END, SIDE_END)
    token_ids = jnp.arange(logits.shape[-1])
    original_distribution = Softmax.from_logits(0, logits)
    relabeled_logits = jnp.where(token_ids == eos_id, logits[..., END, None], logits)
    distribution = Softmax.from_logits(0, relabeled_logits)._replace(logit_offset=original_distribution.logit_offset)

    # The left side grows right to left, so its n-grams are matched in the reversed reply.
    oriented_reply_ids = jnp.where(is_left, state.reply_ids[..., ::-1], state.reply_ids)
    next_index = state.keyword_index + state.current_distance
    repeated_ids = get_repeated_ngram_tokens(oriented_reply_ids, next_index, search.block_repeats)
    other_eos_id = END + SIDE_END - eos_id
    blocked_ids = [repeated_ids, other_eos_id]
    if (phrases := search.constraints.banned_phrases) is not None:
        left_ids = get_phrase_completing_tokens(reverse_phrases(phrases), oriented_reply_ids, next_index)
        right_ids = get_phrase_completing_tokens(phrases, oriented_reply_ids, next_index)
        blocked_ids.append(jnp.where(is_left, left_ids, right_ids))
    return MaskedDistribution(distribution, jnp.concatenate(blocked_ids, -1))


def _sort_into_reply_order(
    decoded: DecodedSegment, keyword: PaddedSequences, search: SearchConfig
) -> tuple[DecodedSegment, Int[Array, "N 2"]]:
    """Rearranges tokens from the order in which they were decoded into left-to-right replies.

    Args:
        decoded: The hypotheses. Their `attention` is the search step's extras: the attention weights, and each
            token's signed offset from the keyword.
        keyword: The keyword of each hypothesis.
        search: Supplies the maximum length of a reply. The tokens that were decoded last are dropped to meet it.

    Returns:
        The replies, and the position of the keyword in each, repeated for each of `KEYWORD_TYPES`.
    """
    max_length = search.max_length
    attention, offsets = decoded.tokens.items.attention
    tokens = decoded.tokens._replace(items=decoded.tokens.items._replace(attention=attention))
    tokens = tokens.slice_range(0 * tokens.length, jnp.minimum(tokens.length, max_length))
    tokens = keyword.append_sequences(tokens, max_length + 1)

    word_mask = (tokens.items.ids != PAD) & (tokens.items.ids != SIDE_END)
    word_counts = word_mask.cumsum(-1).reshape(-1, search.beam_size * word_mask.shape[1])  # one row for each example
    word_mask &= (word_counts <= search.length_limits.max_length).reshape(word_mask.shape)
    # The keyword has the offset 0. Tokens outside `word_mask` get an offset that sorts them last.
    offsets = jnp.where(word_mask, jnp.pad(offsets, ((0, 0), (1, 0))), max_length + 1)
    replies = tokens.gather_items(offsets.argsort(-1)[:, :max_length], word_mask.sum(-1))
    keyword_position = (offsets < 0).sum(-1)
    return decoded._replace(tokens=replies), jnp.stack([keyword_position] * len(KEYWORD_TYPES), -1)

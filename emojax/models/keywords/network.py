"""The base class of the keyword networks: it encodes the post, selects keywords, and scores or decodes a segment."""

from collections.abc import Mapping
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from emojax.models.config import NetworkConfig
from emojax.models.family import KeywordPlan, TrainingData
from emojax.models.keywords.gru_layers import (
    BiGruEncoder,
    BiGruOutput,
    DecoderStart,
    ForwardOptions,
    GruDecoder,
    VocabularyHead,
)
from emojax.models.keywords.predictors import (
    EmotionPredictor,
    KeywordConstraint,
    KeywordSelection,
    PredictorOutput,
    TopicPredictor,
)
from emojax.models.keywords.segments import DecodedSegment, SegmentDecoder, TokenOutputs
from emojax.models.layers import Blueprint
from emojax.models.shared import SUPPRESSED_TOKEN_IDS, create_embedding_table, look_up_embeddings
from emojax.ops.array_types import PyTree
from emojax.ops.mixture import Softmax
from emojax.ops.padded_sequences import PaddedSequences
from emojax.ops.rng import Keys
from emojax.ops.vocabulary_head.packing import compute_logits
from emojax.search.beam import beam_search
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN, DecodingConstraints
from emojax.text.keyword_dictionaries import KEYWORD_TYPES
from emojax.text.vocabulary import END, PAD, START, TURN


class KeywordBatch(NamedTuple):
    """A batch of examples, with the positions of the keywords in each reference reply.

    Attributes:
        context: The extended ids of the posts.
        reply: The ids of the replies, each ending with END. Every word outside the vocabulary is UNKNOWN.
        emotion: The emotion id of each reply.
        keyword_positions: The positions in `reply` of the keywords, in the order of `KEYWORD_TYPES`.
    """

    context: Int[Array, "B M"]
    reply: Int[Array, "B T"]
    emotion: Int[Array, " B"]
    keyword_positions: Int[Array, "B 2"]

    @property
    def example_mask(self) -> Bool[Array, " B"]:
        """False for a row that only pads the batch."""
        return self.reply[:, 0] != PAD

    @property
    def reply_without_eos(self) -> PaddedSequences:
        """The ids of the replies, without their EOS tokens."""
        lengths = ((self.reply != PAD) & (self.reply != END)).sum(-1)
        return PaddedSequences(jnp.where(self.reply == END, PAD, self.reply), lengths)

    @property
    def keyword_ids(self) -> Int[Array, "B 2"]:
        """The token ids of the keywords, in the order of `KEYWORD_TYPES`."""
        return jnp.take_along_axis(jnp.asarray(self.reply), self.keyword_positions, axis=1)


class EncodedPost(NamedTuple):
    """A batch of posts and their encoding.

    Attributes:
        ids: The extended ids of the posts.
        encoding: The output of a `BiGruEncoder`.
        attention_mask: False at padding and at turn separators.
    """

    ids: Int[Array, "B M"]
    encoding: BiGruOutput
    attention_mask: Bool[Array, "B M"]

    def build_decoder_start(self, decoder: GruDecoder) -> DecoderStart:
        """Returns the start from which `decoder` is conditioned on the post and attends to it."""
        return decoder.build_start(self.encoding, decoder.build_memory(self.encoding.states, self.attention_mask))


class LossTerms(NamedTuple):
    """The likelihood of a batch's reference replies, given their keywords.

    Attributes:
        objective: The sum of log-likelihoods that training maximizes, including any auxiliary task's.
        reply_log_probabilities: The log-probability of each reply. Its token terms carry no gradient.
        diagnostics: Boolean statistics of each reply. Their names are keys of the reported metrics.
    """

    objective: Float[Array, ""]
    reply_log_probabilities: Float[Array, " B"]
    diagnostics: Mapping[str, Bool[Array, " B"]] = {}


class KeywordNetwork(nn.Module):
    """A network that builds each reply around keywords. Its encoders and decoders share only the word embeddings.

    A subclass implements `score_reply`, `decode_reply` and `get_heads`.
    """

    blueprint: Blueprint

    @classmethod
    def get_keyword_types(cls, config: NetworkConfig) -> tuple[str, ...]:
        """Returns the `KEYWORD_TYPES` that each reply contains under `config`."""
        return KEYWORD_TYPES

    @staticmethod
    def fit_data_tables(params: PyTree, data: TrainingData, blueprint: Blueprint) -> PyTree:
        """Returns `params` with any untrained tables of the network `blueprint` computed from `data`."""
        return params

    def setup(self) -> None:
        self.words = create_embedding_table(self, "words", self.blueprint.sizes.words, self.blueprint.config.word_size)
        self.encoder = BiGruEncoder(self.blueprint)
        self.emotion_predictor = EmotionPredictor(self.blueprint)
        self.topic_predictor = TopicPredictor(self.blueprint)

    def score_reply(self, post: EncodedPost, batch: KeywordBatch, options: ForwardOptions, keys: Keys) -> LossTerms:
        """Computes the likelihood of the reference replies by teacher forcing.

        Args:
            post: The encoded `batch.context`.
            batch: The replies and their keyword positions.
            options: The random parts of a pass in training.
            keys: One random key for each example, used only in training.

        Returns:
            The likelihood given the keywords.
        """
        raise NotImplementedError

    def decode_reply(
        self, post: EncodedPost, keywords: Mapping[str, PaddedSequences], search: SearchConfig
    ) -> tuple[DecodedSegment, Int[Array, "N 2"]]:
        """Decodes complete replies around keywords.

        Args:
            post: The encoded posts.
            keywords: For each of the network's keyword types, a sequence of one `TokenOutputs` item in each row.
            search: The settings of the search. Its length limits apply to the complete reply.

        Returns:
            The N = B * `search.beam_size` hypotheses, and the positions of the keywords in each, in the order of
            `KEYWORD_TYPES`. A network with one keyword repeats its position.
        """
        raise NotImplementedError

    def get_heads(self) -> list[VocabularyHead]:
        """Returns the vocabulary heads that `decode_reply` uses."""
        raise NotImplementedError

    def __call__(self, batch: KeywordBatch, options: ForwardOptions, keys: Keys) -> tuple[LossTerms, KeywordSelection]:
        """Returns the result of `score_reply` on `batch`, and the log-probabilities of its emotions and keywords."""
        post = self.encode_post(self.encoder, batch.context, options)
        terms = self.score_reply(post, batch, options, keys)
        constraints = _build_keyword_constraints(batch.keyword_ids, DecodingConstraints())
        return terms, self.select_keywords(post, batch.emotion, constraints, options)

    def generate(
        self, context: Int[Array, "B M"], emotion: Int[Array, " B"], search: SearchConfig
    ) -> tuple[DecodedSegment, KeywordPlan]:
        """Selects keywords and decodes replies around them.

        Args:
            context: The extended ids of the posts.
            emotion: The target emotion ids. `UNSPECIFIED_EMOTION` is predicted.
            search: The settings of the search. `search.constraints.keywords` holds any fixed keywords.

        Returns:
            The N = B * `search.beam_size` hypotheses, whose log-probabilities include those of their keywords, and
            the emotion and the keyword positions of each.
        """
        post = self.encode_post(self.encoder, context, ForwardOptions())
        fixed_ids = NO_TOKEN if search.constraints.keywords is None else search.constraints.keywords
        keyword_ids = jnp.full((len(context), len(KEYWORD_TYPES)), fixed_ids)
        constraints = _build_keyword_constraints(keyword_ids, search.constraints)
        selection = self.select_keywords(post, emotion, constraints, ForwardOptions())

        no_attention = jnp.zeros(context.shape)
        keywords = {
            keyword_type: PaddedSequences.from_single_item(TokenOutputs(*keyword, no_attention))
            for keyword_type, keyword in selection.keywords.items()
        }
        replies, keyword_positions = self.decode_reply(post, keywords, search)

        keyword_log_probability = sum(keyword.log_probability for keyword in selection.keywords.values())
        log_probability = replies.log_probability + jnp.repeat(keyword_log_probability, search.beam_size)
        plan = KeywordPlan(jnp.repeat(selection.emotion.id, search.beam_size), keyword_positions)
        return replies._replace(log_probability=log_probability), plan

    def select_keywords(
        self,
        post: EncodedPost,
        emotion: Int[Array, " B"],
        constraints: Mapping[str, KeywordConstraint],
        options: ForwardOptions,
    ) -> KeywordSelection:
        """Runs the predictors of Section 2.2. A fixed emotion or keyword is kept, and any other is predicted.

        Args:
            post: The encoded posts.
            emotion: The target emotion ids, or `UNSPECIFIED_EMOTION`.
            constraints: The constraint on the keyword of each of `KEYWORD_TYPES`.
            options: The random parts of a pass in training.

        Returns:
            The emotion and the keywords, with their log-probabilities.
        """
        keyword_types = self.get_keyword_types(self.blueprint.config)
        state_sum = options.apply_dropout("context", post.encoding.state_sum)
        selected_emotion = PredictorOutput.from_fixed_ids(emotion)
        keywords = {}
        if "emotion" in keyword_types:
            selected_emotion, keywords["emotion"] = self.emotion_predictor(state_sum, emotion, constraints["emotion"])
        if "topic" in keyword_types:
            keywords["topic"] = self.topic_predictor(state_sum, post.ids, constraints["topic"])
        return KeywordSelection(selected_emotion, keywords)

    def embed_tokens(self, ids: Int[Array, "*N"]) -> Float[Array, "*N I"]:
        """Returns the word embeddings of `ids`. An extended id beyond the vocabulary gets that of UNKNOWN."""
        return look_up_embeddings(self.words, ids)

    def encode_tokens(self, encoder: BiGruEncoder, ids: Int[Array, "B M"], options: ForwardOptions) -> BiGruOutput:
        """Returns the output of `encoder` on the embeddings of `ids`, to which `options` applies dropout."""
        return encoder(options.apply_dropout("word", self.embed_tokens(ids.T)), ids.T != PAD)

    def encode_post(self, encoder: BiGruEncoder, ids: Int[Array, "B M"], options: ForwardOptions) -> EncodedPost:
        """Returns the posts `ids` with their `encode_tokens` encoding and their attention mask."""
        return EncodedPost(ids, self.encode_tokens(encoder, ids, options), (ids != PAD) & (ids != TURN))

    def score_segment(
        self,
        decoder: SegmentDecoder,
        start: DecoderStart,
        first_input: Int[Array, " B"],
        targets: Int[Array, "T B"],
        options: ForwardOptions,
    ) -> tuple[Float[Array, ""], Float[Array, "T B"]]:
        """Computes the likelihood of one segment by teacher forcing.

        Args:
            decoder: The segment's layers.
            start: The decoder's memory and initial state.
            first_input: The id of the token that precedes the segment, usually a keyword.
            targets: The result of `build_segment_targets`.
            options: The random parts of a pass in training.

        Returns:
            The sum of the log-probabilities of `targets`, and each log-probability without a gradient.
        """
        previous_ids = jnp.concatenate([first_input[None], targets[:-1]])
        inputs = {"previous": options.apply_dropout("previous", self.embed_tokens(previous_ids))}
        outputs = decoder.gru.run_teacher_forcing(start, inputs)
        return decoder.head.compute_log_likelihood({**inputs, **outputs}, targets, options)

    def decode_segment(
        self,
        decoder: SegmentDecoder,
        start: DecoderStart,
        history: PaddedSequences,
        search: SearchConfig,
        attends_to_post: bool = False,
    ) -> DecodedSegment:
        """Decodes one segment by beam search.

        Args:
            decoder: The segment's layers.
            start: The decoder's memory and initial state.
            history: The `TokenOutputs` that the segment continues. The last is the decoder's first input. All count
                toward the length limits and the n-gram blocking.
            search: The settings of the search.
            attends_to_post: Whether `start.memory` is the post. If not, the result's attention weights are 0.

        Returns:
            The hypotheses for the segment, without `history`.
        """
        packed_head = decoder.head.pack_for_search()
        post_length = history.items.attention.shape[-1]

        def step(state: Array, previous_ids: Array, _: Array) -> tuple[Array, Softmax, Array]:
            signals = {"previous": self.embed_tokens(previous_ids)}
            signals |= decoder.gru.step(start.memory, state, signals)
            logits = compute_logits(decoder.head.compute_features(signals), packed_head)
            attention = signals["attention"] if attends_to_post else jnp.zeros((*previous_ids.shape, post_length))
            return signals["state"], Softmax.from_logits(0, logits), attention

        history_ids = PaddedSequences(history.items.ids, history.length)
        hypotheses = beam_search(
            step, start.state, search, start=START, end=END, banned=SUPPRESSED_TOKEN_IDS, history=history_ids
        )
        return DecodedSegment.from_hypotheses(hypotheses)


def _build_keyword_constraints(
    keyword_ids: Int[Array, "B 2"], decoding_constraints: DecodingConstraints
) -> dict[str, KeywordConstraint]:
    """Returns one constraint for each of `KEYWORD_TYPES`, from the columns of `keyword_ids`."""
    return {
        keyword_type: KeywordConstraint(ids, decoding_constraints)
        for keyword_type, ids in zip(KEYWORD_TYPES, keyword_ids.T, strict=True)
    }

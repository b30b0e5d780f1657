"""Topic-aware Seq2Seq (Xing et al., 2017): joint attention over a context and its topic's words, and biased output.

In shapes, L is the padded length of a topic's word list.
"""

import logging
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from emojax.models.baselines.word_lists import WordListHead, WordLists, set_word_lists
from emojax.models.decoder import Arguments, Carry, Decoder, Output, Source
from emojax.models.encoder import EncoderOutput
from emojax.models.family import TrainingData
from emojax.models.layers import Blueprint, Signals, concatenate_inputs
from emojax.models.network import Encoded, Network, TargetEmbeddings
from emojax.models.readout import GENERIC_MODE, MODE_COUNT
from emojax.models.shared import SKIPPED_TARGET, build_score_vector, compute_head_likelihood
from emojax.models.vocabulary_layer import build_vocabulary_head
from emojax.ops.array_types import PyTree, ceil_divide
from emojax.ops.attention import AdditiveScorer, compute_log_weights
from emojax.ops.matmul import matmul
from emojax.ops.mixture import Mixture, Softmax
from emojax.ops.recurrence import Multiply
from emojax.ops.vocabulary_head.log_likelihood import HeadLossInputs
from emojax.ops.vocabulary_head.packing import SearchHead, compute_logits
from emojax.text.bag_of_words import TOPIC_WORD_PRIOR, build_count_matrix, fit_lda_topic_counts
from emojax.text.vocabulary import PAD

log = logging.getLogger(__name__)

MAX_LDA_DIALOGUES = 20_000
"""The most dialogues that the topic model is fitted to."""

_READOUT_INPUTS = ("state", "previous", "context")


class TopicDecoder(Decoder):
    """A decoder whose LSTM also takes o_t as `aid`: an attention over the topic words' vectors, queried by s_{t-1}."""

    def setup(self) -> None:
        super().setup()
        config = self.blueprint.config
        self.topic_attention = self.blueprint.affine(config.attention_size, "aid", "summary", "state")
        self.topic_score = build_score_vector(config)

    def start(self, encoder_output: EncoderOutput) -> tuple[Source, Carry]:
        """Extends `Decoder.start` with the keys of the topic attention."""
        source, carry = super().start(encoder_output)
        del carry["aid"]  # each step computes it anew
        topic_keys = self.topic_attention({"aid": encoder_output.extras["topic_vectors"]})
        summary = encoder_output.initial_state[:, None]
        topic_keys += matmul(summary, self.topic_attention.kernel("summary"), self.blueprint.dtype)
        return source._replace(extras={**encoder_output.extras, "topic_keys": topic_keys}), carry

    def arguments(self, source: Source, step_inputs: Signals) -> Arguments:
        """Extends `Decoder.arguments` with the topic attention."""
        arguments = super().arguments(source, step_inputs)
        arguments.kernels["topic_query"] = self.topic_attention.kernel("state")
        arguments.kernels["topic_scores"] = AdditiveScorer(source.extras["topic_keys"], self.topic_score.kernel()[:, 0])
        arguments.kernels["topic_vectors"] = source.extras["topic_vectors"]
        arguments.constants["topic_word_mask"] = source.extras["topic_word_mask"]
        return arguments

    @staticmethod
    def core(
        multiply: Multiply, constants: dict[str, Array], carry: Carry, noise: Float[Array, "B K Z"]
    ) -> tuple[Carry, Output]:
        """Attends to the topic words with the previous state, and then runs `Decoder.core`."""
        query = multiply("topic_query", carry["state"])
        log_weights = compute_log_weights(multiply("topic_scores", query), constants["topic_word_mask"])
        topic_context = multiply("topic_vectors", jnp.exp(log_weights))
        return Decoder.core(multiply, constants, carry | {"aid": topic_context}, noise)


class TopicReadoutCache(NamedTuple):
    """The values of `BiasedReadout` that are the same in every step.

    Attributes:
        topic_head: The words of each context's topic, and their output layer.
        packed_generic_head: The vocabulary's output layer, in its layout for search.
    """

    topic_head: WordListHead
    packed_generic_head: SearchHead


class BiasedReadout(nn.Module):
    """One softmax over the vocabulary's logits and a second logit for each topic word, which boosts those words.

    It implements `ReadoutProtocol`.
    """

    blueprint: Blueprint

    def setup(self) -> None:
        config = self.blueprint.config
        self.generic = build_vocabulary_head(self.blueprint, _READOUT_INPUTS)
        self.lists = WordLists(self.blueprint, config.topics, config.topic_words, _READOUT_INPUTS)

    def start(self, encoder_output: EncoderOutput) -> TopicReadoutCache:
        """Returns the output layers for the topics in `encoder_output.extras`."""
        return TopicReadoutCache(self.lists(encoder_output.extras["topic"]), self.generic.get_packed_head())

    def distribution(
        self, signals: Signals, attention: Float[Array, "B K M"], cache: TopicReadoutCache
    ) -> tuple[Mixture, Float[Array, "B K 3"]]:
        """Returns the softmax, all of which counts as the generic mode. See `ReadoutProtocol.distribution`."""
        features = concatenate_inputs(signals, *_READOUT_INPUTS)
        generic_logits = compute_logits(self.generic.project_features(features), cache.packed_generic_head)
        generic_softmax = Softmax.from_logits(0, generic_logits, jnp.zeros_like(features[..., :1]))
        topic_logits = cache.topic_head.compute_logits(features)

        generic_log_normalizer = -generic_softmax.logit_offset
        topic_log_normalizer = jax.nn.logsumexp(topic_logits, axis=-1, keepdims=True)
        log_normalizer = jnp.logaddexp(generic_log_normalizer, topic_log_normalizer)
        generic_softmax = generic_softmax._replace(logit_offset=-log_normalizer)
        mixture = cache.topic_head.build_mixture(generic_softmax, jnp.exp(topic_logits - log_normalizer))

        mode_probabilities = jnp.array([float(mode == GENERIC_MODE) for mode in range(MODE_COUNT)])
        return mixture, jnp.broadcast_to(mode_probabilities, (*features.shape[:2], MODE_COUNT))

    def log_likelihood(
        self,
        signals: Signals,
        log_attention: Float[Array, "T B M"],
        cache: TopicReadoutCache,
        targets: Int[Array, "T B"],
        sample_key: Key[Array, ""] | None,
    ) -> tuple[Float[Array, ""], Float[Array, "T B"]]:
        """Returns the targets' log-probabilities, summed and individually. See `ReadoutProtocol.log_likelihood`."""
        features = concatenate_inputs(signals, *_READOUT_INPUTS)
        topic_logits = cache.topic_head.compute_logits(features.swapaxes(0, 1))
        loss_inputs = HeadLossInputs(
            features=self.generic.project_features(features).reshape(targets.size, -1),
            targets=jnp.where(targets == PAD, SKIPPED_TARGET, targets).ravel(),
            log_mixture_weight=jnp.zeros(targets.size),
            log_other_probability=cache.topic_head.gather_target_scores(topic_logits, targets).ravel(),
            log_other_normalizer=jax.nn.logsumexp(topic_logits, axis=-1).T.ravel(),
        )
        log_likelihood_sum, token_log_probabilities = compute_head_likelihood(
            self.blueprint, loss_inputs, self.generic.get_output_kernel(), self.generic.bias, sample_key
        )
        return log_likelihood_sum, jax.lax.stop_gradient(token_log_probabilities.reshape(targets.shape))


class TaSeq2Seq(Network):
    """TA-Seq2Seq's network.

    The parameter `topic_counts` holds how often LDA assigned each word to each topic. It gets no gradient.
    """

    DECODER = TopicDecoder
    READOUT = BiasedReadout

    @staticmethod
    def for_parts(blueprint: Blueprint) -> Blueprint:
        """Returns `blueprint` with `aid`, a vector over the topics, and `summary`, the encoded context."""
        return blueprint.with_widths(aid=blueprint.config.topics, summary=blueprint.config.decoder_size)

    @staticmethod
    def with_data(params: PyTree, data: TrainingData, blueprint: Blueprint) -> PyTree:
        """Returns `params` with a topic model that is fitted to `data`, and each topic's most frequent words."""
        config = blueprint.config
        examples = data.examples
        vocab_size = len(data.vocabulary)
        # The last example of a dialogue contains the most of its turns.
        last_example_indices = np.flatnonzero(np.diff(examples.dialogue_index, append=-1))
        stride = ceil_divide(len(last_example_indices), MAX_LDA_DIALOGUES)
        example_indices = last_example_indices[::stride].tolist()
        log.info("Fitting %d topics to %s dialogues", config.topics, f"{len(example_indices):,}")
        documents = [examples.get_known_token_ids(index, vocab_size, with_context=True) for index in example_indices]
        topic_counts = fit_lda_topic_counts(build_count_matrix(documents, vocab_size), config.topics, data.seed)

        top_word_ids = np.argsort(-topic_counts.T, kind="stable")[:, : config.topic_words]
        word_lists = [word_ids[topic_counts[word_ids, topic] >= 1] for topic, word_ids in enumerate(top_word_ids)]
        return set_word_lists(params, word_lists) | {"topic_counts": topic_counts}

    def setup(self) -> None:
        super().setup()
        shape = (self.blueprint.sizes.words, self.blueprint.config.topics)
        self.topic_counts = self.param("topic_counts", nn.initializers.zeros, shape)

    def begin(
        self,
        encoder_output: EncoderOutput,
        noise: Float[Array, "T B Z"] | None,
        target_embeddings: TargetEmbeddings | None,
    ) -> tuple[Encoded, Carry]:
        """Passes each context's topic, and its words' vectors, to the decoder and the readout. See `Network.begin`."""
        topic_counts = jax.lax.stop_gradient(jnp.asarray(self.topic_counts))
        topic = _infer_topic(encoder_output.context, topic_counts)
        word_ids = cast(BiasedReadout, self.readout).lists.get_token_ids()[topic]
        # A word's vector is its distribution over the topics.
        topic_vectors = topic_counts[word_ids] / jnp.maximum(topic_counts[word_ids].sum(-1, keepdims=True), 1)
        extras = {"topic": topic, "topic_vectors": topic_vectors, "topic_word_mask": word_ids != PAD}
        return super().begin(encoder_output._replace(extras=extras), noise, target_embeddings)


def _infer_topic(context: Int[Array, "B M"], topic_counts: Float[Array, "V topics"]) -> Int[Array, " B"]:
    """Returns the most probable topic of each context, if all of its words have one topic, as in Twitter-LDA."""
    topic_totals = topic_counts.sum(0)
    word_counts = topic_counts.at[context].get(mode="fill", fill_value=0)
    vocab_size = len(topic_counts)
    word_log_probabilities = jnp.log((word_counts + TOPIC_WORD_PRIOR) / (topic_totals + TOPIC_WORD_PRIOR * vocab_size))
    log_prior = jnp.log(topic_totals + TOPIC_WORD_PRIOR)
    counted_word_mask = word_counts.any(-1, keepdims=True)
    return (log_prior + word_log_probabilities.sum(1, where=counted_word_mask)).argmax(-1)

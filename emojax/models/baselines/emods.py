"""EmoDS (Song et al., 2019): lexicon attention, guidance by an emotion classifier, and diverse decoding."""

import dataclasses
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from emojax.models.baselines.emotion_readout import EmotionReadout, EmotionReadoutCache, set_emotion_words
from emojax.models.baselines.word_lists import look_up_rows
from emojax.models.decoder import Arguments, Carry, Decoder, Output, Source
from emojax.models.encoder import EncoderOutput
from emojax.models.family import Replies, TrainingData
from emojax.models.layers import Blueprint, Signals, concatenate_inputs
from emojax.models.network import Encoded, Network, Score, TargetEmbeddings
from emojax.models.network_family import NetworkFamily
from emojax.ops.array_types import MASKED_LOGIT, PyTree
from emojax.ops.lstm import lstm_cell
from emojax.ops.matmul import matmul, matmul_forward
from emojax.ops.recurrence import Multiply
from emojax.ops.rng import Keys
from emojax.ops.vocabulary_head.expectation import compute_softmax_expectation
from emojax.search.beam import gather_beams
from emojax.search.config import SearchConfig
from emojax.text.bag_of_words import build_count_matrix, fit_logistic_regression
from emojax.text.vocabulary import PAD

GUIDANCE_WEIGHT = 0.05
"""The weight of the emotion classifier's loss."""

CANDIDATES_PER_BEAM = 4
"""Diverse decoding tries this many times `beam_size` first words. A `beam_size` of 5 gives the paper's 20."""

MAX_RERANKER_EXAMPLES = 100_000
"""The most examples that the classifier which reranks the candidates is trained on."""


class LexiconDecoder(Decoder):
    """A decoder that attends to the embeddings of the target emotion's words, and has no emotion embedding.

    It does not attend to the context, so the context's `summary` sets the initial cell as well as the initial state.
    """

    def setup(self) -> None:
        state_size = self.blueprint.config.decoder_size
        self.gates = self.blueprint.affine(4 * state_size, "previous", "state", "aid", use_bias=False)
        self.first_cell = self.blueprint.affine(state_size, "summary")
        self.score = self.blueprint.affine(1, "summary", "word", "state")

    def start(self, encoder_output: EncoderOutput) -> tuple[Source, Carry]:
        """Returns the lexicon in `encoder_output.extras` as the attention memory, and the initial carry."""
        lexicon_embeddings = encoder_output.extras["lexicon_embeddings"]
        summary = encoder_output.initial_state[:, None]
        keys = self.score({"word": lexicon_embeddings})
        keys += matmul(summary, self.score.kernel("summary"), self.blueprint.dtype)
        # `Output.log_attention` is over the context, where all weights are 0.
        extras = {"log_context_attention": jnp.full(encoder_output.attention_mask.shape, MASKED_LOGIT)}
        source = Source(lexicon_embeddings, keys, encoder_output.extras["lexicon_mask"], extras)
        return source, {"state": summary, "cell": self.first_cell({"summary": summary})}

    def arguments(self, source: Source, step_inputs: Signals) -> Arguments:
        """Returns the step arguments of the LSTM and the lexicon attention. See `Decoder.arguments`."""
        kernels = {
            "gates": self.gates.kernel("state", "aid"),
            "query": self.score.kernel("state"),
            "values": source.memory,
        }
        constants = {"keys": source.keys.swapaxes(1, 2), "lexicon_mask": source.visible[:, None], **source.extras}
        return Arguments(kernels, projections={"gates": self.gates(step_inputs)}, constants=constants)

    @staticmethod
    def core(
        multiply: Multiply, constants: dict[str, Array], carry: Carry, noise: Float[Array, "B K Z"]
    ) -> tuple[Carry, Output]:
        """Attends to the lexicon with the previous state, and then updates the LSTM. See `Decoder.core`."""
        scores = jax.nn.sigmoid(constants["keys"] + multiply("query", carry["state"]))
        lexicon_vector = multiply("values", jax.nn.softmax(scores, where=constants["lexicon_mask"]))
        gates = multiply("gates", concatenate_inputs(carry | {"aid": lexicon_vector}, "state", "aid"))
        state, cell = lstm_cell(gates, carry["cell"])
        log_attention = jnp.repeat(constants["log_context_attention"][:, None], state.shape[1], axis=1)
        return {"state": state, "cell": cell}, Output({"state": state}, log_attention, gaussian=None)


class StateReadout(EmotionReadout):
    """An `EmotionReadout` for a decoder that has no context vector."""

    INPUT_NAMES = ("state",)


class EmoDs(Network):
    """EmoDS's network, with two emotion classifiers.

    `classifier` is trained with the network, and guides it. `ranking` and `ranking_bias` are a bag-of-words logistic
    regression that gets no gradient, and reranks the candidates in search.
    """

    DECODER = LexiconDecoder
    READOUT = StateReadout

    @staticmethod
    def for_parts(blueprint: Blueprint) -> Blueprint:
        """Returns `blueprint` with `aid`, the lexicon attention's result, and `summary`, the encoded context."""
        return blueprint.with_widths(aid=blueprint.config.word_size, summary=blueprint.config.decoder_size)

    @staticmethod
    def with_data(params: PyTree, data: TrainingData, blueprint: Blueprint) -> PyTree:
        """Returns `params` with each emotion's words and with the reranking classifier, both fitted to `data`."""
        examples = data.examples
        vocab_size = len(data.vocabulary)
        example_indices = examples.select_evenly_spaced(MAX_RERANKER_EXAMPLES)
        replies = [examples.get_known_token_ids(index, vocab_size) for index in example_indices]
        word_counts = build_count_matrix(replies, vocab_size)
        kernel, bias = fit_logistic_regression(word_counts, examples.emotion[example_indices], len(data.emotions))
        return set_emotion_words(params, data) | {"ranking": kernel, "ranking_bias": bias}

    def setup(self) -> None:
        super().setup()
        sizes = self.blueprint.sizes
        self.classifier = self.blueprint.affine(sizes.emotions, "word")
        self.ranking = self.param("ranking", nn.initializers.zeros, (sizes.words, sizes.emotions))
        self.ranking_bias = self.param("ranking_bias", nn.initializers.zeros, (sizes.emotions,))

    def begin(
        self,
        encoder_output: EncoderOutput,
        noise: Float[Array, "T B Z"] | None,
        target_embeddings: TargetEmbeddings | None,
    ) -> tuple[Encoded, Carry]:
        """Passes the embeddings of the target emotion's words to the decoder. See `Network.begin`."""
        emotion_word_ids = cast(StateReadout, self.readout).lists.get_token_ids()
        extras = {
            "lexicon_embeddings": look_up_rows(self.embed(emotion_word_ids), encoder_output.emotion),
            "lexicon_mask": emotion_word_ids[encoder_output.emotion] != PAD,
        }
        return super().begin(encoder_output._replace(extras=extras), noise, target_embeddings)

    def finish(self, score: Score, signals: Signals, encoded: Encoded, targets: Int[Array, "T B"]) -> Score:
        """Adds the guidance loss: a reply's mean expected embedding should be classified as the target emotion."""
        token_mask = targets != PAD
        expected_logits = self._compute_expected_emotion_logits(signals, encoded.readout, token_mask)
        logit_sums = expected_logits.sum(0, where=token_mask[..., None])
        mean_logits = logit_sums / jnp.maximum(token_mask.sum(0), 1)[:, None]
        target_log_probabilities = (jax.nn.log_softmax(mean_logits) * encoded.readout.emotion_one_hot).sum(-1)
        guidance_loss = -GUIDANCE_WEIGHT * target_log_probabilities.sum(where=token_mask[0])
        return score._replace(penalties={"guidance": guidance_loss})

    def _compute_expected_emotion_logits(
        self, signals: Signals, cache: EmotionReadoutCache, token_mask: Bool[Array, "T B"]
    ) -> Float[Array, "T B E"]:
        """Returns the classifier's logits for the expected word embedding of each step.

        The classifier is affine, so it is applied to each word before the expectation, which then needs far fewer
        columns.
        """
        readout = cast(StateReadout, self.readout)
        word_logits = self.classifier({"word": self.words})
        features = readout.build_generic_features(signals, cache).reshape(token_mask.size, -1)
        generic_logits = compute_softmax_expectation(
            features, token_mask.ravel(), cache.generic_kernel, readout.generic.bias, word_logits, self.blueprint.dtype
        )
        emotional_softmax = jnp.exp(readout.compute_emotional_log_softmax(signals, cache))
        emotional_logits = matmul_forward(emotional_softmax, word_logits[cache.emotional_head.token_ids])
        mixture_weights = jnp.exp(readout.compute_log_mixture_weights(signals, cache))
        generic_term = mixture_weights[..., :1] * generic_logits.reshape(*token_mask.shape, -1)
        return generic_term + mixture_weights[..., 1:] * emotional_logits.swapaxes(0, 1)


@dataclasses.dataclass(frozen=True)
class EmoDsFamily(NetworkFamily):
    """A `NetworkFamily` with EmoDS's diverse decoding."""

    network: type[Network] = EmoDs

    def generate(
        self,
        weights: PyTree,
        context: Int[Array, "B M"],
        emotion: Int[Array, " B"],
        keys: Keys,
        search: SearchConfig,
        latent_temperature: Float[Array, ""],
    ) -> Replies:
        """Continues each of the most probable first words greedily, and ranks the results by emotion probability."""
        diverse_search = dataclasses.replace(search, beam_size=CANDIDATES_PER_BEAM * search.beam_size, independent=True)
        candidates = super().generate(weights, context, emotion, keys, diverse_search, latent_temperature)

        params = weights["params"]
        token_mask = jnp.arange(search.max_length) < candidates.lengths[..., None]
        logits = params["ranking"][candidates.tokens].sum(2, where=token_mask[..., None]) + params["ranking_bias"]
        log_probabilities = jax.nn.log_softmax(logits)
        target_log_probabilities = jnp.take_along_axis(log_probabilities, emotion[:, None, None], axis=-1)[..., 0]
        # The last key is the primary one: missing candidates go last, and truncated ones before them.
        order = jnp.lexsort((-target_log_probabilities, ~candidates.ended, candidates.scores == -jnp.inf))
        return gather_beams(candidates, order[:, : search.beam_size])

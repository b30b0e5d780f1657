"""The ME-VRPG network. With switches disabled, it is also each of the simpler networks that the paper builds on."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from emojax.models.decoder import Carry, Decoder, Source
from emojax.models.encoder import Encoder, EncoderOutput
from emojax.models.family import TrainingData
from emojax.models.layers import Blueprint, Signals
from emojax.models.readout import Readout, ReadoutProtocol
from emojax.models.shared import create_embedding_table, look_up_embeddings
from emojax.ops.array_types import PyTree
from emojax.ops.gaussian import Gaussian, compute_log_density_ratio, kl_divergence
from emojax.ops.mixture import Mixture
from emojax.text.vocabulary import PAD, START, TURN, UNKNOWN


class Score(NamedTuple):
    """The loss terms of a batch (Eq. 41). The arrays with a value for each token are 0 at padding.

    Attributes:
        log_likelihood: The sum of `log_probabilities`, with a gradient.
        log_probabilities: log p(y_t | z), with z from the posterior. It carries no gradient, so a penalty that is
            computed from it trains nothing.
        kl: KL(q(z_t) || p(z_t)).
        log_ratio: log p(z_t) - log q(z_t), the latent variable's term of an importance weight.
        penalties: Auxiliary losses by name, each already weighted and summed over the batch. They are added to the
            objective and logged, but are not part of the perplexity.
    """

    log_likelihood: Float[Array, ""]
    log_probabilities: Float[Array, "T B"]
    kl: Float[Array, "T B"]
    log_ratio: Float[Array, "T B"]
    penalties: Mapping[str, Float[Array, ""]]


class Encoded(NamedTuple):
    """The decoder context: everything that is computed before the first step and is constant afterward.

    Attributes:
        read: The encoder's output.
        source: The attention memory, from `Decoder.start`.
        readout: The readout cache, from `ReadoutProtocol.start`.
    """

    read: EncoderOutput
    source: Source
    readout: PyTree


class TargetEmbeddings(NamedTuple):
    """The embedded reference replies.

    Attributes:
        embeddings: e(y_t) for each token, including the EOS token.
        token_mask: False at padding.
    """

    embeddings: Float[Array, "T B I"]
    token_mask: Bool[Array, "T B"]


class Prediction(NamedTuple):
    """The result of one decoding step.

    Attributes:
        distribution: The next token's distribution over the extended vocabulary.
        modes: The probabilities of the copy, generic and emotional modes.
        attention: The attention weights over the context.
    """

    distribution: Mixture
    modes: Float[Array, "B K 3"]
    attention: Float[Array, "B K M"]


def build_target_ids(reply: Int[Array | np.ndarray, "B T"], blueprint: Blueprint) -> Int[Array, "T B"]:
    """Returns `reply` in time-major order. If `blueprint` disables copying, out-of-vocabulary words become UNKNOWN."""
    return jnp.where(blueprint.config.copy | (reply < blueprint.sizes.words), reply, UNKNOWN).T


def compute_latent_terms(
    latent: Float[Array, "*N Z"], prior: Gaussian, posterior: Gaussian, targets: Int[Array, "*N"]
) -> tuple[Float[Array, "*N"], Float[Array, "*N"]]:
    """Returns `Score.kl` and `Score.log_ratio` for `latent`, a sample of `posterior`. Both are 0 at padding."""
    kl = kl_divergence(posterior, prior)
    log_ratio = compute_log_density_ratio(latent, prior, posterior)
    return jnp.where(targets == PAD, 0, kl), jnp.where(targets == PAD, 0, log_ratio)


class Network(nn.Module):
    """The encoder-decoder network: embeddings, an encoder, a recurrent decoder and an output layer.

    All token ids are extended ids (see `data.examples.Batch`). Noise and dropout masks are arguments, so every method
    is a pure function. A new model is a subclass that overrides some of the class constants and of the hooks
    `for_parts`, `with_data`, `begin` and `finish`. Hooks are called with positional arguments.

    Attributes:
        blueprint: The model specification.
        DECODER: The class of the recurrence.
        READOUT: The class of the output layer.
        KL_SCALE: A constant factor on the KL divergence in the objective.
    """

    blueprint: Blueprint

    DECODER: ClassVar[type[Decoder]] = Decoder
    READOUT: ClassVar[type[ReadoutProtocol]] = Readout
    KL_SCALE: ClassVar[float] = 1.0

    @staticmethod
    def for_parts(blueprint: Blueprint) -> Blueprint:
        """Returns the specification of the decoder and the readout, derived from the network's `blueprint`.

        Override it to declare signals with `Blueprint.with_widths`, or to disable switches with `Blueprint.without`.
        """
        return blueprint

    @staticmethod
    def with_data(params: PyTree, data: TrainingData, blueprint: Blueprint) -> PyTree:
        """Fits data tables: parameters that are computed from the corpus and get no gradient. It runs on the host.

        Args:
            params: The initial parameters.
            data: The training split.
            blueprint: The network's specification.

        Returns:
            The updated parameters, with the same shapes.
        """
        return params

    def setup(self) -> None:
        config = self.blueprint.config
        sizes = self.blueprint.sizes
        self.words = create_embedding_table(self, "words", sizes.words, config.word_size)
        if config.emotion:
            self.emotions = create_embedding_table(self, "emotions", sizes.emotions, config.emotion_size)
        self.encoder = Encoder(self.blueprint)
        self.decoder = self.DECODER(self.for_parts(self.blueprint))
        self.readout = self.READOUT(self.for_parts(self.blueprint))

    def begin(
        self,
        encoder_output: EncoderOutput,
        noise: Float[Array, "T B Z"] | None,
        target_embeddings: TargetEmbeddings | None,
    ) -> tuple[Encoded, Carry]:
        """Initializes the decoder and the readout: computes everything between the encoder and the first step.

        Args:
            encoder_output: The encoded contexts. An override can pass arrays to its decoder and readout in `extras`.
            noise: Standard normal noise for each step, or None if the latent variable is disabled.
            target_embeddings: The reference replies, or None in search.

        Returns:
            The decoder context and the initial carry.
        """
        source, carry = self.decoder.start(encoder_output)
        return Encoded(encoder_output, source, self.readout.start(encoder_output)), carry

    def finish(self, score: Score, signals: Signals, encoded: Encoded, targets: Int[Array, "T B"]) -> Score:
        """Adds auxiliary losses after teacher forcing.

        Args:
            score: The loss terms so far. `score.log_probabilities` carries no gradient.
            signals: The readout's inputs, after dropout, and `log_attention`. Their shapes are T B _, except that
                `emotion` has no time axis.
            encoded: The decoder context, from `begin`.
            targets: The ids of the reference tokens. A loss must be 0 where they are PAD.

        Returns:
            `score`, with any `penalties`.
        """
        return score

    def __call__(
        self,
        context: Int[Array, "B M"],
        reply: Int[Array, "B T"],
        emotion: Int[Array, " B"],
        noise: Float[Array, "T B Z"] | None,
        dropout_masks: Signals | None = None,
        sample_key: Key[Array, ""] | None = None,
        encoder_output: EncoderOutput | None = None,
    ) -> Score:
        """Scores reference replies by teacher forcing: lines 6-17 of Algorithm 1.

        Args:
            context: The context tokens.
            reply: The reference tokens, ending with END.
            emotion: The id of each target emotion.
            noise: Standard normal noise for each step, or None if the latent variable is disabled.
            dropout_masks: The masks of DROPOUT_INPUTS. Default: no dropout.
            sample_key: The random key of sampled softmax. Default: the exact softmax.
            encoder_output: The result of `encode_context`, to reuse. Default: the encoder runs on `context`.

        Returns:
            The terms of Eq. 41, and any auxiliary losses.
        """

        def apply_dropout(name: str, signal: Array) -> Array:
            return signal * dropout_masks[name] if dropout_masks and name in dropout_masks else signal

        targets = build_target_ids(reply, self.blueprint)
        # With one lookup for all tokens, the embedding table's gradient is one scatter.
        token_ids = jnp.concatenate([context.T, jnp.full_like(targets[:1], START), targets])
        context_embeddings, reply_embeddings = jnp.split(self.embed(token_ids), [context.shape[1]])
        if encoder_output is None:
            encoder_output = self._run_encoder(context, apply_dropout("word", context_embeddings), emotion)
        encoded, carry = self.begin(encoder_output, noise, TargetEmbeddings(reply_embeddings[1:], targets != PAD))

        # The decoder has an axis of hypotheses, K, whose length is 1 in teacher forcing.
        step_inputs = {
            "previous": apply_dropout("previous", reply_embeddings[:-1])[:, :, None],
            "target": reply_embeddings[1:, :, None],
            **encoder_output.conditioning,
        }
        step_noise = None if noise is None else noise[:, :, None]
        output = self.decoder.teacher_forced(encoded.source, carry, step_inputs, step_noise)
        signals = {name: signal[..., 0, :] for name, signal in {**step_inputs, **output.signals}.items()}

        readout_inputs = dict(signals)
        for name in ("state", "context"):
            if name in signals:
                readout_inputs[name] = apply_dropout(name, signals[name])
        log_attention = output.log_attention[:, :, 0]
        log_likelihood, log_probabilities = self.readout.log_likelihood(
            readout_inputs, log_attention, encoded.readout, targets, sample_key
        )
        kl, log_ratio = self._compute_latent_terms(output.gaussian, signals, targets)
        score = Score(log_likelihood, log_probabilities, kl, log_ratio, penalties={})
        return self.finish(score, readout_inputs | {"log_attention": log_attention}, encoded, targets)

    def start(
        self,
        context: Int[Array, "B M"],
        emotion: Int[Array, " B"],
        noise: Float[Array, "T B Z"] | None = None,
        reply: Int[Array, "B T"] | None = None,
    ) -> tuple[Encoded, Carry]:
        """Encodes contexts and initializes the decoder, for `step`.

        Args:
            context: The context tokens.
            emotion: The id of each target emotion.
            noise: Standard normal noise. Only a model with one latent variable for the whole reply uses it.
            reply: The reference tokens, if such a model should sample from its posterior instead of its prior.

        Returns:
            The decoder context and the initial carry.
        """
        target_embeddings = None if reply is None else TargetEmbeddings(self.embed(reply.T), reply.T != PAD)
        return self.begin(self.encode_context(context, emotion), noise, target_embeddings)

    def encode_context(self, context: Int[Array, "B M"], emotion: Int[Array, " B"]) -> EncoderOutput:
        """Returns the encoder's output for `context` and the target `emotion`, without dropout."""
        return self._run_encoder(context, self.embed(context.T), emotion)

    def step(
        self,
        encoded: Encoded,
        carry: Carry,
        previous: Int[Array, "B K"],
        noise: Float[Array, "B 1 Z"] | None,
        target: Int[Array, "B K"] | None = None,
    ) -> tuple[Carry, Prediction]:
        """Predicts the next token of each hypothesis.

        Args:
            encoded: The decoder context, from `start`.
            carry: The carry before the step.
            previous: The previous token.
            noise: Standard normal noise that an example's hypotheses share, or None if the latent variable is disabled.
            target: The reference token, to sample the latent variable from the posterior. Default: the prior.

        Returns:
            The carry after the step, and the prediction.
        """
        step_inputs = {"previous": self.embed(previous), **encoded.read.conditioning}
        if target is not None:
            step_inputs["target"] = self.embed(target)
        carry, output = self.decoder.step(encoded.source, carry, step_inputs, noise)
        attention = jnp.exp(output.log_attention)
        distribution, modes = self.readout.distribution({**step_inputs, **output.signals}, attention, encoded.readout)
        return carry, Prediction(distribution, modes, attention)

    def embed(self, token_ids: Int[Array, "*N"]) -> Float[Array, "*N I"]:
        """Returns the word embeddings of `token_ids`. An out-of-vocabulary word gets that of UNKNOWN."""
        return look_up_embeddings(self.words, token_ids)

    def _run_encoder(
        self, context: Int[Array, "B M"], embeddings: Float[Array, "M B I"], emotion: Int[Array, " B"]
    ) -> EncoderOutput:
        memory, initial_state = self.encoder(embeddings, context.T != PAD)
        conditioning = {"emotion": self.emotions[emotion][:, None]} if self.blueprint.config.emotion else {}
        # The encoder takes turn separators as input, but the attention skips them, so they cannot be copied.
        attention_mask = (context != PAD) & (context != TURN)
        return EncoderOutput(context, memory, attention_mask, initial_state, emotion, conditioning, extras={})

    def _compute_latent_terms(
        self, step_posterior: Gaussian | None, signals: Signals, targets: Int[Array, "T B"]
    ) -> tuple[Float[Array, "T B"], Float[Array, "T B"]]:
        """Returns `Score.kl` and `Score.log_ratio`. Both are 0 if the decoder has no latent variable."""
        if step_posterior is None:
            zeros = jnp.zeros(targets.shape)
            return zeros, zeros
        posterior = Gaussian(step_posterior.mean[:, :, 0], step_posterior.log_variance[:, :, 0])
        prior = self.decoder.prior(signals)  # Eq. 30-32, for all steps at once
        return compute_latent_terms(signals["latent"], prior, posterior, targets)

"""ME-VRPG's emotion input, latent variables and pointer, on a pretrained Transformer.

The paper feeds z_t and c_t into the next decoder step (Eq. 33). Here they reach only the pointer and the readout, so
that teacher forcing computes all positions in parallel.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Key

from emojax.models.decoder import GaussianNetwork
from emojax.models.layers import Blueprint, Signals
from emojax.models.network import Prediction, Score, build_target_ids, compute_latent_terms
from emojax.models.shared import EMBEDDING_STD, build_score_vector, create_embedding_table, look_up_embeddings
from emojax.models.t5.layers import normalize_rms
from emojax.models.t5.readout import FrozenHead, PretrainedReadout, build_zero_affine, has_emotional_mode
from emojax.models.t5.transformer import DecoderCache, DecoderOutput, Memory, TransformerDecoder, TransformerEncoder
from emojax.ops.attention import AdditiveScorer, compute_log_weights
from emojax.ops.gaussian import Gaussian
from emojax.ops.matmul import matmul
from emojax.ops.mixture import find_first_occurrences
from emojax.text.vocabulary import END, PAD, START, TURN

MIN_CROSS_ATTENTION = 1e-6
"""Added to the cross-attention weights before their logarithm, so that the pointer can overrule any of them."""


class EncodedContext(NamedTuple):
    """Everything that is computed before the first decoder step and is constant afterward.

    Attributes:
        context: The extended ids of the context tokens.
        first_occurrences: For each context position, the first position that holds the same token.
        memory: The input of cross-attention: any emotion token, the context, and an EOS token.
        pointer_values: The encoder's rescaled state at each context position, h^U_i.
        pointer_keys: Their terms inside the tanh of Eq. 34, or None if copying is disabled.
        conditioning: `emotion`, of shape B 1 I, if that switch is enabled.
    """

    context: Int[Array, "B M"]
    first_occurrences: Int[Array, "B M"]
    memory: Memory
    pointer_values: Float[Array, "B M D"]
    pointer_keys: Float[Array, "B M A"] | None
    conditioning: Signals


class FrozenTables(nn.Module):
    """The pretrained embeddings and vocabulary head, in the order of emojax's token ids. They are not trained."""

    blueprint: Blueprint

    def setup(self) -> None:
        sizes = self.blueprint.sizes
        emotion_word_count = sizes.emotion_words if has_emotional_mode(self.blueprint) else 0
        generic_count = sizes.words - emotion_word_count
        self.words = self._declare_table("words", sizes.words)
        heads = [FrozenHead(0, self._declare_table("generic", generic_count))]
        if emotion_word_count:
            heads.append(FrozenHead(generic_count, self._declare_table("emotional", emotion_word_count)))
        self.heads: Sequence[FrozenHead] = heads

    def _declare_table(self, name: str, row_count: int) -> Float[Array, "V D"]:
        shape = (row_count, self.blueprint.widths["state"])
        return lax.stop_gradient(self.param(name, nn.initializers.normal(1.0), shape))


class StandardGaussianNetwork(GaussianNetwork):
    """A prior or posterior that starts as the standard normal, so that no KL gradient disturbs the backbone."""

    def setup(self) -> None:
        config = self.blueprint.config
        self.hidden = self.blueprint.affine(config.latent_hidden_size, *self.input_names)  # Eq. 27 or 30
        self.moments = build_zero_affine(self.blueprint, 2 * config.latent_size, "hidden")  # Eq. 28-29 or 31-32


class T5Network(nn.Module):
    """The network of `T5Family`. Its methods take the arguments of those of `models.network.Network`.

    Attributes:
        blueprint: The model specification, with the backbone's architecture in its sizes.
        KL_SCALE: A constant factor on the KL divergence in the objective.
    """

    blueprint: Blueprint

    KL_SCALE: ClassVar[float] = 1.0

    def setup(self) -> None:
        blueprint = self.blueprint
        config = blueprint.config
        architecture = blueprint.sizes.backbone
        assert architecture is not None
        self.frozen = FrozenTables(blueprint)
        self.encoder = TransformerEncoder(architecture, blueprint.dtype)
        self.decoder = TransformerDecoder(architecture, blueprint.dtype)
        self.readout = PretrainedReadout(blueprint)
        if config.emotion:
            emotion_count = blueprint.sizes.emotions
            self.emotions = create_embedding_table(self, "emotions", emotion_count, config.emotion_size)
            self.emotion_tokens = create_embedding_table(self, "emotion_tokens", emotion_count, architecture.model_size)
            self.emotion_offset = build_zero_affine(blueprint, architecture.model_size, "emotion")
        if config.copy:  # Eq. 16 and 34
            self.pointer_key = blueprint.affine(config.attention_size, "memory", use_bias=False)
            self.pointer_query = blueprint.affine(config.attention_size, "state", "latent", "emotion")
            self.pointer_score = build_score_vector(config)
        if config.latent:
            self.posterior = StandardGaussianNetwork(blueprint, ("previous", "state", "target", "emotion"))  # Eq. 27
            self.prior = StandardGaussianNetwork(blueprint, ("previous", "state", "emotion"))  # Eq. 30

    def __call__(
        self,
        context: Int[Array, "B M"],
        reply: Int[Array, "B T"],
        emotion: Int[Array, " B"],
        noise: Float[Array, "T B Z"] | None,
        dropout_masks: Signals | None = None,
        sample_key: Key[Array, ""] | None = None,
        encoder_output: EncodedContext | None = None,
    ) -> Score:
        """Scores reference replies by teacher forcing. The softmax is always exact, so `sample_key` is unused."""
        masks = {name: mask[:, None] for name, mask in (dropout_masks or {}).items()}
        encoded = encoder_output or self.encode_context(context, emotion, masks.get("word", 1.0))
        targets = build_target_ids(reply, self.blueprint).T
        previous = jnp.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=START)
        previous_embeddings = self._embed_tokens(previous) * masks.get("previous", 1.0)

        output = self.decoder(self._add_emotion(previous_embeddings, encoded), encoded.memory)
        step_noise = None if noise is None else noise.swapaxes(0, 1)
        signals, posterior = self._build_signals(encoded, output, previous_embeddings, step_noise, targets)
        log_attention = self._compute_log_attention(encoded, output, signals)
        readout_inputs = signals | {
            "context": self._read_context(encoded, log_attention) * masks.get("context", 1.0),
            "decoder_state": output.states * masks.get("state", 1.0),
        }
        log_probabilities = self.readout.compute_log_probabilities(
            readout_inputs, log_attention, self.frozen.heads, context, targets
        )

        kl = log_ratio = jnp.zeros(targets.shape)
        if posterior is not None:
            kl, log_ratio = compute_latent_terms(signals["latent"], self.prior(signals), posterior, targets)
        return Score(log_probabilities.sum(), log_probabilities.T, kl.T, log_ratio.T, penalties={})

    def encode_context(
        self, context: Int[Array, "B M"], emotion: Int[Array, " B"], dropout_mask: Float[Array, "B 1 D"] | float = 1.0
    ) -> EncodedContext:
        """Encodes `context` between a token for `emotion` and an EOS token, with `dropout_mask` on its embeddings."""
        config = self.blueprint.config
        lengths = (context != PAD).sum(1, keepdims=True)
        positions = jnp.arange(context.shape[1] + 1)
        token_ids = jnp.where(positions == lengths, END, jnp.pad(context, ((0, 0), (0, 1))))
        embeddings = self._embed_tokens(token_ids) * dropout_mask
        token_mask = positions <= lengths
        conditioning = {}
        if config.emotion:
            conditioning["emotion"] = self.emotions[emotion][:, None]
            emotion_tokens = compute_embedding_scale(self.frozen.words) * self.emotion_tokens[emotion][:, None]
            embeddings = jnp.concatenate([emotion_tokens, embeddings], axis=1)
            token_mask = jnp.pad(token_mask, ((0, 0), (1, 0)), constant_values=True)

        states = self.encoder(embeddings, token_mask)
        pointer_values = _rescale_signal(states[:, self._get_context_slice()])
        return EncodedContext(
            context=context,
            first_occurrences=find_first_occurrences(context),
            memory=self.decoder.project_memory(states, token_mask),
            pointer_values=pointer_values,
            pointer_keys=self.pointer_key({"memory": pointer_values}) if config.copy else None,
            conditioning=conditioning,
        )

    def start(
        self,
        context: Int[Array, "B M"],
        emotion: Int[Array, " B"],
        noise: Float[Array, "T B Z"] | None = None,
        reply: Int[Array, "B T"] | None = None,
        max_length: int = 1,
        beam_size: int = 1,
    ) -> tuple[EncodedContext, DecoderCache]:
        """Encodes contexts, and returns a cache for `beam_size` hypotheses as long as `reply`, or else `max_length`."""
        cache = self.decoder.create_cache(len(context), max_length if reply is None else reply.shape[1], beam_size)
        return self.encode_context(context, emotion), cache

    def step(
        self,
        encoded: EncodedContext,
        cache: DecoderCache,
        previous: Int[Array, "B K"],
        noise: Float[Array, "B 1 Z"] | None,
        target: Int[Array, "B K"] | None = None,
    ) -> tuple[DecoderCache, Prediction]:
        """Predicts the next token of each hypothesis, with z_t from the posterior if there is a `target`."""
        previous_embeddings = self._embed_tokens(previous)
        output, cache = self.decoder.step(self._add_emotion(previous_embeddings, encoded), encoded.memory, cache)
        signals, _ = self._build_signals(encoded, output, previous_embeddings, noise, target)
        log_attention = self._compute_log_attention(encoded, output, signals)
        signals |= {"context": self._read_context(encoded, log_attention), "decoder_state": output.states}
        attention = jnp.exp(log_attention)
        distribution, modes = self.readout.compute_distribution(
            signals, attention, self.frozen.heads, encoded.context, encoded.first_occurrences
        )
        return cache, Prediction(distribution, modes, attention)

    def _embed_tokens(self, token_ids: Int[Array, "*N"]) -> Float[Array, "*N D"]:
        return look_up_embeddings(self.frozen.words, token_ids)

    def _get_context_slice(self) -> slice:
        """Returns the positions of the padded context among those of the encoder."""
        return slice(int(self.blueprint.config.emotion), -1)

    def _add_emotion(self, embeddings: Float[Array, "B Q D"], encoded: EncodedContext) -> Float[Array, "B Q D"]:
        """Returns the decoder's input: `embeddings` plus a projection of e(l), as in Eq. 33."""
        if not self.blueprint.config.emotion:
            return embeddings
        return embeddings + compute_embedding_scale(self.frozen.words) * self.emotion_offset(encoded.conditioning)

    def _build_signals(
        self,
        encoded: EncodedContext,
        output: DecoderOutput,
        previous_embeddings: Float[Array, "B Q D"],
        noise: Float[Array, "B #Q Z"] | None,
        targets: Int[Array, "B Q"] | None,
    ) -> tuple[dict[str, Array], Gaussian | None]:
        """Returns the inputs of the pointer, and the distribution that `latent` was sampled from (Eq. 25 or 26)."""
        signals = {
            "previous": _rescale_signal(previous_embeddings),
            "state": _rescale_signal(output.states),
            **encoded.conditioning,
        }
        if noise is None:
            return signals, None
        if targets is None:
            gaussian = self.prior(signals)
        else:
            gaussian = self.posterior(signals | {"target": _rescale_signal(self._embed_tokens(targets))})
        return signals | {"latent": gaussian.sample(noise)}, gaussian

    def _compute_log_attention(
        self, encoded: EncodedContext, output: DecoderOutput, signals: Signals
    ) -> Float[Array, "B Q M"]:
        """Returns the logarithm of Eq. 17. The scores of Eq. 34 correct those of the last cross-attention layer."""
        scores = jnp.log(output.attention[..., self._get_context_slice()] + MIN_CROSS_ATTENTION)
        if encoded.pointer_keys is not None:
            scorer = AdditiveScorer(encoded.pointer_keys, self.pointer_score.kernel()[:, 0])
            scores += scorer.apply(self.pointer_query(signals))
        return compute_log_weights(scores, (encoded.context != PAD) & (encoded.context != TURN))

    def _read_context(self, encoded: EncodedContext, log_attention: Float[Array, "B Q M"]) -> Float[Array, "B Q D"]:
        return matmul(jnp.exp(log_attention), encoded.pointer_values, self.blueprint.dtype)  # Eq. 18


def compute_embedding_scale(embeddings: Float[Array, "V D"]) -> Float[Array, ""]:
    """Returns the typical magnitude of pretrained `embeddings`: the root mean square of the EOS token's.

    A trained term of an embedding is stored in this unit. Adam's steps would otherwise be too small to change it.
    """
    return jnp.sqrt(jnp.square(embeddings[END]).mean())


def _rescale_signal(signal: Float[Array, "*N D"]) -> Float[Array, "*N D"]:
    """Returns an embedding or a state of the backbone at the magnitude for which new layers are initialized."""
    return EMBEDDING_STD * normalize_rms(signal)

"""MojiTalk's conditional variational autoencoder (Zhou and Wang, 2018): one latent variable for the whole reply."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from emojax.models.decoder import Carry
from emojax.models.encoder import Encoder, EncoderOutput
from emojax.models.layers import Blueprint, Signals
from emojax.models.network import Encoded, Network, Score, TargetEmbeddings
from emojax.models.vocabulary_layer import build_vocabulary_head
from emojax.ops.gaussian import Gaussian, compute_log_density_ratio, kl_divergence
from emojax.text.vocabulary import PAD

_CONDITION_INPUTS = ("summary", "emotion")
"""The autoencoder's condition: the encoded context and the target emotion's embedding."""


class SentenceGaussian(nn.Module):
    """The prior or the posterior: a shared ReLU layer, and then a ReLU and a tanh layer for each of the two moments.

    Attributes:
        blueprint: The model specification.
        input_names: The signals that the shared layer takes.
    """

    blueprint: Blueprint
    input_names: tuple[str, ...]

    def setup(self) -> None:
        config = self.blueprint.config
        self.shared = self.blueprint.affine(config.latent_hidden_size, *self.input_names)
        self.branches = [self.blueprint.affine(config.latent_hidden_size, "hidden") for _ in Gaussian._fields]
        self.moments = [self.blueprint.affine(config.latent_size, "hidden") for _ in Gaussian._fields]

    def __call__(self, signals: Signals) -> Gaussian:
        """Returns the latent variable's distribution for `signals`."""
        shared_hidden = jax.nn.relu(self.shared(signals))
        moments = []
        for branch_layer, moment_layer in zip(self.branches, self.moments, strict=True):
            branch_hidden = jax.nn.relu(branch_layer({"hidden": shared_hidden}))
            moments.append(jnp.tanh(moment_layer({"hidden": branch_hidden})))
        return Gaussian(*moments)


class MojiTalk(Network):
    """MojiTalk's network. The emotion and the latent variable affect the decoder only through its initial carry."""

    KL_SCALE = 0.48

    @staticmethod
    def for_parts(blueprint: Blueprint) -> Blueprint:
        """Returns `blueprint` without the emotion and the latent variable as inputs of each step."""
        return blueprint.without("emotion", "latent")

    def setup(self) -> None:
        super().setup()
        state_size = self.blueprint.config.decoder_size
        blueprint = self.blueprint.with_widths(summary=state_size, reply=state_size)
        self.first = blueprint.affine(2 * state_size, *_CONDITION_INPUTS, "latent")  # the initial state and cell
        if blueprint.config.latent:
            self.reply_encoder = Encoder(blueprint)
            self.posterior = SentenceGaussian(blueprint, ("reply", *_CONDITION_INPUTS))
            self.prior = SentenceGaussian(blueprint, _CONDITION_INPUTS)
            self.bag = build_vocabulary_head(blueprint, (*_CONDITION_INPUTS, "latent"))

    def begin(
        self,
        encoder_output: EncoderOutput,
        noise: Float[Array, "T B Z"] | None,
        target_embeddings: TargetEmbeddings | None,
    ) -> tuple[Encoded, Carry]:
        """Samples the latent variable, and computes the initial state and cell from it. See `Network.begin`."""
        signals = {"summary": encoder_output.initial_state, "emotion": encoder_output.conditioning["emotion"][:, 0]}
        if noise is not None:
            signals |= self._sample_latent(signals, noise, target_embeddings)
        state, cell = jnp.split(self.first(signals)[:, None], 2, axis=-1)
        encoded, carry = super().begin(encoder_output._replace(extras=signals), noise, target_embeddings)
        return encoded, carry | {"state": jnp.tanh(state), "cell": cell}

    def finish(self, score: Score, signals: Signals, encoded: Encoded, targets: Int[Array, "T B"]) -> Score:
        """Adds the latent variable's terms, and the bag-of-words loss, by which it must predict every reply word."""
        extras = encoded.read.extras
        if "latent" not in extras:
            return score
        token_mask = targets != PAD

        def assign_to_first_token(reply_term: Float[Array, " B"]) -> Float[Array, "T B"]:
            return jnp.zeros(targets.shape).at[0].set(reply_term * token_mask[0])

        kl = assign_to_first_token(extras["kl"])
        log_ratio = assign_to_first_token(extras["log_ratio"])
        bag_log_probabilities = jnp.take_along_axis(jax.nn.log_softmax(self.bag(extras)), targets.T, axis=1)
        bag_loss = -bag_log_probabilities.sum(where=token_mask.T)
        return score._replace(kl=kl, log_ratio=log_ratio, penalties={"bag_of_words": bag_loss})

    def _sample_latent(
        self, condition: Signals, noise: Float[Array, "T B Z"], target_embeddings: TargetEmbeddings | None
    ) -> dict[str, Array]:
        """Returns `latent`, `kl` and `log_ratio` for a sample from the posterior, or in search, from the prior."""
        prior = self.prior(condition)
        if target_embeddings is None:
            proposal = prior
        else:
            _, reply_summary = self.reply_encoder(target_embeddings.embeddings, target_embeddings.token_mask)
            proposal = self.posterior({**condition, "reply": reply_summary})
        latent = proposal.sample(noise[0])
        return {
            "latent": latent,
            "kl": kl_divergence(proposal, prior),
            "log_ratio": compute_log_density_ratio(latent, prior, proposal),
        }

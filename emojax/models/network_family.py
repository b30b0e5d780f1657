"""The `Family` of `Network` and its subclasses: training phases, the objective (Eq. 41) and beam search."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from emojax.data.examples import Batch
from emojax.models.encoder import EncoderOutput
from emojax.models.family import Phase, Replies, Total, TrainingData, Update
from emojax.models.layers import SEARCH_CACHE_COLLECTION, Blueprint
from emojax.models.network import Network, Score, build_target_ids
from emojax.models.readout import COPY_MODE
from emojax.models.shared import SUPPRESSED_TOKEN_IDS, sample_signal_dropout_masks, set_word_vectors
from emojax.ops.array_types import PyTree
from emojax.ops.rng import Keys, sample_normal, split_keys
from emojax.search.beam import beam_search
from emojax.search.config import SearchConfig
from emojax.search.constraints import Distribution
from emojax.text.vocabulary import END, PAD, START, UNKNOWN


class EncodedBatch(NamedTuple):
    """The result of `NetworkFamily.attach_encoding`.

    Attributes:
        batch: The examples.
        encoder_output: The encoder's output for their contexts.
    """

    batch: Batch
    encoder_output: EncoderOutput


@dataclasses.dataclass(frozen=True)
class NetworkFamily:
    """Implements `Family` and `SharesEncoding` for a `Network`. Those protocols document the methods' arguments.

    Attributes:
        blueprint: The model specification.
        network: `Network` or a subclass.
    """

    blueprint: Blueprint
    network: type[Network] = Network

    with_vectors = staticmethod(set_word_vectors)

    @property
    def phases(self) -> tuple[Phase, ...]:
        """The training phases. A network with latent variables is first trained without them (section 4.1)."""
        if self.blueprint.config.latent:
            return Phase("pretraining", pretraining=True), Phase("variational", annealed=True)
        return (Phase("training"),)

    def is_stochastic(self, phase: Phase) -> bool:
        """Returns whether the latent variable is enabled in `phase`."""
        return self._configure_for_phase(phase).blueprint.config.latent

    def init(self, key: Key[Array, ""]) -> PyTree:
        """Returns parameters that are randomly initialized from `key`."""
        dummy_ids = jnp.full((1, 1), UNKNOWN)
        noise = self._sample_latent_noise(key[None], step_count=1)
        return self.network(self.blueprint).init(key, dummy_ids, dummy_ids, jnp.zeros(1, int), noise)["params"]

    def with_data(self, params: PyTree, data: TrainingData) -> PyTree:
        """Returns `params` with the tables that `Network.with_data` fits to `data`."""
        return self.network.with_data(params, data, self.blueprint)

    def features(self, batch: Batch) -> Batch:
        """Returns `batch` unchanged."""
        return batch

    def loss(
        self, params: PyTree, features: Batch, keys: Keys, phase: Phase, update: Update | None
    ) -> dict[str, Total]:
        """Returns the negative of Eq. 41, as the objective and as a bound, and each auxiliary loss."""
        score = self._configure_for_phase(phase)._score_batch(params, features, keys, update)
        token_weights = (features.reply != PAD).astype(jnp.float32)
        token_count = token_weights.sum()
        kl = score.kl.sum()
        kl_weight = update.kl_weight if update else 1
        reply_count = token_weights[:, 0].sum()
        auxiliary_loss = sum(score.penalties.values())
        objective = kl_weight * self.network.KL_SCALE * kl - score.log_likelihood + auxiliary_loss
        return {
            # Line 19 of Algorithm 1 divides by the number of replies, so a token has the same weight in every bucket.
            "objective": Total(objective, reply_count),
            "loss": Total(kl - score.log_likelihood, token_count),
            "kl": Total(kl, token_count),
            **{name: Total(penalty, reply_count) for name, penalty in score.penalties.items()},
        }

    def log_weights(
        self, params: PyTree, features: Batch | EncodedBatch, keys: Keys, phase: Phase
    ) -> dict[str, Float[Array, " B"]]:
        """Returns each reply's log importance weight and its terms, for one sample from the posterior."""
        batch, encoder_output = features if isinstance(features, EncodedBatch) else (features, None)
        score = self._configure_for_phase(phase)._score_batch(params, batch, keys, None, encoder_output)
        token_terms = {
            "log_weight": score.log_probabilities + score.log_ratio,
            "reconstruction": score.log_probabilities,
            "kl": score.kl,
            "unknown": build_target_ids(batch.reply, self.blueprint) == UNKNOWN,
        }
        return {name: term.sum(0) for name, term in token_terms.items()}

    def attach_encoding(self, params: PyTree, features: Batch, phase: Phase) -> EncodedBatch:
        """Returns `features` with the encoder's output for `params` in `phase`."""
        family = self._configure_for_phase(phase)
        encoder_output = family._apply({"params": params}, features.context, features.emotion, method="encode_context")
        return EncodedBatch(features, encoder_output)

    def for_search(self, params: PyTree) -> PyTree:
        """Returns Flax variables that hold `params` and the kernels that one decoding step derives from them."""
        dummy_ids = jnp.full((1, 1), UNKNOWN)

        def run_first_step(network: Network) -> None:
            noise = self._sample_latent_noise(jax.random.key(0)[None], step_count=1)
            encoded, carry = network.start(dummy_ids, jnp.zeros(1, int), noise)
            network.step(encoded, carry, dummy_ids, noise)

        @jax.jit
        def build_cache(params: PyTree) -> PyTree:
            _, cache = self._apply({"params": params}, method=run_first_step, mutable=SEARCH_CACHE_COLLECTION)
            return cache

        return {"params": params, **build_cache(params)}

    def generate(
        self,
        weights: PyTree,
        context: Int[Array, "B M"],
        emotion: Int[Array, " B"],
        keys: Keys,
        search: SearchConfig,
        latent_temperature: Float[Array, ""],
    ) -> Replies:
        """Returns the replies of a beam search, in which an example's hypotheses share their latent noise."""
        noise = self._sample_latent_noise(keys, search.max_length)
        if noise is not None:
            noise = latent_temperature * noise
        encoded, initial_carry = self._start_search(weights, context, emotion, noise, search)

        def step(carry: PyTree, previous: Array, position: Array) -> tuple[PyTree, Distribution, PyTree]:
            step_noise = None if noise is None else noise[position][:, None]
            carry, prediction = self._apply(weights, encoded, carry, previous, step_noise, method="step")
            return carry, prediction.distribution, (prediction.modes[..., COPY_MODE], prediction.attention)

        hypotheses = beam_search(step, initial_carry, search, start=START, end=END, banned=SUPPRESSED_TOKEN_IDS)
        copy_mode_probabilities, attention = hypotheses.extras
        same_token_mask = context[:, None, None] == hypotheses.tokens[..., None]
        copy_probabilities = copy_mode_probabilities * (attention * same_token_mask).sum(-1)  # Eq. 22 and 38
        copied_fractions = copy_probabilities / jnp.exp(hypotheses.log_probabilities)
        return Replies(
            tokens=hypotheses.tokens,
            lengths=hypotheses.lengths - hypotheses.ended,
            ended=hypotheses.ended,
            scores=hypotheses.scores,
            copied=copied_fractions,
            attention=attention,
            log_probabilities=hypotheses.log_probabilities,
        )

    def _start_search(
        self,
        weights: PyTree,
        context: Int[Array, "B M"],
        emotion: Int[Array, " B"],
        noise: Float[Array, "T B Z"] | None,
        search: SearchConfig,
    ) -> tuple[PyTree, PyTree]:
        """Returns the decoder context and the initial carry. A subclass can size its carry for `search`."""
        return self._apply(weights, context, emotion, noise, method="start")

    def _apply(self, variables: PyTree, *arguments: Any, **options: Any) -> Any:
        return self.network(self.blueprint).apply(variables, *arguments, **options)

    def _configure_for_phase(self, phase: Phase) -> Self:
        """Returns the family that `phase` trains: in pretraining, a copy without the latent variable."""
        return dataclasses.replace(self, blueprint=self.blueprint.without("latent")) if phase.pretraining else self

    def _sample_latent_noise(self, keys: Keys, step_count: int) -> Float[Array, "T B Z"] | None:
        config = self.blueprint.config
        return sample_normal(keys, step_count, config.latent_size) if config.latent else None

    def _score_batch(
        self,
        params: PyTree,
        batch: Batch,
        keys: Keys,
        update: Update | None,
        encoder_output: EncoderOutput | None = None,
    ) -> Score:
        """Runs teacher forcing. Dropout and sampled softmax apply only if there is an `update`."""
        latent_keys, dropout_keys = split_keys(keys, 2)
        dropout_masks = sample_signal_dropout_masks(self.blueprint, dropout_keys) if update else None
        noise = self._sample_latent_noise(latent_keys, batch.reply.shape[1])
        sample_key = update.key if update else None
        inputs = (batch.context, batch.reply, batch.emotion)
        return self._apply({"params": params}, *inputs, noise, dropout_masks, sample_key, encoder_output)

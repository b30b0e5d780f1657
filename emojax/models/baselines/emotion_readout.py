"""The output layer of ECM, whose paper calls it the external memory, and of EmoDS.

In shapes, E is the number of emotions and L is the padded length of an emotion's word list.
"""

import logging
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from emojax.models.baselines.word_lists import WordListHead, WordLists, set_word_lists
from emojax.models.encoder import EncoderOutput
from emojax.models.family import TrainingData
from emojax.models.layers import Blueprint, Signals, concatenate_inputs
from emojax.models.shared import SKIPPED_TARGET, compute_head_likelihood
from emojax.models.vocabulary_layer import build_vocabulary_head
from emojax.ops.array_types import MASKED_LOGIT, PyTree
from emojax.ops.mixture import Mixture, Softmax
from emojax.ops.vocabulary_head.log_likelihood import HeadLossInputs
from emojax.ops.vocabulary_head.packing import SearchHead, compute_logits, pack_for_search
from emojax.text.lexicon import WORDS_PER_EMOTION, induce_lexicon
from emojax.text.vocabulary import PAD

log = logging.getLogger(__name__)


class EmotionReadoutCache(NamedTuple):
    """The values of `EmotionReadout` that are the same in every step.

    Attributes:
        emotional_head: The target emotion's words, and their output layer.
        emotion_one_hot: The target emotion.
        generic_kernel: The generic head's weights, and then one row for each emotion that masks that emotion's words.
        packed_generic_head: `generic_kernel` and the bias, in their layout for search.
    """

    emotional_head: WordListHead
    emotion_one_hot: Float[Array, "B E"]
    generic_kernel: Float[Array, "I+E V"]
    packed_generic_head: SearchHead


class EmotionReadout(nn.Module):
    """A mixture of two softmaxes: one over the target emotion's words, with weight alpha_t, and one over all others.

    It implements `ReadoutProtocol`.

    Attributes:
        blueprint: The model specification.
        INPUT_NAMES: The signals that both softmaxes and the selector of alpha_t take.
    """

    blueprint: Blueprint

    INPUT_NAMES: ClassVar[tuple[str, ...]] = ("state", "context")

    def setup(self) -> None:
        self.generic = build_vocabulary_head(self.blueprint, self.INPUT_NAMES)
        self.lists = WordLists(self.blueprint, self.blueprint.sizes.emotions, WORDS_PER_EMOTION, self.INPUT_NAMES)
        self.selector = self.blueprint.affine(1, *self.INPUT_NAMES)

    def start(self, encoder_output: EncoderOutput) -> EmotionReadoutCache:
        """Returns the output layers for the target emotions of `encoder_output`."""
        sizes = self.blueprint.sizes
        emotion_word_ids = self.lists.get_token_ids()
        masking_rows = jnp.zeros((sizes.emotions, sizes.words))
        masking_rows = masking_rows.at[jnp.arange(sizes.emotions)[:, None], emotion_word_ids].set(MASKED_LOGIT)
        masking_rows = masking_rows.at[:, PAD].set(0)  # PAD is in the lists only as padding
        generic_kernel = jnp.concatenate([self.generic.get_output_kernel(), masking_rows])
        packed_generic_head = pack_for_search(generic_kernel, self.generic.bias, self.blueprint.dtype)
        return EmotionReadoutCache(
            emotional_head=self.lists(encoder_output.emotion),
            emotion_one_hot=jax.nn.one_hot(encoder_output.emotion, sizes.emotions),
            generic_kernel=generic_kernel,
            packed_generic_head=packed_generic_head,
        )

    def compute_log_mixture_weights(self, signals: Signals, cache: EmotionReadoutCache) -> Float[Array, "N B 2"]:
        """Returns log(1 - alpha_t) and log(alpha_t) for time-major `signals`.

        Where the word list in `cache` is empty, as that of the emotion `other` is, alpha_t is 0.
        """
        empty_list_mask = cache.emotional_head.token_ids[:, :1] == PAD
        logit = jnp.where(empty_list_mask, MASKED_LOGIT, self.selector(signals))
        return jax.nn.log_sigmoid(jnp.concatenate([-logit, logit], axis=-1))

    def build_generic_features(self, signals: Signals, cache: EmotionReadoutCache) -> Float[Array, "N B I+E"]:
        """Returns what `cache.generic_kernel` multiplies: time-major `signals`, and the one-hot target emotion."""
        projection = self.generic.project_features(concatenate_inputs(signals, *self.INPUT_NAMES))
        parts = {"projection": projection, "emotion_one_hot": cache.emotion_one_hot}
        return concatenate_inputs(parts, *parts)

    def compute_emotional_log_softmax(self, signals: Signals, cache: EmotionReadoutCache) -> Float[Array, "B N L"]:
        """Returns the log-softmax over the word list in `cache`, in batch-major order, for time-major `signals`."""
        features = concatenate_inputs(signals, *self.INPUT_NAMES).swapaxes(0, 1)
        return jax.nn.log_softmax(cache.emotional_head.compute_logits(features))

    def distribution(
        self, signals: Signals, attention: Float[Array, "B K M"], cache: EmotionReadoutCache
    ) -> tuple[Mixture, Float[Array, "B K 3"]]:
        """Returns the mixture and the mode probabilities. See `ReadoutProtocol.distribution`."""
        # The axis of hypotheses takes the role of the time axis.
        transposed_signals = {name: signals[name].swapaxes(0, 1) for name in self.INPUT_NAMES}
        log_weights = self.compute_log_mixture_weights(transposed_signals, cache).swapaxes(0, 1)
        features = self.build_generic_features(transposed_signals, cache).swapaxes(0, 1)
        generic_logits = compute_logits(features, cache.packed_generic_head)
        generic_softmax = Softmax.from_logits(0, generic_logits, log_weights[..., :1])
        log_emotional = log_weights[..., 1:] + self.compute_emotional_log_softmax(transposed_signals, cache)
        mixture = cache.emotional_head.build_mixture(generic_softmax, jnp.exp(log_emotional))
        mode_probabilities = jnp.pad(jnp.exp(log_weights), ((0, 0), (0, 0), (1, 0)))  # prepends 0 for the copy mode
        return mixture, mode_probabilities

    def log_likelihood(
        self,
        signals: Signals,
        log_attention: Float[Array, "T B M"],
        cache: EmotionReadoutCache,
        targets: Int[Array, "T B"],
        sample_key: Key[Array, ""] | None,
    ) -> tuple[Float[Array, ""], Float[Array, "T B"]]:
        """Returns the targets' log-probabilities, summed and individually. See `ReadoutProtocol.log_likelihood`."""
        log_weights = self.compute_log_mixture_weights(signals, cache)
        emotion_word_mask = compute_emotion_word_mask(targets, cache)
        log_alpha = log_weights[..., 1]
        emotional_log_softmax = self.compute_emotional_log_softmax(signals, cache)
        log_emotional = log_alpha + cache.emotional_head.gather_target_scores(emotional_log_softmax, targets)
        log_emotional = jnp.where(emotion_word_mask, log_emotional, 0)

        loss_inputs = HeadLossInputs(
            features=self.build_generic_features(signals, cache).reshape(targets.size, -1),
            targets=jnp.where(emotion_word_mask | (targets == PAD), SKIPPED_TARGET, targets).ravel(),
            log_mixture_weight=log_weights[..., 0].ravel(),
            log_other_probability=jnp.full(targets.size, MASKED_LOGIT),
        )
        generic_sum, log_generic = compute_head_likelihood(
            self.blueprint, loss_inputs, cache.generic_kernel, self.generic.bias, sample_key
        )
        log_likelihood_sum = generic_sum + log_emotional.sum()
        return log_likelihood_sum, jax.lax.stop_gradient(log_generic.reshape(targets.shape) + log_emotional)


def compute_emotion_word_mask(targets: Int[Array, "T B"], cache: EmotionReadoutCache) -> Bool[Array, "T B"]:
    """Returns whether each of `targets` is in its example's word list in `cache`."""
    return (targets != PAD) & (targets[..., None] == cache.emotional_head.token_ids).any(-1)


def set_emotion_words(params: PyTree, data: TrainingData) -> PyTree:
    """Returns a network's `params` with word lists from the lexicon that the replies in `data` induce."""
    vocabulary = data.vocabulary

    def get_reply_tokens(example_index: int) -> list[str]:
        token_ids = data.examples.get_known_token_ids(example_index, len(vocabulary))
        return [vocabulary.words[token_id] for token_id in token_ids]

    lexicon = induce_lexicon(
        (get_reply_tokens(example_index), data.emotions[emotion_id])
        for example_index, emotion_id in enumerate(data.examples.emotion)
    )
    word_lists = {
        emotion: sorted(vocabulary.ids[word] for word in lexicon if emotion in lexicon[word])
        for emotion in data.emotions
    }
    log.info("Emotion words: %s", ", ".join(f"{emotion} {len(ids)}" for emotion, ids in word_lists.items()))
    return set_word_lists(params, list(word_lists.values()))

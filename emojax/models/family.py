"""The interface between a model and the code that trains, evaluates and serves it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from emojax.data.examples import Batch, Examples
from emojax.ops.array_types import PyTree
from emojax.ops.rng import Keys
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN
from emojax.text.vocabulary import Vocabulary

UNSPECIFIED_EMOTION = NO_TOKEN
"""The emotion id that asks a keyword model to predict the emotion."""

FROZEN_KEY = "frozen"
"""The top-level key of any parameters that training leaves unchanged. They get no gradient and no optimizer state."""


class Total(NamedTuple):
    """A weighted sum: the mean `sum / weight`, which is divided only after all devices and batches are added up.

    Attributes:
        sum: The numerator, such as a batch's summed loss.
        weight: The denominator, such as the batch's token count.
    """

    sum: Float[Array, ""]
    weight: Float[Array, ""]


class Phase(NamedTuple):
    """A training phase: a range of steps with its own loss and optimizer state. All phases share the parameters.

    Attributes:
        name: The phase's name in logs and in metrics.jsonl.
        pretraining: Whether the phase lasts for `pretrain_steps`.
        annealed: Whether the KL weight rises from 0 to 1 during the phase.
    """

    name: str
    pretraining: bool = False
    annealed: bool = False


class Update(NamedTuple):
    """The training step context: the values that all examples of one step share.

    Attributes:
        key: The step's random key, which sampled softmax uses.
        kl_weight: The annealed weight of the KL divergence.
    """

    key: Key[Array, ""]
    kl_weight: Float[Array, ""]


class TrainingData(NamedTuple):
    """The training split, from which `Family.with_data` fits tables.

    Attributes:
        examples: The encoded training examples.
        vocabulary: The vocabulary that encoded them.
        emotions: The emotion labels, in the order of their ids.
        seed: The run's random seed.
    """

    examples: Examples
    vocabulary: Vocabulary
    emotions: Sequence[str]
    seed: int


class KeywordPlan(NamedTuple):
    """The decisions of a keyword model for each hypothesis.

    Attributes:
        emotion: The emotion id, whether requested or predicted.
        positions: The positions in the reply of the emotion keyword and of the topic keyword. Only those of the
            model's `keyword_types` are meaningful.
    """

    emotion: Int[Array, "B K"]
    positions: Int[Array, "B K 2"]


class Replies(NamedTuple):
    """The generation output: the n-best list of each example, best first.

    Attributes:
        tokens: The extended ids of each reply.
        lengths: The number of tokens, without the EOS token.
        ended: False where a reply was truncated at the maximum length.
        scores: The length-normalized log-probability, or -inf where there is no reply.
        copied: The fraction of each token's probability that came from copying.
        attention: The attention weights over the context when each token was generated.
        log_probabilities: The log-probability of each token, and 0 after the end. A custom family may omit it.
        plan: The decisions of a keyword model. Other models omit it.
    """

    tokens: Int[Array, "B K T"]
    lengths: Int[Array, "B K"]
    ended: Bool[Array, "B K"]
    scores: Float[Array, "B K"]
    copied: Float[Array, "B K T"]
    attention: Float[Array, "B K T M"]
    log_probabilities: Float[Array, "B K T"] | None = None
    plan: KeywordPlan | None = None


class Family(Protocol):
    """The model protocol: a model's initialization, loss and decoding, as pure functions of its parameters.

    An implementation must be hashable, as a frozen dataclass is, because it is a key of the compilation cache.
    """

    def __hash__(self) -> int: ...

    @property
    def phases(self) -> tuple[Phase, ...]:
        """The training phases, in order."""

    def is_stochastic(self, phase: Phase) -> bool:
        """Returns whether `log_weights` depends on its random keys in `phase`."""

    def init(self, key: Key[Array, ""]) -> PyTree:
        """Returns parameters that are randomly initialized from `key`."""

    def with_vectors(self, params: PyTree, vectors: Float[Array, "V I"], has_vector_mask: Bool[Array, " V"]) -> PyTree:
        """Sets pretrained word embeddings.

        Args:
            params: The initial parameters.
            vectors: One row for each vocabulary word.
            has_vector_mask: True for the words that have a pretrained vector. The others keep their embeddings.

        Returns:
            The updated parameters.
        """

    def with_data(self, params: PyTree, data: TrainingData) -> PyTree:
        """Fits data tables: parameters that are computed from the corpus and never trained, such as topics.

        It runs on the host, outside `jit`.

        Args:
            params: The initial parameters.
            data: The training split.

        Returns:
            The updated parameters, with the same shapes.
        """

    def features(self, batch: Batch) -> PyTree:
        """Extracts the inputs of `loss` and `log_weights` from `batch`, on the host.

        Returns:
            A pytree in which every leaf has one row for each example.
        """

    def loss(
        self, params: PyTree, features: PyTree, keys: Keys, phase: Phase, update: Update | None
    ) -> dict[str, Total]:
        """Computes the training objective and the metrics of a batch.

        Args:
            params: The parameters.
            features: The result of `features`.
            keys: One random key for each example.
            phase: The current training phase.
            update: The training step context. None selects validation: an exact softmax, and no dropout.

        Returns:
            Weighted sums by name, which include these three:
                objective: What training minimizes. Its weight must not depend on the parameters.
                loss: An upper bound on the negative log-likelihood, whatever the KL weight. Its weight is the number
                    of reply tokens.
                kl: The part of `loss` that is the KL divergence.
        """

    def log_weights(self, params: PyTree, features: PyTree, keys: Keys, phase: Phase) -> dict[str, Float[Array, " B"]]:
        """Computes log importance weights, from which evaluation estimates the likelihood of each reference reply.

        Args:
            params: The parameters.
            features: The result of `features`.
            keys: One random key for each example, for one sample of its latent variables.
            phase: The phase in which `params` were trained.

        Returns:
            One value for each reply under each of these names:
                log_weight: The logarithm of an unbiased estimate of the reply's probability.
                reconstruction: The reply's log-probability, conditioned on the sampled latent variables.
                kl: The KL divergence of the posterior from the prior.
                unknown: The number of words that were scored as the UNK token.
        """

    def for_search(self, params: PyTree) -> PyTree:
        """Prepares inference parameters: returns `params` in the form that `generate` reads fastest.

        It is called once, outside `jit`.
        """

    def generate(
        self,
        weights: PyTree,
        context: Int[Array, "B M"],
        emotion: Int[Array, " B"],
        keys: Keys,
        search: SearchConfig,
        latent_temperature: Float[Array, ""],
    ) -> Replies:
        """Generates replies.

        Args:
            weights: The result of `for_search`.
            context: The extended ids of each context.
            emotion: The id of each target emotion.
            keys: One random key for each example.
            search: The decoding settings and constraints, to be passed to `beam_search`.
            latent_temperature: The factor on the noise of any latent variable. 0 selects the prior's mean.

        Returns:
            `search.beam_size` replies for each context, best first.
        """


@runtime_checkable
class SharesEncoding(Protocol):
    """A `Family` that can encode a batch's contexts once for any number of latent samples."""

    def attach_encoding(self, params: PyTree, features: PyTree, phase: Phase) -> PyTree:
        """Returns `features` with the encoder's output for `params` in `phase`, which `log_weights` then reuses."""


@runtime_checkable
class HasBackbone(Protocol):
    """A `Family` that fine-tunes a pretrained model."""

    def with_backbone(self, params: PyTree, tensors: Mapping[str, np.ndarray], data: TrainingData) -> PyTree:
        """Returns the initial `params` with the pretrained `tensors`, arranged for the vocabulary of `data`."""


@runtime_checkable
class KeywordFamilyProtocol(Protocol):
    """A `Family` that builds each reply around keywords, and returns a `KeywordPlan` with its replies.

    It predicts the keywords, unless `SearchConfig.constraints` specifies them. If it has an emotion keyword, it also
    predicts any emotion that is UNSPECIFIED_EMOTION. Its `log_weight` is the probability of only one way to build the
    reply, so its perplexity is not comparable with a left-to-right model's.
    """

    @property
    def keyword_types(self) -> tuple[str, ...]:
        """The members of `text.keyword_dictionaries.KEYWORD_TYPES` that each reply contains."""


def select_trainable_params(params: PyTree) -> PyTree:
    """Returns `params` without those under FROZEN_KEY."""
    if not isinstance(params, dict):
        return params
    return {name: tree for name, tree in params.items() if name != FROZEN_KEY}


def replace_trainable_params(params: PyTree, trainable_params: PyTree) -> PyTree:
    """Returns `params` with `trainable_params` in place of `select_trainable_params(params)`."""
    return params | trainable_params if isinstance(params, dict) else trainable_params


def get_keyword_types(family: Family) -> tuple[str, ...]:
    """Returns the keyword types of `family`, which are empty unless it is a keyword model."""
    return family.keyword_types if isinstance(family, KeywordFamilyProtocol) else ()

"""The conformance test that every model, built-in or custom, must pass: `check("package.module:NAME")`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from emojax.data.config import DataConfig
from emojax.data.dialogue import Dialogue, Turn
from emojax.data.examples import NO_EXAMPLE, Batch, BatchShape, encode_dialogues
from emojax.models.family import Family, Phase, Replies, Total, TrainingData, Update
from emojax.models.network_family import NetworkFamily
from emojax.ops.array_types import PyTree
from emojax.ops.rng import Keys, make_example_keys, make_shared_key
from emojax.runs.loaded_model import build_family
from emojax.runs.settings import resolve_new_settings
from emojax.search.config import SearchConfig
from emojax.text.backbone.architecture import Architecture
from emojax.text.backbone.tokenizer import BackboneTokenizer
from emojax.text.keyword_dictionaries import KeywordDictionaries
from emojax.text.vocabulary import PAD, SPECIAL_TOKENS, START, UNKNOWN, Vocabulary

EMOTIONS = {"anger": ["hate", "rage"], "happy": ["love", "glad", "joy"], "other": ["so"]}
"""The emotion labels of the tiny corpus, and the keywords of each."""
TOPICS = [["tea", "cup", "hot"], ["dog", "bark", "paw"]]
"""The keywords of each of its topics."""
SIZES = {"word": 6, "emotion": 3, "encoder": 5, "decoder": 7, "attention": 8, "latent": 4, "latent_hidden": 9}
"""The `NAME_size` settings of a tiny model. They all differ, so that confusing two of them is a shape error."""

_DIALOGUE_COUNT = 360
_TOPIC_WORD_COUNT = 9
_PARAMETER_STD = 0.4
_BATCH_SHAPE = BatchShape(context_length=11, reply_length=7)
_LONGER_BATCH_SHAPE = BatchShape(context_length=14, reply_length=9)
_SEARCH_CONFIG = SearchConfig(beam_size=2, min_length=2, max_length=6, length_penalty=0, block_repeats=2)
_TOLERANCE = 1e-4
_FINITE_DIFFERENCE_STEP = 2e-3
_GRADIENT_RELATIVE_TOLERANCE = 0.01

# Each executable runs only a few times on tiny arrays, so optimizing it would take far longer than it saves.
_jit_unoptimized: Callable[..., Any] = functools.partial(
    jax.jit, compiler_options={"xla_backend_optimization_level": 0}
)


def _build_vocabulary() -> Vocabulary:
    emotion_words = [*EMOTIONS["anger"], *EMOTIONS["happy"]]
    words = (*SPECIAL_TOKENS, "it", "so", *TOPICS[0], *TOPICS[1], *emotion_words)
    emotion_keyword_ids = tuple((emotion, tuple(map(words.index, keywords))) for emotion, keywords in EMOTIONS.items())
    topic_keyword_ids = tuple(tuple(map(words.index, keywords)) for keywords in TOPICS)
    topic_counts = [[_TOPIC_WORD_COUNT if word in keywords else 0 for keywords in TOPICS] for word in words]
    dictionaries = KeywordDictionaries(emotion_keyword_ids, topic_keyword_ids, np.array(topic_counts, "<f4").tobytes())
    return Vocabulary(words, len(emotion_words), dictionaries=dictionaries)


VOCABULARY = _build_vocabulary()


@functools.cache
def build_tiny_data() -> TrainingData:
    """Returns a corpus with unequal lengths, a topic and an emotion word in each reply, and out-of-vocabulary words."""
    rng = np.random.default_rng(0)
    emotions = list(EMOTIONS)
    dialogues = []
    for index in range(_DIALOGUE_COUNT):
        emotion = emotions[index % len(emotions)]
        topic_words = TOPICS[index % len(TOPICS)]
        copyable_word = f"name{index}"
        first_turn_tokens = [*rng.choice(topic_words, 1 + index % 2), "it " * (index % 4), copyable_word]
        context = (Turn(" ".join(first_turn_tokens)), Turn("it it"))
        reply_tokens = ["it", rng.choice(EMOTIONS[emotion]), rng.choice(topic_words), copyable_word, "unseen"]
        reply = Turn(" ".join(reply_tokens[: 3 + index % 3]), emotion)
        dialogues.append(Dialogue((*context, reply), len(context)))
    examples = encode_dialogues(dialogues, VOCABULARY, emotions, DataConfig()).examples
    return TrainingData(examples, VOCABULARY, emotions, seed=0)


def build_tiny_model(
    name: str, precision: str = "float32", backbone: Architecture | None = None, **overrides: Any
) -> tuple[Family, PyTree]:
    """Builds a tiny model for the corpus of `build_tiny_data`.

    Args:
        name: A built-in model's name, or `package.module:NAME`.
        precision: The name of the compute dtype.
        backbone: The dimensions of a Transformer to build the model on. Default: the model has no backbone.
        **overrides: Other settings of the network, including those that a custom model declares.

    Returns:
        The family and its parameters. All that `with_data` does not set are random, even those that start at zero.
    """
    size_settings = {f"{size_name}_size": size for size_name, size in SIZES.items()}
    topic_settings = {"topics": len(TOPICS), "topic_words": 4}
    settings = resolve_new_settings({"model": name, **topic_settings, **size_settings, **overrides})
    tokenizer = BackboneTokenizer(backbone, model=b"", public_words=frozenset()) if backbone else None
    family = build_family(settings, dataclasses.replace(VOCABULARY, backbone=tokenizer), len(EMOTIONS), precision)
    abstract_params = jax.eval_shape(family.init, jax.random.key(0))
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: _PARAMETER_STD * rng.standard_normal(leaf.shape, np.float32), abstract_params)
    params = jax.device_put(family.with_data(params, build_tiny_data()))
    expected_shapes = jax.tree.map(np.shape, abstract_params)
    assert jax.tree.map(np.shape, params) == expected_shapes, "with_data changes the shapes of the parameters"
    return family, params


def check(name: str, backbone: Architecture | None = None, **overrides: Any) -> None:
    """Checks a tiny instance of a model, with random weights, against the contract of `Family`.

    Args:
        name: A built-in model's name, or `package.module:NAME`.
        backbone: The dimensions of a Transformer to build the model on. Default: the model has no backbone.
        **overrides: Settings of the network, including those that a custom model declares.

    Raises:
        AssertionError: The model violates the contract. The message names the first violation.
    """
    family, params = build_tiny_model(name, backbone=backbone, **overrides)
    weights = family.for_search(params)
    final_phase = family.phases[-1]

    # Both functions are compiled once for each of the two batch shapes.
    @_jit_unoptimized
    def compute_log_weights(features: PyTree, keys: Keys) -> dict[str, Array]:
        return family.log_weights(params, features, keys, final_phase)

    @_jit_unoptimized
    def generate_replies(context: Array, emotion: Array, keys: Keys) -> Replies:
        return family.generate(weights, context, emotion, keys, _SEARCH_CONFIG, jnp.ones(()))

    # Row 1 of `batch` is the only row of `single_batch`, which has more padding.
    batch = _build_batch([0, 1, 2, 3, NO_EXAMPLE], _BATCH_SHAPE)
    single_batch = _build_batch([1], _LONGER_BATCH_SHAPE)
    keys = _make_keys(batch)
    single_keys = _make_keys(single_batch)

    terms = jax.device_get(compute_log_weights(family.features(batch), keys))
    single_terms = jax.device_get(compute_log_weights(family.features(single_batch), single_keys))
    for term_name, single_term in single_terms.items():
        message = f"{term_name} depends on the rest of the batch, or on padding"
        _assert_close(terms[term_name][1], single_term[0], message)
        _assert_close(terms[term_name][-1], 0, f"{term_name} is not 0 for a padding row")

    replies = jax.device_get(generate_replies(batch.context, batch.emotion, keys))
    single_replies = jax.device_get(generate_replies(single_batch.context, single_batch.emotion, single_keys))
    message = "a generated reply depends on the rest of the batch, or on padding"
    _assert_close(replies.tokens[1], single_replies.tokens[0], message)
    _assert_close(replies.scores[1], single_replies.scores[0], message)

    if not family.is_stochastic(final_phase):
        _check_search_scores(family, batch, replies, compute_log_weights)
    if isinstance(family, NetworkFamily):
        _check_single_steps(family, params)
    _check_loss(family, params, batch)


def _check_search_scores(
    family: Family, batch: Batch, replies: Replies, compute_log_weights: Callable[[PyTree, Keys], dict[str, Array]]
) -> None:
    """Checks that teacher forcing gives the best of each example's `replies` the score that search gave it."""
    best_tokens = np.zeros_like(batch.reply)
    best_tokens[:, : _SEARCH_CONFIG.max_length] = np.maximum(replies.tokens[:, 0], PAD)
    features = family.features(batch._replace(reply=best_tokens))
    row_mask = batch.number != NO_EXAMPLE
    if replies.plan:
        # Teacher forcing must split each reply at the keywords that search used. It scores an EOS token after every
        # segment, so truncated replies are not comparable.
        features = features._replace(keyword_positions=replies.plan.positions[:, 0])
        row_mask &= np.asarray(replies.ended[:, 0])
    log_weights = np.asarray(compute_log_weights(features, _make_keys(batch))["log_weight"])
    message = "search and teacher forcing give a reply different probabilities"
    _assert_close(replies.scores[row_mask, 0], log_weights[row_mask], message)


def _check_single_steps(family: NetworkFamily, params: PyTree) -> None:
    """Checks that `Network.step` is normalized, and agrees with teacher forcing for the same latent noise."""
    config = family.blueprint.config
    vocab_size = len(VOCABULARY)
    # With as many rows as the main batch, JAX reuses the traces of the operations inside the network.
    batch = _build_batch([0, 1, 2, 3, 4], _BATCH_SHAPE)
    targets = np.where(config.copy | (batch.reply < vocab_size), batch.reply, UNKNOWN).T
    previous_tokens = np.pad(targets[:-1], ((1, 0), (0, 0)), constant_values=START)
    noise_shape = (*targets.shape, config.latent_size)
    noise = jax.device_put(np.random.default_rng(0).standard_normal(noise_shape, np.float32)) if config.latent else None
    apply_network: Callable[..., Any] = functools.partial(family.network(family.blueprint).apply, {"params": params})

    @_jit_unoptimized
    def compute_log_probabilities() -> tuple[Float[Array, "T B"], Float[Array, "T B _"]]:
        encoded, initial_carry = apply_network(batch.context, batch.emotion, noise, batch.reply, method="start")
        batch_size, context_length = batch.context.shape
        all_token_ids = jnp.tile(jnp.arange(vocab_size + context_length), (batch_size, 1, 1))

        def step(carry: PyTree, step_inputs: PyTree) -> tuple[PyTree, Array]:
            previous, step_noise, target = jax.tree.map(lambda leaf: leaf[:, None], step_inputs)
            carry, prediction = apply_network(encoded, carry, previous, step_noise, target, method="step")
            return carry, prediction.distribution.log_probabilities(all_token_ids)[:, 0]

        score = apply_network(batch.context, batch.reply, batch.emotion, noise)
        _, log_distributions = jax.lax.scan(step, initial_carry, (previous_tokens, noise, targets))
        return score.log_probabilities, log_distributions

    teacher_forced, log_distributions = jax.device_get(compute_log_probabilities())
    _assert_close(np.exp(log_distributions).sum(-1), 1, "a step's probabilities do not sum to 1")
    stepwise = np.take_along_axis(log_distributions, targets[..., None], -1)[..., 0]
    _assert_close(np.where(targets == PAD, 0, stepwise), teacher_forced, "single steps and teacher forcing disagree")


def _check_loss(family: Family, params: PyTree, batch: Batch) -> None:
    """Checks the totals of `family.loss` in every phase, and the objective's gradient in the final phase."""
    keys = _make_keys(batch)
    update = Update(make_shared_key(0, 0), kl_weight=jnp.ones(()))

    def compute_objective(params: PyTree, features: PyTree, phase: Phase) -> tuple[Array, dict[str, Total]]:
        totals = family.loss(params, features, keys, phase, update)
        missing_names = sorted({"objective", "loss", "kl"} - totals.keys())
        assert not missing_names, f"the loss of the phase {phase.name} lacks the totals {missing_names}"
        return totals["objective"].sum, totals

    # The assertion above runs during tracing, so the earlier phases need no compilation.
    features = family.features(batch)
    *earlier_phases, final_phase = family.phases
    for phase in earlier_phases:
        jax.eval_shape(functools.partial(compute_objective, phase=phase), params, features)
    final_objective = functools.partial(compute_objective, phase=final_phase)
    compute_gradients = _jit_unoptimized(jax.value_and_grad(final_objective, has_aux=True))

    (_, totals), gradients = jax.device_get(compute_gradients(params, features))
    message = "the weight of the loss is not the number of reply tokens"
    _assert_close(totals["loss"].weight, np.count_nonzero(batch.reply), message)

    padding_features = family.features(jax.tree.map(np.zeros_like, batch))
    (padding_objective, _), padding_gradients = jax.device_get(compute_gradients(params, padding_features))
    _assert_close(padding_objective, 0, "a batch of padding has a loss")
    _assert_close(_compute_norm(padding_gradients), 0, "a batch of padding has a gradient")

    gradient_norm = _compute_norm(gradients)

    def evaluate_along_gradient(distance: float) -> float:
        shifted_params = jax.tree.map(
            lambda leaf, gradient: leaf + distance * gradient / gradient_norm, jax.device_get(params), gradients
        )
        (objective, _), _ = compute_gradients(shifted_params, features)
        return float(objective)

    difference = evaluate_along_gradient(_FINITE_DIFFERENCE_STEP) - evaluate_along_gradient(-_FINITE_DIFFERENCE_STEP)
    slope = difference / (2 * _FINITE_DIFFERENCE_STEP)
    assert abs(slope - gradient_norm) < _GRADIENT_RELATIVE_TOLERANCE * gradient_norm, (
        f"the gradient's norm is {gradient_norm:.4g}, but the objective's slope along it is {slope:.4g}"
    )


def _build_batch(example_indices: list[int], shape: BatchShape) -> Batch:
    return build_tiny_data().examples.build_batch(np.array(example_indices), shape, len(VOCABULARY))


def _make_keys(batch: Batch) -> Keys:
    return make_example_keys(0, 1, jnp.asarray(batch.number))


def _compute_norm(tree: PyTree) -> float:
    return float(np.sqrt(sum(np.square(leaf).sum() for leaf in jax.tree.leaves(tree))))


def _assert_close(actual: Any, expected: Any, message: str) -> None:
    np.testing.assert_allclose(actual, expected, atol=_TOLERANCE, rtol=_TOLERANCE, equal_nan=False, err_msg=message)

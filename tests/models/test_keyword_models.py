"""E-SCBA and its baselines, with tiny dimensions and random parameters."""

import collections
import dataclasses
import functools
import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest
from sklearn.decomposition import LatentDirichletAllocation

from emojax import conformance
from emojax.data.config import DataConfig
from emojax.data.dialogue import Dialogue, Turn
from emojax.data.examples import encode_dialogues
from emojax.models.family import UNSPECIFIED_EMOTION
from emojax.models.keywords.e_scba import ReplySegments
from emojax.models.keywords.gru_layers import ForwardOptions, GruDecoder
from emojax.models.keywords.network import KeywordBatch
from emojax.models.keywords.predictors import compute_pmi_table, infer_post_topics
from emojax.ops.padded_sequences import PaddedSequences
from emojax.ops.rng import make_example_keys
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN, DecodingConstraints
from emojax.text.bag_of_words import TOPIC_WORD_PRIOR, build_count_matrix
from emojax.text.keyword_dictionaries import KEYWORD_TYPES, KeywordDictionaries
from emojax.text.vocabulary import END, PAD, SPECIAL_TOKENS, UNKNOWN
from tests.reference import keyword_models as reference

VOCABULARY = conformance.VOCABULARY
EMOTIONS = list(conformance.EMOTIONS)
DICTIONARIES = VOCABULARY.dictionaries
TOKEN_IDS = VOCABULARY.ids

# These cover both directions, each segment empty and nonempty, several dictionary words, and unknown words.
POSTS_AND_REPLIES = [
    (["tea cup", "it hot"], "it zork tea it it love it"),
    (["dog it bark zork"], "it it rage it paw zork"),
    (["cup"], "tea hate"),
    (["paw paw it"], "joy dog"),
    (["bark", "dog"], "love cup glad it tea glad cup"),
]
POST_TOPICS = [0, 1, 0, 1, 1]

parametrize_model = pytest.mark.parametrize("model_name", ["e_scba", "s2s_stw", "s2s_sew", "s2s_aw"])
get_tiny_model = functools.cache(functools.partial(conformance.build_tiny_model, tie_embeddings=False))


def build_examples(posts_and_replies):
    dialogues = [Dialogue((*map(Turn, turns), Turn(reply)), len(turns)) for turns, reply in posts_and_replies]
    return encode_dialogues(dialogues, VOCABULARY, EMOTIONS, DataConfig(keywords=True))[0]


def build_batch(posts_and_replies):
    examples = build_examples(posts_and_replies)
    return examples.build_batch(np.arange(len(examples)), examples.compute_max_shape(), len(VOCABULARY))


def to_token_list(padded_ids):
    """Returns the ids without padding and EOS, and with UNKNOWN for an extended id."""
    token_ids = [token_id for token_id in padded_ids.tolist() if token_id not in (PAD, END, NO_TOKEN)]
    return [token_id if token_id < len(VOCABULARY) else UNKNOWN for token_id in token_ids]


@functools.partial(jax.jit, static_argnums=0)
def compute_log_probabilities(family, params, features):
    keys = make_example_keys(0, 0, features.emotion)
    return family.log_weights(params, features, keys, family.phases[0])["log_weight"]


@parametrize_model
def test_log_weights_match_reference_implementation(model_name, tuning):
    family, params = get_tiny_model(model_name)
    batch = build_batch(POSTS_AND_REPLIES)
    float64_params = jax.tree.map(lambda leaf: np.asarray(leaf, float), params)
    expected = [
        reference.compute_log_probability(
            model_name, float64_params, DICTIONARIES, to_token_list(post), to_token_list(reply), emotion, topic
        )
        for post, reply, emotion, topic in zip(batch.context, batch.reply, batch.emotion, POST_TOPICS, strict=True)
    ]
    np.testing.assert_allclose(compute_log_probabilities(family, params, family.features(batch)), expected, atol=1e-4)


def test_reply_segments_split_and_restore_every_keyword_arrangement():
    padded_length = 8
    arrangements = [
        (length, positions)
        for length in range(2, padded_length)
        for positions in itertools.permutations(range(length), 2)
    ]
    lengths = np.array([length for length, _ in arrangements])
    keyword_positions = np.array([positions for _, positions in arrangements])
    token_mask = np.arange(padded_length) < lengths[:, None]
    replies = np.random.default_rng(0).integers(5, 9, token_mask.shape) * token_mask

    @jax.jit
    def split_and_restore(reply, keyword_positions):
        segments = ReplySegments.from_reply(reply, keyword_positions)
        return segments, segments.middle, segments.to_reply(padded_length)

    outputs = split_and_restore(PaddedSequences(replies, lengths), keyword_positions)
    segments, middles, (restored_replies, restored_positions) = jax.device_get(outputs)
    np.testing.assert_array_equal(restored_replies.items, replies)
    np.testing.assert_array_equal(restored_replies.length, lengths)
    np.testing.assert_array_equal(restored_positions, keyword_positions)

    for row, (length, (emotion_position, topic_position)) in enumerate(arrangements):
        reply = replies[row, :length].tolist()
        if topic_position < emotion_position:
            expected_topic_side = reply[:topic_position][::-1]
            expected_middle = reply[topic_position + 1 : emotion_position]
            expected_emotion_side = reply[emotion_position + 1 :]
        else:
            expected_topic_side = reply[topic_position + 1 :]
            expected_middle = reply[emotion_position + 1 : topic_position][::-1]
            expected_emotion_side = reply[:emotion_position][::-1]
        assert to_token_list(segments.topic_side.items[row]) == expected_topic_side
        assert to_token_list(middles.items[row]) == expected_middle
        assert to_token_list(segments.emotion_side.items[row]) == expected_emotion_side


def test_e_scba_middle_decoder_does_not_depend_on_future_reference_tokens():
    family, params = get_tiny_model("e_scba")
    # The second and third replies differ from the first after the middle's first token, and the fourth in its keyword.
    replies = ["tea it it it love", "tea it so zork it love it", "it tea it love", "tea it it it glad"]
    features = family.features(build_batch([(["cup it"], reply) for reply in replies]))

    @jax.jit
    def capture_attentional_decoders(params, features):
        captured = []

        def intercept_method(method, arguments, keyword_arguments, context):
            outputs = method(*arguments, **keyword_arguments)
            if isinstance(context.module, GruDecoder) and context.method_name == "run_teacher_forcing":
                start, _ = arguments
                if start.memory is not None:
                    captured.append((start.memory.values, outputs["state"].swapaxes(0, 1)))
            return outputs

        with nn.intercept_methods(intercept_method):
            family.network(family.blueprint).apply({"params": params}, features, ForwardOptions(), None)
        return captured

    ((emotion_states, middle_states),) = jax.device_get(capture_attentional_decoders(params, features))
    for row in (1, 2):
        np.testing.assert_allclose(emotion_states[row], emotion_states[0], atol=1e-6)
        np.testing.assert_allclose(middle_states[row, :2], middle_states[0, :2], atol=1e-6)
    assert np.abs(middle_states[1, 2] - middle_states[0, 2]).max() > 1e-3
    assert np.abs(emotion_states[3] - emotion_states[0]).max() > 1e-3


@dataclasses.dataclass(frozen=True)
class SearchResult:
    """The inputs and the `Replies` of one search."""

    params: dict
    context: np.ndarray
    emotion_ids: np.ndarray
    fixed_keyword_ids: np.ndarray
    replies: tuple


@functools.cache
def run_search(model_name, min_length, max_length, banned_bigrams=()):
    """Searches 60 random posts. A third have a fixed emotion keyword, a third a topic keyword, and a third none."""
    family, params = get_tiny_model(model_name)

    def raise_eos_bias(path, leaf):
        # A more probable EOS token gives short and empty segments in addition to truncated ones.
        leaf = np.array(leaf)
        if path[-1].key == "bias" and leaf.shape == (len(VOCABULARY),):
            leaf[END] += 2.5
        return leaf

    params = jax.tree_util.tree_map_with_path(raise_eos_bias, params)
    context = np.random.default_rng(0).integers(len(SPECIAL_TOKENS), len(VOCABULARY), (60, 4))
    keyword_ids = np.array([[TOKEN_IDS["rage"], NO_TOKEN], [NO_TOKEN, TOKEN_IDS["paw"]], [NO_TOKEN, NO_TOKEN]] * 20)
    emotion_ids = np.array([0, 1, UNSPECIFIED_EMOTION if "emotion" in family.keyword_types else 0] * 20)

    @jax.jit
    def generate(weights, context, emotion_ids, keyword_ids):
        banned_phrases = np.tile(banned_bigrams, (len(context), 1, 1)) if banned_bigrams else None
        constraints = DecodingConstraints(keywords=keyword_ids, banned_phrases=banned_phrases)
        search = SearchConfig(3, min_length, max_length, length_penalty=0, block_repeats=2, constraints=constraints)
        return family.generate(weights, context, emotion_ids, None, search, 1.0)

    replies = jax.device_get(generate(family.for_search(params), context, emotion_ids, keyword_ids))
    return SearchResult(params, context, emotion_ids, keyword_ids, replies)


@parametrize_model
@pytest.mark.parametrize(("min_length", "max_length"), [(4, 9), (0, 2)])
def test_generate_satisfies_keyword_length_and_repetition_constraints(model_name, min_length, max_length):
    family, _ = get_tiny_model(model_name)
    result = run_search(model_name, min_length, max_length)
    replies = result.replies
    assert np.isfinite(replies.scores[:, 0]).all()
    for row, beam in zip(*np.nonzero(np.isfinite(replies.scores)), strict=True):
        reply = replies.tokens[row, beam, : replies.lengths[row, beam]].tolist()
        assert min(reply) >= len(SPECIAL_TOKENS)
        if replies.ended[row, beam]:
            assert min_length <= len(reply) < max_length
        else:
            assert len(reply) == max_length
        assert max(collections.Counter(itertools.pairwise(reply)).values(), default=1) == 1

        emotion_id = replies.plan.emotion[row, beam]
        assert result.emotion_ids[row] in (UNSPECIFIED_EMOTION, emotion_id)
        for keyword_type in family.keyword_types:
            type_index = KEYWORD_TYPES.index(keyword_type)
            keyword_id = reply[replies.plan.positions[row, beam, type_index]]
            assert keyword_id in DICTIONARIES.keyword_ids[keyword_type]
            assert result.fixed_keyword_ids[row, type_index] in (NO_TOKEN, keyword_id)
            if keyword_type == "emotion":
                assert DICTIONARIES.categories[keyword_id] == EMOTIONS[emotion_id]


@pytest.mark.parametrize("model_name", ["e_scba", "s2s_stw", "s2s_aw"])
def test_generate_avoids_banned_phrases_in_reply_order(model_name):
    word_ids = range(len(SPECIAL_TOKENS), len(VOCABULARY))
    banned_bigrams = tuple(pair for pair in itertools.combinations(word_ids, 2) if sum(pair) % 3)

    def collect_bigrams(replies):
        rows = zip(replies.tokens[replies.ended].tolist(), replies.lengths[replies.ended], strict=True)
        return {bigram for tokens, length in rows for bigram in itertools.pairwise(tokens[:length])}

    assert collect_bigrams(run_search(model_name, 4, 9).replies) & set(banned_bigrams)
    replies = run_search(model_name, 4, 9, banned_bigrams).replies
    bigrams = collect_bigrams(replies)
    assert np.isfinite(replies.scores[:, 0]).all()
    assert bigrams
    assert not bigrams & set(banned_bigrams)
    has_reversed_phrase = any(bigram[::-1] in banned_bigrams for bigram in bigrams)
    assert has_reversed_phrase == (model_name != "e_scba")  # E-SCBA selects its direction after the search


@parametrize_model
def test_generate_scores_match_teacher_forcing_for_every_ended_hypothesis(model_name):
    family, _ = get_tiny_model(model_name)
    result = run_search(model_name, 4, 9)
    replies = result.replies
    rows, beams = np.nonzero(replies.ended)
    assert len(rows) > 50
    features = KeywordBatch(
        context=result.context[rows],
        reply=replies.tokens[rows, beams].clip(PAD),
        emotion=replies.plan.emotion[rows, beams],
        keyword_positions=replies.plan.positions[rows, beams],
    )
    expected = compute_log_probabilities(family, result.params, features)
    np.testing.assert_allclose(expected, replies.scores[rows, beams], atol=1e-4)


def test_infer_post_topics_matches_scikit_learn():
    rng = np.random.default_rng(0)
    # Each of three topics has ten words, of ids 1 to 30. A quarter of all tokens come from the first topic regardless.
    shape = (300, 12)
    word_ids = rng.integers(1, 11, shape)
    token_topics = np.where(rng.random(shape) < 0.75, np.arange(300)[:, None] % 3, 0)
    posts = word_ids + 10 * token_topics
    counts = build_count_matrix(list(posts), 31)[:, 1:]
    lda = LatentDirichletAllocation(3, topic_word_prior=TOPIC_WORD_PRIOR, random_state=0).fit(counts)
    topic_counts = np.pad(lda.components_.T - TOPIC_WORD_PRIOR, ((1, 0), (0, 0))).astype("<f4")
    dictionaries = KeywordDictionaries((), ((), (), ()), topic_counts.tobytes())

    extended_id = 35
    padded_posts = np.hstack([posts, np.full((300, 2), [PAD, extended_id])])
    actual = jax.jit(infer_post_topics, static_argnums=1)(padded_posts, dictionaries)
    assert np.abs(np.asarray(actual) - lda.transform(counts)).mean() < 0.01


def test_compute_pmi_table_prefers_associated_word_to_most_frequent_word():
    examples = build_examples(
        [(["it dog"], "paw love")] * 5 + [(["it hot"], "tea love")] * 50 + [(["it dog"], "tea love")] * 8
    )
    candidates = ["tea", "paw"]
    vocab_size = len(VOCABULARY)
    table = compute_pmi_table(examples, np.array([TOKEN_IDS[word] for word in candidates]), vocab_size)
    for post_word, expected_keyword in (("hot", "tea"), ("dog", "paw")):
        scores = table[TOKEN_IDS["it"]] + table[TOKEN_IDS[post_word]]
        assert candidates[scores.argmax()] == expected_keyword

    marginal = 13 / 126  # "dog" occurs in 13 of the 126 pairs of a post's word and a candidate
    smoothed_conditional = (5 + vocab_size * marginal) / (10 + vocab_size)  # and in 5 of the 10 pairs with "paw"
    assert table[TOKEN_IDS["dog"], candidates.index("paw")] == pytest.approx(np.log(smoothed_conditional / marginal))

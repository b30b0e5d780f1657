"""Each metric of reply texts against a value that was computed by hand or by a library."""

import pytest
import sacrebleu

from emojax.evaluation.held_out_data import EvaluationExample
from emojax.evaluation.scorer import ResourceConfig, Scorer
from emojax.metrics.embedding_similarity import EMBEDDING_METRICS
from emojax.metrics.text_metrics import WordFrequencies
from emojax.text.tokenizer import tokenize
from tests.support import tiny


def score_texts(
    replies, training_replies=("a a b c",), context="hi", target_emotions=None, references=None, vectors_path=None
):
    """Returns the value of each measured metric by name, and the confusion matrix under "confusion"."""
    target_emotions = target_emotions or ["other"] * len(replies)
    references = references or replies
    examples = [
        EvaluationExample(index, index, [tokenize(context)], tokenize(reference), emotion, emotion)
        for index, (reference, emotion) in enumerate(zip(references, target_emotions, strict=True))
    ]
    scorer = Scorer(ResourceConfig(vectors=str(vectors_path) if vectors_path else None))
    word_frequencies = WordFrequencies(map(tokenize, training_replies))
    result = scorer.score_replies(examples, [tokenize(reply) for reply in replies], word_frequencies, tiny.VOCABULARY)
    values = {name: None if estimate is None else estimate.value for name, estimate in result.estimates.items()}
    return values | {"confusion": result.confusion}


@pytest.fixture
def vectors_path(tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text("x 1 2\ny -3 1\nr 1 1\ns 1 -1\n")
    return path


@pytest.mark.parametrize(
    ("replies", "expected_dist1", "expected_dist2"),
    [(["a b a", "a c"], 3 / 5, 3 / 3), (["a A b", "a A b"], 2 / 6, 2 / 4)],
)
def test_distinct_n_pools_replies_and_ignores_case(replies, expected_dist1, expected_dist2):
    scores = score_texts(replies)
    assert scores["dist1"] == expected_dist1
    assert scores["dist2"] == expected_dist2


def test_ratio_metrics_are_undefined_when_all_replies_are_empty(vectors_path):
    scores = score_texts(["", ""], references=["x", "x"], vectors_path=vectors_path)
    assert [scores[name] for name in ("dist1", "dist2", "entropy")] == [None, None, None]
    assert scores["empty"] == 1
    assert [scores[name] for name in ("bleu", *EMBEDDING_METRICS)] == [0, 0, 0, 0]


def test_entropy_pools_tokens_and_counts_unseen_word_once():
    assert score_texts(["a b a", "a c"])["entropy"] == pytest.approx(1.4)
    assert score_texts(["zork"])["entropy"] == pytest.approx(2)


def test_embedding_metrics_match_manual_calculation(vectors_path):
    scores = score_texts(["X y"], references=["r"], vectors_path=vectors_path)
    assert [scores[name] for name in EMBEDDING_METRICS] == pytest.approx([0.1961, 0.5997, -0.1961], abs=1e-4)


def test_embedding_metrics_use_mean_reference_vector_for_missing_word(vectors_path):
    scores = score_texts(["zork"], references=["r s"], vectors_path=vectors_path)  # the mean vector is (1, 0)
    assert scores["embedding_average"] == pytest.approx(1)
    assert scores["greedy_matching"] == pytest.approx(0.5**0.5)


def test_bleu_matches_sacrebleu_after_normalizing_apostrophes():
    replies = ["The cat sat on the mat.", "I don't know, sorry!", "No."]
    references = ["The cat sat on a mat.", "i don't know, really.", "Yes, it is so."]
    expected = sacrebleu.corpus_bleu(replies, [references], lowercase=True).score
    typographic_replies = [reply.replace("'", "\u2019") for reply in replies]
    actual = score_texts(typographic_replies, references=references)["bleu"]
    assert actual > 10
    assert actual == pytest.approx(expected)


def test_trigger_rate_and_oovs_count_only_words_from_context():
    training_replies = ["good day " * 8 + "it is the zoo, they've flew"]
    replies = ["good day", "they've it is the 7", "Zork flew", "zork", "blip"]
    scores = score_texts(replies, training_replies, context="good day, they've it is the 7 zork flew")
    assert scores["trigger_rate"] == 2 / 5
    assert scores["oovs"] == len({"good", "day", "they've", "7", "zork"})


EMOTIONAL_REPLIES = ["I am so sad", "I hate you", "I hate it"]


def test_emotion_accuracy_is_macro_average_over_emotions():
    scores = score_texts(EMOTIONAL_REPLIES, target_emotions=["sad", "anger", "sad"])
    assert scores["emotion_accuracy"] == 0.75
    assert scores["confusion"] == {"anger": {"anger": 1, "sad": 0}, "sad": {"anger": 1, "sad": 1}}


def test_emotion_accuracy_is_not_measured_when_judge_lacks_a_label():
    assert "emotion_accuracy" not in score_texts(EMOTIONAL_REPLIES, target_emotions=["sad", "smug", "sad"])

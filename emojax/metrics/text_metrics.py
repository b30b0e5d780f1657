"""Metrics of tokenized replies that require no model. All of them ignore letter case."""

import collections
import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from emojax.metrics.bootstrap import Statistic, Weights, make_distinct_count_statistic
from emojax.text.bag_of_words import get_stop_words
from emojax.text.tokenizer import HAN, detokenize, normalize_token

REPEATED_WORD_THRESHOLD = 4
"""The number of occurrences from which one word makes a reply repetitive."""

Tokens = Sequence[str]


def extract_ngrams(reply: Tokens, order: int) -> list[tuple[str, ...]]:
    """Returns each sequence of `order` consecutive normalized tokens in `reply`."""
    words = [normalize_token(token) for token in reply]
    return [tuple(words[start : start + order]) for start in range(len(words) - order + 1)]


def make_distinct_n_statistic(replies: Sequence[Tokens], order: int) -> Statistic:
    """Returns distinct-n (Li et al., 2016): the fraction of distinct n-grams of `order` tokens in all `replies`.

    No n-gram spans two replies.
    """
    return make_distinct_count_statistic([extract_ngrams(reply, order) for reply in replies], normalize=True)


def has_repetition(reply: Tokens) -> bool:
    """Returns whether `reply` repeats a trigram, or has one word at least `REPEATED_WORD_THRESHOLD` times."""
    trigrams = extract_ngrams(reply, 3)
    if len(set(trigrams)) < len(trigrams):
        return True
    word_counts = collections.Counter(word for word in map(normalize_token, reply) if word[0].isalnum())
    return max(word_counts.values(), default=0) >= REPEATED_WORD_THRESHOLD


class WordFrequencies:
    """The unigram counts of the training replies, including the words outside the model's vocabulary.

    Attributes:
        counts: The number of occurrences of each normalized token.
        total_count: The sum of `counts`.
    """

    def __init__(self, replies: Iterable[Tokens]) -> None:
        self.counts = collections.Counter(normalize_token(token) for reply in replies for token in reply)
        self.total_count = self.counts.total()

    def compute_surprisal(self, reply: Tokens) -> float:
        """Returns the unigram surprisal of `reply` in bits, whose per-token mean is the entropy of Mou et al. (2016).

        An unseen word gets a count of 1.
        """
        return sum(math.log2(self.total_count / max(1, self.counts[normalize_token(token)])) for token in reply)

    def find_triggers(self, reply: Tokens, context: Iterable[Tokens]) -> list[str]:
        """Returns the distinct infrequent content words that `reply` shares with the turns of `context`."""
        context_words = {normalize_token(token) for turn in context for token in turn}
        shared_words = [word for word in dict.fromkeys(map(normalize_token, reply)) if word in context_words]
        return [word for word in shared_words if word not in self._stop_words and any(map(str.isalpha, word))]

    @functools.cached_property
    def _stop_words(self) -> set[str]:
        return get_stop_words(self.counts)


def make_bleu_statistic(replies: Sequence[Tokens], references: Sequence[Tokens]) -> Statistic:
    """Returns sacreBLEU's lowercase corpus BLEU of `replies`, each against one of `references`.

    It uses sacreBLEU's Chinese tokenizer if most references contain Han characters.
    """
    from sacrebleu import BLEU  # slow to import

    reply_texts = [_format_normalized_text(reply) for reply in replies]
    reference_texts = [_format_normalized_text(reference) for reference in references]
    chinese_count = sum(HAN.search(text) is not None for text in reference_texts)
    is_chinese = chinese_count > len(reference_texts) / 2
    bleu = BLEU(tokenize="zh" if is_chinese else "13a", effective_order=True)
    sentence_scores = [
        bleu.sentence_score(reply_text, [reference_text])
        for reply_text, reference_text in zip(reply_texts, reference_texts, strict=True)
    ]
    # Corpus BLEU is a function of the sums of these per-sentence counts.
    sentence_counts = [
        np.array([score.counts for score in sentence_scores], float),  # matched n-grams of each order
        np.array([score.totals for score in sentence_scores], float),  # all n-grams of each order
        np.array([score.sys_len for score in sentence_scores], float),
        np.array([score.ref_len for score in sentence_scores], float),
    ]

    def compute_corpus_bleu(weights: Weights) -> Float[np.ndarray, " R"]:
        corpus_counts = [(weights @ counts).astype(int).tolist() for counts in sentence_counts]
        scores = [
            BLEU.compute_bleu(match_counts, ngram_counts, reply_length, reference_length, smooth_method="exp").score
            for match_counts, ngram_counts, reply_length, reference_length in zip(*corpus_counts, strict=True)
        ]
        return np.array(scores)

    return Statistic(compute_corpus_bleu, trial_count=sum(score.ref_len for score in sentence_scores))


def _format_normalized_text(tokens: Tokens) -> str:
    return detokenize([normalize_token(token) for token in tokens])

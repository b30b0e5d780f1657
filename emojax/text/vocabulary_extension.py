"""Extends a trained model's vocabulary with the words of another corpus, for fine-tuning."""

import dataclasses
from collections import Counter
from collections.abc import Container

from emojax.text.vocabulary import SPECIAL_TOKENS, Vocabulary, WordCounts, select_most_frequent


def extend_vocabulary(
    source: Vocabulary, word_counts: WordCounts, vocab_size: int, lexicon: Container[str], reclassify_words: bool
) -> Vocabulary:
    """Returns a vocabulary with every token of `source`, and with the frequent tokens of a new corpus.

    A word whose mode changes loses its output weights, so an emotion word of `source` always remains one. The
    vocabulary of a backbone keeps all its tokens and modes, and only gains the words that training may spell.

    Args:
        source: The vocabulary of the trained model. Its spellings and its subword model are kept.
        word_counts: The eligible words of the new corpus, from `count_words`.
        vocab_size: The size of the vocabulary that the new corpus alone would have. Only its tokens are added.
        lexicon: The normalized emotion words, which determine the mode of each new token.
        reclassify_words: Whether a generic word of `source` becomes an emotion word if it is in `lexicon` and among
            the new corpus's frequent tokens.

    Returns:
        The vocabulary, without keyword dictionaries. Each mode's tokens are in descending order of their frequency in
        the new corpus, followed by the other tokens of `source`.
    """
    if source.backbone:
        public_words = source.backbone.public_words.union(word_counts.counts)
        return dataclasses.replace(source, backbone=dataclasses.replace(source.backbone, public_words=public_words))

    source = _add_splittable_words(source, word_counts)
    token_counts = Counter[str]()
    for word, count in word_counts.counts.items():
        for token in source.split_into_subwords([word]):
            token_counts[token] += count
    frequent_tokens = select_most_frequent(token_counts, vocab_size - len(SPECIAL_TOKENS))

    source_tokens = list(source.ids)
    emotion_tokens = set(source_tokens[len(source) - source.emotion_word_count :])
    emotion_tokens.update(
        token for token in frequent_tokens if token in lexicon and (reclassify_words or token not in source.ids)
    )
    tokens = dict.fromkeys([*frequent_tokens, *source_tokens[len(SPECIAL_TOKENS) :]])
    spellings = {**word_counts.spellings, **dict(zip(source_tokens, source.words, strict=True))}
    words = [spellings.get(token, token) for token in sorted(tokens, key=emotion_tokens.__contains__)]
    return Vocabulary((*SPECIAL_TOKENS, *words), len(emotion_tokens), source.subwords)


def _add_splittable_words(source: Vocabulary, word_counts: WordCounts) -> Vocabulary:
    """Returns `source` with a subword model, if it has one, that may also split the words of `word_counts`."""
    if source.subwords is None:
        return source
    spellings = {**word_counts.spellings, **source.subwords.spellings}
    subwords = dataclasses.replace(source.subwords, words=tuple(sorted(spellings.values())))
    return dataclasses.replace(source, subwords=subwords)

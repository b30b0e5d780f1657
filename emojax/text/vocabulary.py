"""The vocabulary: the tokens that a model can generate without copying them from the context."""

import base64
import dataclasses
import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from emojax.text.backbone.tokenizer import BackboneTokenizer
from emojax.text.keyword_dictionaries import KeywordDictionaries
from emojax.text.private_words import (
    find_private_span_indices,
    find_surname_candidates,
    is_name_spelling,
    is_private_value,
    is_rare_name,
)
from emojax.text.subwords import SubwordModel, train_sentencepiece
from emojax.text.token_cache import cache_by_token
from emojax.text.tokenizer import HAN, find_sentence_starts, normalize_token

SPECIAL_TOKENS = ("<pad>", "<unknown>", "<start>", "<end>", "<turn>")
"""The first tokens of every vocabulary: padding, UNK, BOS, EOS and the turn separator. Their ids are below."""
PAD, UNKNOWN, START, END, TURN = range(len(SPECIAL_TOKENS))

_BACKBONE_TOKENS_PER_WORD = 2
_MIN_CHINESE_CHARACTER_COUNT = 100
"""The fewest Chinese entries from which a vocabulary can be recognized as character-level."""
_UNSPLIT_EMOTION_WORD_DIVISOR = 3
"""Unsplit emotion words occupy at most one in this many entries of a subword vocabulary."""
_MIN_NAME_CAPITALIZED_FRACTION = 0.9
"""A word is a name if at least this fraction of its occurrences are capitalized, and some inside a sentence."""


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The mapping between tokens and token ids.

    Attributes:
        words: The token of each id, in its most frequent spelling: first `SPECIAL_TOKENS`, then the generic words
            (V^G), then the emotion words (V^E).
        emotion_word_count: The number of emotion words at the end of `words`.
        subwords: The SentencePiece model, if `words` contains subwords.
        dictionaries: E-SCBA's keyword dictionaries, if the corpus was prepared with keywords.
        backbone: The tokenizer of a pretrained model, if `words` are its subwords. They are then case-sensitive.
    """

    words: tuple[str, ...]
    emotion_word_count: int
    subwords: SubwordModel | None = None
    dictionaries: KeywordDictionaries | None = None
    backbone: BackboneTokenizer | None = None

    def __len__(self) -> int:
        return len(self.words)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """The id of each token, by its `get_lookup_key`."""
        return {self.get_lookup_key(word): token_id for token_id, word in enumerate(self.words)}

    @property
    def tokens_per_word(self) -> int:
        """The number of tokens that stand for one word in an n-gram. A backbone splits even "a" and "don't"."""
        return _BACKBONE_TOKENS_PER_WORD if self.backbone else 1

    def get_lookup_key(self, token: str) -> str:
        """Returns the key of `token` in `ids`: its normalized form, unless the vocabulary is case-sensitive."""
        return token if self.backbone else normalize_token(token)

    def to_json(self) -> dict[str, Any]:
        """Returns the vocabulary as it is stored in a run directory."""
        record = {"emotion_words": self.emotion_word_count, "words": self.words}
        if self.dictionaries:
            record["dictionaries"] = self.dictionaries.to_json()
        if self.subwords:
            record["sentencepiece"] = base64.b64encode(self.subwords.model).decode()
            record["whole"] = self.subwords.words
        if self.backbone:
            record["backbone"] = self.backbone.to_json()
        return record

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Returns the vocabulary in `record`, a result of `to_json`."""
        subwords = None
        if record.get("sentencepiece"):
            subwords = SubwordModel(base64.b64decode(record["sentencepiece"]), tuple(record["whole"]))
        dictionaries = None
        if "dictionaries" in record:
            dictionaries = KeywordDictionaries.from_json(record["dictionaries"])
        backbone = BackboneTokenizer.from_json(record["backbone"]) if "backbone" in record else None
        return cls(tuple(record["words"]), record["emotion_words"], subwords, dictionaries, backbone)

    def split_into_subwords(self, tokens: Sequence[str]) -> Sequence[str]:
        """Returns `tokens` split into SentencePiece subwords or Chinese characters, if the vocabulary has those."""
        if self.backbone:
            return self.backbone.split_request_tokens(tokens)
        if not self.subwords and not self._is_character_level:
            return tokens
        return list(itertools.chain.from_iterable(map(self._cached_split_token, tokens)))

    def split_corpus_tokens(self, tokens: Sequence[str]) -> Sequence[str]:
        """Returns `split_into_subwords(tokens)` for text that may be trained on, in which no private word is split."""
        return self.backbone.split_corpus_tokens(tokens) if self.backbone else self.split_into_subwords(tokens)

    @functools.cached_property
    def _is_character_level(self) -> bool:
        """Whether the vocabulary was built from Chinese text with a space after every character."""
        chinese_word_lengths = [len(word) for word in self.words if HAN.fullmatch(word)]
        return len(chinese_word_lengths) >= _MIN_CHINESE_CHARACTER_COUNT and max(chinese_word_lengths) == 1

    @functools.cached_property
    def _cached_split_token(self) -> Callable[[str], Sequence[str]]:
        """`_split_token` with a cache per instance. Decorating the method would hash the vocabulary on every call."""
        return cache_by_token(self._split_token)

    def _split_token(self, token: str) -> Sequence[str]:
        word = normalize_token(token)
        if word in self.ids:
            return [token]
        if self.subwords and word in self.subwords.spellings:
            pieces = self.subwords.split_word(word)
            return pieces if all(piece in self.ids for piece in pieces) else [token]
        if self._is_character_level and HAN.fullmatch(token):
            return list(token)
        return [token]


class WordCounts(NamedTuple):
    """The words that are eligible for a vocabulary.

    Attributes:
        counts: The number of occurrences of each normalized word.
        spellings: The most frequent spelling of each normalized word, not counting sentence starts.
    """

    counts: Mapping[str, int]
    spellings: Mapping[str, str]


class _TokenCounts(NamedTuple):
    conversation_count: int
    conversations: Counter[str]  # the number of conversations, by normalized word
    sentence_start: Counter[str]  # by spelling, as are the following
    mid_sentence: Counter[str]
    private: Counter[str]  # within an address, a link or a telephone number; in no other count
    surname: Counter[str]  # the results of `find_surname_candidates`


def count_words(conversations: Iterable[Iterable[Sequence[str]]], min_dialogues: int) -> WordCounts:
    """Counts the words of a corpus.

    Args:
        conversations: The tokens of each turn of each conversation.
        min_dialogues: The number of conversations in which a word must occur. If it exceeds 1, names need more.

    Returns:
        The counts, without rare words and without words that resemble private values, such as email addresses.
    """
    token_counts = _count_tokens(conversations)
    mid_sentence_counts = token_counts.mid_sentence
    total_counts = _sum_by_word(itertools.chain(mid_sentence_counts.items(), token_counts.sentence_start.items()))
    rare_names = _find_rare_names(token_counts, total_counts) if min_dialogues > 1 else set()
    # Occurrences within private spans never make a word eligible, but they are part of its frequency.
    private_counts = _sum_by_word(token_counts.private.items())
    eligible_counts = {
        word: count + private_counts[word]
        for word, count in total_counts.items()
        if token_counts.conversations[word] >= min_dialogues and word not in rare_names and not is_private_value(word)
    }
    # In ascending order of frequency, so that the most frequent spelling overwrites the others.
    spellings = {normalize_token(spelling): spelling for spelling, _ in reversed(mid_sentence_counts.most_common())}
    return WordCounts(eligible_counts, {word: spellings.get(word, word) for word in eligible_counts})


def _count_tokens(conversations: Iterable[Iterable[Sequence[str]]]) -> _TokenCounts:
    """Counts the tokens of `conversations`."""
    conversation_counts, sentence_start_counts, mid_sentence_counts, surname_counts = (Counter[str]() for _ in range(4))
    private_counts = Counter[str]()
    conversation_count = 0
    for turns in conversations:
        tokens = list[str]()
        start_mask = list[bool]()
        for turn_tokens in turns:
            turn_start_mask: Iterable[bool] = find_sentence_starts(turn_tokens)
            if private_indices := find_private_span_indices(turn_tokens):
                private_counts.update(turn_tokens[index] for index in private_indices)
                public_mask = [index not in private_indices for index in range(len(turn_tokens))]
                turn_start_mask = itertools.compress(turn_start_mask, public_mask)
                tokens += itertools.compress(turn_tokens, public_mask)
            else:
                tokens += turn_tokens
            start_mask += turn_start_mask
            if surnames := find_surname_candidates(turn_tokens):
                surname_counts.update(surnames)
        sentence_start_counts.update(itertools.compress(tokens, start_mask))
        mid_sentence_counts.update(itertools.compress(tokens, map(operator.not_, start_mask)))
        conversation_counts.update(set(map(normalize_token, set(tokens))))
        conversation_count += 1
    return _TokenCounts(
        conversation_count,
        conversation_counts,
        sentence_start_counts,
        mid_sentence_counts,
        private_counts,
        surname_counts,
    )


def _sum_by_word(spelling_counts: Iterable[tuple[str, int]]) -> Counter[str]:
    word_counts = Counter[str]()
    for spelling, count in spelling_counts:
        word_counts[normalize_token(spelling)] += count
    return word_counts


def _find_rare_names(token_counts: _TokenCounts, total_counts: Counter[str]) -> set[str]:
    """Returns the normalized words that are capitalized like names, and for which `is_rare_name` is true."""
    spelling_counts = itertools.chain(token_counts.mid_sentence.items(), token_counts.sentence_start.items())
    capitalized_counts = _sum_by_word(item for item in spelling_counts if item[0][0].isupper())
    surname_counts = _sum_by_word(token_counts.surname.items())
    spellings = filter(is_name_spelling, itertools.chain(token_counts.mid_sentence, token_counts.surname))
    return {
        word
        for word in set(map(normalize_token, spellings))
        if capitalized_counts[word] >= _MIN_NAME_CAPITALIZED_FRACTION * total_counts[word]
        and is_rare_name(
            total_counts[word],
            token_counts.conversations[word],
            is_surname=2 * surname_counts[word] >= total_counts[word],
            corpus_conversation_count=token_counts.conversation_count,
        )
    }


def build_vocabulary(
    word_counts: WordCounts, vocab_size: int, lexicon: Container[str], use_subwords: bool = False
) -> Vocabulary:
    """Builds a vocabulary of the most frequent words or subwords.

    Args:
        word_counts: The eligible words, from `count_words`.
        vocab_size: The maximum number of tokens, including `SPECIAL_TOKENS`.
        lexicon: The normalized emotion words.
        use_subwords: Whether to train a SentencePiece model and use its subwords.

    Returns:
        The vocabulary, whose generic words and emotion words are each in descending order of frequency.
    """
    max_token_count = vocab_size - len(SPECIAL_TOKENS)
    if use_subwords:
        tokens, subword_model = _select_subwords(word_counts, max_token_count, lexicon)
    else:
        tokens = select_most_frequent(word_counts.counts, max_token_count)
        subword_model = None
    generic_words = [token for token in tokens if token not in lexicon]
    emotion_words = [token for token in tokens if token in lexicon]
    spellings = [word_counts.spellings.get(token, token) for token in generic_words + emotion_words]
    return Vocabulary((*SPECIAL_TOKENS, *spellings), len(emotion_words), subword_model)


def _select_subwords(
    word_counts: WordCounts, max_token_count: int, lexicon: Container[str]
) -> tuple[list[str], SubwordModel]:
    """Trains a subword model, and returns the normalized tokens of a vocabulary together with the model."""
    # Frequent emotion words stay unsplit, so that the emotional mode can generate them.
    frequent_words = select_most_frequent(word_counts.counts, max_token_count)
    emotion_words = [word for word in frequent_words if word in lexicon]
    unsplit_words = emotion_words[: max_token_count // _UNSPLIT_EMOTION_WORD_DIVISOR]
    unsplit_word_set = set(unsplit_words)
    max_subword_count = max_token_count - len(unsplit_words)

    training_counts = {word: count for word, count in word_counts.counts.items() if word not in unsplit_word_set}
    subword_model = SubwordModel(
        model=train_sentencepiece(training_counts, max_subword_count),
        words=tuple(sorted(word_counts.spellings.values())),
    )
    subword_counts = Counter[str]()
    for word, count in training_counts.items():
        subwords = subword_model.split_word(word)
        subword_counts.update({subword: count for subword in subwords if subword not in unsplit_word_set})
    return select_most_frequent(subword_counts, max_subword_count) + unsplit_words, subword_model


def select_most_frequent(token_counts: Mapping[str, int], max_token_count: int) -> list[str]:
    """Returns up to `max_token_count` tokens in descending order of frequency, with ties in code point order."""
    return sorted(token_counts, key=lambda token: (-token_counts[token], token))[:max_token_count]

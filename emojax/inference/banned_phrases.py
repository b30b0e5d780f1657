"""Converts the words and phrases of the `banned` option to token ids, and finds them in text."""

from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Int

from emojax.errors import UserError, quote_value
from emojax.runs.run_directory import RunDirectory
from emojax.search.constraints import NO_TOKEN
from emojax.text.profanity import ProfaneSpellings, contains_profanity, find_profane_indices, find_profane_spellings
from emojax.text.tokenizer import normalize_token, tokenize
from emojax.text.vocabulary import SPECIAL_TOKENS, UNKNOWN

PROFANITY = "<profanity>"
"""The item of `banned` that stands for all the slurs and profanity of `emojax.text.profanity`."""
MIN_PADDED_COUNT = 8
"""Lists of banned ids and phrases are padded to this length or a larger power of two, so that few shapes compile."""
MIN_PADDED_PHRASE_LENGTH = 4
"""Each phrase is padded to this length or a larger power of two, for the same reason."""
MAX_PHRASE_LENGTH = 32
"""Longer phrases are removed from the finished replies and not during the search, which bounds its memory."""


class BannedPhrases:
    """The `banned` option for one model.

    An item that the model splits into one token is a banned token, and any other item is a banned phrase. The shapes
    of their arrays depend only on the option, so no request causes a compilation.
    """

    def __init__(self, run: RunDirectory, items: Collection[str]) -> None:
        """Tokenizes `items` for the model of `run`."""
        self._run = run
        self._is_profanity_banned = PROFANITY in items
        profanity = find_profane_spellings(run.vocabulary) if self._is_profanity_banned else ProfaneSpellings()
        items = [item for item in items if item != PROFANITY]
        self._word_sequences = {self._tokenize_and_normalize(item) for item in items} - {()}
        spellings = {spelling for item in items for spelling in self._list_spellings(item)} - {()}
        token_sequences = {tuple(run.vocabulary.split_into_subwords(words)) for words in spellings}
        token_sequences |= profanity.phrases
        self._tokens = {tokens[0] for tokens in token_sequences if len(tokens) == 1} | profanity.tokens
        self._phrases = sorted(tokens for tokens in token_sequences if 1 < len(tokens) <= MAX_PHRASE_LENGTH)
        vocabulary_ids = run.vocabulary.ids
        self._known_token_ids = sorted(vocabulary_ids[token] for token in self._tokens if token in vocabulary_ids)

    def validate_required_tokens(self, trigger: str | None, keyword_ids: Sequence[int]) -> None:
        """Raises `UserError` if `trigger` or one of `keyword_ids` is banned. Part of a banned phrase is allowed."""
        keywords = [self._run.vocabulary.words[token_id] for token_id in keyword_ids if token_id != NO_TOKEN]
        for token in (trigger, *keywords):
            if token and self._is_profanity_banned and contains_profanity(token):
                raise UserError(f"the trigger or keyword {quote_value(token)} is a slur or profanity; choose another")
            if token and self._run.vocabulary.get_lookup_key(token) in self._tokens:
                raise UserError(
                    f"`banned` excludes {quote_value(token)}, which is a trigger or keyword; remove one of the two"
                )

    def mask_profanity(self, context_tokens: Sequence[str]) -> Sequence[str]:
        """Returns `context_tokens` with the UNK token, which is never copied, in place of banned profanity.

        A banned token of the vocabulary stays, so that the model still reads it. Masking the other words and subwords
        needs no banned ids, whose number would depend on the context.
        """
        if not self._is_profanity_banned:
            return context_tokens
        vocabulary = self._run.vocabulary
        masked_tokens = list(context_tokens)
        for index in find_profane_indices(context_tokens):
            if vocabulary.ids.get(vocabulary.get_lookup_key(context_tokens[index])) not in self._known_token_ids:
                masked_tokens[index] = SPECIAL_TOKENS[UNKNOWN]
        return masked_tokens

    def encode_tokens(self, context_tokens: Sequence[str]) -> list[int]:
        """Returns the extended ids of the banned tokens in the vocabulary or `context_tokens`, in ascending order."""
        if not self._tokens:
            return []
        copied_ids = self._index_unknown_words(context_tokens)
        return self._known_token_ids + [token_id for word, token_id in copied_ids.items() if word in self._tokens]

    def pad_token_ids(self, banned_ids: Sequence[Sequence[int]]) -> Int[np.ndarray, "B N"] | None:
        """Returns the results of `encode_tokens` as one array, or None if no token is banned."""
        if not self._tokens:
            return None
        max_count = min(len(self._tokens), len(self._known_token_ids) + self._run.settings.max_context_length)
        padded_ids = np.full((len(banned_ids), _round_up_size(max_count, MIN_PADDED_COUNT)), NO_TOKEN, np.int32)
        for row, token_ids in zip(padded_ids, banned_ids, strict=True):
            row[: len(token_ids)] = token_ids
        return padded_ids

    def encode_phrases(self, contexts: Sequence[Sequence[str]]) -> Int[np.ndarray, "B N L"] | None:
        """Returns the banned phrases in the extended ids of each of `contexts`, or None if no phrase is banned.

        A phrase with a token that is in neither the vocabulary nor the context cannot be generated, and is omitted.
        """
        if not self._phrases:
            return None
        padded_count = _round_up_size(len(self._phrases), MIN_PADDED_COUNT)
        padded_length = _round_up_size(max(map(len, self._phrases)), MIN_PADDED_PHRASE_LENGTH)
        phrase_ids = np.full((len(contexts), padded_count, padded_length), NO_TOKEN, np.int32)
        for rows, context_tokens in zip(phrase_ids, contexts, strict=True):
            extended_ids = self._run.vocabulary.ids | self._index_unknown_words(context_tokens)
            for row, phrase in zip(rows, self._phrases, strict=False):
                if all(token in extended_ids for token in phrase):
                    row[-len(phrase) :] = [extended_ids[token] for token in phrase]
        return phrase_ids

    def occur_in_text(self, text: str) -> bool:
        """Returns whether `text` contains a banned word or phrase, whichever tokens it was generated from."""
        if self._is_profanity_banned and contains_profanity(text):
            return True
        if not self._word_sequences:
            return False
        words = self._tokenize_and_normalize(text)
        lengths = {len(sequence) for sequence in self._word_sequences}
        ngrams = {words[start : start + length] for length in lengths for start in range(len(words))}
        return not ngrams.isdisjoint(self._word_sequences)

    def _index_unknown_words(self, context_tokens: Sequence[str]) -> dict[str, int]:
        """Returns the extended id of each word of `context_tokens` that is outside the vocabulary, by lookup key."""
        vocabulary = self._run.vocabulary
        extended_ids = dict[str, int]()
        for position, word in enumerate(map(vocabulary.get_lookup_key, context_tokens)):
            if word not in vocabulary.ids:
                extended_ids.setdefault(word, len(vocabulary) + position)
        return extended_ids

    def _list_spellings(self, item: str) -> list[tuple[str, ...]]:
        """Returns the lookup keys of the words of `item` in each usual letter case, which a vocabulary may ignore."""
        words = tokenize(item, self._run.settings.tokenizer)
        lowercase_words = list(map(normalize_token, words))
        capitalized_words = [word[0].upper() + word[1:] if word.isascii() else word for word in lowercase_words]
        spellings = [words, lowercase_words, capitalized_words, capitalized_words[:1] + lowercase_words[1:]]
        return [tuple(map(self._run.vocabulary.get_lookup_key, spelling)) for spelling in spellings]

    def _tokenize_and_normalize(self, text: str) -> tuple[str, ...]:
        return tuple(map(normalize_token, tokenize(text, self._run.settings.tokenizer)))


def _round_up_size(size: int, minimum: int) -> int:
    """Returns the smallest power of two that is at least `size` and at least `minimum`."""
    return 1 << (max(size, minimum) - 1).bit_length()

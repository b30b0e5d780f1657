"""Converts between emojax's words and the SentencePiece subwords of a pretrained model.

Subwords are cased, and are written as in `text.subwords`: one that follows a space has no prefix, and any other has
CONTINUATION_PREFIX. A word that is not split stays one token outside the vocabulary, which a model can only copy.
"""

import base64
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import sentencepiece

from emojax.text.backbone.architecture import Architecture
from emojax.text.subwords import CONTINUATION_PREFIX
from emojax.text.token_cache import cache_by_token
from emojax.text.tokenizer import compute_token_separators, normalize_token, tokenize
from emojax.text.truecasing import DecodedToken

_SPACE_MARKER = "\u2581"
"""SentencePiece's prefix of a subword that follows a space."""
_SENTINEL = re.compile(r"\u2581?<extra_id_\d+>")
"""The placeholders of T5's pretraining task, which are not text."""
_UNSPLIT_PREFIX = " "
"""Distinguishes an unsplit word of a corpus from a subword with the same spelling, such as a common name."""


@dataclasses.dataclass(frozen=True)
class BackboneTokenizer:
    """The tokenizer of a pretrained model, and the words that training may spell with it.

    Attributes:
        architecture: The dimensions of the model whose embeddings the subwords index.
        model: The serialized SentencePiece model.
        public_words: The normalized words of the training data that passed the privacy filter, `count_words`.
    """

    architecture: Architecture
    model: bytes
    public_words: frozenset[str]

    def to_json(self) -> dict[str, Any]:
        """Returns the `backbone` object of vocabulary.json."""
        return {
            "architecture": self.architecture._asdict(),
            "sentencepiece": base64.b64encode(self.model).decode(),
            "public_words": sorted(self.public_words),
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Returns the tokenizer in `record`, a result of `to_json`."""
        architecture = Architecture(**record["architecture"])
        return cls(architecture, base64.b64decode(record["sentencepiece"]), frozenset(record["public_words"]))

    @functools.cached_property
    def pretrained_ids(self) -> dict[str, int]:
        """The row of each subword in the pretrained embeddings. Control tokens, sentinels and bytes are omitted."""
        processor = self._processor
        pretrained_ids = {}
        for piece_id in range(processor.get_piece_size()):
            piece = processor.id_to_piece(piece_id)
            is_special = processor.is_control(piece_id) or processor.is_unknown(piece_id) or processor.is_byte(piece_id)
            if not is_special and not _SENTINEL.fullmatch(piece):
                pretrained_ids[_format_subword(piece)] = piece_id
        return pretrained_ids

    def split_corpus_tokens(self, tokens: Sequence[str]) -> list[str]:
        """Returns one turn of a corpus as subwords, in which every word outside `public_words` is one unknown token.

        Training therefore never sees the spelling of such a word, even if the pretrained model has a subword for it.
        """
        return self._split_tokens(tokens, self._is_public_word, _UNSPLIT_PREFIX)

    def split_request_tokens(self, tokens: Sequence[str]) -> list[str]:
        """Returns one turn of a request as subwords. Nothing is learned from it, so more words are split.

        The model reads the words that it knows from pretraining: those that are one subword, or are in lowercase
        letters. Other words outside `public_words`, such as rare names and numbers, stay whole, to be copied exactly.
        """
        return self._split_tokens(tokens, self._is_readable_word, unsplit_prefix="")

    def _split_tokens(
        self, tokens: Sequence[str], should_split: Callable[[str], bool], unsplit_prefix: str
    ) -> list[str]:
        """Encodes the text between spaces and unsplit tokens, which gives the subwords that pretraining saw."""
        subwords = list[str]()
        chunk = ""  # the pending text, with a leading space unless it is attached to an unsplit token
        for index, (token, (separator, _)) in enumerate(zip(tokens, compute_token_separators(tokens), strict=True)):
            is_split = should_split(token)
            if separator or not is_split:
                subwords += self._encode_chunk(chunk)
                chunk = ""
            if is_split:
                chunk += (separator if index else " ") + token
            else:
                subwords.append(unsplit_prefix + token)
        return subwords + list(self._encode_chunk(chunk))

    def _is_public_word(self, token: str) -> bool:
        return normalize_token(token) in self.public_words and self._can_spell(token)

    def _is_readable_word(self, token: str) -> bool:
        is_ordinary_word = token.isalpha() and token == token.lower() and self._can_spell(token)
        return is_ordinary_word or token in self.pretrained_ids or self._is_public_word(token)

    def _can_spell(self, token: str) -> bool:
        """Returns whether the vocabulary has every character of `token`."""
        subwords = self._encode_chunk(f" {token}")
        return bool(subwords) and all(subword in self.pretrained_ids for subword in subwords)

    @functools.cached_property
    def _processor(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self.model)

    @functools.cached_property
    def _encode_chunk(self) -> Callable[[str], Sequence[str]]:
        """The function from a chunk of `_split_tokens` to its subwords, with a cache per instance."""
        processor = self._processor

        @cache_by_token
        def encode_chunk(chunk: str) -> Sequence[str]:
            pieces = [processor.id_to_piece(piece_id) for piece_id in processor.encode(chunk)]
            if pieces[:1] == [_SPACE_MARKER] and not chunk.startswith(" "):
                del pieces[0]  # SentencePiece inserts a space before every text
            return tuple(map(_format_subword, pieces))

        return encode_chunk


def join_subwords(subwords: Iterable[DecodedToken]) -> list[DecodedToken]:
    """Returns the words and punctuation that `subwords` spell. Each has the attributes of its first subword."""
    words = list[DecodedToken]()
    for is_known, group in itertools.groupby(subwords, key=lambda subword: subword.is_known):
        group_subwords = list(group)
        words += _iterate_words(group_subwords) if is_known else group_subwords
    return words


def _iterate_words(subwords: Sequence[DecodedToken]) -> Iterator[DecodedToken]:
    texts = [_get_subword_text(subword.text) for subword in subwords]
    subword_by_offset = [subword for subword, text in zip(subwords, texts, strict=True) for _ in text]
    reply_text = "".join(texts)
    offset = 0
    for word in tokenize(reply_text, "words"):
        offset = max(offset, reply_text.find(word[0], offset))
        yield subword_by_offset[offset]._replace(text=word)
        offset = min(offset + len(word), len(reply_text) - 1)


def _format_subword(piece: str) -> str:
    """Returns a SentencePiece `piece` in this module's notation. The marker stays where its removal is ambiguous."""
    if not piece.startswith(_SPACE_MARKER):
        return CONTINUATION_PREFIX + piece
    text = piece.removeprefix(_SPACE_MARKER)
    return text if text and not text.startswith((CONTINUATION_PREFIX, _SPACE_MARKER)) else piece


def _get_subword_text(subword: str) -> str:
    """Returns the text that `subword` stands for, with any space before it."""
    if subword.startswith(CONTINUATION_PREFIX):
        return subword.removeprefix(CONTINUATION_PREFIX)
    return " " + subword.removeprefix(_SPACE_MARKER)

"""E-SCBA's emotion dictionary and topic dictionary (section 2.2 of its paper), as token ids of a vocabulary."""

import base64
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

KEYWORD_TYPES = ("emotion", "topic")
"""The keyword types, in the order of every array axis that holds a keyword pair."""
NO_POSITION = -1
"""The position of a keyword that a reply lacks."""


@dataclasses.dataclass(frozen=True)
class KeywordDictionaries:
    """The emotion keywords and the topic keywords. No word is in more than one category or topic.

    Attributes:
        emotions: Each emotion category's name and token ids, in the order of the emotion label ids.
        topics: Each topic's token ids, the most probable first.
        lda: `topic_counts` as little-endian float32. Bytes keep the class hashable, which an array would not.
    """

    emotions: tuple[tuple[str, tuple[int, ...]], ...]
    topics: tuple[tuple[int, ...], ...]
    lda: bytes

    @functools.cached_property
    def categories(self) -> dict[int, str]:
        """The emotion category of each emotion keyword, by token id."""
        return {token_id: category for category, token_ids in self.emotions for token_id in token_ids}

    @functools.cached_property
    def keyword_ids(self) -> dict[str, Int[np.ndarray, " _"]]:
        """The token ids of each of `KEYWORD_TYPES`, concatenated over the categories or the topics."""
        return {
            "emotion": np.array(list(self.categories), np.int32),
            "topic": np.array([token_id for topic in self.topics for token_id in topic], np.int32),
        }

    @property
    def topic_counts(self) -> Float[np.ndarray, "V topics"]:
        """The expected number of times that LDA assigns each vocabulary word to each topic."""
        return np.frombuffer(self.lda, "<f4").reshape(-1, len(self.topics))

    def find_keyword_positions(self, replies: Int[np.ndarray, "*B T"]) -> Int[np.ndarray, "*B 2"]:
        """Locates the rarest keyword of each type in each reply.

        A vocabulary orders the keywords of one type by descending frequency, so the rarest has the largest id.

        Args:
            replies: Token ids. An id beyond the vocabulary is never a keyword.

        Returns:
            For each of `KEYWORD_TYPES`, the position of that keyword's first occurrence, or `NO_POSITION`.
        """
        keyword_ids = self._keyword_id_table.take(replies, axis=0, mode="clip")
        return np.where(keyword_ids.any(-2), keyword_ids.argmax(-2), NO_POSITION).astype(np.int32)

    @functools.cached_property
    def _keyword_id_table(self) -> Int[np.ndarray, "V+1 2"]:
        """Each keyword's own id in the column of its type, and 0 elsewhere. The last row serves all larger ids."""
        vocab_size = len(self.topic_counts)
        table = np.zeros((vocab_size + 1, len(KEYWORD_TYPES)), np.int32)
        for type_index, keyword_type in enumerate(KEYWORD_TYPES):
            token_ids = self.keyword_ids[keyword_type]
            table[token_ids, type_index] = token_ids
        return table

    def to_json(self) -> dict[str, Any]:
        """Returns the dictionaries as they are stored in a vocabulary file."""
        return {"emotions": dict(self.emotions), "topics": self.topics, "lda": base64.b64encode(self.lda).decode()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Returns the dictionaries in `record`, a result of `to_json`."""
        return cls(
            emotions=tuple((category, tuple(token_ids)) for category, token_ids in sorted(record["emotions"].items())),
            topics=tuple(map(tuple, record["topics"])),
            lda=base64.b64decode(record["lda"]),
        )

"""An emotion classifier that counts a lexicon's emotion words, for languages that the bundled classifier lacks."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from emojax.text.lexicon import Lexicon
from emojax.text.tokenizer import normalize_token

FALLBACK_LABEL = "other"
"""The label of a text in which no word votes."""

_NEGATIONS = frozenset(["不", "没", "没有", "别", "不是", "不要", "不太", "not", "no", "never"])


@dataclasses.dataclass(frozen=True)
class LexiconClassifier:
    """Classifies by voting: each word of `lexicon` votes for its emotions, unless it directly follows a negation."""

    lexicon: Lexicon

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """The lexicon's emotions and `FALLBACK_LABEL`, in sorted order."""
        return tuple(sorted({FALLBACK_LABEL}.union(*self.lexicon.values())))

    def predict_probabilities(self, texts: Sequence[Sequence[str]]) -> Float[np.ndarray, "texts labels"]:
        """Returns each label's fraction of the votes in each of the tokenized `texts`."""
        votes = np.zeros((len(texts), len(self.labels)))
        for text_votes, tokens in zip(votes, texts, strict=True):
            for previous_word, word in itertools.pairwise(["", *map(normalize_token, tokens)]):
                if previous_word not in _NEGATIONS:
                    label_ids = [self.labels.index(emotion) for emotion in self.lexicon.get(word, ())]
                    text_votes[label_ids] += 1
            if not text_votes.any():
                text_votes[self.labels.index(FALLBACK_LABEL)] = 1
        return votes / votes.sum(axis=1, keepdims=True)

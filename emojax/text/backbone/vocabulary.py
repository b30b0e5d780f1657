"""Builds the `Vocabulary` of a pretrained model."""

from collections.abc import Container

from emojax.text.backbone.files import BackboneDefinition
from emojax.text.backbone.tokenizer import BackboneTokenizer
from emojax.text.tokenizer import normalize_token
from emojax.text.vocabulary import SPECIAL_TOKENS, Vocabulary, WordCounts


def build_backbone_vocabulary(
    definition: BackboneDefinition, word_counts: WordCounts, lexicon: Container[str]
) -> Vocabulary:
    """Arranges all subwords of a pretrained model as a vocabulary.

    Args:
        definition: The pretrained model.
        word_counts: The words that training may spell, from `count_words`.
        lexicon: The normalized emotion words. A subword that follows a space and spells one is an emotion word.

    Returns:
        The vocabulary, whose generic subwords and emotion words each keep their pretrained order.
    """
    tokenizer = BackboneTokenizer(definition.architecture, definition.tokenizer_model, frozenset(word_counts.counts))
    subwords = [subword for subword in tokenizer.pretrained_ids if subword not in SPECIAL_TOKENS]
    generic_subwords = [subword for subword in subwords if normalize_token(subword) not in lexicon]
    emotion_words = [subword for subword in subwords if normalize_token(subword) in lexicon]
    return Vocabulary((*SPECIAL_TOKENS, *generic_subwords, *emotion_words), len(emotion_words), backbone=tokenizer)

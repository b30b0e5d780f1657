"""Builds the vocabulary and the emotion lexicon of a training split."""

from emojax.data.config import DataConfig
from emojax.data.dialogue_store import DialogueDataset
from emojax.errors import UserError
from emojax.text.backbone.files import read_backbone_definition
from emojax.text.backbone.vocabulary import build_backbone_vocabulary
from emojax.text.lexicon import INDUCED, Lexicon, induce_lexicon, read_lexicon
from emojax.text.vocabulary import Vocabulary, build_vocabulary, count_words
from emojax.text.vocabulary_extension import extend_vocabulary


def build_vocabulary_and_lexicon(
    dialogues: DialogueDataset, config: DataConfig, source_vocabulary: Vocabulary | None = None
) -> tuple[Vocabulary, Lexicon]:
    """Builds a vocabulary from the most frequent words of `dialogues`, or from the subwords of `config.backbone`.

    Args:
        dialogues: The training dialogues. They need labels only if the lexicon is induced.
        config: Selects the lexicon, the tokenizer and the vocabulary's limits.
        source_vocabulary: The vocabulary of a run that is fine-tuned, all of whose tokens are kept.

    Returns:
        The vocabulary, and the lexicon that determines which of its words are emotion words.

    Raises:
        UserError: If `config.lexicon` is given but has no word of the vocabulary.
    """
    lexicon = _load_lexicon(dialogues, config)
    conversations = ((turn.tokens for turn in turns) for turns in dialogues.iterate_conversations())
    word_counts = count_words(conversations, config.min_dialogues)
    has_own_lexicon = config.lexicon is not None
    if source_vocabulary:
        vocabulary = extend_vocabulary(
            source_vocabulary, word_counts, config.vocab_size, lexicon, reclassify_words=has_own_lexicon
        )
    elif config.backbone:
        vocabulary = build_backbone_vocabulary(read_backbone_definition(config.backbone), word_counts, lexicon)
    else:
        vocabulary = build_vocabulary(word_counts, config.vocab_size, lexicon, config.tokenizer == "sentencepiece")

    if has_own_lexicon and len(dialogues) and not any(word in lexicon for word in vocabulary.ids):
        remedy = "label more replies" if config.lexicon == INDUCED else "choose a lexicon that has words of the data"
        raise UserError(f"`lexicon`={config.lexicon} covers 0 of the vocabulary's {len(vocabulary):,} words; {remedy}")
    return vocabulary, lexicon


def _load_lexicon(dialogues: DialogueDataset, config: DataConfig) -> Lexicon:
    if config.lexicon != INDUCED:
        return read_lexicon(config.lexicon)
    return induce_lexicon(
        (reply.tokens, reply.emotion)
        for dialogue in dialogues
        for reply in dialogue.replies
        if reply.emotion and reply.confidence >= config.min_confidence
    )

"""The settings that determine how a corpus is read and converted to examples."""

import dataclasses

from emojax.config import BaseConfig, define_field, parse_key_value_pairs
from emojax.errors import UserError
from emojax.text.tokenizer import TOKENIZERS
from emojax.text.vocabulary import SPECIAL_TOKENS

CHITCHAT = "chitchat"
"""The value of `data` that selects the default corpus."""
READER_VERSION = 2
"""The current version of the rules by which files are read and split. A run keeps the version that it started with."""
ALL_SPEAKERS = "all"
"""The value of `reply_role` that makes every speaker's turns replies."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadingConfig(BaseConfig):
    """The settings that convert files to labeled dialogues."""

    data: str | tuple[str, ...] = define_field(
        CHITCHAT, "a file, directory or archive of conversations, a named corpus, or tfds:NAME; repeat it for several"
    )
    downloads: str | None = define_field(
        None, "a directory that holds the official files of a named corpus (default: download them)"
    )
    encoding: str | None = define_field(
        None, "the text encoding of the data, such as cp1252 or gbk (default: detected from the bytes)"
    )
    columns: str | None = define_field(
        None, "the data's column or field names, as in text=Line,speaker=Who (default: recognize common names)"
    )
    where: str | None = define_field(
        None, "read only the rows with these values, as in Type=utterance,Language=en (default: all rows)"
    )
    reader_version: int = define_field(
        READER_VERSION,
        "the version of the reading and splitting rules; 1 reproduces release 0.4.0",
        minimum=1,
        maximum=READER_VERSION,
    )
    tidy: bool = define_field(True, "merge each speaker's consecutive messages, and drop system messages")
    reply_role: str | None = define_field(
        None,
        "the speaker whose turns are the replies, or all"
        " (default: an assistant or agent that most dialogues have, otherwise all)",
    )
    tokenizer: str = define_field(
        "words", "how text is tokenized; spaces is for text that is already tokenized", choices=TOKENIZERS
    )
    min_turns: int = define_field(2, "drop dialogues with fewer turns than this", minimum=2)
    max_turns: int | None = define_field(
        None, "drop dialogues with more turns than this (default: no limit)", minimum=2
    )
    min_words: int = define_field(0, "drop dialogues that have a turn with fewer words than this")
    max_words: int | None = define_field(
        None, "drop dialogues that have a turn with more words than this (default: no limit)", minimum=1
    )
    labels: str = define_field(
        "data",
        "the source of emotion labels: the data if it has any, the bundled classifier, or the lexicon",
        choices=("data", "model", "lexicon"),
    )
    label_map: str | None = define_field(
        None, "rename labels, as in joy=happy,fear=,*=other; an empty name removes a label (default: keep all names)"
    )
    lexicon: str | None = define_field(
        None, "a file or directory of emotion words, or induced to derive them from the labels (default: VADER's words)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # Parsed only to reject malformed pairs before any file is read.
        parse_key_value_pairs("columns", self.columns)
        parse_key_value_pairs("where", self.where)
        parse_key_value_pairs("label_map", self.label_map)
        try:
            # Unlike `codecs.lookup`, this also rejects codecs that are not text encodings, such as rot13.
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"`encoding`={self.encoding} is not an encoding; try utf-8, cp1252 or gbk") from None

    @property
    def corpus_names(self) -> tuple[str, ...]:
        """The path or the name of each corpus in `data`."""
        return (self.data,) if isinstance(self.data, str) else self.data


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(ReadingConfig):
    """The reading settings, and those that convert dialogues to a vocabulary and examples."""

    backbone: str | None = define_field(
        None,
        "a pretrained Flan-T5, T5 v1.1 or mT5 model to fine-tune, as a Hugging Face hub name or a directory; it changes"
        " the training defaults (default: an LSTM, trained from scratch)",
    )
    keep_overlap: bool = define_field(False, "keep held-out dialogues that also occur in the training split")
    min_confidence: float = define_field(
        0.0, "drop training replies whose predicted label has a lower confidence than this", maximum=1
    )
    vocab_size: int = define_field(
        6000,
        "the maximum vocabulary size, including special tokens; fine-tuning also keeps all words of its source",
        minimum=len(SPECIAL_TOKENS) + 1,
    )
    min_dialogues: int = define_field(
        2, "the number of training dialogues in which a word must occur to enter the vocabulary", minimum=1
    )
    max_context_length: int = define_field(
        40, "truncate each context to this many of its latest tokens", minimum=1, maximum=4096
    )
    max_reply_length: int = define_field(30, "drop replies with more tokens than this", minimum=1, maximum=1024)
    keywords: bool = define_field(
        False, "keep only replies with an emotion keyword and a topic keyword, and label them by the emotion keyword"
    )
    dictionary_topics: int = define_field(10, "the number of topics in the topic dictionary", minimum=1, maximum=100)
    dictionary_words: int = define_field(100, "the maximum number of keywords per topic", minimum=1, maximum=10_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keywords and self.tokenizer == "sentencepiece":
            raise UserError("keywords are whole words, so `tokenizer`=sentencepiece cannot be used; choose another")
        if self.keywords and self.backbone:
            raise UserError("keywords are whole words, so `keywords` cannot be combined with `backbone`")

"""The switches and dimensions of the networks."""

import dataclasses
from typing import NamedTuple

from emojax.config import BaseConfig, define_field
from emojax.text.backbone.architecture import Architecture
from emojax.text.keyword_dictionaries import KeywordDictionaries


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(BaseConfig):
    """The hyperparameters of a network. The first four fields are the switches, each of which enables one mechanism."""

    emotion: bool = define_field(True, "condition the decoder on an embedding of the target emotion")
    copy: bool = define_field(True, "copy words from the context")
    latent: bool = define_field(True, "sample a latent variable at each decoding step")
    mode_controller: bool = define_field(True, "give the lexicon's emotion words a separate mode and output layer")
    word_size: int = define_field(128, "the dimension of a word embedding", minimum=1)
    emotion_size: int = define_field(32, "the dimension of an emotion embedding", minimum=1)
    encoder_size: int = define_field(96, "the hidden size of the encoder in each direction", minimum=1)
    decoder_size: int = define_field(192, "the hidden size of the decoder", minimum=1)
    attention_size: int = define_field(96, "the hidden size of the attention", minimum=1)
    latent_size: int = define_field(32, "the dimension of the latent variable", minimum=1)
    latent_hidden_size: int = define_field(96, "the hidden size of the prior and posterior networks", minimum=1)
    tie_embeddings: bool = define_field(True, "use the word embeddings as the output layers' last factor")
    topics: int = define_field(50, "the number of topics in ta_seq2seq's topic model", minimum=1, maximum=1000)
    topic_words: int = define_field(
        50, "the number of words per topic that ta_seq2seq attends to and boosts", minimum=1, maximum=1000
    )
    emotion_states: int = define_field(
        4, "the number of states that e_scba computes in step I and attends to in step II", minimum=1, maximum=64
    )
    aw_keyword: str = define_field("pmi", "how s2s_aw selects its keyword", choices=("pmi", "topic", "emotion"))
    dropout: float = define_field(0.1, "the dropout rate of word embeddings and readout inputs", maximum=0.99)
    sampled_softmax: int | None = define_field(
        1024,
        "the number of words sampled to estimate the vocabulary softmax in training; none for the exact softmax",
        minimum=16,
        maximum=65_536,
    )
    init_std: float | None = define_field(
        None, "the standard deviation of the initial weights (default: 1 / sqrt(fan-in))"
    )


class Sizes(NamedTuple):
    """The data dimensions: the sizes of a network that depend on the corpus.

    Attributes:
        words: The vocabulary size, including the emotion words.
        emotion_words: The number of emotion words. They have the last ids of the vocabulary.
        emotions: The number of emotion labels.
        dictionaries: The keyword dictionaries, if the vocabulary has them.
        backbone: The dimensions of the pretrained model, if the vocabulary belongs to one.
    """

    words: int
    emotion_words: int
    emotions: int
    dictionaries: KeywordDictionaries | None = None
    backbone: Architecture | None = None

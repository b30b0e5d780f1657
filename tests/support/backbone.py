"""A tiny T5 v1.1 checkpoint with random weights, in the format of transformers. Writing it needs no PyTorch."""

import io
import json

import jax
import numpy as np
import sentencepiece
from safetensors.numpy import save_file

from emojax.models.family import TrainingData
from emojax.runs.loaded_model import build_family
from emojax.runs.settings import resolve_new_settings
from emojax.text.backbone.files import (
    CONFIG_FILE,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
    read_backbone_definition,
    read_backbone_tensors,
)
from emojax.text.backbone.vocabulary import build_backbone_vocabulary
from emojax.text.vocabulary import WordCounts
from tests.support import toy

CONFIG = {
    "model_type": "t5",
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "vocab_size": 160,
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 40,
    "num_heads": 3,
    "num_layers": 1,
    "num_decoder_layers": 2,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 20,
}
PRETRAINED_NAME = "Jennifer"
"""A name that is one subword of the tokenizer."""
EMOTIONS = ("hate", "glad")

_TOKENIZER_TEXTS = [
    *(turn.format(PRETRAINED_NAME) for turns in toy.CONTEXTS for turn in turns),
    *(reply.format(PRETRAINED_NAME) for reply in toy.REPLIES.values()),
    "a b c d e f g h i j k l m n o p q r s t u v w x y z Q Z 0 1 2 3 4 5 6 7 8 9 ' \" - ( ) @",
]


def write_backbone(directory, **config_overrides):
    """Writes a checkpoint with `CONFIG` and `config_overrides` into the new `directory`, and returns its name."""
    config = CONFIG | config_overrides
    directory.mkdir()
    (directory / CONFIG_FILE).write_text(json.dumps(config))
    (directory / TOKENIZER_FILE).write_bytes(_train_tokenizer())
    rng = np.random.default_rng(0)
    tensors = {}
    for name, shape in _iterate_tensor_shapes(config):
        noise = rng.standard_normal(shape, np.float32)
        tensors[name] = 1 + 0.1 * noise if len(shape) == 1 else noise * shape[1] ** -0.5
    tensors["shared.weight"] *= config["d_model"] ** 0.5
    save_file(tensors, directory / WEIGHTS_FILE, metadata={"format": "pt"})
    return str(directory)


def build_vocabulary(backbone, public_words=(), lexicon=EMOTIONS):
    """Returns the vocabulary of `backbone` for a corpus whose privacy filter has passed `public_words`."""
    word_counts = WordCounts(dict.fromkeys(public_words, 2), spellings={})
    return build_backbone_vocabulary(read_backbone_definition(backbone), word_counts, lexicon)


def load_initial_model(backbone, model):
    """Returns the family of `model` on `backbone`, its parameters before the first step, and its vocabulary."""
    vocabulary = build_vocabulary(backbone)
    settings = resolve_new_settings({"model": model, "backbone": backbone})
    family = build_family(settings, vocabulary, len(EMOTIONS), "float32")
    data = TrainingData(None, vocabulary, EMOTIONS, seed=0)
    params = family.with_backbone(jax.jit(family.init)(jax.random.key(0)), read_backbone_tensors(backbone), data)
    return family, jax.device_put(params), vocabulary


def _train_tokenizer():
    model_file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_TOKENIZER_TEXTS),
        model_writer=model_file,
        model_type="bpe",
        vocab_size=CONFIG["vocab_size"] - 4,  # as in T5, some embeddings have no subword
        user_defined_symbols=["<extra_id_0>", *(f"\u2581{word}" for word in (PRETRAINED_NAME, *EMOTIONS))],
        character_coverage=1.0,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    return model_file.getvalue()


def _iterate_tensor_shapes(config):
    model_size = config["d_model"]
    attention_size = config["num_heads"] * config["d_kv"]
    yield "shared.weight", (config["vocab_size"], model_size)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (config["vocab_size"], model_size)
    stacks = {
        "encoder": (config["num_layers"], ["SelfAttention", "DenseReluDense"]),
        "decoder": (config["num_decoder_layers"], ["SelfAttention", "EncDecAttention", "DenseReluDense"]),
    }
    attention_shapes = dict.fromkeys("qkv", (attention_size, model_size)) | {"o": (model_size, attention_size)}
    feed_forward_shapes = dict.fromkeys(["wi_0", "wi_1"], (config["d_ff"], model_size))
    feed_forward_shapes["wo"] = (model_size, config["d_ff"])
    for stack, (block_count, sublayers) in stacks.items():
        yield f"{stack}.final_layer_norm.weight", (model_size,)
        bias_shape = (config["relative_attention_num_buckets"], config["num_heads"])
        yield f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight", bias_shape
        for block_index in range(block_count):
            for sublayer_index, sublayer in enumerate(sublayers):
                prefix = f"{stack}.block.{block_index}.layer.{sublayer_index}"
                yield f"{prefix}.layer_norm.weight", (model_size,)
                shapes = feed_forward_shapes if sublayer == "DenseReluDense" else attention_shapes
                yield from ((f"{prefix}.{sublayer}.{name}.weight", shape) for name, shape in shapes.items())
